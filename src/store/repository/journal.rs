//! The journal's records. Each process writes only its own, so that no write can undo another's.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::{Repository, encode};
use crate::blocking::on_blocking_pool;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot};
use crate::telemetry::{Entry, Overview, Page, Totals};

/// A page is written again for each event that it gains.
const PAGE_EVENTS: u64 = 50;
/// A process keeps so many pages of a conversation, and then writes over the oldest.
const PAGES: u64 = 21;

/// The process that writes a record.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    key: ChainHash,
    /// The second in which it started, by which the newest are listed first.
    started: usize,
}

impl Default for Writer {
    fn default() -> Self {
        let key = ChainHash::of(&[&fastrand::u128(..).to_le_bytes()]);
        Self { key, started: (Repository::now_ms() / 1_000) as usize }
    }
}

impl Writer {
    fn slot(self, owner: ChainHash, kind: Kind, page: u64) -> Slot {
        Slot { owner, kind, step: self.started, key: self.key, generation: (page % PAGES) as u32 }
    }
}

impl Repository {
    /// Adds a conversation's entries, oldest first. Any that have been added before are passed over.
    pub(crate) async fn add_entries(&self, writer: Writer, id: ChainHash, entries: &[Entry]) -> Result<()> {
        let slot = writer.slot(id, Kind::Overview, 0);
        let mut overview: Overview = self.own_record(slot).await?.unwrap_or_default();
        let mut new = entries.split_at(entries.partition_point(|it| it.event.sequence <= overview.sequence)).1;
        while !new.is_empty() {
            let (number, room) = (overview.events / PAGE_EVENTS, PAGE_EVENTS - overview.events % PAGE_EVENTS);
            let place = writer.slot(id, Kind::Page, number);
            let begun = if room < PAGE_EVENTS { self.own_record::<Page>(place).await? } else { None };
            let mut page = begun.filter(|page| page.number == number).unwrap_or(Page { number, ..Page::default() });
            let fitting;
            (fitting, new) = new.split_at(new.len().min(room as usize));
            for entry in fitting {
                page.add(entry);
                overview.add(entry);
            }
            self.write(self.store.put(place, encode(&page), self.retention)).await?;
        }
        self.write(self.store.put(slot, encode(&overview), self.retention)).await
    }

    /// Erases what this process has stored of a conversation.
    pub(crate) async fn erase_entries(&self, writer: Writer, id: ChainHash) -> Result<()> {
        for page in 0..PAGES {
            self.write(self.store.delete(writer.slot(id, Kind::Page, page))).await?;
        }
        self.erase(writer.slot(id, Kind::Overview, 0)).await
    }

    pub(crate) async fn set_totals(&self, writer: Writer, totals: &Totals) -> Result<()> {
        self.write(self.store.put(writer.slot(processes(), Kind::Totals, 0), encode(totals), self.retention)).await
    }

    /// What all other processes have added up.
    pub(crate) async fn totals_beside(&self, writer: Writer) -> Result<Totals> {
        let mut records = self.patiently(self.store.list(processes(), Kind::Totals)).await?;
        records.retain(|(slot, _)| slot.key != writer.key);
        let mut sum = Totals::default();
        decoded(&records).for_each(|(_, totals)| sum.add(&totals));
        Ok(sum)
    }

    pub(crate) async fn overviews(&self) -> Result<HashMap<ChainHash, Overview>> {
        let records = self.patiently(self.store.overviews()).await?;
        Ok(on_blocking_pool(move || merged(&records)).await.unwrap_or_default())
    }

    /// A conversation's overview, and all its pages as one.
    pub(crate) async fn journal(&self, id: ChainHash) -> Result<Option<(Overview, Page)>> {
        let overviews = self.patiently(self.store.list(id, Kind::Overview)).await?;
        let pages = self.patiently(self.store.list(id, Kind::Page)).await?;
        let read =
            move || Some((merged(&overviews).remove(&id)?, Page::merged(decoded(&pages).map(|it| it.1).collect())));
        Ok(on_blocking_pool(read).await.flatten())
    }

    /// When any process last served the conversation.
    pub(crate) async fn last_seen_ms(&self, id: ChainHash) -> Option<u64> {
        let overviews = self.read(self.store.list(id, Kind::Overview)).await.ok()?;
        Some(merged(&overviews).get(&id)?.last_seen_ms)
    }

    async fn own_record<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<T>> {
        Ok(self.read(self.store.get(slot)).await?.and_then(|body| serde_json::from_slice(&body).ok()))
    }
}

/// By conversation.
fn merged(records: &[(Slot, Vec<u8>)]) -> HashMap<ChainHash, Overview> {
    let mut all = HashMap::<ChainHash, Overview>::new();
    decoded(records).for_each(|(owner, overview)| all.entry(owner).or_default().merge(overview));
    all
}

fn decoded<T: DeserializeOwned>(records: &[(Slot, Vec<u8>)]) -> impl Iterator<Item = (ChainHash, T)> {
    records.iter().filter_map(|(slot, body)| Some((slot.owner, serde_json::from_slice(body).ok()?)))
}

/// The owner of every process's totals.
fn processes() -> ChainHash {
    ChainHash::of(&[b"processes"])
}

//! The journal's records. Each process writes only its own, so that no write can undo another's.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::Repository;
use crate::blocking;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, now_ms};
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
        Self { key, started: (now_ms() / 1_000) as usize }
    }
}

impl Writer {
    fn slot(self, owner: ChainHash, kind: Kind, page: u64) -> Slot {
        Slot { owner, kind, step: self.started, key: self.key, generation: (page % PAGES) as u32 }
    }
}

/// The stored journal of all processes.
pub(crate) struct JournalRecords<'a>(pub(super) &'a Repository);

impl JournalRecords<'_> {
    /// Adds a conversation's entries, oldest first. Any that have been added before are passed over.
    pub async fn add_entries(&self, writer: Writer, id: ChainHash, entries: &[Entry]) -> Result<()> {
        let slot = writer.slot(id, Kind::Overview, 0);
        let mut overview: Overview = self.0.get(slot).await?.unwrap_or_default();
        let mut new = entries.split_at(entries.partition_point(|it| it.event.sequence <= overview.sequence)).1;
        while !new.is_empty() {
            let (number, room) = (overview.events / PAGE_EVENTS, PAGE_EVENTS - overview.events % PAGE_EVENTS);
            let place = writer.slot(id, Kind::Page, number);
            let begun = if room < PAGE_EVENTS { self.0.get::<Page>(place).await? } else { None };
            let mut page = begun.filter(|page| page.number == number).unwrap_or(Page { number, ..Page::default() });
            let fitting;
            (fitting, new) = new.split_at(new.len().min(room as usize));
            for entry in fitting {
                page.add(entry);
                overview.add(entry);
            }
            self.0.put(place, &page).await?;
        }
        self.0.put(slot, &overview).await
    }

    /// Erases what this process has stored of a conversation.
    pub async fn erase_entries(&self, writer: Writer, id: ChainHash) -> Result<()> {
        for page in 0..PAGES {
            self.0.write(self.0.store.delete(writer.slot(id, Kind::Page, page))).await?;
        }
        self.0.erase(writer.slot(id, Kind::Overview, 0)).await
    }

    pub async fn set_totals(&self, writer: Writer, totals: &Totals) -> Result<()> {
        self.0.put(writer.slot(processes(), Kind::Totals, 0), totals).await
    }

    /// What all other processes have added up.
    pub async fn totals_beside(&self, writer: Writer) -> Result<Totals> {
        let mut records = self.0.patiently(self.0.store.list(processes(), Kind::Totals)).await?;
        records.retain(|(slot, _)| slot.key != writer.key);
        let mut sum = Totals::default();
        decoded(&records).for_each(|(_, totals)| sum.add(&totals));
        Ok(sum)
    }

    pub async fn overviews(&self) -> Result<HashMap<ChainHash, Overview>> {
        let records = self.0.patiently(self.0.store.overviews()).await?;
        Ok(blocking::short(move || merged(&records)).await.unwrap_or_default())
    }

    /// A conversation's overview, and all its pages as one.
    pub async fn conversation(&self, id: ChainHash) -> Result<Option<(Overview, Page)>> {
        let overviews = self.0.patiently(self.0.store.list(id, Kind::Overview)).await?;
        let pages = self.0.patiently(self.0.store.list(id, Kind::Page)).await?;
        let read =
            move || Some((merged(&overviews).remove(&id)?, Page::merged(decoded(&pages).map(|it| it.1).collect())));
        Ok(blocking::short(read).await.flatten())
    }

    /// When another process than `writer` last served the conversation.
    pub async fn last_seen_beside(&self, writer: Writer, id: ChainHash) -> Option<i64> {
        let overviews: Vec<(Slot, Overview)> = self.0.list(id, Kind::Overview).await.ok()?;
        overviews.iter().filter(|(slot, _)| slot.key != writer.key).map(|(_, it)| it.last_seen_ms as i64).max()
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

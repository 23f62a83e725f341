//! Keeps the journal: stores events soon after they happen, reads them back, and drops what has been forgotten.
//!
//! No request waits for any of this. While the store is away, or Plimsoll only observes, memory stands in for it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::last_request::LastRequest;
use super::table::Conversations;
use crate::compact::Caches;
use crate::history::ChainHash;
use crate::store::{Kind, Repository, Result, StoreError, Writer, now_ms};
use crate::telemetry::{Entry, Overview, Page, Telemetry, Totals};

use crate::upstream::Setup;

/// The events of this long are stored together, and are what a crash can lose.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);
/// How often an idle process looks what others have deleted.
const IDLE: Duration = Duration::from_secs(2);
/// Times are in milliseconds. After this pause, a request can be told from those that came before a deletion.
const NEXT_MOMENT: Duration = Duration::from_millis(2);
/// The entries that are stored before deletions are looked for again.
const BATCH: usize = 1_000;
/// A reader waits for at most so many batches, which are more than can be unsaved.
const MAX_BATCHES: usize = 32;

pub(crate) struct Journal {
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    conversations: Arc<Conversations>,
    /// Those that requests are read through now.
    caches: parking_lot::Mutex<Weak<Caches>>,
    writer: Writer,
    is_read_only: bool,
    stores_titles: AtomicBool,
    /// The number of the last event that the stored totals count.
    totalled: AtomicU64,
    /// Held while entries are stored, and while a conversation is deleted.
    writing: Mutex<Written>,
}

/// The conversations whose entries may have reached the store after their deletion.
#[derive(Default)]
struct Written {
    /// Written since deletions were last looked for.
    unchecked: HashSet<ChainHash>,
    to_erase: HashSet<ChainHash>,
}

/// One of the conversations.
pub(crate) struct Listed {
    pub id: ChainHash,
    /// This process has served it lately.
    pub is_live: bool,
    /// `None` if only checkpoints or held turns are stored of it.
    pub overview: Option<Overview>,
}

impl Journal {
    pub fn new(
        repository: Arc<Repository>,
        telemetry: Arc<Telemetry>,
        conversations: Arc<Conversations>,
        is_read_only: bool,
    ) -> Self {
        let (caches, writer, stores_titles, totalled, writing) = Default::default();
        Self { repository, telemetry, conversations, caches, writer, is_read_only, stores_titles, totalled, writing }
    }

    pub fn follow(&self, setup: &Setup) {
        self.stores_titles.store(setup.config.store.titles, Ordering::Relaxed);
        *self.caches.lock() = Arc::downgrade(&setup.caches);
    }

    /// Never ends.
    pub async fn run(&self) {
        let mut has_failed = false;
        loop {
            timeout(if has_failed { Duration::ZERO } else { IDLE }, self.telemetry.added()).await.ok();
            has_failed = self.save().await.is_err();
            sleep(if has_failed { RETRY } else { PAUSE }).await;
        }
    }

    /// When another process last served the conversation.
    pub async fn last_seen_elsewhere_ms(&self, id: ChainHash) -> Option<i64> {
        self.repository.journal().last_seen_beside(self.writer, id).await
    }

    /// Stores all that has been recorded so far, and learns what other processes have deleted.
    pub async fn sync(&self) -> Result<()> {
        self.telemetry.flush().await;
        self.save().await
    }

    /// Of all processes that share the store.
    pub async fn totals(&self) -> Totals {
        let mut totals = self.telemetry.recent().totals;
        if !self.is_read_only {
            totals.add(&self.repository.journal().totals_beside(self.writer).await.unwrap_or_default());
        }
        totals
    }

    /// All conversations in no order, and why those in the store are missing, if they are.
    pub async fn conversations(&self) -> (Vec<Listed>, Option<StoreError>) {
        let is_saved = self.sync().await.is_ok();
        let stored = async {
            Ok::<_, StoreError>((
                self.repository.journal().overviews().await?,
                self.repository.conversations("").await?,
            ))
        };
        let ((overviews, owners), error) =
            stored.await.map_or_else(|error| (Default::default(), Some(error)), |it| (it, None));
        let mut all: HashMap<ChainHash, Option<Overview>> = owners.into_iter().map(|id| (id, None)).collect();
        all.extend(overviews.into_iter().map(|(id, overview)| (id, Some(overview))));
        let memory = self.telemetry.recent();
        memory.conversations().into_iter().for_each(|(id, _)| _ = all.entry(id).or_default());
        let listed = all.into_iter().map(|(id, stored)| {
            let seen = memory.conversation(id).map(|seen| &seen.overview);
            Listed { id, is_live: seen.is_some(), overview: self.better(stored, seen, is_saved).0 }
        });
        (listed.collect(), error)
    }

    /// One conversation, with its events. The caller has called [`Self::sync`], which says whether all `is_saved`.
    pub async fn conversation(&self, id: ChainHash, is_saved: bool) -> Result<(Listed, Page)> {
        let (stored, page) = self.repository.journal().conversation(id).await?.unzip();
        let memory = self.telemetry.recent();
        let seen = memory.conversation(id).map(|seen| &seen.overview);
        let (overview, is_stored) = self.better(stored, seen, is_saved);
        let mut page = if is_stored { page } else { memory.page(id) }.unwrap_or_default();
        // Memory has the words that the store may lack.
        let time_ms = page.snapshot.as_ref().map(|(time_ms, _)| *time_ms);
        page.snapshot = memory.snapshot(id).filter(|(own, _)| Some(*own) >= time_ms).or(page.snapshot);
        Ok((Listed { id, is_live: seen.is_some(), overview }, page))
    }

    /// The conversations that this process knows without the store.
    pub fn in_memory(&self) -> Vec<ChainHash> {
        let mut ids: Vec<ChainHash> = self.telemetry.recent().conversations().into_iter().map(|(id, _)| id).collect();
        ids.extend(self.conversations.all().iter().map(|it| it.id).filter(|id| self.last_request(*id).is_some()));
        ids
    }

    pub fn last_request(&self, id: ChainHash) -> Option<Arc<LastRequest>> {
        self.conversations.get(id)?.memory().last_request.clone()
    }

    /// Deletes conversations from this process, and from the store all their records but those of the `kept` kinds.
    /// Other processes follow when they next look.
    pub async fn forget(&self, ids: &[ChainHash], kept: &[Kind]) -> Result<()> {
        let _alone = self.writing.lock().await;
        let entries: Vec<_> = ids.iter().map(|id| self.conversations.open(*id)).collect();
        entries.iter().for_each(|conversation| conversation.cancel_summaries());
        let delete = async {
            for conversation in &entries {
                conversation.records.delete(kept).await?;
            }
            self.repository.scrub().await
        };
        let deleted = delete.await;
        sleep(NEXT_MOMENT).await;
        let time_ms = now_ms() - 1;
        ids.iter().for_each(|id| _ = self.drop_until(*id, time_ms));
        deleted
    }

    /// The stored overview, unless memory knows more. Says whether it is the stored one.
    fn better(&self, stored: Option<Overview>, seen: Option<&Overview>, is_saved: bool) -> (Option<Overview>, bool) {
        match (stored, seen) {
            (Some(stored), None) => (Some(stored), true),
            (Some(stored), Some(seen)) if is_saved && !self.is_read_only => {
                (Some(Overview { title: stored.title.clone().or_else(|| seen.title.clone()), ..stored }), true)
            }
            (_, seen) => (seen.cloned(), false),
        }
    }

    async fn save(&self) -> Result<()> {
        let mut written = self.writing.lock().await;
        let (totals, sequence) = {
            let mut memory = self.telemetry.recent();
            if self.is_read_only {
                memory.mark_saved(u64::MAX);
                return Ok(());
            }
            (memory.totals, memory.sequence())
        };
        self.follow_deletions(&mut written).await?;
        for _ in 0..MAX_BATCHES {
            let mut entries = self.telemetry.recent().unsaved(BATCH);
            entries.retain(|entry| entry.event.sequence <= sequence);
            let Some(last) = entries.last().map(|entry| entry.event.sequence) else { break };
            written.unchecked.extend(entries.iter().filter_map(Entry::conversation));
            self.store(entries).await?;
            self.telemetry.recent().mark_saved(last);
            self.follow_deletions(&mut written).await?;
        }
        if self.totalled.load(Ordering::Relaxed) < sequence {
            self.repository.journal().set_totals(self.writer, &totals).await?;
            self.totalled.store(sequence, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn store(&self, entries: Vec<Entry>) -> Result<()> {
        let mut by_conversation = HashMap::<ChainHash, Vec<Entry>>::new();
        for mut entry in entries {
            if entry.is_off_record || !self.stores_titles.load(Ordering::Relaxed) {
                entry.snapshot = entry.snapshot.map(|snapshot| Arc::new(snapshot.without_words()));
            }
            entry.conversation().into_iter().for_each(|id| by_conversation.entry(id).or_default().push(entry.clone()));
        }
        for (id, entries) in &by_conversation {
            self.repository.journal().add_entries(self.writer, *id, entries).await?;
        }
        Ok(())
    }

    async fn follow_deletions(&self, written: &mut Written) -> Result<()> {
        let news =
            self.repository.deletions().await?.into_iter().filter(|(id, time_ms)| self.drop_until(*id, *time_ms));
        let unchecked = std::mem::take(&mut written.unchecked);
        written.to_erase.extend(news.map(|(id, _)| id).filter(|id| unchecked.contains(id)));
        while let Some(id) = written.to_erase.iter().next().copied() {
            self.repository.journal().erase_entries(self.writer, id).await?;
            written.to_erase.remove(&id);
        }
        Ok(())
    }

    fn drop_until(&self, id: ChainHash, time_ms: i64) -> bool {
        let is_news = self.telemetry.recent().forget_until(id, time_ms);
        if is_news {
            self.conversations.open(id).forget_until(time_ms);
            if let Some(caches) = self.caches.lock().upgrade() {
                caches.forget_words();
            }
        }
        is_news
    }
}

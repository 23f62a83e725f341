//! The records of one kind that this process used last. They spare parsing, and carry a conversation through an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Records;
use crate::history::Chain;
use crate::store::{Kind, Result, Slot, encode, now_ms, stamp};

/// Enough for an agent's current branch, a retry and a few sub-agents.
const MAX_COPIES: usize = 4;
/// Uses of a record are reported to the store at least this often.
const RENEWAL: Duration = Duration::from_secs(60);

/// Newest first.
pub(super) struct Copies<T>(Mutex<Vec<Copied<T>>>);

pub(super) struct Copied<T> {
    pub slot: Slot,
    pub value: Arc<T>,
    stamp: i64,
    bytes: usize,
    /// When the store was last told that the record is in use.
    renewed: Instant,
    /// The id of the store that had it. `None` if writing it has failed.
    store: Option<u64>,
}

impl<T> Default for Copies<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Clone for Copied<T> {
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), ..*self }
    }
}

impl<T> Copied<T> {
    pub fn unwritten(slot: Slot, body: &[u8], value: Arc<T>) -> Self {
        Self { slot, value, stamp: stamp(body), bytes: body.len(), renewed: Instant::now(), store: None }
    }

    /// When it was last in use, in milliseconds since 1970 and rounded to the earlier.
    fn renewed_ms(&self) -> i64 {
        now_ms() - self.renewed.elapsed().as_millis() as i64 - 1
    }
}

impl<T: Serialize + DeserializeOwned> Copies<T> {
    /// The best record for this history.
    pub async fn find(&self, records: &Records, kind: Kind, chain: &Chain) -> Option<Arc<T>> {
        let stored = records.repository.read(records.repository.store.find(records.owner, kind, chain)).await;
        self.reconcile(records, kind, chain, stored).await
    }

    /// The better of what the store has and what this process remembers. Whichever lacks it is given it.
    pub async fn reconcile(
        &self,
        records: &Records,
        kind: Kind,
        chain: &Chain,
        stored: Result<Option<(Slot, i64)>>,
    ) -> Option<Arc<T>> {
        let mut known = self.best(records, kind, chain);
        let Ok(stored) = stored else { return known.map(|known| known.value) };
        let is_missing = |known: &Copied<T>| stored.is_none_or(|(slot, _)| slot.rank() < known.slot.rank());
        if let Some(missing) = known.as_ref().filter(|known| is_missing(known)) {
            let was_deleted = was_deleted(records, missing).await;
            if was_deleted == Some(true) {
                self.retain(|_| false);
            }
            known.take_if(|_| was_deleted != Some(false));
        }
        match (known, stored) {
            (Some(known), Some(stored)) if (known.slot, known.stamp) == stored => {
                if records.repository.is_due(known.renewed, RENEWAL) {
                    self.renew(records, &known).await;
                }
                Some(known.value)
            }
            // The store has lost all that it had, or was away when this was written.
            (Some(known), _) if is_missing(&known) => {
                let (holder, is_ours) = self.insert(records, known.slot, Arc::clone(&known.value)).await;
                let is_forgotten = is_ours && records.erase_if_forgotten(known.slot, known.renewed_ms()).await;
                (!is_forgotten).then_some(holder)
            }
            (known, stored) => self.load(records, stored?.0).await.or(known.map(|known| known.value)),
        }
    }

    /// The record in this slot.
    pub async fn at(&self, records: &Records, slot: Slot) -> Option<Arc<T>> {
        match self.copy_at(slot) {
            Some(known) if !records.repository.is_due(known.renewed, RENEWAL) => Some(known.value),
            known => self.load(records, slot).await.or(known.map(|known| known.value)),
        }
    }

    /// Returns the record that holds the slot, and whether that is this one and not an earlier writer's.
    pub async fn insert(&self, records: &Records, slot: Slot, value: Arc<T>) -> (Arc<T>, bool) {
        let (repository, body) = (&records.repository, encode(&*value));
        let ours = Copied::unwritten(slot, &body, value);
        let Ok(first) = repository.write(repository.store.insert(slot, body, repository.retention)).await else {
            return self.insert_unwritten(ours);
        };
        let first =
            first.and_then(|body| Some(Copied::unwritten(slot, &body, Arc::new(repository.decode(slot, &body)?))));
        let is_ours = first.is_none();
        let holder = first.unwrap_or(ours);
        self.keep_written(records, &holder).await;
        (holder.value, is_ours)
    }

    /// The same in memory alone.
    pub fn insert_unwritten(&self, ours: Copied<T>) -> (Arc<T>, bool) {
        let first = self.copy_at(ours.slot);
        let is_ours = first.is_none();
        let holder = Copied { renewed: Instant::now(), ..first.unwrap_or(ours) };
        self.keep(holder.clone());
        (holder.value, is_ours)
    }

    /// The best copy for this history that was in use within the retention.
    pub fn best(&self, records: &Records, kind: Kind, chain: &Chain) -> Option<Copied<T>> {
        let retention = records.repository.retention;
        let applies =
            |it: &&Copied<T>| it.slot.kind == kind && it.slot.matches(chain) && it.renewed.elapsed() < retention;
        self.0.lock().iter().filter(applies).max_by_key(|it| it.slot.rank()).cloned()
    }

    pub fn keep(&self, copy: Copied<T>) {
        let mut all = self.0.lock();
        all.retain(|other| other.slot != copy.slot);
        all.insert(0, copy);
        all.truncate(MAX_COPIES);
    }

    pub async fn keep_written(&self, records: &Records, copy: &Copied<T>) {
        self.keep(Copied { renewed: Instant::now(), store: records.repository.store_id().await, ..copy.clone() });
    }

    pub fn retain(&self, stays: impl Fn(Slot) -> bool) {
        self.0.lock().retain(|copy| stays(copy.slot));
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|copy| copy.bytes).sum()
    }

    fn copy_at(&self, slot: Slot) -> Option<Copied<T>> {
        self.0.lock().iter().find(|copy| copy.slot == slot).cloned()
    }

    async fn load(&self, records: &Records, slot: Slot) -> Option<Arc<T>> {
        let repository = &records.repository;
        let body = repository.read(repository.store.get(slot)).await.ok()??;
        let loaded = Copied::unwritten(slot, &body, Arc::new(repository.decode(slot, &body)?));
        self.renew(records, &loaded).await;
        Some(loaded.value)
    }

    async fn renew(&self, records: &Records, copy: &Copied<T>) {
        self.keep_written(records, copy).await;
        records.repository.renew(copy.slot);
    }
}

/// Whether a record that the store lacks was deleted from it. `None` if that cannot be told.
async fn was_deleted<T>(records: &Records, copy: &Copied<T>) -> Option<bool> {
    let is_same_store = copy.store.is_some() && copy.store == Some(records.repository.read_store_id().await?);
    Some(is_same_store || records.was_forgotten(copy.renewed_ms()).await.ok()?)
}

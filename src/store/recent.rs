//! The records that this process used last. They spare parsing, and carry a conversation through an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::{Kind, Slot};
use crate::history::{Chain, ChainHash};

const BYTES: u64 = 32 << 20;
const USUAL_OWNERS: usize = 256;
/// About what a record takes beside its text.
const RECORD_BYTES: u64 = 256;
/// Enough for an agent's current branch, a retry and a few sub-agents.
const PER_OWNER: usize = 4;

pub(super) struct Cached<T> {
    pub(super) slot: Slot,
    pub(super) stamp: i64,
    pub(super) bytes: usize,
    pub(super) value: Arc<T>,
    /// When the store was last told that the record is in use.
    pub(super) renewed: Instant,
    /// The id of the store that had it. `None` if writing it has failed.
    pub(super) store: Option<u64>,
}

impl<T> Clone for Cached<T> {
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), ..*self }
    }
}

pub(super) struct Recent<T>(Cache<ChainHash, Vec<Cached<T>>, ByBytes>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Cache::with_weighter(USUAL_OWNERS, BYTES, ByBytes))
    }
}

impl<T> Recent<T> {
    /// The best match that was in use within `retention`.
    pub(super) fn find(&self, owner: ChainHash, kind: Kind, chain: &Chain, retention: Duration) -> Option<Cached<T>> {
        let live = |cached: &Cached<T>| {
            cached.slot.kind == kind && cached.slot.matches(chain) && cached.renewed.elapsed() < retention
        };
        self.0.get(&owner)?.into_iter().filter(live).max_by_key(|cached| cached.slot.rank())
    }

    pub(super) fn get(&self, slot: Slot) -> Option<Cached<T>> {
        self.0.get(&slot.owner)?.into_iter().find(|cached| cached.slot == slot)
    }

    pub(super) fn keep(&self, cached: Cached<T>) {
        let others = self.0.get(&cached.slot.owner).unwrap_or_default().into_iter().filter(|o| o.slot != cached.slot);
        let newest_first = std::iter::once(cached.clone()).chain(others).take(PER_OWNER).collect();
        self.0.insert(cached.slot.owner, newest_first);
    }

    /// Forgets all other records of the slot's owner.
    pub(super) fn keep_only(&self, slot: Slot) {
        self.0.insert(slot.owner, self.get(slot).into_iter().collect());
    }

    pub(super) fn forget(&self, owner: ChainHash) {
        self.0.remove(&owner);
    }
}

#[derive(Clone)]
struct ByBytes;

impl<T> Weighter<ChainHash, Vec<Cached<T>>> for ByBytes {
    fn weight(&self, _owner: &ChainHash, records: &Vec<Cached<T>>) -> u64 {
        records.iter().map(|cached| cached.bytes as u64 + RECORD_BYTES).sum()
    }
}

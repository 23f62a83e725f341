//! The records that this process used last. They spare parsing, and carry a conversation through an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::{Kind, Slot};
use crate::history::{Chain, Digest};

const BYTES: u64 = 32 << 20;
/// Enough for an agent's current branch, a retry and a few sub-agents.
const PER_OWNER: usize = 4;

pub(super) struct Held<T> {
    pub(super) slot: Slot,
    pub(super) stamp: i64,
    pub(super) bytes: usize,
    pub(super) value: Arc<T>,
    /// When the store was last told that the record is in use.
    pub(super) renewed: Instant,
}

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), ..*self }
    }
}

pub(super) struct Recent<T>(Cache<Digest, Vec<Held<T>>, ByBytes>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Cache::with_weighter(256, BYTES, ByBytes))
    }
}

impl<T> Recent<T> {
    /// The best match that was in use within `retention`.
    pub(super) fn find(&self, owner: Digest, kind: Kind, chain: &Chain, retention: Duration) -> Option<Held<T>> {
        let live =
            |held: &Held<T>| held.slot.kind == kind && held.slot.matches(chain) && held.renewed.elapsed() < retention;
        self.0.get(&owner)?.into_iter().filter(live).max_by_key(|held| held.slot.rank())
    }

    pub(super) fn get(&self, slot: Slot) -> Option<Held<T>> {
        self.0.get(&slot.owner)?.into_iter().find(|held| held.slot == slot)
    }

    pub(super) fn keep(&self, held: Held<T>) {
        let others = self.0.get(&held.slot.owner).unwrap_or_default().into_iter().filter(|o| o.slot != held.slot);
        let newest_first = std::iter::once(held.clone()).chain(others).take(PER_OWNER).collect();
        self.0.insert(held.slot.owner, newest_first);
    }

    pub(super) fn forget(&self, owner: Digest) {
        self.0.remove(&owner);
    }
}

#[derive(Clone)]
struct ByBytes;

impl<T> Weighter<Digest, Vec<Held<T>>> for ByBytes {
    fn weight(&self, _owner: &Digest, records: &Vec<Held<T>>) -> u64 {
        records.iter().map(|held| held.bytes as u64 + 256).sum()
    }
}

//! What is remembered of the items that have been read, within a number of bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::history::ItemInfo;

/// About 400,000 items.
pub(crate) const DEFAULT_MEMO_BYTES: u64 = 256 << 20;
/// Beyond so many bytes, only runs that have come twice outlast a burst.
const RESTING_BYTES: u64 = 8 << 20;
/// Single items only bridge a change within a run, such as a cache marker that has moved.
const SINGLE_ITEMS_DIVISOR: u64 = 32;
/// What a cache and the allocator add to an entry.
const ENTRY_BYTES: usize = 96;
/// The caches' tables start at this size, and grow.
const USUAL_ENTRIES: usize = 4_096;
const REMEMBERED_DROPS: usize = 32_768;

pub(super) struct Memo {
    /// By fingerprint.
    pub items: Cache<u128, Arc<ItemInfo>, ByBytes>,
    /// By the item before them and their place.
    runs: Cache<u128, Arc<Run>, ByBytes>,
    /// The places of runs that [`Self::rest`] has dropped.
    dropped: Cache<u128, ()>,
}

/// Items that have followed each other.
pub(super) struct Run {
    pub items: Box<[Arc<ItemInfo>]>,
    has_recurred: AtomicBool,
    is_old: AtomicBool,
}

impl Memo {
    pub fn new(bytes: u64) -> Self {
        let single = bytes / SINGLE_ITEMS_DIVISOR;
        Self {
            items: Cache::with_weighter(USUAL_ENTRIES, single, ByBytes),
            runs: Cache::with_weighter(USUAL_ENTRIES, bytes - single, ByBytes),
            dropped: Cache::new(REMEMBERED_DROPS),
        }
    }

    pub fn run(&self, place: u128) -> Option<Arc<Run>> {
        self.runs.get(&place).inspect(|run| run.has_recurred.store(true, Ordering::Relaxed))
    }

    pub fn add_run(&self, place: u128, items: Box<[Arc<ItemInfo>]>) {
        let has_recurred = self.dropped.remove(&place).is_some().into();
        self.runs.insert(place, Arc::new(Run { items, has_recurred, is_old: false.into() }));
    }

    /// Drops the runs that were here at the last call and have come only once, if the memo has grown large.
    pub fn rest(&self) {
        if self.runs.weight() <= RESTING_BYTES {
            return;
        }
        self.runs.retain(|place, run| {
            let stays = run.has_recurred.load(Ordering::Relaxed) || !run.is_old.swap(true, Ordering::Relaxed);
            if !stays {
                self.dropped.insert(*place, ());
            }
            stays
        });
    }

    pub fn clear(&self) {
        self.items.clear();
        self.runs.clear();
    }

    pub fn bytes(&self) -> u64 {
        self.items.weight() + self.runs.weight()
    }
}

#[derive(Clone)]
pub(super) struct ByBytes;

impl Weighter<u128, Arc<ItemInfo>> for ByBytes {
    fn weight(&self, _fingerprint: &u128, item: &Arc<ItemInfo>) -> u64 {
        (item.bytes() + ENTRY_BYTES) as u64
    }
}

impl Weighter<u128, Arc<Run>> for ByBytes {
    fn weight(&self, _place: &u128, run: &Arc<Run>) -> u64 {
        run.items.iter().map(|item| (item.bytes() + ENTRY_BYTES) as u64).sum()
    }
}

//! What is remembered between requests, so that a known history is not parsed, counted or rewritten again.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::count::Counter;
use crate::dialect::Reader;
use crate::history::{Item, Markers};
use crate::recall::Segments;

/// The memory for rewritten heads, and about how many there are in it.
const HEAD_BYTES: u64 = 32 << 20;
const USUAL_HEADS: usize = 64;
/// About what an item takes beside its bytes.
const ITEM_BYTES: u64 = 64;

/// All requests share them.
pub struct Caches {
    pub reader: Reader,
    pub counter: Counter,
    /// By a hash of all that a head depends on.
    pub(super) heads: Cache<u128, Arc<Head>, ByLength>,
    pub(crate) segments: Segments,
}

impl Caches {
    pub fn new(markers: Markers) -> Self {
        Self::with(Reader::new(markers))
    }

    pub(crate) fn with(reader: Reader) -> Self {
        let heads = Cache::with_weighter(USUAL_HEADS, HEAD_BYTES, ByLength);
        Self { reader, counter: Counter::default(), heads, segments: Segments::default() }
    }

    /// Drops all that holds words. Conversations share these entries, so no one conversation's can be picked out.
    pub(crate) fn forget_words(&self) {
        self.heads.clear();
        self.reader.forget();
    }
}

impl Default for Caches {
    fn default() -> Self {
        Self::new(Markers::default())
    }
}

/// The rewritten beginning of a history.
pub(super) struct Head {
    /// The items, with commas between them.
    pub bytes: Bytes,
    pub items: Vec<Item>,
}

#[derive(Clone)]
pub(super) struct ByLength;

impl Weighter<u128, Arc<Head>> for ByLength {
    fn weight(&self, _key: &u128, head: &Arc<Head>) -> u64 {
        head.bytes.len() as u64 + ITEM_BYTES * (head.items.len() as u64 + 1)
    }
}

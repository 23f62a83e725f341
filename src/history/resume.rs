//! Work that goes through a history item by item, and takes up where it stood in an earlier request.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::{Item, Role};

/// Work is saved after a multiple of so many items.
const STRIDE: usize = 16;
/// It is never saved among so many last items, which change as an agent moves its cache markers.
const UNSETTLED: usize = 8;
/// A request finds saved work if it adds fewer items than so many strides have.
const LOOK_BACK: usize = 8;
/// So few make a cache of one shard, in which the largest history has room.
const USUAL_ENTRIES: usize = 32;
/// What a cache and the allocator add to an entry.
const ENTRY_BYTES: usize = 128;
/// Any odd number with well-mixed bits will do, since fingerprints are seeded.
const MIX: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;

/// The places near the end of a history at which work may be saved, each with a fingerprint of the items before it.
///
/// The system prompt's text is left out of that, because some agents change it in every request.
#[derive(Clone, Debug)]
pub(crate) struct Prefixes {
    /// The items of the system prompt.
    pub prompt: usize,
    /// Oldest first.
    places: Vec<(usize, u128)>,
}

impl Prefixes {
    pub fn of(items: &[Item]) -> Self {
        let prompt = items.iter().take_while(|item| item.role() == Role::System).count();
        let strides = items.get(..items.len().saturating_sub(UNSETTLED)).unwrap_or_default().chunks_exact(STRIDE);
        let (oldest, mut places, mut key) = (strides.len().saturating_sub(LOOK_BACK), Vec::new(), prompt as u128);
        for (nth, stride) in strides.enumerate() {
            let counted = |(item, index): (&Item, usize)| {
                if index >= prompt || item.facts.is_step() { instance(item) } else { 0 }
            };
            key = stride.iter().zip(nth * STRIDE..).map(counted).fold(key, mixed);
            let end = (nth + 1) * STRIDE;
            places.extend((nth >= oldest && end > prompt).then_some((end, key)));
        }
        Self { prompt, places }
    }

    /// The number of items after which work is to be saved.
    pub fn saving_place(&self) -> Option<usize> {
        self.places.last().map(|(place, _)| *place)
    }
}

/// Equal for the same items in the same order.
pub(crate) fn fingerprint(items: &[Item]) -> u128 {
    items.iter().map(|item| item.facts.fingerprint).fold(0, mixed)
}

/// An item that has been forgotten and read anew is another. It no longer holds its size, so it must not be skipped.
fn instance(item: &Item) -> u128 {
    item.facts.fingerprint ^ Arc::as_ptr(&item.facts).addr() as u128
}

fn mixed(earlier: u128, next: u128) -> u128 {
    (earlier.rotate_left(64) ^ next).wrapping_mul(MIX)
}

/// What some work has come to after a number of items.
pub(crate) trait Progress {
    /// The memory that it holds beside itself.
    fn bytes(&self) -> usize {
        0
    }
}

/// The progress of one kind of work on many histories. Its `method` stands for all else that the work depends on.
pub(crate) struct Saved<P>(Cache<(u128, u64), Arc<P>, ByBytes>);

impl<P: Progress> Saved<P> {
    pub fn within(bytes: u64) -> Self {
        Self(Cache::with_weighter(USUAL_ENTRIES, bytes, ByBytes))
    }

    /// The furthest progress on a history, and the number of items that it covers.
    pub fn find(&self, prefixes: &Prefixes, method: u64) -> Option<(usize, Arc<P>)> {
        prefixes.places.iter().rev().find_map(|(place, key)| Some((*place, self.0.get(&(*key, method))?)))
    }

    /// Saves the progress at [`Prefixes::saving_place`], in place of any earlier one.
    pub fn save(&self, prefixes: &Prefixes, method: u64, progress: P) {
        let Some(((_, key), earlier)) = prefixes.places.split_last() else { return };
        self.0.insert((*key, method), Arc::new(progress));
        earlier.iter().for_each(|(_, key)| drop(self.0.remove(&(*key, method))));
    }
}

#[derive(Clone)]
struct ByBytes;

impl<P: Progress> Weighter<(u128, u64), Arc<P>> for ByBytes {
    fn weight(&self, _key: &(u128, u64), progress: &Arc<P>) -> u64 {
        (size_of::<P>() + progress.bytes() + ENTRY_BYTES) as u64
    }
}

//! Notices when a history no longer matches its checkpoint, and finds the item that changed.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::compact::Checkpoint;
use crate::history::{Chain, ChainHash};

/// The memory for the chains of checkpoints in use.
const BYTES: u64 = 4 << 20;
const USUAL_CONVERSATIONS: usize = 256;
/// About what an entry takes beside its links.
const ENTRY_BYTES: u64 = 64;

/// By conversation, the chain through the checkpoint that last applied.
pub(super) struct Misses(Cache<ChainHash, Arc<[u64]>, ByLength>);

impl Default for Misses {
    fn default() -> Self {
        Self(Cache::with_weighter(USUAL_CONVERSATIONS, BYTES, ByLength))
    }
}

impl Misses {
    /// The step and the index of the first item that differs, if that is why the last checkpoint does not apply.
    pub(super) fn check(
        &self,
        conversation: Option<ChainHash>,
        chain: &Chain,
        found: Option<&Checkpoint>,
    ) -> Option<(usize, usize)> {
        let conversation = conversation.filter(|_| chain.reading().gap.is_none())?;
        let link = |step| chain.at(step).map(|link| link.number());
        let (last, reach) = (self.0.get(&conversation), found.map_or(0, |checkpoint| checkpoint.step));
        if last.as_ref().map_or(reach == 0, |last| last.len() == reach + 1 && last.last().copied() == link(reach)) {
            return None;
        }
        self.0.insert(conversation, (0..=reach).filter_map(link).collect());
        let differs = |(step, then): &(usize, &u64)| link(*step).is_some_and(|now| now != **then);
        let (step, _) =
            last.filter(|last| last.len() > reach + 1)?.iter().enumerate().find(differs).map(|(s, l)| (s, *l))?;
        Some((step, chain.index_after(step).saturating_sub(1)))
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<ChainHash, Arc<[u64]>> for ByLength {
    fn weight(&self, _conversation: &ChainHash, links: &Arc<[u64]>) -> u64 {
        size_of_val(&**links) as u64 + ENTRY_BYTES
    }
}

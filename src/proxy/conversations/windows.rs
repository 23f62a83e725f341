//! Follows clients that send only their newest messages, by the last steps of each request.
//!
//! Every request is remembered in memory, since any may turn out to be the last before its window slides. Those of a
//! window that has slid are stored too.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::history::{Chain, ChainHash, Item, Overlap, Trace, tail_hash};
use crate::store::{Repository, WindowPlace};

/// A history is recognised by its last few replies, since the requests between may have gone to other replicas.
pub(super) const LOOK_BACK: usize = 5;
/// After so many requests in a row that do not match the one before, no checkpoint is expected to match again.
pub(in crate::proxy) const UNSTABLE: u32 = 2;
/// Each takes about 1.5 KB, and a conversation has up to [`LOOK_BACK`].
const REMEMBERED: usize = 4_096;

pub(super) struct Windows {
    repository: Arc<Repository>,
    /// By the hash of a request's last steps: its place, and its count of mismatches.
    seen: Cache<ChainHash, Arc<(WindowPlace, u32)>>,
}

impl Windows {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { repository, seen: Cache::new(REMEMBERED) }
    }

    /// For a history that continues none by its chain: the conversation that it continues by its last steps, and its
    /// count of mismatches. Where it is a window on that conversation, `chain` is aligned with it.
    pub async fn follow(&self, chain: &mut Chain, items: &[Item], name: Option<ChainHash>) -> (Option<ChainHash>, u32) {
        let mut replies: Vec<usize> = chain.replies(items).take(LOOK_BACK).collect();
        // The last reply is known only if this request is a retry, or another conversation has been here.
        replies.rotate_left(usize::from(chain.last_whole_reply() > 0));
        let overlap =
            if name.is_some() || chain.has_unique_id(chain.steps()) { Overlap::Named } else { Overlap::Unnamed };
        for reply in replies {
            let Some(tail) = key(chain, items, reply, name) else { continue };
            let (seen, stored) = (self.seen.get(&tail), self.repository.window_place(tail).await);
            let Some(place) = seen.as_ref().map(|seen| &seen.0).or(stored.as_ref()) else { continue };
            let trace = place.trace.as_ref().filter(|_| stored.as_ref().is_none_or(|stored| stored.agrees_with(place)));
            if let Some(aligned) = trace.and_then(|trace| trace.align(chain, items, reply, overlap)) {
                *chain = aligned;
                return (Some(place.conversation), 0);
            }
            let mismatches = seen.as_ref().map_or(0, |seen| seen.1) + u32::from(reply < chain.last_whole_reply());
            return ((mismatches >= UNSTABLE && place.trace.is_some()).then_some(place.conversation), mismatches);
        }
        (None, 0)
    }

    /// Takes in a request whose conversation is known.
    pub async fn note(&self, chain: &Chain, items: &[Item], name: Option<ChainHash>, mismatches: u32) {
        let tail = key(chain, items, chain.last_whole_reply(), name);
        let Some((tail, conversation)) = tail.zip(chain.conversation()) else { return };
        let mut place = WindowPlace { conversation, trace: Trace::of(chain) };
        if chain.reading().gap.is_some() {
            self.repository.add_window_place(tail, &place).await;
        }
        if self.seen.get(&tail).is_some_and(|seen| !seen.0.agrees_with(&place)) {
            place.trace = None;
        }
        let outdated = chain.replies(items).nth(LOOK_BACK).and_then(|reply| key(chain, items, reply, name));
        outdated.into_iter().for_each(|outdated| drop(self.seen.remove(&outdated)));
        self.seen.insert(tail, Arc::new((place, mismatches)));
    }
}

fn key(chain: &Chain, items: &[Item], reply: usize, name: Option<ChainHash>) -> Option<ChainHash> {
    let tail = tail_hash(chain, items, reply)?;
    Some(name.map_or(tail, |name| ChainHash::of(&[name.as_bytes(), tail.as_bytes()])))
}

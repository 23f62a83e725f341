//! Knows a history that has lost or changed earlier messages by the last steps of an earlier request.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::{Claim, LOOK_BACK};
use crate::history::{Chain, ChainHash, Item, Overlap, Trace, tail_hash};
use crate::store::{Repository, WindowPlace};

/// After so many requests in a row that do not match the one before, no checkpoint is expected to match again.
pub(crate) const UNSTABLE: u32 = 2;
/// Each takes about 1.5 KB, and a conversation has up to [`LOOK_BACK`].
const REMEMBERED: usize = 4_096;

pub(super) struct Windows {
    repository: Arc<Repository>,
    /// By the hash of a request's last steps: its place, and its count of mismatches.
    seen: Cache<ChainHash, Arc<(WindowPlace, u32)>>,
}

/// How a history stands to an earlier one that ends as a part of it does.
pub(super) enum Kinship {
    /// It goes on from that, unchanged.
    Same,
    /// It is that one without some early messages, and has this chain in it.
    Window(ChainHash, Chain),
    /// It differs in another way, as so many requests in a row now have.
    Edit(ChainHash, u32),
}

impl Windows {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { repository, seen: Cache::new(REMEMBERED) }
    }

    /// For a history that continues none by its chain.
    pub async fn follow(&self, chain: &Chain, items: &[Item], claim: &Claim) -> Option<Kinship> {
        let mut replies: Vec<usize> = chain.replies(items).take(LOOK_BACK).collect();
        // The last reply is known only if this request is a retry, or another conversation has been here.
        let back = usize::from(!replies.is_empty());
        replies.rotate_left(back);
        let overlap =
            if claim.name.is_some() || chain.has_unique_id(chain.steps()) { Overlap::Named } else { Overlap::Unnamed };
        for reply in replies {
            let Some(tail) = tail_hash(chain, items, reply).map(|tail| claim.within(tail)) else { continue };
            let (seen, stored) = (self.seen.get(&tail), self.repository.branches().window_place(tail).await);
            let Some(place) = seen.as_ref().map(|seen| &seen.0).or(stored.as_ref()) else { continue };
            let trace = place.trace.as_ref().filter(|_| stored.as_ref().is_none_or(|stored| stored.agrees_with(place)));
            // An app may give anybody the same pages. Only a history that has the earlier one's own message is akin to it.
            let has_newest =
                place.newest.is_none_or(|(steps, end)| tail_hash(chain, items, reply + steps) == Some(end));
            let Some(trace) = trace.filter(|_| has_newest) else { continue };
            let has_gone_on = reply < chain.last_whole_reply();
            let is_same_caller =
                claim.name.is_some() || place.credential.is_none_or(|it| it == credential(claim, tail));
            if trace.leads_to(chain) {
                return Some(Kinship::Same);
            } else if let Some(aligned) =
                trace.align(chain, items, reply, overlap).filter(|_| has_gone_on && is_same_caller)
            {
                return Some(Kinship::Window(place.conversation, aligned));
            } else if has_gone_on || (is_same_caller && trace.is_longer_than(reply)) {
                let mismatches = seen.as_ref().map_or(0, |seen| seen.1) + u32::from(has_gone_on);
                return Some(Kinship::Edit(place.conversation, if is_same_caller { mismatches } else { 0 }));
            }
        }
        None
    }

    /// Takes in a request whose conversation is known. Only a window that has slid waits for the store.
    pub async fn note(&self, chain: &Chain, items: &[Item], claim: &Claim, note: Note) -> Option<NewPlace> {
        let key = |reply: usize| tail_hash(chain, items, reply).map(|tail| claim.within(tail));
        let reply = chain.last_whole_reply();
        let (tail, conversation) = key(reply).zip(chain.conversation())?;
        let newest = tail_hash(chain, items, chain.steps()).filter(|_| !note.revises_newest);
        let mut place = WindowPlace {
            conversation,
            trace: Trace::of(chain),
            newest: newest.map(|end| (chain.steps() - reply, end)),
            credential: Some(credential(claim, tail)),
        };
        let has_slid = chain.reading().gap.is_some();
        if has_slid {
            self.repository.branches().add_window_place(tail, &place).await;
        }
        let new = (note.is_stored && !has_slid).then(|| NewPlace { tail, place: place.clone() });
        if self.seen.get(&tail).is_some_and(|seen| !seen.0.agrees_with(&place)) {
            place.trace = None;
        }
        if let Some(outdated) = chain.replies(items).nth(LOOK_BACK).and_then(key) {
            self.seen.remove(&outdated);
        }
        self.seen.insert(tail, Arc::new((place, note.mismatches)));
        new
    }
}

/// A request's place that other processes are yet to learn. Only a later request needs it, and writing it while this one
/// is under way would take a core from that.
pub(crate) struct NewPlace {
    tail: ChainHash,
    place: WindowPlace,
}

impl NewPlace {
    pub async fn store(self, repository: Arc<Repository>) {
        repository.branches().add_window_place(self.tail, &self.place).await;
    }
}

/// What is known of a request beside its history.
pub(super) struct Note {
    pub mismatches: u32,
    pub revises_newest: bool,
    /// Other processes are to know it too.
    pub is_stored: bool,
}

/// It differs for each request, so that the store does not show whose requests share a key.
fn credential(claim: &Claim, tail: ChainHash) -> ChainHash {
    ChainHash::of(&[claim.credential.as_bytes(), tail.as_bytes()])
}

//! The records by which a history finds its conversation. They hold only hashes, and `forget` leaves them, because the
//! conversation goes on under its id.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Repository;
use crate::compact::StoredCheckpoint;
use crate::history::{Chain, ChainHash, Overlooked, Trace};
use crate::store::{Kind, Result, Slot, encode};

/// Says whose a history is, of all that have one first reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub conversation: ChainHash,
    /// The steps through the last reply of the conversation's first request.
    pub since: usize,
    /// The chain through the whole request that came here first.
    pub request: ChainHash,
    /// The step and key to which the conversation went on from here.
    pub next: Option<(usize, ChainHash)>,
    /// Whatever continues it belongs to the conversation.
    pub is_settled: bool,
    /// The beginning of what the chain overlooks of that request. `None` in a record from `22b5f91`.
    #[serde(default)]
    pub overlooked: Option<Overlooked>,
    /// The time in its opening has changed between two requests.
    #[serde(default)]
    pub clock_ticks: bool,
}

impl Branch {
    /// A later state outranks an earlier one.
    fn slot(&self, root: ChainHash, (step, key): (usize, ChainHash)) -> Slot {
        let generation = if self.is_settled { 2 } else { u32::from(self.next.is_some()) };
        Slot { owner: branches_of(root), kind: Kind::Branch, step, key, generation }
    }
}

/// Where a request stood in its conversation, by which a window on it or an edit of it is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WindowPlace {
    pub conversation: ChainHash,
    /// `None` where two histories have ended alike, so that nothing tells which of them a window is of.
    pub trace: Option<Trace>,
    /// The steps of the request after its last reply, and the hash of its last steps with those. `None` for a client that
    /// revises them.
    #[serde(default)]
    pub newest: Option<(usize, ChainHash)>,
    /// A salted hash of the request's credentials.
    #[serde(default)]
    pub credential: Option<ChainHash>,
}

impl WindowPlace {
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.trace.as_ref().zip(other.trace.as_ref()).is_some_and(|(ours, theirs)| ours.ends_like(theirs))
    }
}

/// A step, the chain through it, and the record that is to stand there.
type Placement = ((usize, ChainHash), Branch);

/// The records of branches and of windows.
pub(crate) struct Branches<'a>(pub(super) &'a Repository);

impl Branches<'_> {
    /// The record of the longest beginning of this history, and that beginning's step and key.
    pub async fn find(&self, root: ChainHash, chain: &Chain) -> Result<Option<Placement>> {
        let found = self.0.find(branches_of(root), Kind::Branch, chain).await?;
        Ok(found.map(|(slot, branch)| ((slot.step, slot.key), branch)))
    }

    /// Returns the record that holds the place, and whether that is this one and not an earlier writer's.
    pub async fn add(&self, root: ChainHash, place: (usize, ChainHash), branch: Branch) -> (Branch, bool) {
        let first =
            self.0.write(self.0.store.insert(branch.slot(root, place), encode(&branch), self.0.retention)).await;
        holder(first.ok().flatten(), branch)
    }

    /// Adds the `claim` that the history has gone on from one place and, if nobody had claimed that, its `own` record.
    ///
    /// Returns the claim that holds, and what [`Self::add`] would have of the second record, if it came to that.
    pub async fn go_on(&self, root: ChainHash, claim: Placement, own: Placement) -> (Branch, Option<(Branch, bool)>) {
        let entry = |(place, branch): &Placement| (branch.slot(root, *place), encode(branch));
        let insert = self.0.store.insert_both(entry(&claim), entry(&own), self.0.retention);
        let [first_claim, first_own] = self.0.write(insert).await.unwrap_or_default();
        let (claim, is_ours) = holder(first_claim, claim.1);
        (claim, is_ours.then(|| holder(first_own, own.1)))
    }

    /// Stores it in the background, in place of an earlier form.
    pub fn renew(&self, root: ChainHash, place: (usize, ChainHash), branch: &Branch) {
        let (store, retention, slot, body) =
            (Arc::clone(&self.0.store), self.0.retention, branch.slot(root, place), encode(branch));
        tokio::spawn(async move { store.put(slot, body, retention).await });
    }

    /// Whether a summary of this history has been written for `conversation`, which no command has changed.
    pub async fn has_draft(&self, conversation: ChainHash, chain: &Chain) -> bool {
        self.0.read(self.0.store.find(conversation, Kind::Draft(0), chain)).await.is_ok_and(|found| found.is_some())
    }

    /// The step of the best stored checkpoint of `conversation` that matches this history.
    pub async fn checkpoint_step(&self, conversation: ChainHash, chain: &Chain) -> Option<usize> {
        Some(self.0.read(self.0.store.find(conversation, Kind::Checkpoint, chain)).await.ok()??.0.step)
    }

    /// That checkpoint itself.
    pub async fn checkpoint_of(&self, conversation: ChainHash, chain: &Chain) -> Option<StoredCheckpoint> {
        Some(self.0.find(conversation, Kind::Checkpoint, chain).await.ok()??.1)
    }

    pub async fn has_checkpoints(&self, conversation: ChainHash) -> bool {
        self.0.read(self.0.store.keys(conversation, Kind::Checkpoint)).await.is_ok_and(|keys| !keys.is_empty())
    }

    /// By the hash of its last steps.
    pub async fn window_place(&self, tail: ChainHash) -> Option<WindowPlace> {
        self.0.get(Slot::only(tail, Kind::Window)).await.ok()?
    }

    pub async fn add_window_place(&self, tail: ChainHash, place: &WindowPlace) {
        let slot = Slot::only(tail, Kind::Window);
        let first = self.0.write(self.0.store.insert(slot, encode(place), self.0.retention)).await.ok().flatten();
        if first.and_then(|first| serde_json::from_slice(&first).ok()).is_some_and(|first| !place.agrees_with(&first)) {
            let ambiguous = WindowPlace { trace: None, ..place.clone() };
            self.0.put(slot, &ambiguous).await.ok();
        }
    }
}

/// The `first` writer's record if there was one, or else `ours`, and whether it is ours.
fn holder(first: Option<Vec<u8>>, ours: Branch) -> (Branch, bool) {
    first.and_then(|first| serde_json::from_slice(&first).ok()).map_or((ours, true), |first| (first, false))
}

/// They have an owner of their own, so that forgetting the first of these conversations leaves the others alone.
fn branches_of(root: ChainHash) -> ChainHash {
    ChainHash::of(&[b"branches", root.as_bytes()])
}

//! Tells apart conversations that begin alike, as those of one bot's customers do.
//!
//! Each request leaves a record, and the first history to go on from one keeps its conversation. Any other has parted
//! ways, and is a new one. Once a conversation is **settled**, a history that parts from it is a rewind or a fork of
//! the same conversation, and no more records are written.

use crate::history::{Chain, ChainHash};
use crate::store::{Branch, Repository};

/// A conversation that has been followed for so many steps is settled. No script that strangers share is as long.
const SETTLING_STEPS: usize = 32;
/// Nor does any opening that they share have so many steps.
const MAX_OPENING: usize = 256;

/// A history's record, and the step and key at which that is stored. `None` if the store is away.
///
/// Without `advances`, nothing is written.
pub(super) async fn find(
    repository: &Repository,
    chain: &Chain,
    advances: bool,
    is_large: impl Future<Output = bool>,
) -> Option<(Branch, (usize, ChainHash))> {
    let (root, reply) = (chain.conversation()?, Some(chain.last_whole_reply()).filter(|reply| *reply > 0)?);
    let (here, request) = ((reply, chain.at(reply)?), chain.at(chain.steps())?);
    let found = repository.branch(root, chain).await.ok()?;
    let first = Branch { conversation: root, since: reply, request, next: None, is_settled: false };
    let (place, mut branch) = found.unwrap_or(((0, chain.seed()), first));
    if branch.is_settled || !advances {
        return Some((branch, place));
    }

    let has_gone_on = place.0 < reply;
    let is_same = if !has_gone_on {
        place.0 > reply || branch.request == request
    } else if found.is_none() && repository.checkpoints(root).await.is_ok_and(|stored| !stored.is_empty()) {
        // An earlier release has given the id to a history that it kept no record of.
        false
    } else {
        if branch.next.is_none() {
            branch = repository.add_branch(root, place, Branch { next: Some(here), ..branch }).await;
        }
        branch.next.is_some_and(|(step, key)| chain.at(step) == Some(key))
    };
    if is_same && !has_gone_on {
        return Some((branch, place));
    }

    let shared =
        if is_same { None } else { shares_a_compaction(repository, chain, branch, has_gone_on, is_large).await };
    let (conversation, since) = match shared {
        Some(conversation) => (conversation, branch.since),
        None if is_same => (branch.conversation, branch.since),
        None => (ChainHash::of(&[b"branch", request.as_bytes()]), reply),
    };
    let has_settled = chain.ends_with_unique_id() || reply >= MAX_OPENING.min(since + SETTLING_STEPS);
    let is_settled = shared.is_some() || (has_gone_on && has_settled);
    // Where only the newest message differs, the record at the reply is the other history's.
    let place = if has_gone_on || is_settled { here } else { (chain.steps(), request) };
    let ours = Branch { conversation, since, request, next: None, is_settled };
    let holder = repository.add_branch(root, place, ours).await;
    if holder.is_settled || holder.request == request {
        return Some((holder, place));
    }
    // Another history has come as far at the same moment.
    let ours = Branch { conversation: ChainHash::of(&[b"branch", request.as_bytes()]), ..ours };
    Some((repository.add_branch(root, (chain.steps(), request), ours).await, (chain.steps(), request)))
}

/// The conversation whose checkpoint matches this history, or whose next summary will. Parting from it would cost one.
async fn shares_a_compaction(
    repository: &Repository,
    chain: &Chain,
    branch: Branch,
    has_gone_on: bool,
    is_large: impl Future<Output = bool>,
) -> Option<ChainHash> {
    let (root, is_claimed) = (chain.conversation()?, branch.next.is_some() || !has_gone_on);
    for conversation in [branch.conversation, root] {
        // A checkpoint at the very first reply may be a command's, and would match every history with that greeting.
        if repository.checkpoint_key(conversation, chain).await.is_some_and(|key| key != root || !is_claimed) {
            return Some(conversation);
        }
    }
    (!has_gone_on && is_large.await).then_some(branch.conversation)
}

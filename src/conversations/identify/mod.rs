//! Finds the conversation that a request belongs to, and the reading under which its history continues that.
//!
//! A conversation says whom a command, a row or a `forget` reaches. Whether a request may have some text is a separate
//! matter, which [provenance](crate::compact::Provenance) decides.
//!
//! For most clients the conversation is the hash through the first reply. Others share their first replies with strangers
//! ([`branches`]), or drop and change earlier messages ([`windows`]).

mod branches;
mod claim;
mod floating;
mod windows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::entry::Conversation;
use super::table::Conversations;
use crate::compact::ParsedRequest;
use crate::history::{Chain, ChainHash, Item, Lineage, Reading, shows_housekeeping};
use crate::store::{Repository, Tag};
use branches::{Branches, Record};
pub(crate) use claim::{Claim, conversations_of_user};
use floating::FloatingNotes;
use windows::{Kinship, Note, Windows};
pub(crate) use windows::{NewPlace, UNSTABLE};

/// A history is recognised by its last few replies, since the requests between may have gone to other replicas.
const LOOK_BACK: usize = 8;
/// The last steps of a settled conversation are stored once in so many steps, which [`LOOK_BACK`] replies span.
const STEPS_BETWEEN_PLACES: usize = 6;
const REMEMBERED: usize = 16_384;
/// The store is told this often that a conversation's branch and tags are in use.
const RENEWAL: Duration = Duration::from_secs(60);

pub(crate) struct Identifier {
    repository: Arc<Repository>,
    /// By the chain through a request's last reply, within its name and user.
    known: Cache<ChainHash, Known>,
    windows: Windows,
    notes: FloatingNotes,
    conversations: Arc<Conversations>,
}

#[derive(Clone)]
struct Known {
    conversation: ChainHash,
    /// The record of its branch, and when that was last stored.
    record: Option<(Arc<Record>, Instant)>,
    /// The steps of the request, and the chain through them.
    request: (usize, Option<ChainHash>),
    revises_newest: bool,
    is_proven: bool,
    /// The steps of the last request whose place was stored.
    placed: usize,
}

pub(crate) struct Identified {
    /// With the chain of its conversation.
    pub parsed: ParsedRequest,
    /// `None` for a history without a reply.
    pub conversation: Option<Arc<Conversation>>,
    /// An earlier request had a beginning of this history, so the client sends all of it each time.
    pub is_resent: bool,
    /// The same, also where that went to another process.
    pub has_gone_on: bool,
    /// The message that was the newest in the last request has changed since, so this one's will too.
    pub revises_newest: bool,
    /// How many requests in a row have gone on from the one before without matching it.
    pub mismatches: u32,
    /// The conversation of a stranger with the same beginning, if this is the first request after they have parted.
    pub parted_from: Option<ChainHash>,
    /// The conversation of which this history is an edit, if this is the first request after that.
    pub edit_of: Option<ChainHash>,
    /// To be stored once the request has been answered.
    pub place: Option<NewPlace>,
}

impl Identifier {
    pub fn new(repository: Arc<Repository>, conversations: Arc<Conversations>) -> Self {
        Self {
            windows: Windows::new(Arc::clone(&repository)),
            repository,
            known: Cache::new(REMEMBERED),
            notes: FloatingNotes::default(),
            conversations,
        }
    }

    pub async fn identify(&self, parsed: ParsedRequest, claim: &Claim) -> Identified {
        let mut parsed = self.notes.unstep(parsed, claim);
        // A client may send back the id that it was given, which names no other conversation.
        if let Some(name) = claim.name.as_ref().filter(|name| ChainHash::may_be_short(name)) {
            let chain = parsed.chain.clone();
            let unnamed = self.find(parsed, &Claim { name: None, ..claim.clone() }).await;
            if unnamed.parsed.chain.conversation().is_some_and(|id| id.short() == *name) {
                return unnamed;
            }
            parsed = ParsedRequest { chain, ..unnamed.parsed };
        }
        self.find(parsed, claim).await
    }

    /// The conversation that a history will most likely be found in, of which this is the first reply.
    pub fn foresee(chain: &Chain, items: &[Item], claim: &Claim) -> Option<ChainHash> {
        let root = || chain.reread(items, Reading { ignores_clock: true, ..Reading::default() }).conversation();
        Some(claim.for_user(claim.named().or_else(root)?))
    }

    async fn find(&self, mut parsed: ParsedRequest, claim: &Claim) -> Identified {
        let items = &*Arc::clone(&parsed.request.items);
        let chain = self.as_stored(self.without_clock(&parsed.chain, items, claim).await, items).await;
        let (back, earlier) = self.recognise(&chain, items, claim).unzip();
        let is_revised = |known: &Known| chain.at(known.request.0) != known.request.1;
        let revises_newest =
            earlier.as_ref().is_some_and(|it| if back > Some(0) { is_revised(it) } else { it.revises_newest });
        let is_proven = earlier.as_ref().is_some_and(|known| known.is_proven && !is_revised(known));
        let branches = Branches { repository: &self.repository, chain: &chain, items, claim, is_proven };

        let last = earlier.as_ref().and_then(|it| it.record.clone()).filter(|(it, _)| branches.matches(&it.branch));
        let is_next = back == Some(1) && !revises_newest && claim.advances;
        let mut record = match last {
            Some(last) if last.0.branch.is_settled => Some(self.renewed(last)),
            Some((last, _)) if is_next => branches.extend(&last).await.map(just_stored),
            _ => None,
        };
        let found = if record.is_none() && claim.name.is_none() { branches.look_up().await } else { None };
        let is_known = earlier.is_some() || found.as_ref().is_some_and(|found| branches.continues(found));
        let kinship = if is_known { None } else { self.windows.follow(&chain, items, claim).await };
        let (edit_of, mismatches) = match kinship {
            Some(Kinship::Edit(edited, mismatches)) => (Some(edited), mismatches),
            _ => (None, 0),
        };
        let is_resent = back > Some(0) || kinship.is_some();

        let has_gone_on = is_resent || (is_known && back.is_none());
        let mut parted_from = None;
        let is_unsettled = found.as_ref().is_none_or(|found| !found.branch.is_settled);
        let conversation = match (&kinship, claim.named(), found) {
            (Some(Kinship::Window(conversation, _)), ..) => Some(*conversation),
            (_, Some(named), _) => Some(self.named_conversation(named, &chain, claim, earlier.as_ref()).await),
            (Some(Kinship::Edit(conversation, UNSTABLE..)), ..) if is_unsettled => Some(*conversation),
            (_, _, Some(found)) => branches.place(found).await.map(|placed| {
                parted_from = placed.parted_from;
                record.insert(just_stored(placed.record)).0.branch.conversation
            }),
            (_, _, None) => earlier.as_ref().map(|known| known.conversation),
        };
        let is_newly_claimed = !is_known && claim.advances && (claim.name.is_some() || !claim.users.is_empty());
        let unclaimed = if is_newly_claimed { branches.before_claim().await } else { None };
        let branch = record.as_ref().map(|(record, _)| &record.branch);
        let is_settled = branch.is_some_and(|branch| branch.is_settled);
        let mut lineage = branch.map_or_else(Lineage::default, |branch| Lineage {
            since: branch.since,
            clock_ticks: branch.clock_ticks,
            ..Lineage::default()
        });
        let chain = if let Some(Kinship::Window(_, aligned)) = &kinship { aligned.clone() } else { chain.clone() };
        let identified = |parsed, conversation, place| Identified {
            parsed,
            conversation,
            is_resent,
            has_gone_on,
            revises_newest,
            mismatches,
            edit_of,
            parted_from,
            place,
        };
        let Some(root) = chain.conversation() else { return identified(ParsedRequest { chain, ..parsed }, None, None) };
        let conversation = conversation.unwrap_or_else(|| claim.for_user(root));
        parsed.chain = chain.in_conversation(conversation);
        let entry = self.conversations.open(conversation);
        if let Some(mut memory) = entry.memory_for(claim.arrived_ms) {
            lineage = memory.lineages.trace(&parsed, lineage, claim.advances);
        }
        lineage.is_shared = lineage.proven_from.is_none()
            && shows_housekeeping(&parsed.chain, items)
            && self.repository.tags().has(conversation, Tag::Shared).await == Some(true);
        parsed.chain = parsed.chain.with_lineage(lineage);

        let mut place = None;
        if claim.advances {
            let (chain, steps) = (&parsed.chain, parsed.chain.steps());
            let placed = earlier.map(|known| known.placed).filter(|placed| {
                (is_settled || claim.name.is_some()) && (*placed..placed + STEPS_BETWEEN_PLACES).contains(&steps)
            });
            let reply = Some(chain.last_whole_reply()).filter(|reply| *reply > 0 && chain.reading().gap.is_none());
            if let Some(key) = reply.and_then(|reply| chain.at(reply)) {
                let (request, is_proven) = ((steps, chain.at(steps)), lineage.proven_from.is_some());
                let known =
                    Known { conversation, record, request, revises_newest, is_proven, placed: placed.unwrap_or(steps) };
                self.known.insert(claim.within(key), known);
            }
            let note = Note { mismatches, revises_newest, is_stored: placed.is_none() };
            place = self.windows.note(chain, items, claim, note).await;
            for other in edit_of.into_iter().chain(unclaimed) {
                self.repository.tags().link(other, conversation).await;
            }
            claim.tag(&self.repository, &entry).await;
        }
        identified(parsed, Some(entry), place)
    }

    /// Each end user has a conversation of that name, unless `22b5f91` has given this user's history the name's own.
    async fn named_conversation(
        &self,
        named: ChainHash,
        chain: &Chain,
        claim: &Claim,
        earlier: Option<&Known>,
    ) -> ChainHash {
        let Some(user) = claim.users.first() else { return named };
        if let Some(known) = earlier {
            return known.conversation;
        }
        let is_earlier = self.repository.tags().has(named, Tag::User(user)).await == Some(true)
            || self
                .repository
                .branches()
                .checkpoint_of(named, chain)
                .await
                .is_some_and(|it| it.checkpoint.provenance.is_none());
        if is_earlier { named } else { claim.for_user(named) }
    }

    /// A history with a clock is read without it, unless it has a checkpoint with it, as from `07b2b44`.
    async fn without_clock(&self, chain: &Chain, items: &[Item], claim: &Claim) -> Chain {
        let Some(root) = chain.conversation().filter(|_| Chain::has_clock(items)) else { return chain.clone() };
        let timeless = chain.reread(items, Reading { ignores_clock: true, ..Reading::default() });
        let is_literal = self.recognise(&timeless, items, claim).is_none()
            && (self.recognise(chain, items, claim).is_some()
                || self.repository.branches().checkpoint_step(root, chain).await.is_some());
        if is_literal { chain.clone() } else { timeless }
    }

    /// A history with running calls is read as `07b2b44` did, where that has stored the newest checkpoint.
    async fn as_stored(&self, chain: Chain, items: &[Item]) -> Chain {
        let Some(root) = chain.conversation().filter(|_| chain.has_running_calls()) else { return chain };
        let earlier = chain.reread(items, Reading { late_results_repeat: true, ..chain.reading() });
        let is_earlier = earlier.at(chain.steps()) != chain.at(chain.steps())
            && self.repository.branches().checkpoint_step(root, &earlier).await
                > self.repository.branches().checkpoint_step(root, &chain).await;
        if is_earlier { earlier } else { chain }
    }

    /// What is known from the request with the most of this history, and how many replies ago that was.
    fn recognise(&self, chain: &Chain, items: &[Item], claim: &Claim) -> Option<(usize, Known)> {
        let mut replies = chain.replies(items).take(LOOK_BACK).enumerate();
        replies.find_map(|(back, reply)| Some((back, self.known.get(&claim.within(chain.at(reply)?))?)))
    }

    fn renewed(&self, (record, stored): (Arc<Record>, Instant)) -> (Arc<Record>, Instant) {
        if stored.elapsed() < RENEWAL {
            return (record, stored);
        }
        self.repository.branches().renew(record.root, record.place, &record.branch);
        (record, Instant::now())
    }
}

fn just_stored(record: Record) -> (Arc<Record>, Instant) {
    (Arc::new(record), Instant::now())
}

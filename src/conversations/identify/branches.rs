//! Tells apart conversations that begin alike, as those of one bot's customers do.
//!
//! Each request leaves a record, and the first history to go on from one keeps its conversation. Any other has parted
//! ways. Once a conversation is **settled**, a history that parts from it is a rewind or a fork of the same conversation,
//! and no more records are written.

use super::{Claim, LOOK_BACK};
use crate::history::{Chain, ChainHash, Item, Lineage, Overlooked};
use crate::store::{Branch, Repository, Tag};

/// A conversation that has been followed for so many steps is settled, even if nothing proves that it is one user's.
const SETTLING_STEPS: usize = 64;
/// A record holds the hashes of so many results, which is where an app puts what it knows of its user.
const MAX_OVERLOOKED: usize = 16;
/// Histories that differ in more results than these, one after the other, are not told apart by them.
const MAX_VARIANTS: usize = 3;

/// A record, and where it is stored.
#[derive(Clone)]
pub(super) struct Record {
    /// The first reply of all histories that have their records here.
    pub root: ChainHash,
    /// A step, and the chain through it.
    pub place: (usize, ChainHash),
    pub branch: Branch,
}

/// Where a history belongs.
pub(super) struct Placed {
    pub record: Record,
    /// The conversation that it has just parted from.
    pub parted_from: Option<ChainHash>,
}

/// One request's search for its branch.
pub(super) struct Branches<'a> {
    pub repository: &'a Repository,
    pub chain: &'a Chain,
    pub items: &'a [Item],
    pub claim: &'a Claim,
    /// The history holds a reply that the provider was seen to issue.
    pub is_proven: bool,
}

impl Branches<'_> {
    /// Claims the conversation of the `last` request, which this history extends by one reply, and records that. It spares
    /// the search. `None` if any other request has been here, or if the record is a variant's, which only the search chooses.
    pub async fn extend(&self, last: &Record) -> Option<Record> {
        if last.branch.next.is_some() || last.root != self.claim.for_user(self.chain.conversation()?) {
            return None;
        }
        let (_, added) = self.go_on(last).await?;
        let (branch, _) = added.filter(|(_, is_ours)| *is_ours)?;
        Some(Record { root: last.root, place: self.here()?, branch })
    }

    /// The record of the longest beginning of this history, or a blank one. `None` if the store is away.
    pub async fn look_up(&self) -> Option<Record> {
        let mut root = self.claim.for_user(self.chain.conversation()?);
        let mut found = self.repository.branches().find(root, self.chain).await.ok()?;
        for _ in 0..MAX_VARIANTS {
            let Some((place, branch)) = &found else { break };
            let Some(change) = branch.overlooked.as_ref().and_then(|it| it.change_in(self.chain, self.items)) else {
                break;
            };
            // The chain is the same and a result is not: that is a stranger's history, or this one redacted.
            let variant = ChainHash::of(&[b"variant", root.as_bytes(), change.now.as_bytes()]);
            let theirs = self.repository.branches().find(variant, self.chain).await.ok()?;
            let is_repeat = place.0 >= self.reply() && Some(branch.request) == self.request();
            let is_stranger = is_repeat && (branch.since == self.reply() || self.is_shared(branch).await);
            if theirs.is_none() && !is_stranger {
                break;
            }
            if theirs.is_none() && self.claim.advances {
                self.repository.tags().add(branch.conversation, Tag::Shared).await;
            }
            (root, found) = (variant, theirs);
        }
        let blank = || {
            Some((
                (0, self.chain.seed()),
                Branch { overlooked: Some(Overlooked::default()), ..self.new_record(root, self.reply(), false)? },
            ))
        };
        let (place, branch) = found.or_else(blank)?;
        Some(Record { root, place, branch })
    }

    /// Whether this history repeats or goes on from the request of a recent record, and so is no edit of another.
    pub fn continues(&self, Record { place, branch, .. }: &Record) -> bool {
        let oldest = self.chain.replies(self.items).take(LOOK_BACK).last().unwrap_or(1);
        place.0 >= oldest && branch.next.is_none_or(|next| self.holds(next))
    }

    /// Finds where the history belongs, given what [`Self::look_up`] has found, and records that.
    pub async fn place(&self, mut record: Record) -> Option<Placed> {
        let here @ (reply, _) = self.here()?;
        let request = self.request()?;
        let has_gone_on = record.place.0 < reply;
        let is_blank = record.place.0 == 0;
        let earlier = if is_blank || record.branch.overlooked.is_none() {
            self.earlier_conversation(&record).await
        } else {
            None
        };
        if record.branch.is_settled || !self.claim.advances {
            record.branch.conversation = earlier.filter(|_| is_blank).unwrap_or(record.branch.conversation);
            return Some(Placed { record: self.updated(record), parted_from: None });
        }
        let mut added = None;
        let is_same = if !has_gone_on {
            // A client adds to its request when a reply was paused, or did not come.
            let is_extended = reply > record.branch.since
                && (reply..self.chain.steps()).any(|steps| self.holds((steps, record.branch.request)));
            record.place.0 > reply || record.branch.request == request || is_extended
        } else if is_blank && (earlier.is_some() || self.has_checkpoints(&record).await) {
            false
        } else {
            if record.branch.next.is_none() {
                (record.branch, added) = self.go_on(&record).await?;
            }
            record.branch.next.is_some_and(|next| self.holds(next))
        };
        if is_same && !has_gone_on {
            self.note_repeat(&record.branch).await;
            return Some(Placed { record: self.updated(record), parted_from: None });
        }
        let (parent, stranger) =
            (&record.branch, ChainHash::of(&[b"branch", self.in_root(&record, request).as_bytes()]));
        let may_be_rewind = !is_same && record.place.0 > parent.since && !self.is_shared(parent).await;
        let rewound = match earlier.filter(|_| !is_same) {
            None if may_be_rewind && self.is_costly_to_part(&record).await => Some(parent.conversation),
            earlier => earlier,
        };
        let ours = match rewound {
            None if is_same => self.successor(parent)?,
            None => self.new_record(stranger, reply, false)?,
            Some(conversation) => {
                let ticks = conversation == parent.conversation && self.ticks(parent);
                Branch { is_settled: true, ..self.new_record(conversation, parent.since, ticks)? }
            }
        };
        // Where only the newest message differs, the record at the reply is the other history's.
        let own_place = (self.chain.steps(), request);
        let mut place = if has_gone_on || ours.is_settled { here } else { own_place };
        let (mut branch, mut is_ours) = match added {
            Some(added) => added,
            None => self.repository.branches().add(record.root, place, ours.clone()).await,
        };
        if !branch.is_settled && branch.request != request {
            // Another history has come as far at the same moment.
            place = own_place;
            let ours = Branch { conversation: stranger, since: reply, ..ours };
            (branch, is_ours) = self.repository.branches().add(record.root, place, ours).await;
        }
        if !is_ours {
            self.note_repeat(&branch).await;
        }
        // In doubt whether it is an edit or a stranger, it gets an id of its own, and `forget` reaches both.
        if may_be_rewind {
            self.repository.tags().link(parent.conversation, branch.conversation).await;
        }
        let parted_from = Some(parent.conversation).filter(|parent| *parent != branch.conversation);
        Some(Placed { record: Record { root: record.root, place, branch }, parted_from })
    }

    /// Claims that the conversation of `record` has gone on to this request. Returns the claim that holds and, if that is
    /// this one, the record at the last reply and whether that is this request's.
    async fn go_on(&self, record: &Record) -> Option<(Branch, Option<(Branch, bool)>)> {
        let here = self.here()?;
        let claim = (record.place, Branch { next: Some(here), ..record.branch.clone() });
        Some(self.repository.branches().go_on(record.root, claim, (here, self.successor(&record.branch)?)).await)
    }

    /// The conversation that this history was in before its requests stated a name or a user, if it was one person's.
    pub async fn before_claim(&self) -> Option<ChainHash> {
        let claim = &Claim { name: None, users: Vec::new(), advances: false, ..self.claim.clone() };
        let Record { place, branch, .. } = Branches { claim, ..*self }.look_up().await?;
        let has_followed = place.0 > branch.since && self.holds_request_of(&branch);
        (has_followed && !self.is_shared(&branch).await).then_some(branch.conversation)
    }

    /// Whether the history is still all that the record says of it.
    pub fn matches(&self, branch: &Branch) -> bool {
        branch.overlooked.as_ref().is_none_or(|it| it.change_in(self.chain, self.items).is_none())
    }

    /// The record as it is after a redaction or a tick of the clock.
    fn updated(&self, mut record: Record) -> Record {
        if self.claim.advances && !self.matches(&record.branch) {
            let clock_ticks = self.ticks(&record.branch);
            let overlooked = Some(self.overlooked(clock_ticks, record.place.0));
            record.branch = Branch { overlooked, clock_ticks, ..record.branch };
            self.repository.branches().renew(record.root, record.place, &record.branch);
        }
        record
    }

    fn ticks(&self, branch: &Branch) -> bool {
        let change = || branch.overlooked.as_ref()?.change_in(self.chain, self.items);
        branch.clock_ticks || change().is_some_and(|change| change.is_clock)
    }

    /// The conversation that `07b2b44` or `22b5f91` has given this history, where today's rules would give it another.
    ///
    /// The first kept no records, and neither told end users apart.
    async fn earlier_conversation(&self, record: &Record) -> Option<ChainHash> {
        let root = self.chain.conversation()?;
        let recorded =
            if record.root == root { None } else { self.repository.branches().find(root, self.chain).await.ok()? };
        let recorded = recorded.filter(|(place, branch)| branch.overlooked.is_none() && place.0 > 0);
        if let Some((_, branch)) = recorded.as_ref().filter(|(_, it)| it.is_settled || self.goes_on_from(it)) {
            return Some(branch.conversation);
        }
        let stored = self.repository.branches().checkpoint_of(root, self.chain).await?;
        let is_unclaimed = record.branch.conversation != root || record.branch.next.is_none();
        (stored.checkpoint.provenance.is_none() && is_unclaimed).then_some(root)
    }

    fn holds_request_of(&self, branch: &Branch) -> bool {
        self.chain.requests(self.items).any(|steps| self.holds((steps, branch.request)))
    }

    fn goes_on_from(&self, branch: &Branch) -> bool {
        let mut requests = std::iter::once(self.chain.steps()).chain(self.chain.requests(self.items).take(LOOK_BACK));
        requests.any(|steps| self.holds((steps, branch.request)))
    }

    /// Whether the id is another history's, of which no record is kept.
    async fn has_checkpoints(&self, record: &Record) -> bool {
        record.branch.next.is_none() && self.repository.branches().has_checkpoints(record.root).await
    }

    /// Whether the shared part has the marks of one agent's work, a checkpoint or a summary.
    async fn is_costly_to_part(&self, record: &Record) -> bool {
        self.chain.has_unique_id(self.reply())
            || self.repository.branches().checkpoint_step(record.branch.conversation, self.chain).await.is_some()
            || self.repository.branches().has_draft(record.branch.conversation, self.chain).await
    }

    /// A stranger can hold a conversation's first reply only by having sent its first request too.
    async fn note_repeat(&self, branch: &Branch) {
        if branch.since == self.reply() && Some(branch.request) == self.request() {
            self.repository.tags().add(branch.conversation, Tag::Shared).await;
        }
    }

    async fn is_shared(&self, branch: &Branch) -> bool {
        self.repository.tags().is_shared(branch.conversation).await
    }

    /// The record of this request, where it goes on from the `parent`'s in the same conversation.
    fn successor(&self, parent: &Branch) -> Option<Branch> {
        let is_settled = self.is_proven || self.reply() >= parent.since + SETTLING_STEPS;
        Some(Branch { is_settled, ..self.new_record(parent.conversation, parent.since, self.ticks(parent))? })
    }

    /// The record of this request, in a conversation that has not gone on from it.
    fn new_record(&self, conversation: ChainHash, since: usize, clock_ticks: bool) -> Option<Branch> {
        let overlooked = Some(self.overlooked(clock_ticks, self.chain.steps()));
        Some(Branch {
            conversation,
            since,
            request: self.request()?,
            next: None,
            is_settled: false,
            overlooked,
            clock_ticks,
        })
    }

    fn overlooked(&self, clock_ticks: bool, steps: usize) -> Overlooked {
        let chain = self.chain.clone().with_lineage(Lineage { clock_ticks, ..Lineage::default() });
        Overlooked::first(MAX_OVERLOOKED, &chain, self.items, 0..=steps)
    }

    /// `key`, made another for each end user and variant.
    fn in_root(&self, record: &Record, key: ChainHash) -> ChainHash {
        match Some(record.root) == self.chain.conversation() {
            true => key,
            false => ChainHash::of(&[record.root.as_bytes(), key.as_bytes()]),
        }
    }

    fn holds(&self, (step, key): (usize, ChainHash)) -> bool {
        self.chain.at(step) == Some(key)
    }

    /// The last reply, and the chain through it.
    fn here(&self) -> Option<(usize, ChainHash)> {
        let reply = Some(self.reply()).filter(|reply| *reply > 0)?;
        Some((reply, self.chain.at(reply)?))
    }

    fn reply(&self) -> usize {
        self.chain.last_whole_reply()
    }

    fn request(&self) -> Option<ChainHash> {
        self.chain.at(self.chain.steps())
    }
}

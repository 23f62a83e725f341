//! The recalls of one request. Those of earlier requests count toward its lines. New ones are added just before it is
//! sent, in the room that the hard line leaves.

use std::sync::Arc;

use super::Exchange;
use crate::budget::Share;
use crate::compact::{OutgoingHistory, Search};
use crate::count::MAX_TOKENS_PER_BYTE;
use crate::dialect::Purpose;
use crate::recall::{Basis, Recalls};

/// A call of the tool brings on a compaction rather than get less than this much of a recall.
const LEAST_ANSWER: Share = Share::new(1, 2);
/// Where a recall counts higher than was estimated, the next try aims this much lower than the proportion says.
const UNDERSHOOT: Share = Share::percent(90);
/// An estimate of up to this much of a recall's size needs no check.
const WELL_WITHIN: Share = Share::new(1, 2);
const MAX_TRIES: usize = 3;
/// A recall may exceed its size by this much, since that is only an estimate.
const TOLERANCE: Share = Share::percent(110);

#[derive(Clone, Default)]
pub(super) struct Recalling {
    pub recalls: Recalls,
    /// The history under the checkpoint alone, if `recalls` has any.
    pub without: Option<OutgoingHistory>,
    /// The size of the recall that was dropped from the request before this one.
    pub dropped: u64,
    /// An automatic recall has gone out with an attempt that failed.
    pub was_refused: bool,
    /// The most for the request, where an error has shown that the hard line is too high.
    pub ceiling: Option<u64>,
}

impl Exchange {
    /// Takes over the recalls of the last request that had any.
    pub(super) fn resume_recalls(&mut self) {
        let Some(stored) = self.policy.recalls.take() else { return };
        let mut recalls =
            stored.under(Basis::of(self.checkpoint())).held_by(&self.parsed.chain, &self.parsed.request.items);
        let last = recalls.recalls.iter().rposition(|recall| recall.is_automatic());
        if let Some(last) = last.filter(|_| recalls.step < self.parsed.last_input() && self.parsed.ends_with_message())
            && !self.policy.keeps_recalls
            && recalls.recalls.get(last).is_some_and(|it| self.parsed.may_drop(it, self.checkpoint()))
        {
            self.recalling.dropped = recalls.recalls.remove(last).tokens;
        }
        self.put_recalls(recalls);
    }

    /// Whether [`Self::recall`] has anything to do before the request goes out.
    pub(crate) fn wants_recall(&self) -> bool {
        let is_undecided = self.recalling.recalls.step < self.parsed.last_input();
        self.may_recall()
            && is_undecided
            && (self.recalling.dropped > 0 || self.wants_automatic() || self.awaits_answer())
    }

    /// Adds what is recalled for this request, and returns the record to store.
    pub(crate) fn recall(&mut self) -> Recalls {
        self.count();
        let (before, earlier) = (self.tokens(), self.recalling.recalls.clone());
        let ceiling = self.recalling.ceiling.or(self.budget().map(|budget| budget.hard.saturating_sub(budget.margin)));
        let wanted =
            (self.parsed.unanswered(self.checkpoint(), &earlier).len() + usize::from(self.wants_automatic())) as u64;
        let room = ceiling.map_or(u64::MAX, |ceiling| ceiling.saturating_sub(before));
        let most = room.min(TOLERANCE.of(self.recall_tokens().saturating_mul(wanted)));
        let mut each = self.unit(before).unscale(self.recall_tokens().min(room / wanted.max(1)));
        for tries in 1..=MAX_TRIES + 1 {
            let recalls = self.recalled(&earlier, each);
            let new = recalls.recalls.iter().skip(earlier.recalls.len());
            let (bytes, estimate) = new.fold((0, 0), |(bytes, tokens), it| (bytes + it.text.len(), tokens + it.tokens));
            if bytes as u64 * MAX_TOKENS_PER_BYTE <= room && estimate <= WELL_WITHIN.of(most) {
                // It fits whatever its count, so that can wait until the provider is at work.
                self.put_recalls(recalls);
                self.uncounted.bytes = bytes.max(1);
                break;
            }
            self.adopt_recalls(recalls);
            let added = self.tokens().saturating_sub(before);
            if added <= most || each == 0 {
                break;
            }
            each = if tries < MAX_TRIES { UNDERSHOOT.of(each.saturating_mul(most) / added) } else { 0 };
        }
        self.recalling.recalls.clone()
    }

    /// Goes on with these, which may be another writer's for the same request.
    pub(crate) fn adopt_recalls(&mut self, recalls: Recalls) {
        if recalls.basis == Basis::of(self.checkpoint()) {
            self.put_recalls(recalls.held_by(&self.parsed.chain, &self.parsed.request.items));
            self.projection = self.project_outgoing();
        }
    }

    pub(crate) fn recalls(&self) -> &Recalls {
        &self.recalling.recalls
    }

    /// Whether an index would be of any use to this conversation.
    pub(crate) fn uses_index(&self) -> bool {
        self.may_recall()
            && (self.policy.recall.is_some_and(|it| it.auto)
                || crate::recall::tool::declared(&self.parsed.request).is_some())
    }

    /// The room to leave for the answers that the tool's calls wait for.
    pub(super) fn room_for_answers(&self) -> u64 {
        if !self.compacted() && self.awaits_answer() { LEAST_ANSWER.of(self.recall_tokens()) } else { 0 }
    }

    /// The most that a new recall will add.
    pub(super) fn room_for_recall(&self) -> u64 {
        if self.wants_recall() { self.recall_tokens() } else { 0 }
    }

    pub(super) fn awaits_answer(&self) -> bool {
        self.may_recall() && !self.parsed.unanswered(self.checkpoint(), &self.recalling.recalls).is_empty()
    }

    /// Whether the request ends with an automatic recall.
    pub(super) fn has_new_automatic(&self) -> bool {
        self.recalls().recalls.iter().any(|recall| recall.is_automatic() && recall.step == self.parsed.last_input())
    }

    /// Puts `recalls` into the outgoing history, in place of those that it has.
    pub(super) fn put_recalls(&mut self, recalls: Recalls) {
        let without = self.recalling.without.take().unwrap_or_else(|| self.outgoing.clone());
        self.outgoing = without.with_recalls(&self.parsed, &recalls);
        self.recalling.without = (!recalls.recalls.is_empty()).then_some(without);
        self.recalling.recalls = recalls;
    }

    fn may_recall(&self) -> bool {
        self.policy.recall.is_some()
            && !self.policy.observe
            && self.parsed.request.purpose == Purpose::Generate
            && !self.is_resumed
    }

    fn wants_automatic(&self) -> bool {
        self.policy.recall.is_some_and(|options| options.auto)
            && !self.recalling.was_refused
            && self.checkpoint().is_some_and(|checkpoint| checkpoint.hides_anything())
            && self.parsed.ends_with_message()
    }

    fn recall_tokens(&self) -> u64 {
        self.policy.recall.unwrap_or_default().tokens(self.budget().as_ref())
    }

    /// `earlier` with the new ones, each of about `tokens` by the estimate.
    fn recalled(&self, earlier: &Recalls, tokens: u64) -> Recalls {
        let (checkpoint, mut recalls) = (self.checkpoint(), earlier.recalls.clone());
        for call in self.parsed.unanswered(checkpoint, earlier) {
            recalls.push(Arc::new(self.parsed.answer(Search { checkpoint, earlier: &recalls }, &call, tokens)));
        }
        if self.wants_automatic() {
            let automatic = self.parsed.recall_for_message(Search { checkpoint, earlier: &recalls }, tokens);
            recalls.extend(automatic.map(Arc::new));
        }
        Recalls { step: self.parsed.last_input(), basis: Basis::of(checkpoint), recalls }
    }
}

//! The way from a count to a stored checkpoint.

use std::sync::Arc;

use super::{Action, Decision, Exchange, SummaryRequest, WindowUsage};
use crate::budget::{Budget, Share, Source, Window};
use crate::compact::{Checkpoint, Draft, Plan, PlanOptions, Reason, SizeUnit, SummaryJob, SummaryOptions};
use crate::count::Projection;
use crate::dialect::Purpose;

/// A first summary may be another request's, and cover too little.
const MAX_SUMMARIES: u32 = 2;
/// Stands in for an unknown window when the user asks for a compaction: so many tokens, or this share of the request.
const ASSUMED_WINDOW: u64 = 128_000;
const ASSUMED_HEADROOM: Share = Share::new(2, 1);
/// The next turn is expected to add up to this much of what the last one added.
const NEXT_TURN: Share = Share::new(3, 2);
/// A request that fits the window is held for a compaction only if that frees this much of the hard line.
const WORTH_WAITING: Share = Share::new(1, 16);
/// A summary is bought ahead only if it frees this much of the window, or of a line that has been set or lowered.
/// A large system prompt would else buy one a turn.
const WORTH_SUMMARIZING: Share = Share::new(1, 5);
/// A checkpoint that nobody needs yet must leave at most this much of the request, to be worth a broken cache.
const WORTH_ADOPTING: Share = Share::percent(90);
/// One that is needed must leave at most this much, or cut further.
const PROGRESS: Share = Share::percent(98);

/// A compaction that is being pursued.
#[derive(Clone)]
pub(super) struct PendingCompaction {
    pub(super) reason: Reason,
    pub(super) budget: Budget,
    pub(super) unit: SizeUnit,
    /// The items before this index have to go.
    pub(super) least_cut: usize,
    /// The newest summary seen so far.
    draft: Option<Draft>,
    awaited: u32,
}

impl PendingCompaction {
    pub(super) fn new(reason: Reason, budget: Budget, unit: SizeUnit) -> Self {
        Self { reason, budget, unit, least_cut: 0, draft: None, awaited: 0 }
    }

    /// Whether the request waits for it.
    fn blocks(&self) -> bool {
        !matches!(self.reason, Reason::Proactive | Reason::Repair)
    }
}

impl Exchange {
    /// Holds the count against the lines.
    pub(super) fn decide(&mut self) -> Action {
        if let Some(diagnosis) = self.policy.late_overflow.take().filter(|_| self.recovers() && !self.compacted()) {
            return self.after_late_overflow(&diagnosis);
        }
        let Some(mut pending) = self.due() else { return self.send(None) };
        if self.policy.observe {
            let (load, tokens_after) =
                (WindowUsage::new(&self.projection, &pending.budget), self.plan(&pending).expected(self.tokens()));
            self.decisions.push(Decision::WouldCompact { reason: pending.reason, load, tokens_after });
            return self.send(None);
        }
        if pending.reason == Reason::Requested && !self.awaits_summary() && self.plan(&pending).is_too_short() {
            return self.forward(&pending);
        }
        if pending.reason == Reason::Hard {
            let plan = self.plan(&pending);
            let (tokens, window) = (self.tokens(), pending.budget.window.usable());
            let gains = tokens.saturating_sub(plan.expected(tokens)) >= WORTH_WAITING.of(pending.budget.hard)
                || tokens + pending.budget.margin > window;
            if plan.is_hopeless() || !gains {
                return self.forward(&pending);
            }
            if tokens + self.room_for_answers() <= plan.ceiling {
                self.report_over_budget(&pending);
                pending.reason = Reason::Proactive;
            }
        }
        if !pending.blocks() && !self.may_work_ahead(&pending.budget) && !self.awaits_summary() {
            return self.send(None);
        }
        self.pursue(pending)
    }

    pub(super) fn due(&self) -> Option<PendingCompaction> {
        if self.parsed.request.purpose == Purpose::Count || self.is_resumed {
            return None;
        }
        let pending = |reason, budget| Some(PendingCompaction::new(reason, budget, self.unit(self.tokens())));
        let whole = self.parsed.chain.at(self.parsed.chain.steps());
        if self.policy.compact_now.is_some()
            && (self.is_commanded || self.checkpoint().is_none_or(|parent| parent.requested != whole))
        {
            return Some(self.unconditional(Reason::Requested));
        }
        let budget = self.budget().filter(|_| self.policy.enabled)?;
        let projected = self.tokens().saturating_add(budget.margin);
        if projected + self.room_for_answers() > budget.hard {
            pending(Reason::Hard, budget)
        } else if self.policy.ran_short && !self.compacted() {
            pending(Reason::LengthStop, budget)
        } else if self.is_at_first_line(&budget) {
            pending(Reason::Proactive, budget)
        } else if self.awaits_summary() {
            pending(Reason::Repair, budget)
        } else if self.is_cache_cold() {
            pending(Reason::Proactive, budget)
        } else {
            None
        }
    }

    fn is_at_first_line(&self, budget: &Budget) -> bool {
        self.tokens().saturating_add(budget.margin) >= budget.first_line() || self.is_last_pause(budget)
    }

    /// Whether the next request is likely to cross the hard line. In a small window one turn spans both default lines.
    fn is_last_pause(&self, budget: &Budget) -> bool {
        let Projection { tokens, anchor, .. } = self.projection;
        let is_free = self.policy.takes_turns && budget.proactive.is_some() && !self.policy.has_set_line();
        let (now, added) =
            (tokens + budget.margin, NEXT_TURN.of((tokens + self.recalling.dropped).saturating_sub(anchor)));
        is_free && anchor > 0 && (now..now + added).contains(&budget.hard)
    }

    /// A compaction that does not depend on a line, and so needs no known window.
    pub(super) fn unconditional(&self, reason: Reason) -> PendingCompaction {
        let assumed = Window::new(ASSUMED_WINDOW.max(ASSUMED_HEADROOM.of(self.tokens())), Source::Guess);
        PendingCompaction::new(
            reason,
            self.policy.budget(self.policy.window.unwrap_or(assumed)),
            self.unit(self.tokens()),
        )
    }

    /// A compaction that the user has undone is not repeated until the hard line demands it.
    pub(super) fn may_work_ahead(&self, budget: &Budget) -> bool {
        budget.proactive.is_some()
            && self.checkpoint().is_none_or(|checkpoint| checkpoint.reason != Reason::Undone)
            && self.parsed.request.purpose == Purpose::Generate
            && self.parsed.chain.conversation().is_some()
    }

    pub(super) fn pursue(&mut self, pending: PendingCompaction) -> Action {
        if self.parsed.chain.last_whole_reply() == 0 {
            return self.forward(&pending);
        }
        let beyond = self.checkpoint().map_or(0, |parent| parent.summarized);
        let epoch = self.epoch(&pending);
        self.pending = Some(pending);
        if self.policy.summarizes { Action::FindDraft { epoch, beyond } } else { self.on_draft(None) }
    }

    /// The request need not wait for the running job if the last summary has read enough.
    pub(super) fn on_draft_pending(&mut self) -> Action {
        let pending = self.pending.clone().filter(|pending| pending.reason == Reason::Hard);
        let recut = |pending: &PendingCompaction| {
            let plan = self.plan(pending);
            Some(self.economical(&plan, plan.recut(pending.reason)?))
        };
        match pending.and_then(|pending| Some((recut(&pending)?, pending))) {
            Some((next, pending)) => self.offer(pending, next),
            None => self.on_draft(None),
        }
    }

    pub(super) fn on_draft(&mut self, found: Option<Draft>) -> Action {
        let Some(mut pending) = self.pending.take() else { return self.send(None) };
        let found = found.and_then(|draft| self.parsed.usable(draft));
        let wait_failed = pending.awaited > 0 && found.is_none();
        pending.draft = found.or(pending.draft);
        let plan = self.plan(&pending);
        let served = pending.draft.as_ref().is_some_and(|draft| plan.is_served_by(draft));
        let stand_in = (!served && self.policy.summarizes).then(|| self.without_summary(&pending, &plan)).flatten();
        if let Some(next) = stand_in.filter(|next| self.is_progress(&pending, next)) {
            return self.offer(pending, next);
        }
        if pending.blocks() && !served && !wait_failed && pending.awaited < MAX_SUMMARIES {
            let summary_request = self.summary_request(&pending, &plan);
            if let Some(summary_request) = summary_request {
                pending.awaited += 1;
                self.pending = Some(pending);
                return Action::Summarize(summary_request);
            }
        }
        let is_ready = if self.policy.summarizes { served } else { self.frees_enough(&pending, &plan) };
        let adopted =
            (pending.blocks() || is_ready).then(|| plan.adopt(pending.draft.as_ref(), pending.reason)).flatten();
        match adopted.map(|next| self.economical(&plan, next)).filter(|next| self.is_progress(&pending, next)) {
            Some(next) => self.offer(pending, next),
            None if pending.blocks() => self.forward(&pending),
            None => {
                let is_overrun = self.policy.has_set_line() && self.is_at_first_line(&pending.budget);
                let least = (is_overrun && !self.frees_enough(&pending, &plan)).then(|| plan.expected(self.tokens()));
                self.least_size = least;
                let then = self.background_summary(&pending);
                self.send(then)
            }
        }
    }

    fn is_progress(&self, pending: &PendingCompaction, next: &Checkpoint) -> bool {
        let before = pending.unit.total(&self.parsed, &self.outgoing.items);
        let cuts_further = next.first_kept > self.checkpoint().map_or(0, |parent| parent.first_kept);
        let mends = pending.draft.is_some() && self.checkpoint().is_some_and(Checkpoint::is_digest);
        match pending.reason {
            _ if pending.least_cut > 0 => cuts_further,
            Reason::Requested if self.is_commanded => mends || (cuts_further && next.tokens_after < before),
            Reason::Requested | Reason::Rejected => cuts_further || mends,
            Reason::Proactive | Reason::Repair => mends || next.tokens_after <= WORTH_ADOPTING.of(before),
            _ => next.tokens_after <= PROGRESS.of(before) || (next.tokens_after < before && cuts_further),
        }
    }

    pub(super) fn offer(&mut self, pending: PendingCompaction, next: Checkpoint) -> Action {
        let mut next = self.parsed.with_provenance(next);
        next.epoch = self.epoch(&pending);
        next.generation =
            next.generation.max(self.policy.passed_over.map_or(0, |(_, generation)| generation.saturating_add(1)));
        next.tokens_before = self.tokens();
        let mut after = self.clone();
        after.apply(Arc::new(next.clone()));
        next.tokens_after = after.tokens();
        // What the last checkpoint removed is of a history that has changed.
        let received = match pending.reason {
            Reason::Changed => pending.unit.total(&self.parsed, &self.parsed.request.items),
            _ => self.tokens_received(),
        };
        next.tokens_removed = received.saturating_sub(next.tokens_after.saturating_sub(after.recalls().tokens()));
        if pending.reason == Reason::Requested {
            next.requested = self.parsed.chain.at(self.parsed.chain.steps());
        }
        self.pending = Some(pending);
        Action::Store(next)
    }

    pub(super) fn on_stored(&mut self, checkpoint: Arc<Checkpoint>, ours: bool) -> Action {
        let Some(pending) = self.pending.take() else { return self.send(None) };
        if ours {
            let (reason, load) = (pending.reason, WindowUsage::new(&self.projection, &pending.budget));
            if pending.draft.is_none() {
                self.decisions.push(Decision::CompactionStarted { reason, load });
            }
            let Checkpoint { generation, tokens_after, .. } = *checkpoint;
            let (digest, clipped) = (checkpoint.is_digest(), checkpoint.shortened().count());
            self.decisions.push(Decision::CompactionComplete {
                reason,
                load,
                generation,
                tokens_after,
                digest,
                clipped,
            });
        }
        if self.attempts > 0 {
            self.recalling.was_refused |= self.has_new_automatic();
            self.recalling.ceiling = Some(pending.budget.hard.saturating_sub(pending.budget.margin));
        }
        self.policy.unmet_instructions = self.unmet_instructions(&checkpoint);
        self.apply(self.parsed.in_context(checkpoint));
        self.stored += u32::from(pending.reason != Reason::Changed);
        let input = self.tokens().max(pending.unit.total(&self.parsed, &self.outgoing.items));
        self.recovery.fit_output(input, self.parsed.request.frame.output_limit);

        if let Some(erasure) = self.erasure.take() {
            return Action::Erase(erasure);
        }
        if pending.reason.is_users() {
            self.policy.compact_now.take_if(|_| pending.reason == Reason::Requested);
            return self.apply_commands();
        }
        // Another request's checkpoint was sized for that request's newest items, and one that only strips thinking for none.
        if (!ours || self.policy.passed_over.is_some()) && self.attempts == 0 && self.stored == 1 {
            return self.decide();
        }
        match self.due() {
            _ if self.attempts > 0 => self.send(None),
            Some(pending) if pending.reason == Reason::Hard => self.forward(&pending),
            _ => self.send_and_work_ahead(),
        }
    }

    /// Sends, and has a summary follow if one is due.
    pub(super) fn send_and_work_ahead(&mut self) -> Action {
        let then = self.due().filter(|pending| !pending.blocks()).and_then(|pending| self.background_summary(&pending));
        self.send(then)
    }

    /// Gives up on the compaction.
    pub(super) fn forward(&mut self, pending: &PendingCompaction) -> Action {
        // The request might fit without its recall, and any new checkpoint drops that.
        let without_recall = (self.attempts > 0 && self.has_new_automatic())
            .then(|| self.parsed.successor(self.checkpoint(), pending.reason));
        if let Some(next) = without_recall.flatten() {
            return self.offer(pending.clone(), next);
        }
        match pending.reason {
            Reason::Requested => {
                self.decisions.push(Decision::OrderDropped { reason: "requested", cause: None });
                self.policy.compact_now = None;
                // The lines hold all the same.
                return self.decide();
            }
            Reason::Rejected | Reason::LengthStop => {}
            _ => self.report_over_budget(pending),
        }
        if self.attempts == 0 || self.recovery.settles_for_less() { self.send(None) } else { Action::Relay }
    }

    fn report_over_budget(&mut self, pending: &PendingCompaction) {
        let Plan { blame, required, .. } = self.plan(pending);
        self.decisions.push(Decision::OverBudget { blame, required, tokens: self.tokens(), hard: pending.budget.hard });
    }

    /// Whether a digest stands in for a summary that is yet to come.
    fn awaits_summary(&self) -> bool {
        self.policy.summarizes && self.checkpoint().is_some_and(Checkpoint::is_digest)
    }

    fn frees_enough(&self, pending: &PendingCompaction, plan: &Plan<'_>) -> bool {
        let (budget, freed) = (&pending.budget, self.tokens().saturating_sub(plan.expected(self.tokens())));
        let is_lowered = self.policy.has_set_line() || budget.working_window() < budget.window.usable();
        let whole = if is_lowered { budget.first_line() } else { budget.window.usable() };
        self.is_at_first_line(budget) && freed >= WORTH_SUMMARIZING.of(whole)
    }

    fn background_summary(&self, pending: &PendingCompaction) -> Option<SummaryRequest> {
        let plan = self.plan(pending);
        let worthwhile = self.may_work_ahead(&pending.budget)
            && !plan.is_hopeless()
            // A continuation would read the stub's words in place of the answer.
            && !self.awaits_answer()
            && (self.frees_enough(pending, &plan) || self.awaits_summary() || self.is_last_pause(&pending.budget));
        worthwhile.then(|| self.summary_request(pending, &plan)).flatten()
    }

    pub(super) fn summary_request(&self, pending: &PendingCompaction, plan: &Plan<'_>) -> Option<SummaryRequest> {
        let standing = Some(&self.policy.summary_options).filter(|_| self.policy.summarizes)?;
        let instructions = self.instructions(pending.reason);
        let options = SummaryOptions {
            // What the provider has just refused cannot be continued.
            continuation: standing.continuation && self.attempts == 0,
            instructions: format!("{}\n{instructions}", standing.instructions),
            epoch: self.epoch(pending),
            ..*standing
        };
        let job =
            SummaryJob::new(&self.parsed, plan, &self.outgoing, pending.draft.as_ref(), options, pending.blocks())?;
        Some(SummaryRequest { job, reason: pending.reason, load: WindowUsage::new(&self.projection, &pending.budget) })
    }

    pub(super) fn plan(&self, pending: &PendingCompaction) -> Plan<'_> {
        self.plan_under(self.checkpoint(), pending)
    }

    pub(super) fn plan_under<'a>(&'a self, parent: Option<&'a Checkpoint>, pending: &PendingCompaction) -> Plan<'a> {
        let options = PlanOptions {
            summary_tokens: self.policy.summary_tokens,
            keep_first: self.policy.keep_first,
            recalls: self.recalls().clone(),
            least_cut: pending.least_cut,
            is_economy: self.policy.spending.is_economy() && (pending.reason == Reason::Hard || !pending.blocks()),
            revises_newest: self.policy.revises_newest,
            clips_request: self.policy.truncates || (self.attempts > 0 && pending.reason == Reason::Overflow),
        };
        let plan = Plan::with_options(&self.parsed, parent, pending.budget, pending.unit, options);
        if pending.blocks() && pending.reason != Reason::Hard { plan.insisting() } else { plan }
    }

    /// The unit in which the request as it stands has the size `tokens`, and a rewrite of it no less than it will count.
    pub(super) fn unit(&self, tokens: u64) -> SizeUnit {
        let ratio = self.usage.calibration(self.policy.route.model).unwrap_or_default().ratio();
        SizeUnit::Tokens(ratio.max(tokens as f64 / self.projection.estimate().max(1) as f64))
    }

    fn epoch(&self, pending: &PendingCompaction) -> u32 {
        self.checkpoint().map_or(0, |parent| parent.epoch).saturating_add(pending.reason.is_users().into())
    }
}

//! The way from a count to a stored checkpoint.

use std::sync::Arc;

use super::{Action, Commission, Exchange, Load, Note};
use crate::budget::{Budget, Source, Window};
use crate::compact::{Checkpoint, Draft, Gauge, Job, Plan, Reason, Style, View};
use crate::dialect::Purpose;

/// A first summary may be another request's, and cover too little.
const MAX_SUMMARIES: u32 = 2;
/// Stands in for an unknown window when the user asks for a compaction.
const ASSUMED_WINDOW: u64 = 128_000;

/// A compaction that is being pursued.
#[derive(Clone)]
pub(super) struct Goal {
    pub(super) reason: Reason,
    pub(super) budget: Budget,
    pub(super) gauge: Gauge,
    /// The newest summary seen so far.
    draft: Option<Draft>,
    awaited: u32,
}

impl Goal {
    pub(super) fn new(reason: Reason, budget: Budget, gauge: Gauge) -> Self {
        Self { reason, budget, gauge, draft: None, awaited: 0 }
    }

    /// Whether the request waits for it.
    fn blocks(&self) -> bool {
        !matches!(self.reason, Reason::Proactive | Reason::Repair)
    }
}

impl Exchange {
    /// Holds the count against the lines.
    pub(super) fn decide(&mut self) -> Action {
        let Some(mut goal) = self.due() else { return self.send(None) };
        if self.terms.observe {
            let (load, tokens_after) =
                (Load::new(&self.projection, &goal.budget), self.plan(&goal).expected(self.tokens()));
            self.notes.push(Note::WouldCompact { reason: goal.reason, load, tokens_after });
            return self.send(None);
        }
        if goal.reason == Reason::Hard {
            let plan = self.plan(&goal);
            let (tokens, window) = (self.tokens(), goal.budget.window.usable());
            let gains = tokens.saturating_sub(plan.expected(tokens)) >= goal.budget.hard / 16
                || tokens + goal.budget.margin > window;
            if plan.is_hopeless() || !gains {
                return self.forward(&goal);
            }
            if tokens <= plan.ceiling {
                self.note_over_budget(&goal);
                goal.reason = Reason::Proactive;
            }
        }
        if !goal.blocks() && !self.may_work_ahead(&goal.budget) && !self.checkpoint().is_some_and(Checkpoint::is_digest)
        {
            return self.send(None);
        }
        self.pursue(goal)
    }

    pub(super) fn due(&self) -> Option<Goal> {
        if self.subject.request.purpose == Purpose::Count {
            return None;
        }
        let goal = |reason, budget| Some(Goal::new(reason, budget, self.gauge(self.tokens())));
        let whole = self.subject.chain.at(self.subject.chain.steps());
        if self.terms.demand.is_some()
            && (self.ordered || self.checkpoint().is_none_or(|parent| parent.requested != whole))
        {
            return Some(self.goal_of_user(Reason::Requested));
        }
        let budget = self.budget().filter(|_| self.terms.enabled)?;
        let projected = self.tokens().saturating_add(budget.margin);
        if projected > budget.hard {
            goal(Reason::Hard, budget)
        } else if self.terms.ran_short && !self.compacted() {
            goal(Reason::LengthStop, budget)
        } else if projected >= budget.first_line() {
            goal(Reason::Proactive, budget)
        } else if self.checkpoint().is_some_and(Checkpoint::is_digest) {
            goal(Reason::Repair, budget)
        } else {
            None
        }
    }

    pub(super) fn goal_of_user(&self, reason: Reason) -> Goal {
        let assumed = Window::new(ASSUMED_WINDOW.max(self.tokens() * 2), Source::Guess);
        Goal::new(reason, self.terms.settings.budget(self.terms.window.unwrap_or(assumed)), self.gauge(self.tokens()))
    }

    /// A compaction that the user has undone is not repeated until the hard line demands it.
    fn may_work_ahead(&self, budget: &Budget) -> bool {
        budget.proactive.is_some()
            && self.checkpoint().is_none_or(|checkpoint| checkpoint.reason != Reason::Undone)
            && self.subject.request.purpose == Purpose::Generate
            && self.subject.chain.conversation().is_some()
    }

    pub(super) fn pursue(&mut self, goal: Goal) -> Action {
        if self.subject.chain.last_whole_reply() == 0 {
            return self.forward(&goal);
        }
        let beyond = self.checkpoint().map_or(0, |parent| parent.summarized);
        let epoch = self.epoch(&goal);
        self.goal = Some(goal);
        Action::FindDraft { epoch, beyond }
    }

    /// The request need not wait for the running job if the last summary has read enough.
    pub(super) fn on_draft_pending(&mut self) -> Action {
        let goal = self.goal.clone().filter(|goal| goal.reason == Reason::Hard);
        match goal.and_then(|goal| Some((self.plan(&goal).recut(goal.reason)?, goal))) {
            Some((next, goal)) => self.offer(goal, next),
            None => self.on_draft(None),
        }
    }

    pub(super) fn on_draft(&mut self, found: Option<Draft>) -> Action {
        let Some(mut goal) = self.goal.take() else { return self.send(None) };
        let wait_failed = goal.awaited > 0 && found.is_none();
        goal.draft = found.or(goal.draft);
        let plan = self.plan(&goal);
        let served = goal.draft.as_ref().is_some_and(|draft| plan.is_served_by(draft));
        if goal.blocks() && !served && !wait_failed && goal.awaited < MAX_SUMMARIES {
            let commission = self.commission(&goal, &plan);
            if let Some(commission) = commission {
                goal.awaited += 1;
                self.goal = Some(goal);
                return Action::Summarize(commission);
            }
        }
        let adopted = (goal.blocks() || served).then(|| plan.adopt(goal.draft.as_ref(), goal.reason)).flatten();
        match adopted.filter(|next| self.is_progress(&goal, next)) {
            Some(next) => self.offer(goal, next),
            None if goal.blocks() => self.forward(&goal),
            None => {
                let then = self.commission_ahead(&goal);
                self.send(then)
            }
        }
    }

    fn is_progress(&self, goal: &Goal, next: &Checkpoint) -> bool {
        let before = goal.gauge.total(&self.subject, &self.view.items);
        let cuts_further = next.first_kept > self.checkpoint().map_or(0, |parent| parent.first_kept);
        let mends = goal.draft.is_some() && self.checkpoint().is_some_and(Checkpoint::is_digest);
        match goal.reason {
            Reason::Requested | Reason::Rejected => cuts_further || mends,
            Reason::Proactive | Reason::Repair => mends || next.tokens_after * 10 <= before * 9,
            _ => next.tokens_after * 50 <= before * 49 || (next.tokens_after < before && cuts_further),
        }
    }

    pub(super) fn offer(&mut self, goal: Goal, mut next: Checkpoint) -> Action {
        next.epoch = self.epoch(&goal);
        next.tokens_before = self.tokens();
        next.tokens_after = self.project(&View::of(&self.subject, Some(&next))).tokens;
        let received = self.checkpoint().map_or(0, |parent| parent.tokens_removed) + next.tokens_before;
        next.tokens_removed = received.saturating_sub(next.tokens_after);
        if goal.reason == Reason::Requested {
            next.requested = self.subject.chain.at(self.subject.chain.steps());
        }
        self.goal = Some(goal);
        Action::Store(next)
    }

    pub(super) fn on_stored(&mut self, checkpoint: Arc<Checkpoint>, ours: bool) -> Action {
        let Some(goal) = self.goal.take() else { return self.send(None) };
        if ours {
            let (reason, load) = (goal.reason, Load::new(&self.projection, &goal.budget));
            if goal.draft.is_none() {
                self.notes.push(Note::CompactionStarted { reason, load });
            }
            let Checkpoint { generation, tokens_after, .. } = *checkpoint;
            let (digest, clipped) = (checkpoint.is_digest(), checkpoint.clips.len());
            self.notes.push(Note::CompactionComplete { reason, load, generation, tokens_after, digest, clipped });
        }
        self.view = View::of(&self.subject, Some(&checkpoint));
        self.projection = self.project(&self.view);
        self.checkpoint = Some(checkpoint);
        self.stored += 1;
        let input = self.tokens().max(goal.gauge.total(&self.subject, &self.view.items));
        self.recovery.fit_output(input, self.subject.request.frame.output_limit);

        if goal.reason.is_users() {
            self.terms.demand.take_if(|_| goal.reason == Reason::Requested);
            return self.steer();
        }
        // Another request's checkpoint was sized for that request's newest items.
        if !ours && self.attempts == 0 && self.stored == 1 {
            return self.decide();
        }
        match self.due() {
            _ if self.attempts > 0 => self.send(None),
            Some(goal) if goal.reason == Reason::Hard => self.forward(&goal),
            _ => self.send_and_work_ahead(),
        }
    }

    /// Sends, and has a summary follow if one is due.
    pub(super) fn send_and_work_ahead(&mut self) -> Action {
        let then = self.due().filter(|goal| !goal.blocks()).and_then(|goal| self.commission_ahead(&goal));
        self.send(then)
    }

    /// Gives up on the goal.
    pub(super) fn forward(&mut self, goal: &Goal) -> Action {
        match goal.reason {
            Reason::Requested => self.notes.push(Note::OrderDropped { reason: goal.reason }),
            Reason::Rejected | Reason::LengthStop => {}
            _ => self.note_over_budget(goal),
        }
        if self.attempts == 0 || self.recovery.settles_for_less() { self.send(None) } else { Action::Relay }
    }

    fn note_over_budget(&mut self, goal: &Goal) {
        let Plan { blame, required, .. } = self.plan(goal);
        self.notes.push(Note::OverBudget { blame, required, tokens: self.tokens(), hard: goal.budget.hard });
    }

    /// A background summary must free a fifth of the window, or stand in for a digest.
    fn commission_ahead(&self, goal: &Goal) -> Option<Commission> {
        let plan = self.plan(goal);
        let frees = self.tokens().saturating_sub(plan.expected(self.tokens())) >= goal.budget.window.usable() / 5;
        let worthwhile = self.may_work_ahead(&goal.budget)
            && !plan.is_hopeless()
            && (frees || self.checkpoint().is_some_and(Checkpoint::is_digest));
        worthwhile.then(|| self.commission(goal, &plan)).flatten()
    }

    fn commission(&self, goal: &Goal, plan: &Plan<'_>) -> Option<Commission> {
        let standing = &self.terms.style;
        let wish = self.terms.demand.as_deref().filter(|_| goal.reason == Reason::Requested).unwrap_or_default();
        let style = Style {
            // What the provider has just refused cannot be continued.
            continuation: standing.continuation && self.attempts == 0,
            instructions: format!("{}\n{wish}", standing.instructions),
            epoch: self.epoch(goal),
            ..*standing
        };
        let job = Job::new(&self.subject, plan, &self.view, goal.draft.as_ref(), style, goal.blocks())?;
        Some(Commission { job, reason: goal.reason, load: Load::new(&self.projection, &goal.budget) })
    }

    pub(super) fn plan(&self, goal: &Goal) -> Plan<'_> {
        let plan = Plan::new(&self.subject, self.checkpoint(), goal.budget, goal.gauge);
        if goal.blocks() && goal.reason != Reason::Hard { plan.insisting() } else { plan }
    }

    /// The gauge by which the request as it stands weighs `tokens`, and a rewrite of it no less than it will count.
    pub(super) fn gauge(&self, tokens: u64) -> Gauge {
        let ratio = self.meter.calibration(self.terms.route.model).unwrap_or_default().ratio();
        Gauge::Tokens(ratio.max(tokens as f64 / self.projection.estimate().max(1) as f64))
    }

    fn epoch(&self, goal: &Goal) -> u32 {
        self.checkpoint().map_or(0, |parent| parent.epoch).saturating_add(goal.reason.is_users().into())
    }
}

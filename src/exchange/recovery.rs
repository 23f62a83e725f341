//! The way from a refusal to another attempt.

use super::compaction::Goal;
use super::{Action, Exchange, Lesson, MAX_ATTEMPTS, Note};
use crate::budget::{Source, Window};
use crate::compact::{Checkpoint, Gauge, Reason, View};
use crate::recover::{Class, Diagnosis, Evidence, Fault, Ground, Remedy};

/// An output limit below this is of no use to anyone.
const MIN_OUTPUT: u64 = 16;

/// What has been tried for this request.
#[derive(Clone, Default)]
pub(super) struct Recovery {
    /// The remedy that waits for the rate limiter.
    pending: Option<(Remedy, Goal)>,
    was_resent: bool,
    was_rejected: bool,
    ran_short: bool,
    compactions: u32,
    /// The first of these that a success does not disprove is learned.
    pub(super) lessons: [Option<Lesson>; 2],
    pub(super) output_limit: Option<u64>,
    /// The provider checks input and output together against this.
    total_limit: Option<u64>,
    /// An output limit to fall back on if the input cannot be compacted.
    last_resort: Option<u64>,
}

impl Recovery {
    /// After a compaction, gives the output all the room that there now is.
    pub(super) fn fit_output(&mut self, input: u64, asked: Option<u64>) {
        if let Some((total, asked)) = self.total_limit.zip(asked) {
            self.output_limit = Some(asked.min(total.saturating_sub(input + input / 8)).max(MIN_OUTPUT));
        }
        self.last_resort = None;
    }

    pub(super) fn settles_for_less(&mut self) -> bool {
        self.last_resort.take().inspect(|limit| self.output_limit = Some(*limit)).is_some()
    }
}

impl Exchange {
    pub(super) fn on_refused(&mut self, diagnosis: &Diagnosis) -> Action {
        let settings = self.terms.settings.clone();
        let replaced_before =
            |parent: &Checkpoint| parent.reason == Reason::Rejected && parent.step >= self.subject.chain.last_reply();
        // A long history's thinking may be bound to a checkpoint that the store has lost.
        let may_have_lost_one = diagnosis.fault == Some(Fault::Signature)
            && self.budget().is_some_and(|budget| self.tokens() >= budget.first_line() / 2);
        let evidence = Evidence {
            diagnosis,
            settings: &settings,
            budget: self.budget(),
            count: self.tokens(),
            output_limit: self.output_limit(),
            largest_accepted: self.terms.largest_accepted,
            was_resent: self.recovery.was_resent,
            rewrite_is_suspect: !self.recovery.was_rejected
                && self.checkpoint().map_or(may_have_lost_one, |c| !replaced_before(c)),
        };
        let (remedy, ground) = match evidence.judge() {
            (remedy, _) if remedy != Remedy::Relay && self.attempts >= MAX_ATTEMPTS => {
                (Remedy::Relay, Ground::AttemptsUsedUp)
            }
            verdict => verdict,
        };
        self.note_recovery(Some(diagnosis), remedy, ground);
        if remedy == Remedy::Relay {
            return Action::Relay;
        }
        let goal = match diagnosis.class {
            Class::Overflow => self.goal_for_overflow(&evidence, remedy),
            Class::OutputBudget => self.goal_for_output(&evidence, remedy),
            Class::TooLarge => {
                let weight = Gauge::Bytes.total(&self.subject, &self.view.items);
                self.goal_within(Reason::TooLarge, Window::new(weight * 3 / 4, Source::Guess), Gauge::Bytes)
            }
            Class::Other | Class::RateLimit => {
                self.recovery.was_rejected = true;
                self.goal_as_known(Reason::Rejected)
            }
        };
        self.recovery.pending = Some((remedy, goal));
        Action::AskToRetry
    }

    pub(super) fn on_ran_short(&mut self) -> Action {
        if std::mem::replace(&mut self.recovery.ran_short, true) || self.attempts >= MAX_ATTEMPTS {
            return Action::Relay;
        }
        self.note_recovery(None, Remedy::Compact, Ground::LengthStopNearWindow);
        self.recovery.pending = Some((Remedy::Compact, self.goal_as_known(Reason::LengthStop)));
        Action::AskToRetry
    }

    pub(super) fn on_may_retry(&mut self, allowed: bool) -> Action {
        let Some((remedy, goal)) = self.recovery.pending.take().filter(|_| allowed) else {
            self.note_recovery(None, Remedy::Relay, Ground::RetryRateExceeded);
            return Action::Relay;
        };
        match remedy {
            Remedy::Relay => Action::Relay,
            Remedy::Resend | Remedy::LowerOutput => {
                self.recovery.was_resent |= remedy == Remedy::Resend;
                self.send_and_work_ahead()
            }
            Remedy::StripThinking => self.strip_thinking(goal),
            Remedy::Compact if self.plan(&goal).is_hopeless() && goal.reason != Reason::Rejected => self.forward(&goal),
            Remedy::Compact => {
                self.recovery.compactions += 1;
                self.pursue(goal)
            }
        }
    }

    /// Where no thinking is left to strip, a fresh cut is all that remains.
    fn strip_thinking(&mut self, goal: Goal) -> Action {
        let next = self.subject.successor(self.checkpoint(), Reason::Rejected);
        let next = next.map(|next| Checkpoint { stripped: self.subject.chain.last_reply(), ..next });
        let bytes = |view: &View| view.items.iter().map(|item| item.facts.fingerprint).collect::<Vec<_>>();
        match next.filter(|next| bytes(&View::of(&self.subject, Some(next))) != bytes(&self.view)) {
            Some(next) => self.offer(goal, next),
            None if self.checkpoint().is_some() => self.pursue(goal),
            None => Action::Relay,
        }
    }

    fn goal_for_overflow(&mut self, evidence: &Evidence<'_>, remedy: Remedy) -> Goal {
        let (count, input) = (self.tokens(), evidence.input().max(self.tokens()));
        let known = self.terms.window.map_or(u64::MAX, |window| window.usable());
        let (stated, guess) = (evidence.credible_limit(), self.guess_window());
        // A doubtful limit far below the request is put to the test first: a request above it may well succeed.
        let on_trial = |limit: &u64| evidence.doubts(*limit) && *limit < count / 4 && self.recovery.compactions == 0;
        let goal = match stated.filter(|limit| !on_trial(limit)) {
            Some(limit) => {
                // Our count was too low if the provider refuses it under its own limit.
                let input = input.max(limit);
                // A stated count far above ours says little about any one item, so the window shrinks instead.
                let weight = input.min(count * 2);
                let window = (u128::from(limit.min(known)) * u128::from(weight) / u128::from(input)) as u64;
                self.goal_within(Reason::Overflow, Window::new(window, Source::Learned), self.gauge(weight))
            }
            None => self.goal_within(Reason::Overflow, Window::new(guess.min(known), Source::Guess), self.gauge(count)),
        };
        if remedy == Remedy::Compact && stated.is_none_or(|limit| limit < known) {
            self.recovery.lessons = [stated.map(Lesson::Limit), (guess < known).then_some(Lesson::Guess(guess))];
        }
        goal
    }

    /// Somewhere below the refused request, and not below the last accepted one unless that has failed already.
    fn guess_window(&self) -> u64 {
        let count = self.tokens();
        let required = self.plan(&self.goal_as_known(Reason::Overflow)).required.min(count);
        let guess = match self.recovery.compactions {
            0 => (count * 3 / 4).max(self.projection.anchor.min(count - count / 20)),
            _ => count / 2,
        };
        guess.max(required + (count - required) / 2)
    }

    fn goal_for_output(&mut self, evidence: &Evidence<'_>, remedy: Remedy) -> Goal {
        let known = self.terms.window.map_or(u64::MAX, |window| window.usable());
        self.recovery.total_limit = evidence.total_limit();
        self.recovery.lessons = [evidence.credible_limit().filter(|limit| *limit < known).map(Lesson::Limit), None];
        if remedy == Remedy::LowerOutput {
            self.recovery.output_limit = evidence.lower_output();
        } else {
            let useful = MIN_OUTPUT..evidence.output_limit.unwrap_or(u64::MAX);
            self.recovery.last_resort = evidence.room_for_output().filter(|room| useful.contains(room));
        }
        let weight = evidence.input().clamp(self.tokens(), self.tokens() * 2);
        let window = Window::new(evidence.total_limit().unwrap_or(weight).min(known), Source::Learned);
        self.goal_within(Reason::OutputBudget, window, self.gauge(weight))
    }

    fn goal_as_known(&self, reason: Reason) -> Goal {
        let window = self.terms.window.unwrap_or(Window::new(self.tokens() * 4 / 3, Source::Guess));
        self.goal_within(reason, window, self.gauge(self.tokens()))
    }

    fn goal_within(&self, reason: Reason, window: Window, gauge: Gauge) -> Goal {
        Goal::new(reason, self.terms.settings.budget(window), gauge)
    }

    fn note_recovery(&mut self, diagnosis: Option<&Diagnosis>, remedy: Remedy, evidence: Ground) {
        self.notes.push(Note::Recovery {
            attempt: self.attempts,
            class: diagnosis.map(|diagnosis| diagnosis.class),
            evidence,
            remedy,
            tokens: self.tokens(),
            stated_limit: diagnosis.and_then(|diagnosis| diagnosis.limit),
            stated_input: diagnosis.and_then(|diagnosis| diagnosis.input_tokens),
        });
    }
}

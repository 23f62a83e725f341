//! The way from a refusal to another attempt.

use super::compaction::PendingCompaction;
use super::{Action, Decision, Exchange, MAX_ATTEMPTS, Observation};
use crate::budget::{Settings, Share, Source, Window};
use crate::compact::{Cap, Checkpoint, OutgoingHistory, Reason, SizeUnit};
use crate::recover::{Class, Diagnosis, Evidence, Fault, Ground, Remedy};

/// An output limit below this is of no use to anyone.
const MIN_OUTPUT: u64 = 16;
/// The input that is assumed when the output is fitted beside it, to allow for a count that is too low.
const INPUT_WITH_SLACK: Share = Share::new(9, 8);
/// Where a refusal states no limit, the limit is taken to be this much of the refused request.
const FIRST_GUESS: Share = Share::new(3, 4);
/// The last accepted request raises that guess, but to no more than this much of the refused one.
const HIGHEST_GUESS: Share = Share::percent(95);
/// After a compaction has not been enough, the guess is this.
const LATER_GUESS: Share = Share::new(1, 2);
/// Every guess leaves room for this much of what could be removed.
const MIN_KEPT: Share = Share::new(1, 2);
/// A doubtful limit below this much of the request is put to the test before it is obeyed.
const FAR_BELOW: Share = Share::new(1, 4);
/// The provider's count is believed of single items up to this share of our own.
const MAX_UNDERCOUNT: Share = Share::new(2, 1);
/// With no known window, the request is taken to be three quarters of it.
const ASSUMED_WINDOW: Share = Share::new(4, 3);
/// A history from this much of the first line on may have had a checkpoint.
const MAY_HAVE_BEEN_COMPACTED: Share = Share::new(1, 2);

/// What has been tried for this request.
#[derive(Clone, Default)]
pub(super) struct Recovery {
    /// The remedy that waits for the rate limiter.
    pending: Option<(Remedy, PendingCompaction)>,
    was_resent: bool,
    was_rejected: bool,
    ran_short: bool,
    compactions: u32,
    /// The first of these that a success does not disprove is learned.
    pub(super) observations: [Option<Observation>; 2],
    pub(super) output_limit: Option<u64>,
    /// The provider checks input and output together against this.
    pub(super) total_limit: Option<u64>,
    /// An output limit to fall back on if the input cannot be compacted.
    last_resort: Option<u64>,
}

impl Recovery {
    /// After a compaction, gives the output all the room that there now is.
    pub(super) fn fit_output(&mut self, input: u64, asked: Option<u64>) {
        if let Some((total, asked)) = self.total_limit.zip(asked) {
            self.output_limit = Some(asked.min(total.saturating_sub(INPUT_WITH_SLACK.of(input))).max(MIN_OUTPUT));
        }
        self.last_resort = None;
    }

    pub(super) fn settles_for_less(&mut self) -> bool {
        self.last_resort.take().inspect(|limit| self.output_limit = Some(*limit)).is_some()
    }
}

impl Exchange {
    pub(super) fn on_refused(&mut self, diagnosis: &Diagnosis) -> Action {
        let settings = self.policy.settings.clone();
        let replaced_before =
            |parent: &Checkpoint| parent.reason == Reason::Rejected && parent.step >= self.parsed.chain.last_reply();
        // A long history's thinking may be bound to a checkpoint that the store has lost, or that was for another model.
        let may_have_lost_one = diagnosis.fault == Some(Fault::Signature)
            && (self.policy.passed_over.is_some()
                || self
                    .budget()
                    .is_some_and(|budget| self.tokens() >= MAY_HAVE_BEEN_COMPACTED.of(budget.first_line())));
        let is_suspect =
            !self.recovery.was_rejected && self.checkpoint().map_or(may_have_lost_one, |c| !replaced_before(c));
        let evidence = self.evidence(diagnosis, &settings, is_suspect);
        let (remedy, ground) = match evidence.judge() {
            (remedy, _) if remedy != Remedy::Relay && self.attempts >= MAX_ATTEMPTS => {
                (Remedy::Relay, Ground::AttemptsUsedUp)
            }
            (remedy, _) if remedy != Remedy::Resend && self.is_resumed => (Remedy::Relay, Ground::NotAboutSize),
            verdict => verdict,
        };
        self.report_recovery(Some(diagnosis), remedy, ground);
        if remedy == Remedy::Relay {
            return Action::Relay;
        }
        let pending = match diagnosis.class {
            Class::Overflow => self.compaction_for_overflow(&evidence, remedy),
            Class::OutputBudget => self.compaction_for_output(&evidence, remedy),
            Class::TooLarge => {
                let size = SizeUnit::Bytes.total(&self.parsed, &self.outgoing.items);
                self.compaction_within(
                    Reason::TooLarge,
                    Window::new(FIRST_GUESS.of(size), Source::Guess),
                    SizeUnit::Bytes,
                )
            }
            Class::Other | Class::RateLimit => {
                self.recovery.was_rejected = true;
                self.compaction_as_known(Reason::Rejected)
            }
        };
        self.recovery.pending = Some((remedy, pending));
        Action::AskToRetry
    }

    /// The refusal names a cap. If no shorter history would meet that, it is judged like any other.
    pub(crate) fn on_capped(&mut self, cap: Cap, diagnosis: &Diagnosis) -> Action {
        let cut = self.parsed.cut_for(cap, self.checkpoint(), &self.outgoing.items);
        let Some(least_cut) = cut.filter(|_| self.attempts < MAX_ATTEMPTS && !self.is_resumed) else {
            return self.on_refused(diagnosis);
        };
        let diagnosis = Diagnosis { class: Class::TooLarge, ..Diagnosis::overflow(None) };
        self.report_recovery(Some(&diagnosis), Remedy::Compact, Ground::BodyTooLarge);
        let mut pending = self.unconditional(Reason::TooLarge);
        pending.least_cut = least_cut;
        self.recovery.pending = Some((Remedy::Compact, pending));
        Action::AskToRetry
    }

    /// The last request overflowed too late in its stream to be sent again, so this one is compacted in its place.
    pub(super) fn after_late_overflow(&mut self, diagnosis: &Diagnosis) -> Action {
        let settings = self.policy.settings.clone();
        let evidence = self.evidence(diagnosis, &settings, false);
        self.report_recovery(Some(diagnosis), Remedy::Compact, Ground::OverflowedAgain);
        let pending = match diagnosis.class {
            Class::OutputBudget => self.compaction_for_output(&evidence, Remedy::Compact),
            _ => self.compaction_for_overflow(&evidence, Remedy::Compact),
        };
        if self.plan(&pending).is_hopeless() { self.forward(&pending) } else { self.pursue(pending) }
    }

    /// Lowers the output limit at once, where an earlier request has shown that the provider would refuse it.
    pub(super) fn heed_total_limit(&mut self) {
        if self.attempts == 0 && self.exceeds_total_limit() {
            self.recovery.total_limit = self.policy.total_limit;
            self.recovery.fit_output(self.tokens() + self.room_for_recall(), self.parsed.request.frame.output_limit);
        }
    }

    pub(super) fn exceeds_total_limit(&self) -> bool {
        let limits = self.policy.total_limit.zip(self.parsed.request.frame.output_limit).filter(|_| self.recovers());
        limits.is_some_and(|(total, asked)| {
            INPUT_WITH_SLACK.of(self.tokens() + self.room_for_recall()).saturating_add(asked) > total
        })
    }

    fn evidence<'a>(&self, diagnosis: &'a Diagnosis, settings: &'a Settings, rewrite_is_suspect: bool) -> Evidence<'a> {
        Evidence {
            diagnosis,
            settings,
            budget: self.budget(),
            count: self.tokens(),
            output_limit: self.output_limit(),
            largest_accepted: self.policy.largest_accepted,
            was_resent: self.recovery.was_resent,
            rewrite_is_suspect,
        }
    }

    pub(super) fn on_ran_short(&mut self) -> Action {
        if std::mem::replace(&mut self.recovery.ran_short, true) || self.attempts >= MAX_ATTEMPTS || self.is_resumed {
            return Action::Relay;
        }
        self.report_recovery(None, Remedy::Compact, Ground::LengthStopNearWindow);
        self.recovery.pending = Some((Remedy::Compact, self.compaction_as_known(Reason::LengthStop)));
        Action::AskToRetry
    }

    /// The server has cut the request without saying so, and has turned out to have this smaller window.
    pub(crate) fn on_truncated(&mut self, window: Window) -> Action {
        self.policy.window = Some(window);
        if self.attempts >= MAX_ATTEMPTS {
            return Action::Relay;
        }
        self.report_recovery(Some(&Diagnosis::overflow(Some(window.tokens))), Remedy::Compact, Ground::NumbersProveIt);
        self.recovery.pending = Some((Remedy::Compact, self.compaction_as_known(Reason::Overflow)));
        Action::AskToRetry
    }

    /// The server failed while it was still busy with a summary that had just given way to this request.
    pub(crate) fn on_collision(&mut self) -> Action {
        if self.attempts >= MAX_ATTEMPTS {
            return Action::Relay;
        }
        self.report_recovery(None, Remedy::Resend, Ground::Uncorroborated);
        self.recovery.pending = Some((Remedy::Resend, self.compaction_as_known(Reason::Overflow)));
        Action::AskToRetry
    }

    pub(super) fn on_may_retry(&mut self, allowed: bool) -> Action {
        let Some((remedy, pending)) = self.recovery.pending.take().filter(|_| allowed) else {
            self.report_recovery(None, Remedy::Relay, Ground::RetryRateExceeded);
            return Action::Relay;
        };
        match remedy {
            Remedy::Relay => Action::Relay,
            Remedy::Resend | Remedy::LowerOutput => {
                self.recovery.was_resent |= remedy == Remedy::Resend;
                self.send_and_work_ahead()
            }
            Remedy::StripThinking => self.strip_thinking(pending),
            Remedy::Compact if self.plan(&pending).is_hopeless() && pending.reason != Reason::Rejected => {
                self.forward(&pending)
            }
            Remedy::Compact => {
                self.recovery.compactions += 1;
                self.pursue(pending)
            }
        }
    }

    /// Where no thinking is left to strip, a fresh cut is all that remains.
    fn strip_thinking(&mut self, pending: PendingCompaction) -> Action {
        let next = self.parsed.successor(self.checkpoint(), Reason::Rejected);
        let next = next.map(|next| Checkpoint { stripped: self.parsed.chain.last_reply(), ..next });
        let bytes =
            |outgoing: &OutgoingHistory| outgoing.items.iter().map(|item| item.facts.fingerprint).collect::<Vec<_>>();
        match next.filter(|next| bytes(&OutgoingHistory::of(&self.parsed, Some(next))) != bytes(&self.outgoing)) {
            Some(next) => self.offer(pending, next),
            None if self.checkpoint().is_some() => self.pursue(pending),
            None => Action::Relay,
        }
    }

    fn compaction_for_overflow(&mut self, evidence: &Evidence<'_>, remedy: Remedy) -> PendingCompaction {
        let (count, input) = (self.tokens(), evidence.input().max(self.tokens()));
        let known = self.policy.window.map_or(u64::MAX, |window| window.usable());
        let (stated, guess) = (evidence.credible_limit(), self.guess_window());
        // A doubtful limit far below the request is put to the test first: a request above it may well succeed.
        let on_trial =
            |limit: &u64| evidence.doubts(*limit) && *limit < FAR_BELOW.of(count) && self.recovery.compactions == 0;
        let pending = match stated.filter(|limit| !on_trial(limit)) {
            Some(limit) => {
                // Our count was too low if the provider refuses it under its own limit.
                let input = input.max(limit);
                // A stated count far above ours says little about any one item, so the window shrinks instead.
                let size = input.min(MAX_UNDERCOUNT.of(count));
                let window = (u128::from(limit.min(known)) * u128::from(size) / u128::from(input)) as u64;
                self.compaction_within(Reason::Overflow, Window::new(window, Source::Learned), self.unit(size))
            }
            None => {
                self.compaction_within(Reason::Overflow, Window::new(guess.min(known), Source::Guess), self.unit(count))
            }
        };
        if remedy == Remedy::Compact && stated.is_none_or(|limit| limit < known) {
            self.recovery.observations =
                [stated.map(Observation::Limit), (guess < known).then_some(Observation::Guess(guess))];
        }
        pending
    }

    /// Somewhere below the refused request, and not below the last accepted one unless that has failed already.
    fn guess_window(&self) -> u64 {
        let count = self.tokens();
        let required = self.plan(&self.compaction_as_known(Reason::Overflow)).required.min(count);
        let guess = match self.recovery.compactions {
            0 => FIRST_GUESS.of(count).max(self.projection.anchor.min(HIGHEST_GUESS.of(count))),
            _ => LATER_GUESS.of(count),
        };
        guess.max(required + MIN_KEPT.of(count - required))
    }

    fn compaction_for_output(&mut self, evidence: &Evidence<'_>, remedy: Remedy) -> PendingCompaction {
        let known = self.policy.window.map_or(u64::MAX, |window| window.usable());
        self.recovery.total_limit = evidence.total_limit();
        self.recovery.observations =
            [evidence.credible_limit().filter(|limit| *limit < known).map(Observation::Limit), None];
        if remedy == Remedy::LowerOutput {
            self.recovery.output_limit = evidence.lower_output();
        } else {
            let useful = MIN_OUTPUT..evidence.output_limit.unwrap_or(u64::MAX);
            self.recovery.last_resort = evidence.room_for_output().filter(|room| useful.contains(room));
        }
        let size = evidence.input().clamp(self.tokens(), MAX_UNDERCOUNT.of(self.tokens()));
        let window = Window::new(evidence.total_limit().unwrap_or(size).min(known), Source::Learned);
        self.compaction_within(Reason::OutputBudget, window, self.unit(size))
    }

    fn compaction_as_known(&self, reason: Reason) -> PendingCompaction {
        let window = self.policy.window.unwrap_or(Window::new(ASSUMED_WINDOW.of(self.tokens()), Source::Guess));
        self.compaction_within(reason, window, self.unit(self.tokens()))
    }

    fn compaction_within(&self, reason: Reason, window: Window, unit: SizeUnit) -> PendingCompaction {
        PendingCompaction::new(reason, self.policy.budget(window), unit)
    }

    fn report_recovery(&mut self, diagnosis: Option<&Diagnosis>, remedy: Remedy, evidence: Ground) {
        self.decisions.push(Decision::Recovery {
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

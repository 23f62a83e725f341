//! What to do about a refusal, given what has been tried for this request.

use super::compaction::Compaction;
use super::decision::Decision;
use super::recall;
use super::request::OutgoingRequest;
use super::sent::Observation;
use crate::budget::{Share, Source, Window};
use crate::compact::{Cap, Checkpoint, Reason, SizeUnit, caps};
use crate::recover::{Class, Diagnosis, Evidence, Fault, Ground, Remedy};

/// Upstream attempts for one request, not counting summaries.
pub const MAX_ATTEMPTS: u32 = 4;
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

#[derive(Default)]
pub(super) struct Recovery {
    pub was_resent: bool,
    was_rejected: bool,
    ran_short: bool,
    pub compactions: u32,
    /// The first of these that a success does not disprove is learned.
    pub observations: [Option<Observation>; 2],
    /// The provider checks input and output together against this.
    pub total_limit: Option<u64>,
    /// An output limit to fall back on if the input cannot be compacted.
    pub last_resort: Option<u64>,
}

/// What follows from a refusal.
#[derive(Default)]
pub(super) struct Verdict {
    pub decision: Option<Decision>,
    /// The remedy, and the compaction that it may lead to. `None` if the refusal goes to the agent.
    pub retry: Option<(Remedy, Compaction)>,
}

impl Verdict {
    pub fn new(
        request: &OutgoingRequest,
        diagnosis: Option<&Diagnosis>,
        (remedy, evidence): (Remedy, Ground),
        compaction: Option<Compaction>,
    ) -> Self {
        let decision = Decision::Recovery {
            attempt: request.attempts,
            class: diagnosis.map(|diagnosis| diagnosis.class),
            evidence,
            remedy,
            tokens: request.tokens(),
            stated_limit: diagnosis.and_then(|diagnosis| diagnosis.limit),
            stated_input: diagnosis.and_then(|diagnosis| diagnosis.input_tokens),
        };
        Self { decision: Some(decision), retry: compaction.map(|compaction| (remedy, compaction)) }
    }

    /// Where no error was about size, or the server has given none. It takes no evidence but an attempt that is left.
    pub fn unasked(
        request: &OutgoingRequest,
        diagnosis: Option<&Diagnosis>,
        remedy: (Remedy, Ground),
        reason: Reason,
    ) -> Self {
        if request.attempts >= MAX_ATTEMPTS {
            return Self::default();
        }
        Self::new(request, diagnosis, remedy, Some(as_known(request, reason)))
    }
}

impl Recovery {
    pub fn refused(&mut self, request: &mut OutgoingRequest, diagnosis: &Diagnosis) -> Verdict {
        let replaced_before =
            |parent: &Checkpoint| parent.reason == Reason::Rejected && parent.step >= request.parsed.chain.last_reply();
        // A long history's thinking may be bound to a checkpoint that the store has lost, or that was for another model.
        let is_long =
            request.budget().is_some_and(|it| request.tokens() >= MAY_HAVE_BEEN_COMPACTED.of(it.first_line()));
        let may_have_lost_one =
            diagnosis.fault == Some(Fault::Signature) && (request.conversation.passed_over.is_some() || is_long);
        let is_suspect =
            !self.was_rejected && request.checkpoint().map_or(may_have_lost_one, |it| !replaced_before(it));
        let evidence = self.evidence(request, diagnosis, is_suspect);
        let (remedy, ground) = match evidence.judge() {
            (remedy, _) if remedy != Remedy::Relay && request.attempts >= MAX_ATTEMPTS => {
                (Remedy::Relay, Ground::AttemptsUsedUp)
            }
            (remedy, _) if remedy != Remedy::Resend && request.is_resumed => (Remedy::Relay, Ground::NotAboutSize),
            verdict => verdict,
        };
        let compaction = (remedy != Remedy::Relay).then(|| self.compaction(request, &evidence, remedy));
        if remedy == Remedy::LowerOutput {
            request.lowered_output_limit = evidence.lower_output();
        }
        Verdict::new(request, Some(diagnosis), (remedy, ground), compaction)
    }

    /// The refusal names a cap. If no shorter history would meet that, it is judged like any other.
    pub fn capped(&mut self, request: &mut OutgoingRequest, cap: Cap, diagnosis: &Diagnosis) -> Verdict {
        let cut = caps::cut_for(&request.parsed, cap, request.checkpoint(), request.items());
        let Some(least_cut) = cut.filter(|_| request.attempts < MAX_ATTEMPTS && !request.is_resumed) else {
            return self.refused(request, diagnosis);
        };
        let diagnosis = Diagnosis { class: Class::TooLarge, ..Diagnosis::overflow(None) };
        let compaction = Compaction { least_cut, ..Compaction::of(request, Reason::TooLarge) };
        Verdict::new(request, Some(&diagnosis), (Remedy::Compact, Ground::BodyTooLarge), Some(compaction))
    }

    /// The last request overflowed too late in its stream to be sent again, so this one is compacted in its place.
    pub fn overflowed_late(&mut self, request: &OutgoingRequest, diagnosis: &Diagnosis) -> Verdict {
        let compaction = self.compaction(request, &self.evidence(request, diagnosis, false), Remedy::Compact);
        Verdict::new(request, Some(diagnosis), (Remedy::Compact, Ground::OverflowedAgain), Some(compaction))
    }

    pub fn ran_short(&mut self, request: &OutgoingRequest) -> Verdict {
        if std::mem::replace(&mut self.ran_short, true) || request.is_resumed {
            return Verdict::default();
        }
        Verdict::unasked(request, None, (Remedy::Compact, Ground::LengthStopNearWindow), Reason::LengthStop)
    }

    /// Gives the output all the room that there is beside an `input` of this size.
    pub fn fit_output(&mut self, request: &mut OutgoingRequest, input: u64) {
        if let Some((total, asked)) = self.total_limit.zip(request.parsed.request.frame.output_limit) {
            request.lowered_output_limit =
                Some(asked.min(total.saturating_sub(INPUT_WITH_SLACK.of(input))).max(MIN_OUTPUT));
        }
        self.last_resort = None;
    }

    /// Lowers the output limit at once, where an earlier request has shown that the provider would refuse it.
    pub fn heed_total_limit(&mut self, request: &mut OutgoingRequest) {
        let limits = request.model.total_limit.zip(request.parsed.request.frame.output_limit);
        let Some((total, asked)) = limits.filter(|_| request.attempts == 0 && request.recovers()) else { return };
        let input = request.tokens() + recall::room_for_new(request);
        if INPUT_WITH_SLACK.of(input).saturating_add(asked) > total {
            self.total_limit = Some(total);
            self.fit_output(request, input);
        }
    }

    fn evidence<'a>(
        &self,
        request: &'a OutgoingRequest,
        diagnosis: &'a Diagnosis,
        rewrite_is_suspect: bool,
    ) -> Evidence<'a> {
        Evidence {
            diagnosis,
            settings: &request.policy.settings,
            budget: request.budget(),
            count: request.tokens(),
            output_limit: request.output_limit(),
            largest_accepted: request.model.largest_accepted,
            was_resent: self.was_resent,
            rewrite_is_suspect,
        }
    }

    fn compaction(&mut self, request: &OutgoingRequest, evidence: &Evidence<'_>, remedy: Remedy) -> Compaction {
        match evidence.diagnosis.class {
            Class::Overflow => self.for_overflow(request, evidence, remedy),
            Class::OutputBudget => self.for_output(request, evidence, remedy),
            Class::TooLarge => {
                let size = FIRST_GUESS.of(SizeUnit::Bytes.total(&request.parsed, request.items()));
                Compaction::within(request, Reason::TooLarge, Window::new(size, Source::Guess), SizeUnit::Bytes)
            }
            Class::Other | Class::RateLimit => {
                self.was_rejected = true;
                as_known(request, Reason::Rejected)
            }
        }
    }

    fn for_overflow(&mut self, request: &OutgoingRequest, evidence: &Evidence<'_>, remedy: Remedy) -> Compaction {
        let count = request.tokens();
        let known = request.model.window.map_or(u64::MAX, |window| window.usable());
        let (stated, guess) = (evidence.credible_limit(), self.guess_window(request));
        if remedy == Remedy::Compact && stated.is_none_or(|limit| limit < known) {
            self.observations = [stated.map(Observation::Limit), (guess < known).then_some(Observation::Guess(guess))];
        }
        // A doubtful limit far below the request is put to the test first: a request above it may well succeed.
        let on_trial = |limit: &u64| evidence.doubts(*limit) && *limit < FAR_BELOW.of(count) && self.compactions == 0;
        let Some(limit) = stated.filter(|limit| !on_trial(limit)) else {
            let window = Window::new(guess.min(known), Source::Guess);
            return Compaction::within(request, Reason::Overflow, window, request.unit(count));
        };
        // Our count was too low if the provider refuses it under its own limit.
        let input = evidence.input().max(count).max(limit);
        // A stated count far above ours says little about any one item, so the window shrinks instead.
        let size = input.min(MAX_UNDERCOUNT.of(count));
        let window = (u128::from(limit.min(known)) * u128::from(size) / u128::from(input)) as u64;
        Compaction::within(request, Reason::Overflow, Window::new(window, Source::Learned), request.unit(size))
    }

    /// Somewhere below the refused request, and not below the last accepted one unless that has failed already.
    fn guess_window(&self, request: &OutgoingRequest) -> u64 {
        let count = request.tokens();
        let required = as_known(request, Reason::Overflow).plan(request).required.min(count);
        let guess = match self.compactions {
            0 => FIRST_GUESS.of(count).max(request.projection.anchor.min(HIGHEST_GUESS.of(count))),
            _ => LATER_GUESS.of(count),
        };
        guess.max(required + MIN_KEPT.of(count - required))
    }

    fn for_output(&mut self, request: &OutgoingRequest, evidence: &Evidence<'_>, remedy: Remedy) -> Compaction {
        let known = request.model.window.map_or(u64::MAX, |window| window.usable());
        self.total_limit = evidence.total_limit();
        self.observations = [evidence.credible_limit().filter(|limit| *limit < known).map(Observation::Limit), None];
        if remedy != Remedy::LowerOutput {
            let useful = MIN_OUTPUT..evidence.output_limit.unwrap_or(u64::MAX);
            self.last_resort = evidence.room_for_output().filter(|room| useful.contains(room));
        }
        let size = evidence.input().clamp(request.tokens(), MAX_UNDERCOUNT.of(request.tokens()));
        let window = Window::new(evidence.total_limit().unwrap_or(size).min(known), Source::Learned);
        Compaction::within(request, Reason::OutputBudget, window, request.unit(size))
    }
}

/// Why the agent's own bytes may be accepted, where a rewrite of them has met this refusal.
pub(super) fn way_out(request: &OutgoingRequest, status: u16, diagnosis: &Diagnosis) -> Option<&'static str> {
    if diagnosis.class == Class::Overflow {
        return request.forbids_truncation().then_some("it does not fit, and the agent allows truncation");
    }
    let is_invalid = matches!(status, 400 | 404 | 413 | 422);
    (is_invalid && !request.conversation.held.is_empty()).then_some("the provider refused its rewritten history")
}

fn as_known(request: &OutgoingRequest, reason: Reason) -> Compaction {
    let window = request.model.window.unwrap_or(Window::new(ASSUMED_WINDOW.of(request.tokens()), Source::Guess));
    Compaction::within(request, reason, window, request.unit(request.tokens()))
}

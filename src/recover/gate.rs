//! The evidence gate. Compaction loses detail for good, so an error alone does not justify it.

use serde::Serialize;

use super::{Class, Diagnosis, Fault};
use crate::budget::{Budget, Settings, Share, Source, Window};

/// No real window is smaller than this.
const MIN_LIMIT: u64 = 256;
/// From this much of the first line on, our own count backs an overflow.
const NEAR_LINE: Share = Share::percent(90);
/// A stated limit below this much of the known window is doubted.
const DOUBTFUL: Share = Share::new(1, 2);
/// One below the first share of the known window, or the second of an accepted request, is not believed at all.
const INCREDIBLE_OF_WINDOW: Share = Share::percent(1);
const INCREDIBLE_OF_ACCEPTED: Share = Share::new(1, 2);
/// How far our count may be too low, where the provider gives none.
const COUNTING_ERROR: Share = Share::percent(5);
/// What is left of the output limit at each try, where the room for it is not known exactly.
const LOWERED_OUTPUT: Share = Share::new(1, 2);

/// All that is known when a provider refuses a request.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub diagnosis: &'a Diagnosis,
    pub settings: &'a Settings,
    /// The budget of the window that was known before.
    pub budget: Option<Budget>,
    /// Our count of the refused request, without the margin.
    pub count: u64,
    pub output_limit: Option<u64>,
    /// The largest request that this model accepted within the hour.
    pub largest_accepted: u64,
    pub was_resent: bool,
    /// A rewrite of ours may be at fault, and has not been replaced for a refusal yet.
    pub rewrite_is_suspect: bool,
}

/// What to do about a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Compact,
    /// Send the same bytes again.
    Resend,
    LowerOutput,
    StripThinking,
    Relay,
}

/// Why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    OverflowedAgain,
    CountNearLine,
    LimitImplausible,
    NumbersProveIt,
    Uncorroborated,
    InputFits,
    NoRoomForOutput,
    BodyTooLarge,
    LengthStopNearWindow,
    RewriteRejected,
    NotAboutSize,
    AttemptsUsedUp,
    RetryRateExceeded,
}

impl Evidence<'_> {
    /// The first row that fits decides.
    pub fn judge(&self) -> (Remedy, Ground) {
        let Diagnosis { class, limit, input_tokens, fault, .. } = *self.diagnosis;
        let near_line = |b: Budget| self.count.saturating_add(b.margin) >= NEAR_LINE.of(b.first_line());
        match class {
            Class::Overflow if self.was_resent => (Remedy::Compact, Ground::OverflowedAgain),
            Class::Overflow if self.budget.is_some_and(near_line) => (Remedy::Compact, Ground::CountNearLine),
            Class::Overflow if limit.is_some_and(|limit| self.doubts(limit)) => {
                (Remedy::Resend, Ground::LimitImplausible)
            }
            Class::Overflow if limit.is_some_and(|limit| input_tokens.unwrap_or(self.count) >= limit) => {
                (Remedy::Compact, Ground::NumbersProveIt)
            }
            Class::Overflow => (Remedy::Resend, Ground::Uncorroborated),
            Class::OutputBudget if self.lower_output().is_some() => (Remedy::LowerOutput, Ground::InputFits),
            Class::OutputBudget => (Remedy::Compact, Ground::NoRoomForOutput),
            Class::TooLarge => (Remedy::Compact, Ground::BodyTooLarge),
            Class::Other if self.rewrite_is_suspect && fault == Some(Fault::Signature) => {
                (Remedy::StripThinking, Ground::RewriteRejected)
            }
            Class::Other if self.rewrite_is_suspect && fault.is_some() => (Remedy::Compact, Ground::RewriteRejected),
            Class::Other | Class::RateLimit => (Remedy::Relay, Ground::NotAboutSize),
        }
    }

    /// Whether a stated limit contradicts what is known.
    pub fn doubts(&self, limit: u64) -> bool {
        limit < DOUBTFUL.of(self.known_window()) || limit < self.largest_accepted
    }

    /// The stated limit, unless it is so far below what is known that it must be the provider's bug.
    pub fn credible_limit(&self) -> Option<u64> {
        let floor = MIN_LIMIT
            .max(INCREDIBLE_OF_WINDOW.of(self.known_window()))
            .max(INCREDIBLE_OF_ACCEPTED.of(self.largest_accepted));
        self.diagnosis.limit.filter(|limit| *limit >= floor)
    }

    /// The input by the provider's count if it gave one, else by ours.
    pub fn input(&self) -> u64 {
        match self.diagnosis.input_tokens {
            Some(bound) if self.diagnosis.input_is_lower_bound => bound.max(self.count),
            stated => stated.unwrap_or(self.count),
        }
    }

    /// The output that would fit beside the input, if the limit is known.
    pub fn room_for_output(&self) -> Option<u64> {
        // A sum that equals the limit has been refused.
        let slack = if self.input_is_exact() { 1 } else { COUNTING_ERROR.of(self.count) + 1 };
        Some(self.total_limit()?.saturating_sub(self.input()).saturating_sub(slack))
    }

    /// The output limit to try next, unless that would leave less than the reserve.
    pub fn lower_output(&self) -> Option<u64> {
        let (room, reserve) = (self.room_for_output(), self.reserve());
        let Some(asked) = self.output_limit else { return room.filter(|room| *room >= reserve) };
        // Where the input is only a bound, subtracting never converges. Halving does.
        let exact = room.filter(|room| self.input_is_exact() && *room < asked);
        let lowered = exact.unwrap_or(LOWERED_OUTPUT.of(asked).max(reserve).min(room.unwrap_or(u64::MAX)));
        (reserve..asked).contains(&lowered).then_some(lowered)
    }

    fn input_is_exact(&self) -> bool {
        self.diagnosis.input_tokens.is_some() && !self.diagnosis.input_is_lower_bound
    }

    /// The limit on input and output together.
    pub fn total_limit(&self) -> Option<u64> {
        self.diagnosis.limit.or(self.budget.map(|budget| budget.window.tokens))
    }

    fn reserve(&self) -> u64 {
        self.total_limit().map_or(1, |limit| self.settings.budget(Window::new(limit, Source::Learned)).reserve.max(1))
    }

    fn known_window(&self) -> u64 {
        self.budget.map_or(0, |budget| budget.window.usable())
    }
}

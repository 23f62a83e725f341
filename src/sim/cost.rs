//! What a replay's calls cost, in uncached input tokens. The prices are Anthropic's.
//!
//! A simulated summary has about 600 tokens. Each further 1,000 would cost 5,000 as output, 1,250 at each cache write and
//! 100 in every other request. Reading files again is not priced.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Call, Outcome};
use crate::budget::Price;

const CACHE_READ_PRICE: f64 = 0.1;
/// Input that is not read from the cache is written to it.
const CACHE_WRITE_PRICE: f64 = 1.25;
const OUTPUT_PRICE: f64 = 5.0;
/// Writing it for an hour costs so many times as much.
pub(crate) const LONG_WRITE: f64 = 1.6;
/// The length of a pause that is only assumed.
const ASSUMED_PAUSE: Duration = Duration::from_secs(10 * 60);

/// A cost by its parts. The agent's own replies are left out, because Plimsoll does not change them.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Cost {
    pub cache_reads: f64,
    pub cache_writes: f64,
    pub summary_input: f64,
    pub summary_output: f64,
}

impl Cost {
    /// A call that the provider refused is free.
    pub(super) fn of<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut cost = Self::default();
        for call in calls {
            let input = match call.outcome {
                Outcome::Answered => call.input_tokens,
                Outcome::Truncated { kept_tokens, .. } => kept_tokens,
                _ => continue,
            };
            let read = call.cached_tokens as f64 * CACHE_READ_PRICE;
            let written = input.saturating_sub(call.cached_tokens) as f64 * CACHE_WRITE_PRICE;
            if call.summary {
                cost.summary_input += read + written;
                cost.summary_output += call.output_tokens as f64 * OUTPUT_PRICE;
            } else {
                cost.cache_reads += read;
                cost.cache_writes += written;
            }
        }
        cost
    }

    pub fn total(&self) -> f64 {
        self.cache_reads + self.cache_writes + self.summary_input + self.summary_output
    }
}

/// The same calls at a model's list prices. The sums are its own, so that they check the proxy's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Bill {
    pub usd: f64,
    /// The calls that were larger than the model's price step.
    pub above_step: usize,
}

impl Bill {
    pub(super) fn of(calls: &[Call], price: Price) -> Self {
        let mut bill = Self::default();
        for call in calls.iter().filter(|call| call.outcome == Outcome::Answered) {
            let (cached, output) = (call.cached_tokens, if call.summary { call.output_tokens } else { 0 });
            let step = price.step.filter(|step| call.input_tokens > step.tokens);
            let (factor, output_factor) = step.map_or((1.0, 1.0), |step| (step.factor, step.output_factor));
            let input = cached as f64 * price.cached + call.input_tokens.saturating_sub(cached) as f64 * price.new;
            bill.usd += (input * factor + output as f64 * price.output * output_factor) / 1e6;
            bill.above_step += usize::from(step.is_some());
        }
        bill
    }
}

/// The pauses that outlasted the prompt cache.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Expiries {
    /// Those that the transcript's timestamps show.
    pub timed: usize,
    /// Where there are no timestamps, one is assumed before each message that a person typed.
    pub assumed: usize,
}

impl Expiries {
    /// The time before the request of `turn`, which is counted if it outlasts the cache's `lifetime`.
    pub(super) fn pause(
        &mut self,
        times: &[Option<SystemTime>],
        turn: usize,
        typed: bool,
        lifetime: Duration,
    ) -> Duration {
        let Some(previous) = turn.checked_sub(1) else { return Duration::ZERO };
        let time = |turn: usize| times.get(turn).copied().flatten();
        let (pause, count) = match time(previous).zip(time(turn)) {
            Some((then, now)) => (now.duration_since(then).unwrap_or_default(), &mut self.timed),
            None => (if typed { ASSUMED_PAUSE } else { Duration::ZERO }, &mut self.assumed),
        };
        *count += usize::from(pause > lifetime);
        pause
    }
}

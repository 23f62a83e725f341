//! What a replay's calls cost, in uncached input tokens. The prices are Anthropic's.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Call, Outcome};

const CACHE_READ_PRICE: f64 = 0.1;
/// Input that is not read from the cache is written to it.
const CACHE_WRITE_PRICE: f64 = 1.25;
const OUTPUT_PRICE: f64 = 5.0;
/// How long a prompt stays cached after its last use.
const CACHE_LIFETIME: Duration = Duration::from_secs(5 * 60);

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

/// The pauses that outlasted the prompt cache.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Expiries {
    /// Those that the transcript's timestamps show.
    pub timed: usize,
    /// Where there are no timestamps, one is assumed before each message that a person typed.
    pub assumed: usize,
}

impl Expiries {
    /// Whether the cache expired before the request of `turn`. If so, that is counted.
    pub(super) fn check(&mut self, times: &[Option<SystemTime>], turn: usize, typed: bool) -> bool {
        let Some(previous) = turn.checked_sub(1) else { return false };
        let time = |turn: usize| times.get(turn).copied().flatten();
        let (expired, count) = match time(previous).zip(time(turn)) {
            Some((then, now)) => (now.duration_since(then).is_ok_and(|pause| pause > CACHE_LIFETIME), &mut self.timed),
            None => (typed, &mut self.assumed),
        };
        *count += usize::from(expired);
        expired
    }
}

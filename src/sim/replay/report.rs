//! What came of a replay.

use bytes::Bytes;
use serde::Serialize;

use crate::sim::cost::{Bill, Cost, Expiries};
use crate::sim::recalls::RecallCounts;
use crate::sim::retention::{Counts, Retention};
use crate::sim::{Call, Outcome};

/// Tokens are the simulator's, at the scale of a transcript's own usage.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub turns: usize,
    /// Fewer than `turns` if the agent got an error.
    pub turns_finished: usize,
    pub error: Option<String>,
    pub window: u64,
    pub compactions: u64,
    pub summary_calls: usize,
    /// Requests that waited for a summary.
    pub waits: u64,
    /// Requests that the provider refused or truncated, whether or not the agent saw that.
    pub refused: usize,
    /// Requests that did not extend the one before, apart from those that only lost a recall.
    pub cache_breaks: usize,
    pub peak_tokens: u64,
    pub peak_tokens_without: u64,
    /// The cost of all input and of the summaries' output, in uncached input tokens. Long pauses empty the cache.
    pub cost: f64,
    pub cost_without: f64,
    pub cost_ratio: f64,
    pub retention: Retention,
    pub(crate) counts: Counts,
    pub(crate) cost_parts: Cost,
    pub(crate) cost_parts_without: Cost,
    pub(crate) cache_expiries: Expiries,
    pub(crate) recalls: RecallCounts,
    /// The tokens that were added for a system prompt and tools which the transcript lacks.
    pub(crate) from_usage: u64,
    /// Where the system prompt and tools take over a third of the window, one of which they would not.
    pub(crate) roomy_window: Option<u64>,
    /// `None` where the model's price is not known.
    pub(crate) bill: Option<Bill>,
    pub(crate) bill_without: Option<Bill>,
    /// For each compaction, the tokens at the end of the history that it kept word for word.
    pub(crate) recent_tokens: Vec<u64>,
    /// The calls that kept the prompt cache alive.
    pub(crate) warming_calls: usize,
    /// The last request as the provider got it.
    #[serde(skip)]
    pub(crate) last_request: Bytes,
    #[serde(skip)]
    pub(crate) asked: Vec<Asked>,
}

/// The request that asks one question after the history.
#[derive(Debug)]
pub(crate) struct Asked {
    pub sent: Bytes,
    pub whole: Bytes,
}

impl Report {
    pub(super) fn count_calls(&mut self, calls: &[Call], calls_without: &[Call]) {
        for call in calls {
            let answered = matches!(call.outcome, Outcome::Answered);
            self.refused += usize::from(!answered);
            self.summary_calls += usize::from(call.summary);
            if answered && !call.summary && !call.warms {
                self.cache_breaks += usize::from(!call.extends_previous);
                self.peak_tokens = self.peak_tokens.max(call.input_tokens);
            }
        }
        self.peak_tokens_without = calls_without.iter().map(|call| call.input_tokens).max().unwrap_or(0);
    }
}

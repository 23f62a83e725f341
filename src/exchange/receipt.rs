//! What is learned from a reply. It outlives the exchange, because usage comes at the end of a stream.

use std::sync::Arc;

use crate::budget::Budget;
use crate::count::{Meter, Projection, Route};
use crate::dialect::{Reply, Stop};

/// What an overflow taught. It is believed only once a smaller request has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lesson {
    /// The error stated this limit, so it holds for the upstream and model.
    Limit(u64),
    /// The error stated none that can be believed, so this holds for the conversation alone.
    Guess(u64),
}

#[derive(Clone)]
pub struct Receipt {
    pub(super) meter: Arc<Meter>,
    pub(super) route: Route,
    pub(super) projection: Projection,
    pub(super) budget: Option<Budget>,
    pub(super) output_limit: Option<u64>,
    pub(super) truncates: bool,
    pub(super) lessons: [Option<Lesson>; 2],
}

impl Receipt {
    /// Anchors later counts on the reply's usage. Returns that usage, if it is a measure of the request.
    pub fn record(&self, reply: &Reply) -> Option<u64> {
        let truncates_at = self.budget.filter(|_| self.truncates).map(|budget| budget.window.usable());
        self.meter.record(self.route, &self.projection, reply, truncates_at)
    }

    /// The least that the successful request can have had, unless the server may have cut it.
    pub fn accepted(&self, measured: Option<u64>, reply: &Reply) -> Option<u64> {
        measured.or((!self.truncates && reply.input_tokens.is_none()).then_some(self.projection.tokens * 4 / 5))
    }

    /// What the successful reply confirms. A stated limit that the request exceeded is disproved.
    pub fn lesson(&self, measured: Option<u64>) -> Option<Lesson> {
        let accepted = measured.unwrap_or(self.projection.tokens);
        self.lessons.into_iter().flatten().find(|lesson| !matches!(lesson, Lesson::Limit(limit) if accepted > *limit))
    }

    /// Whether the reply stopped because the window was full, and not because of its own output limit.
    pub fn ran_short(&self, reply: &Reply) -> bool {
        let used = reply.input_tokens.unwrap_or(self.projection.tokens).saturating_add(reply.output_tokens);
        match reply.stop {
            Some(Stop::WindowFull) => true,
            Some(Stop::Length) => {
                let counted = reply.input_tokens.is_some() || !reply.has_output;
                let near = |budget: Budget| match self.output_limit {
                    Some(asked) => reply.output_tokens < asked / 2 && used as f64 >= budget.hard as f64 * 0.9,
                    None => used as f64 >= budget.window.usable() as f64 * 0.9,
                };
                counted && self.budget.is_some_and(near)
            }
            _ => false,
        }
    }
}

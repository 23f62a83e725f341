//! What is learned from a reply. It outlives the exchange, because usage comes at the end of a stream.

use std::sync::Arc;

use crate::budget::{Budget, Share};
use crate::count::{Projection, UsageTracker};
use crate::dialect::{Reply, Stop};

/// Without usage, an accepted request is taken to have had at least this much of its count.
const SURELY_READ: Share = Share::percent(80);
/// A reply that stops at less than this much of its output limit did not stop because of that limit.
const FAR_SHORT: Share = Share::new(1, 2);
/// From this much of a line on, the window may be what stopped it.
const NEAR: Share = Share::percent(90);

/// What an overflow taught. It is believed only once a smaller request has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observation {
    /// The error stated this limit, so it holds for the upstream and model.
    Limit(u64),
    /// The error stated none that can be believed, so this holds for the conversation alone.
    Guess(u64),
}

#[derive(Clone)]
pub struct SentRequest {
    pub(super) usage: Arc<UsageTracker>,
    pub(super) projection: Projection,
    pub(super) budget: Option<Budget>,
    pub(super) output_limit: Option<u64>,
    pub(super) truncates: bool,
    pub(super) observations: [Option<Observation>; 2],
    /// The size of a recall that the anchored request had, and this one has not.
    pub(super) dropped: u64,
    /// The limit on input and output together, if a refusal of this request has shown one.
    pub(crate) total_limit: Option<u64>,
}

impl SentRequest {
    /// Anchors later counts on the reply's usage. Returns that usage, if it is a measure of the request.
    pub fn record(&self, reply: &Reply) -> Option<u64> {
        let truncates_at = self.budget.filter(|_| self.truncates).map(|budget| budget.window.usable());
        self.usage.record(&self.projection, reply, truncates_at)
    }

    /// Whether a server that truncates has read clearly less than was sent.
    pub(crate) fn fell_short(&self, reply: &Reply) -> bool {
        self.truncates
            && reply.input_tokens.is_some_and(|reported| reported > 0 && self.projection.is_far_above(reported))
    }

    /// Whether the request cannot have fitted into a window of this size.
    pub(crate) fn exceeds(&self, window: u64) -> bool {
        self.projection.tokens > window
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.projection.tokens
    }

    /// The part of the count that the server has not read before.
    pub(crate) fn new_tokens(&self) -> u64 {
        (self.projection.tokens + self.dropped).saturating_sub(self.projection.anchor)
    }

    pub(crate) fn budget(&self) -> Option<Budget> {
        self.budget
    }

    /// The least that the successful request can have had, unless the server may have cut it.
    pub fn accepted(&self, measured: Option<u64>, reply: &Reply) -> Option<u64> {
        measured.or((!self.truncates && reply.input_tokens.is_none()).then_some(SURELY_READ.of(self.projection.tokens)))
    }

    /// What the successful reply confirms. A stated limit that the request exceeded is disproved.
    pub fn observation(&self, measured: Option<u64>) -> Option<Observation> {
        let accepted = measured.unwrap_or(self.projection.tokens);
        let mut observations = self.observations.into_iter().flatten();
        observations.find(|observation| !matches!(observation, Observation::Limit(limit) if accepted > *limit))
    }

    /// Whether the reply stopped because the window was full, and not because of its own output limit.
    pub fn ran_short(&self, reply: &Reply) -> bool {
        let used = reply.input_tokens.unwrap_or(self.projection.tokens).saturating_add(reply.output_tokens);
        match reply.stop {
            Some(Stop::WindowFull) => true,
            Some(Stop::Length) => {
                let counted = reply.input_tokens.is_some() || !reply.has_output;
                let near = |budget: Budget| match self.output_limit {
                    Some(asked) => reply.output_tokens < FAR_SHORT.of(asked) && used >= NEAR.of(budget.hard),
                    None => used >= NEAR.of(budget.window.usable()),
                };
                counted && self.budget.is_some_and(near)
            }
            _ => false,
        }
    }
}

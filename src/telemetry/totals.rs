//! What events add up to.

use serde::{Deserialize, Serialize};

use super::{Event, RequestAction, RequestRecord};
use crate::budget::{Price, input_cost, output_cost};
use crate::compact::Cost;
use crate::exchange::{Decision, Repeated};

/// Costs are in input tokens, at the model's prices or else by [`input_cost`]. They count summary calls and cache breaks.
/// The JSON is stored.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub requests: u64,
    pub bypassed: u64,
    pub compactions: u64,
    /// Requests that succeeded on a later attempt.
    pub recoveries: u64,
    pub waits: u64,
    pub tokens_received: u64,
    pub tokens_sent: u64,
    pub cost_without: f64,
    pub cost_with: f64,
    pub summary_calls: u64,
    /// Their input and output.
    pub summary_tokens: u64,
    /// In US dollars, of those calls whose price is known.
    pub usd_without: Option<f64>,
    pub usd_with: Option<f64>,
    /// The part of `usd_with` that is owed to requests above a price step.
    pub usd_above_step: Option<f64>,
}

impl Totals {
    /// What one event adds. It depends on no earlier event, so every replica comes to the same sum.
    pub(super) fn of(event: &Event, repeated: Repeated, price: Option<Price>) -> Self {
        match event {
            Event::Request(request) => Self::of_request(request, repeated, price),
            Event::Bypass { .. } => Self { bypassed: 1, ..Self::default() },
            Event::Decision(Decision::CompactionComplete { .. }) => Self { compactions: 1, ..Self::default() },
            Event::SummaryEnded { cost, .. } => Self {
                summary_calls: cost.calls.into(),
                summary_tokens: cost.input_tokens.saturating_add(cost.output_tokens),
                ..Self::of_own_calls(cost, price)
            },
            Event::CacheWarmed { cost } => Self::of_own_calls(cost, price),
            _ => Self::default(),
        }
    }

    fn of_own_calls(cost: &Cost, price: Option<Price>) -> Self {
        let (cost_with, usd_with) =
            priced(price, cost.calls.into(), (cost.input_tokens, cost.cached_tokens), cost.output_tokens);
        Self { cost_with, usd_with, ..Self::default() }
    }

    fn of_request(request: &RequestRecord, repeated: Repeated, price: Option<Price>) -> Self {
        let counted = Totals { requests: 1, waits: u64::from(request.waited_ms > 0), ..Totals::default() };
        if !request.generates || request.status >= 300 {
            return counted;
        }
        let (received, sent) = (request.tokens_received, request.tokens_sent);
        let expected = if request.action == RequestAction::Compact { 0 } else { repeated.sent };
        // What the provider reports counts where a compaction has broken the cache, since some of it outlasts that.
        let cached = if expected == 0 { request.tokens_cached.min(repeated.received) } else { expected };
        let (cost_with, usd_with) = priced(price, 1, (sent, cached), 0);
        let (cost_without, usd_without) = priced(price, 1, (received, repeated.received), 0);
        Self {
            recoveries: u64::from(request.attempts > 1),
            tokens_received: received,
            tokens_sent: sent,
            cost_without,
            cost_with,
            usd_without,
            usd_with,
            usd_above_step: price.map(|price| price.of(sent, cached, 0) - price.below_step(sent, cached, 0)),
            ..counted
        }
    }

    pub fn add(&mut self, more: &Self) {
        for (sum, more) in [
            (&mut self.requests, more.requests),
            (&mut self.bypassed, more.bypassed),
            (&mut self.compactions, more.compactions),
            (&mut self.recoveries, more.recoveries),
            (&mut self.waits, more.waits),
            (&mut self.tokens_received, more.tokens_received),
            (&mut self.tokens_sent, more.tokens_sent),
            (&mut self.summary_calls, more.summary_calls),
            (&mut self.summary_tokens, more.summary_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.cost_without += more.cost_without;
        self.cost_with += more.cost_with;
        for (sum, more) in [
            (&mut self.usd_without, more.usd_without),
            (&mut self.usd_with, more.usd_with),
            (&mut self.usd_above_step, more.usd_above_step),
        ] {
            *sum = more.map(|more| more + sum.unwrap_or(0.0)).or(*sum);
        }
    }

    /// The share of the input cost that was saved: of the dollars, where those are known.
    pub fn saved(&self) -> Option<f64> {
        let (with, without) = self.usd_with.zip(self.usd_without).unwrap_or((self.cost_with, self.cost_without));
        (without > 0.0).then(|| 1.0 - with / without)
    }
}

/// The one model of cost: in tokens, and in dollars if the price is known.
fn priced(price: Option<Price>, calls: u64, (input, cached): (u64, u64), output: u64) -> (f64, Option<f64>) {
    let usd = price.map(|price| price.of_calls(calls, input, cached, output));
    let listed = price.zip(usd).filter(|(price, _)| price.new > 0.0).map(|(price, usd)| price.in_tokens(usd));
    (listed.unwrap_or_else(|| input_cost(input, cached) + output_cost(output)), usd)
}

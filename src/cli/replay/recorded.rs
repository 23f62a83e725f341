//! What a transcript's own usage says was sent and paid.

use std::time::Duration;

use serde::Serialize;

use crate::budget::Price;
use crate::import::Usage;
use crate::sim::LONG_WRITE;

/// An input that shrinks to less than this many percent has been compacted.
const COMPACTED_PERCENT: u64 = 80;

#[derive(Serialize)]
pub(super) struct Recorded {
    pub requests: usize,
    /// The agent's own.
    pub compactions: usize,
    pub peak_tokens: u64,
    /// For the input, at list prices.
    pub usd: Option<f64>,
}

impl Recorded {
    pub fn of(usage: &[Usage], price: Option<Price>) -> Option<Self> {
        let paid = |price: Price, it: &Usage| {
            let surcharge = it.written_for_an_hour.min(it.tokens) as f64 * price.new * (LONG_WRITE - 1.0) / 1e6;
            price.of(it.tokens, it.cached, 0) + surcharge
        };
        Some(Self {
            requests: usage.len(),
            compactions: usage.windows(2).filter(|it| it[1].tokens * 100 < it[0].tokens * COMPACTED_PERCENT).count(),
            peak_tokens: usage.iter().map(|it| it.tokens).max()?,
            usd: price.map(|price| usage.iter().map(|it| paid(price, it)).sum()),
        })
    }
}

/// How long the agent had its prompts cached, and the price with which that comes.
pub(super) fn caching(usage: &[Usage], price: Option<Price>) -> (Duration, Option<Price>) {
    let for_an_hour: u64 = usage.iter().map(|it| it.written_for_an_hour.min(it.tokens)).sum();
    match for_an_hour * 2 > usage.iter().map(|it| it.tokens - it.cached).sum() {
        true => (Duration::from_hours(1), price.map(|price| Price { new: price.new * LONG_WRITE, ..price })),
        false => (Duration::from_mins(5), price),
    }
}

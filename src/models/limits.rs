//! What errors and successes have shown of a model to one caller. Another may have another plan or quota.

use std::time::Duration;

use tokio::time::Instant;

use crate::budget::{Share, Source, Window};

/// Providers change their limits overnight, so nothing learned is believed for longer.
const LEARNED_TTL: Duration = Duration::from_secs(60 * 60);
/// A summarizer that was too slow is given another chance after so long.
const SLOWNESS_TTL: Duration = Duration::from_secs(10 * 60);
/// A request above a listed window shows only that the window is larger. It is taken to be this much of that request,
/// which then lies under the hard line. If that is too much, an overflow teaches the true limit.
const RAISED: Share = Share::new(3, 2);
/// Usage above this much of our own count is inflated, and proves no more than that.
const MAX_PROOF: Share = Share::new(3, 2);

#[derive(Default)]
pub(super) struct Limits {
    /// The window that an error has stated.
    pub stated: Learned<u64>,
    /// In place of a listed window that has proved too small.
    pub raised: Learned<u64>,
    /// The largest request that was accepted.
    pub accepted: Learned<u64>,
    /// The limit on input and output together.
    pub total: Learned<u64>,
    /// When a single summary call last took too long for a request to wait.
    too_slow: Option<Instant>,
}

impl Limits {
    pub fn note_limit(&mut self, tokens: u64) {
        self.stated = Learned::now(tokens);
        self.raised = Learned::default();
    }

    /// Notes that a request of `tokens`, which we had `counted` so, was accepted under `window`.
    /// Returns a new window if that disproves a listed one.
    pub fn note_accepted(&mut self, tokens: u64, counted: u64, window: Option<Window>) -> Option<u64> {
        if Some(tokens) >= self.accepted.get() {
            self.accepted = Learned::now(tokens);
        }
        let (window, raised) = (window?, self.raised.get());
        let is_listed = matches!(window.source, Source::Table | Source::Catalog) || raised == Some(window.tokens);
        let proved = tokens.min(MAX_PROOF.of(counted));
        let higher = (is_listed && proved > window.usable()).then(|| RAISED.of(proved));
        // A raised window lasts while it is in use.
        self.raised = higher.or(raised).map(Learned::now).unwrap_or_default();
        higher
    }

    pub fn note_summary(&mut self, was_too_slow: bool) {
        self.too_slow = was_too_slow.then(Instant::now);
    }

    pub fn is_too_slow(&self) -> bool {
        self.too_slow.is_some_and(|at| at.elapsed() < SLOWNESS_TTL)
    }
}

/// A value that is believed for an hour.
pub(super) struct Learned<T>(Option<(T, Instant)>);

impl<T> Default for Learned<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Learned<T> {
    pub fn now(value: T) -> Self {
        Self(Some((value, Instant::now())))
    }

    pub fn get(&self) -> Option<T> {
        self.0.clone().filter(|(_, learned)| learned.elapsed() < LEARNED_TTL).map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_learned_limit_expires_after_an_hour() {
        let mut limits = Limits::default();
        limits.note_limit(32_000);
        tokio::time::advance(LEARNED_TTL - Duration::from_secs(1)).await;
        assert_eq!(limits.stated.get(), Some(32_000));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(limits.stated.get(), None);
    }
}

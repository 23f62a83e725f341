//! Finds a model's window, and remembers what errors and successes have shown of it.

use std::hash::Hash;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::model::Model;
use super::servers::Description;
use crate::budget::discovery::Server;
use crate::budget::{Share, Source, Window};
use crate::exchange::Observation;
use crate::history::ChainHash;
use crate::recover::Diagnosis;

const REMEMBERED: usize = 4_096;
/// Providers change their limits overnight, so nothing learned is believed for longer.
const LEARNED_TTL: Duration = Duration::from_secs(60 * 60);
/// Ollama's smallest default, for a model whose loaded size cannot be found out.
const OLLAMA_DEFAULT: u64 = 4_096;
/// A request above a listed window shows only that the window is larger. It is taken to be this much of that request,
/// which then lies under the hard line. If that is too much, an overflow teaches the true limit.
const RAISED: Share = Share::new(3, 2);
/// Usage above this much of our own count is inflated, and proves no more than that.
const MAX_PROOF: Share = Share::new(3, 2);

/// Each limit is by [`Model::account`].
#[derive(Default)]
pub(crate) struct Windows {
    limits: Expiring<ChainHash>,
    /// By model and conversation.
    guesses: Expiring<(ChainHash, ChainHash)>,
    /// In place of a listed window that has proved too small.
    raised: Expiring<ChainHash>,
    accepted: Expiring<ChainHash>,
    /// Conversations whose last reply ran into the window, and their steps at the time.
    ran_short: Expiring<ChainHash>,
    /// Conversations whose last reply was an overflow that came too late for a retry.
    late_overflows: Expiring<ChainHash, Diagnosis>,
    /// The limits on input and output together.
    totals: Expiring<ChainHash>,
    /// Models of which it has been said that their window is unknown.
    unknown: Expiring<ChainHash>,
}

impl Windows {
    /// The window from the first source that knows it.
    pub(super) fn resolve(
        &self,
        model: &Model,
        conversation: Option<ChainHash>,
        description: &Description,
    ) -> Option<Window> {
        let (Model { target, name, account: key, .. }, info) = (model, description.info);
        let (config, upstream) = (&target.setup.config, &target.upstream);
        if let Some(requested) = model.requested_window {
            let trained = description.card.trained_window.filter(|trained| *trained < requested);
            return Some(
                trained.map_or(Window::new(requested, Source::Request), |tokens| Window::new(tokens, Source::Server)),
            );
        }
        config.window(&upstream.name, name, || {
            let guess = conversation.and_then(|conversation| self.guesses.get(&(*key, conversation)));
            let learned = [(self.limits.get(key), Source::Learned), (guess, Source::Guess)];
            let learned = learned.into_iter().filter_map(|(tokens, source)| Some(Window::new(tokens?, source)));
            (learned.min_by_key(|window| window.tokens))
                .or(info.window.map(|tokens| Window::new(tokens, Source::Server)))
                .or_else(|| match info.server {
                    Server::Ollama if model.load.is_some() => Some(Window::new(OLLAMA_DEFAULT, Source::Guess)),
                    server if server.is_self_hosted() => None,
                    _ => (self.raised.get(key).map(|tokens| Window::new(tokens, Source::Learned)))
                        .or_else(|| config.listed_window(&upstream.name, &upstream.host, name)),
                })
        })
    }

    pub(super) fn learn(&self, model: ChainHash, conversation: Option<ChainHash>, observation: Observation) {
        match (observation, conversation) {
            (Observation::Limit(tokens), _) => {
                self.raised.0.remove(&model);
                self.limits.set(model, tokens);
            }
            (Observation::Guess(tokens), Some(conversation)) => self.guesses.set((model, conversation), tokens),
            (Observation::Guess(_), None) => {}
        }
    }

    /// Whether this is the first time that a model's window turns out to be unknown.
    pub fn first_unknown(&self, model: ChainHash) -> bool {
        let first = self.unknown.get(&model).is_none();
        self.unknown.set(model, 0);
        first
    }

    pub fn largest_accepted(&self, model: ChainHash) -> u64 {
        self.accepted.get(&model).unwrap_or(0)
    }

    /// Notes that a request of `tokens`, which we had `counted` so, was accepted under `window`.
    /// Returns a new window if that disproves a listed one.
    pub(super) fn note_accepted(
        &self,
        model: ChainHash,
        tokens: u64,
        counted: u64,
        window: Option<Window>,
    ) -> Option<u64> {
        if tokens >= self.largest_accepted(model) {
            self.accepted.set(model, tokens);
        }
        let (window, raised) = (window?, self.raised.get(&model));
        let is_listed = matches!(window.source, Source::Table | Source::Catalog) || raised == Some(window.tokens);
        let proved = tokens.min(MAX_PROOF.of(counted));
        let higher = (is_listed && proved > window.usable()).then(|| RAISED.of(proved));
        // A raised window lasts while it is in use.
        higher.or(raised).into_iter().for_each(|tokens| self.raised.set(model, tokens));
        higher
    }

    /// Notes that the reply to a history of `steps` steps ran into the window.
    pub(super) fn note_ran_short(&self, conversation: ChainHash, steps: usize) {
        self.ran_short.set(conversation, steps as u64);
    }

    /// Whether a request of `steps` steps is the one after a reply that ran short. Asking clears the mark.
    pub fn take_ran_short(&self, conversation: ChainHash, steps: usize) -> bool {
        let due = self.ran_short.get(&conversation).is_some_and(|then| steps as u64 >= then);
        due && self.ran_short.0.remove(&conversation).is_some()
    }

    pub fn note_late_overflow(&self, conversation: ChainHash, diagnosis: Diagnosis) {
        self.late_overflows.set(conversation, diagnosis);
    }

    /// Asking clears the mark.
    pub fn take_late_overflow(&self, conversation: ChainHash) -> Option<Diagnosis> {
        self.late_overflows.get(&conversation).inspect(|_| _ = self.late_overflows.0.remove(&conversation))
    }

    pub(super) fn note_total_limit(&self, model: ChainHash, tokens: u64) {
        self.totals.set(model, tokens);
    }

    pub fn total_limit(&self, model: ChainHash) -> Option<u64> {
        self.totals.get(&model)
    }
}

/// Values, as a rule token counts, that are forgotten after an hour.
struct Expiring<K, V = u64>(Cache<K, (V, Instant)>);

impl<K: Eq + Hash, V: Clone> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl<K: Eq + Hash, V: Clone> Expiring<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0.get(key).filter(|(_, set)| set.elapsed() < LEARNED_TTL).map(|(value, _)| value)
    }

    fn set(&self, key: K, value: V) {
        self.0.insert(key, (value, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_learned_limit_expires_after_an_hour() {
        let (windows, model) = (Windows::default(), ChainHash::of(&[b"model"]));
        windows.learn(model, None, Observation::Limit(32_000));
        tokio::time::advance(LEARNED_TTL - Duration::from_secs(1)).await;
        assert_eq!(windows.limits.get(&model), Some(32_000));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(windows.limits.get(&model), None);
    }
}

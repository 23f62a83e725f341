//! Finds a model's window, and remembers what errors and successes have shown of it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::model::Model;
use super::servers::Description;
use crate::budget::discovery::Server;
use crate::budget::{Share, Source, Window};
use crate::history::ChainHash;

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

/// By [`Model::account`].
pub(crate) struct Windows(Cache<ChainHash, Arc<Mutex<Limits>>>);

#[derive(Default)]
struct Limits {
    /// The window that an error has stated.
    stated: Learned<u64>,
    /// In place of a listed window that has proved too small.
    raised: Learned<u64>,
    /// The largest request that was accepted.
    accepted: Learned<u64>,
    /// The limit on input and output together.
    total: Learned<u64>,
}

impl Default for Windows {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Windows {
    /// The window from the first source that knows it. `guess` is what this conversation has shown.
    ///
    /// A configured window gives way only to a smaller one at which the user's own server says that it runs the model.
    pub(super) fn resolve(&self, model: &Model, guess: Option<u64>, description: &Description) -> Option<Window> {
        let (Model { target, name, account: key, .. }, info) = (model, description.info);
        let (config, upstream) = (&target.setup.config, &target.upstream);
        if let Some(requested) = model.requested_window {
            let trained = description.card.trained_window.filter(|trained| *trained < requested);
            return Some(
                trained.map_or(Window::new(requested, Source::Request), |tokens| Window::new(tokens, Source::Server)),
            );
        }
        let running = info.window.filter(|_| info.server.is_self_hosted());
        if let Some(tokens) =
            running.filter(|tokens| model.configured_window().is_some_and(|set| *tokens < set.usable()))
        {
            return Some(Window::new(tokens, Source::Server));
        }
        config.window(&upstream.name, name, || {
            let (stated, raised) = self.with(*key, |limits| (limits.stated.get(), limits.raised.get()));
            let learned = [(stated, Source::Learned), (guess, Source::Guess)];
            let learned = learned.into_iter().filter_map(|(tokens, source)| Some(Window::new(tokens?, source)));
            (learned.min_by_key(|window| window.tokens))
                .or(info.window.map(|tokens| Window::new(tokens, Source::Server)))
                .or_else(|| match info.server {
                    Server::Ollama if model.load.is_some() => Some(Window::new(OLLAMA_DEFAULT, Source::Guess)),
                    server if server.is_self_hosted() => None,
                    _ => (raised.map(|tokens| Window::new(tokens, Source::Learned)))
                        .or_else(|| config.listed_window(&upstream.name, &upstream.host, name)),
                })
        })
    }

    pub(super) fn note_limit(&self, account: ChainHash, tokens: u64) {
        self.with(account, |limits| (limits.stated, limits.raised) = (Learned::now(tokens), Learned::default()));
    }

    pub(super) fn note_total_limit(&self, account: ChainHash, tokens: u64) {
        self.with(account, |limits| limits.total = Learned::now(tokens));
    }

    pub(super) fn total_limit(&self, account: ChainHash) -> Option<u64> {
        self.with(account, |limits| limits.total.get())
    }

    pub(super) fn largest_accepted(&self, account: ChainHash) -> u64 {
        self.with(account, |limits| limits.accepted.get().unwrap_or(0))
    }

    /// Notes that a request of `tokens`, which we had `counted` so, was accepted under `window`.
    /// Returns a new window if that disproves a listed one.
    pub(super) fn note_accepted(
        &self,
        account: ChainHash,
        tokens: u64,
        counted: u64,
        window: Option<Window>,
    ) -> Option<u64> {
        self.with(account, |limits| {
            if Some(tokens) >= limits.accepted.get() {
                limits.accepted = Learned::now(tokens);
            }
            let (window, raised) = (window?, limits.raised.get());
            let is_listed = matches!(window.source, Source::Table | Source::Catalog) || raised == Some(window.tokens);
            let proved = tokens.min(MAX_PROOF.of(counted));
            let higher = (is_listed && proved > window.usable()).then(|| RAISED.of(proved));
            // A raised window lasts while it is in use.
            limits.raised = higher.or(raised).map(Learned::now).unwrap_or_default();
            higher
        })
    }

    fn with<T>(&self, account: ChainHash, work: impl FnOnce(&mut Limits) -> T) -> T {
        let limits = self.0.get_or_insert_with(&account, || Ok::<_, ()>(Arc::default())).unwrap_or_default();
        work(&mut limits.lock())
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
        let (windows, model) = (Windows::default(), ChainHash::of(&[b"model"]));
        windows.note_limit(model, 32_000);
        tokio::time::advance(LEARNED_TTL - Duration::from_secs(1)).await;
        assert_eq!(windows.with(model, |limits| limits.stated.get()), Some(32_000));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(windows.with(model, |limits| limits.stated.get()), None);
    }
}

//! Remembers what servers have said of their models, and asks again when that is old or in doubt.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout_at};

use super::model::Model;
use super::probes;
use crate::budget::discovery::{ModelCard, Server, ServerInfo};
use crate::history::ChainHash;

const REMEMBERED: usize = 4_096;
/// How long an answer is believed. A self-hosted server may be restarted with another size at any time.
const SELF_HOSTED_TTL: Duration = Duration::from_secs(10);
const HOSTED_TTL: Duration = Duration::from_secs(15 * 60);
const UNREACHABLE_TTL: Duration = Duration::from_secs(5);
/// A gateway that refuses every probe is left alone for so long after the second time.
const REFUSING_TTL: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default)]
pub(crate) struct Description {
    pub info: ServerInfo,
    pub card: ModelCard,
    /// Ollama's window was read with the model loaded by a request like the agent's, and not by another program's.
    is_confirmed: bool,
    /// A reply has come from llama.cpp, whatever the probes found.
    replies_as_llama_cpp: bool,
}

impl Description {
    /// Whether requests and summaries have to take turns.
    pub fn shares_cache(&self) -> bool {
        self.info.server.shares_cache() || self.replies_as_llama_cpp
    }

    fn is_enough_for(&self, model: &Model) -> bool {
        match self.info.server {
            _ if model.requested_window.is_some() => true,
            Server::Ollama if model.load.is_some() => self.is_confirmed,
            _ if model.configured_window().is_some_and(|set| self.info.window.is_none_or(|it| it >= set.usable())) => {
                true
            }
            server => self.info.window.is_some() || !server.is_self_hosted(),
        }
    }

    /// This description, brought up to date with a new answer.
    fn updated(self, info: ServerInfo, card: ModelCard) -> Self {
        // A server that is busy, or has unloaded the model, will most likely run it at the same size again.
        let is_silent = info.window.is_none() && info.server != Server::Hosted && self.info.server.is_self_hosted()
            || info.server == Server::Unreachable && self.info.window.is_some();
        let info = if is_silent { self.info } else { info };
        let card = if card == ModelCard::default() && info.server == self.info.server { self.card } else { card };
        Self { info, card, is_confirmed: self.is_confirmed && info == self.info, ..self }
    }
}

pub(crate) struct Servers(Cache<ChainHash, Arc<Known>>);

#[derive(Default)]
struct Known {
    state: Mutex<State>,
    /// One round of questions at a time. Those behind it take its answer.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct State {
    description: Description,
    /// When the server last answered, and how long that is believed.
    answered: Option<(Instant, Duration)>,
}

impl Default for Servers {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Servers {
    /// The first request for a model waits for the server's answer. Later ones use the last, while it is refreshed.
    pub(super) async fn describe(&self, model: &Model, deadline: Instant) -> Description {
        if model.has_set_window() && probes::is_known_host(&model.target) {
            return Description::default();
        }
        let known = self.of(model.key);
        let State { description, answered } = *known.state.lock();
        match answered.filter(|_| description.is_enough_for(model)) {
            Some((at, ttl)) if at.elapsed() < ttl => {}
            Some((_, ttl)) => {
                known.state.lock().answered = Some((Instant::now(), ttl));
                let model = Model { load: None, ..model.clone() };
                tokio::spawn(async move { known.refresh(&model).await });
            }
            None => {
                let (asking, model) = (Arc::clone(&known), model.clone());
                timeout_at(deadline, tokio::spawn(async move { asking.refresh(&model).await })).await.ok();
                return known.state.lock().description;
            }
        }
        description
    }

    /// What is known without asking.
    pub fn last(&self, model: ChainHash) -> Description {
        self.0.get(&model).map(|known| known.state.lock().description).unwrap_or_default()
    }

    pub fn note_llama_cpp(&self, model: ChainHash) {
        self.of(model).state.lock().description.replies_as_llama_cpp = true;
    }

    /// Makes the next request wait for a new answer, unless one has come by then.
    pub(super) fn doubt(&self, model: ChainHash) {
        self.of(model).state.lock().description.is_confirmed = false;
    }

    /// Asks Ollama at what size it has just run the model, and believes that from now on.
    pub(super) async fn loaded_window(&self, model: &Model) -> Option<u64> {
        let (window, known) = (probes::loaded_window(model).await?, self.of(model.key));
        let description = &mut known.state.lock().description;
        match model.requested_window {
            Some(requested) if window < requested => drop(description.card.trained_window.get_or_insert(window)),
            Some(_) => {}
            None => (description.info.window, description.is_confirmed) = (Some(window), true),
        }
        Some(window)
    }

    fn of(&self, model: ChainHash) -> Arc<Known> {
        self.0.get_or_insert_with(&model, || Ok::<_, ()>(Arc::default())).unwrap_or_default()
    }
}

impl Known {
    async fn refresh(&self, model: &Model) {
        let queued = Instant::now();
        let _asking = self.asking.lock().await;
        if self.state.lock().answered.is_none_or(|(at, _)| at <= queued) {
            let (info, card) = probes::discover(model).await;
            let mut state = self.state.lock();
            let ttl = match info.server {
                Server::Hosted => HOSTED_TTL,
                Server::Unreachable if state.description.info == info => REFUSING_TTL,
                Server::Unreachable => UNREACHABLE_TTL,
                _ => SELF_HOSTED_TTL,
            };
            *state =
                State { description: state.description.updated(info, card), answered: Some((Instant::now(), ttl)) };
        }
        let before = self.state.lock().description;
        if let Some(body) =
            model.load.as_ref().filter(|_| before.info.server == Server::Ollama && !before.is_enough_for(model))
        {
            probes::load(model, body).await;
            let window = probes::loaded_window(model).await;
            if let Some((before, now)) = before.info.window.zip(window).filter(|(before, now)| now < before) {
                let (upstream, model) = (&model.target.upstream.name, &model.name);
                tracing::warn!(target: "plimsoll", upstream, model, before, window = now, hint = "Ollama had the model loaded at another size", "window_changed");
            }
            let description = &mut self.state.lock().description;
            (description.info.window, description.is_confirmed) = (window.or(before.info.window), true);
        }
    }
}

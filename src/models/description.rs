//! What a server has said of a model, and for how long that is believed.

use std::time::Duration;

use tokio::time::Instant;

use crate::budget::discovery::{ModelCard, Server, ServerInfo};

/// How long an answer is believed. A self-hosted server may be restarted with another size at any time.
const SELF_HOSTED_TTL: Duration = Duration::from_secs(10);
const HOSTED_TTL: Duration = Duration::from_secs(15 * 60);
const UNREACHABLE_TTL: Duration = Duration::from_secs(5);
/// A gateway that refuses every probe is left alone for so long after the second time.
const REFUSING_TTL: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default)]
pub(super) struct Description {
    pub info: ServerInfo,
    pub card: ModelCard,
    /// Ollama's window was read with the model loaded by a request like the agent's, and not by another program's.
    pub is_confirmed: bool,
    /// A reply has come from llama.cpp, whatever the probes found.
    pub replies_as_llama_cpp: bool,
    /// When the server last answered, and how long that is believed.
    pub answered: Option<(Instant, Duration)>,
}

impl Description {
    /// Whether requests and summaries have to take turns.
    pub fn shares_cache(&self) -> bool {
        self.info.server.shares_cache() || self.replies_as_llama_cpp
    }

    /// Takes in a new answer.
    pub fn update(&mut self, info: ServerInfo, card: ModelCard) {
        let ttl = match info.server {
            Server::Hosted => HOSTED_TTL,
            Server::Unreachable if self.info == info => REFUSING_TTL,
            Server::Unreachable => UNREACHABLE_TTL,
            _ => SELF_HOSTED_TTL,
        };
        // A server that is busy, or has unloaded the model, will most likely run it at the same size again.
        let is_silent = info.window.is_none() && info.server != Server::Hosted && self.info.server.is_self_hosted()
            || info.server == Server::Unreachable && self.info.window.is_some();
        let info = if is_silent { self.info } else { info };
        let card = if card == ModelCard::default() && info.server == self.info.server { self.card } else { card };
        let is_confirmed = self.is_confirmed && info == self.info;
        *self = Self { info, card, is_confirmed, answered: Some((Instant::now(), ttl)), ..*self };
    }
}

//! A model as one request names it, with all that is remembered of it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::description::Description;
use super::entry::Entry;
use super::limits::Limits;
use crate::budget::discovery::Server;
use crate::budget::{Price, Settings, Window};
use crate::compact::Capabilities;
use crate::dialect::{Dialect, Request};
use crate::exchange::ModelState;
use crate::history::{Chain, ChainHash, Object, quote};
use crate::upstream::Target;

#[derive(Clone)]
pub(crate) struct Model {
    pub target: Arc<Target>,
    pub name: String,
    /// Names the upstream and the model.
    pub key: ChainHash,
    /// Names the scope and the credentials too. A provider's limits may differ from key to key.
    pub account: ChainHash,
    /// The window that the request sets itself.
    pub requested_window: Option<u64>,
    /// The body that makes Ollama load the model as the request will need it. `None` if no request is to follow.
    pub load: Option<String>,
    /// By `key`.
    pub(super) entry: Arc<Entry>,
    /// By `account`.
    pub(super) limits: Arc<Mutex<Limits>>,
}

impl Model {
    /// For a call to the model, which has the options of `request` if there is one.
    pub fn called(self, request: Option<&Request>) -> Self {
        let model = quote(&self.name);
        let mut fields = vec![("model", &*model), ("stream", "false")];
        // Ollama loads the model again for a request in which these differ.
        let native = request.filter(|request| request.dialect == Dialect::Ollama);
        fields
            .extend(["options", "shift"].into_iter().filter_map(|key| Some((key, native?.get(key).present()?.raw()))));
        let requested_window = request.and_then(|request| request.frame.window);
        Self { requested_window, load: Some(Object::default().with(&fields)), ..self }
    }

    pub fn price(&self) -> Option<Price> {
        let Target { setup, upstream, .. } = &*self.target;
        setup.config.price(&upstream.name, &upstream.host, &self.name)
    }

    /// On one's own server there is no economy: tokens cost nothing, and the cache does not expire.
    pub fn settings(&self, server: Server) -> Settings {
        let Target { setup, upstream, .. } = &*self.target;
        let settings = setup.config.settings_at(&upstream.name, &upstream.host, &self.name);
        if server.is_self_hosted() { Settings { economy: None, ..settings } } else { settings }
    }

    pub fn configured_window(&self) -> Option<Window> {
        self.target.setup.config.entry(&self.target.upstream.name, &self.name).window()
    }

    /// The kind of its server, as far as is known without asking.
    pub fn server(&self) -> Server {
        self.description().info.server
    }

    pub fn note_llama_cpp(&self) {
        self.entry.description.lock().replies_as_llama_cpp = true;
    }

    /// What a summary by it can be asked for, as far as is known by now.
    pub fn capabilities(&self, max_wait: Duration) -> Capabilities {
        let description = self.description();
        Capabilities {
            is_self_hosted: description.info.server.is_self_hosted(),
            parameters: description.card.parameters,
            // Elsewhere a summary runs beside the requests, so it need not be short to be in time.
            speed: self.entry.speeds.lock().median().filter(|_| description.shares_cache()),
            max_wait,
        }
    }

    /// Notes whether a summary call took longer than a request may wait.
    pub fn note_summary(&self, was_too_slow: bool) {
        self.limits.lock().note_summary(was_too_slow);
    }

    pub fn is_too_slow(&self) -> bool {
        self.limits.lock().is_too_slow()
    }

    /// What an exchange has to know of it, for a history with this chain.
    pub fn state(&self, window: Option<Window>, chain: &Chain) -> ModelState {
        let description = self.description();
        let limits = self.limits.lock();
        ModelState {
            window,
            usage: Arc::clone(&self.entry.usage),
            scope: chain.seed().number(),
            total_limit: limits.total.get(),
            largest_accepted: limits.accepted.get().unwrap_or(0),
            truncates: self.target.endpoint.dialect == Dialect::Ollama || description.info.server == Server::Ollama,
            takes_turns: description.shares_cache(),
        }
    }

    pub(super) fn description(&self) -> Description {
        *self.entry.description.lock()
    }

    /// Whether the request or the config says what the window is.
    pub(super) fn has_set_window(&self) -> bool {
        self.requested_window.is_some() || self.configured_window().is_some()
    }
}

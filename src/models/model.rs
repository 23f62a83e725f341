//! A model as one request names it.

use std::sync::Arc;

use crate::budget::discovery::Server;
use crate::budget::{Price, Settings, Window};
use crate::dialect::{Dialect, Request};
use crate::history::{ChainHash, Object, quote};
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
}

impl Model {
    /// For a question about the model, which must not load it.
    pub fn named(target: &Arc<Target>, name: &str) -> Self {
        let key = target.upstream.model_key(name);
        let account = ChainHash::of(&[key.as_bytes(), target.rate_key.as_bytes(), target.account().as_bytes()]);
        Self { target: Arc::clone(target), name: name.to_owned(), key, account, requested_window: None, load: None }
    }

    /// For a call to the model, which has the options of `request` if there is one.
    pub fn called(target: &Arc<Target>, name: &str, request: Option<&Request>) -> Self {
        let model = quote(name);
        let mut fields = vec![("model", &*model), ("stream", "false")];
        // Ollama loads the model again for a request in which these differ.
        let native = request.filter(|request| request.dialect == Dialect::Ollama);
        fields
            .extend(["options", "shift"].into_iter().filter_map(|key| Some((key, native?.get(key).present()?.raw()))));
        let requested_window = request.and_then(|request| request.frame.window);
        Self { requested_window, load: Some(Object::default().with(&fields)), ..Self::named(target, name) }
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

    /// Whether the request or the config says what the window is.
    pub(super) fn has_set_window(&self) -> bool {
        self.requested_window.is_some() || self.configured_window().is_some()
    }
}

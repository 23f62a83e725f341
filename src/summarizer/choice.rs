//! Who writes a summary: the request's own upstream, model and credentials, unless the config names others.

use std::sync::Arc;
use std::time::Duration;

use super::accounts::has_own_credentials;
use crate::dialect::{Dialect, Endpoint, Request};
use crate::models::{Model, Models};
use crate::net::ProxyError;
use crate::upstream::Target;

pub(super) struct Choice {
    pub model: Model,
    /// It is reached through the same endpoint as the agent's request.
    pub is_beside_agent: bool,
    /// The same, but perhaps with another key.
    pub is_at_same_upstream: bool,
    /// It is the request's own model.
    pub is_own: bool,
    /// How long the agent's requests wait for it.
    pub max_wait: Duration,
}

impl Choice {
    pub fn new(models: &Models, agent: &Arc<Target>, request: &Request) -> Result<Self, ProxyError> {
        let setup = &agent.setup;
        let (config, key) = (&setup.config.summarizer, setup.summarizer_key.as_deref());
        let max_wait = setup.config.settings(&agent.upstream.name, &request.model).max_wait();
        // A web page can send requests here, but must not get to spend Plimsoll's own credentials.
        let Some((upstream, name)) =
            config.model.as_ref().filter(|_| !agent.may_be_from_a_page || !has_own_credentials(agent))
        else {
            let model = models.named(agent, &request.model).called(Some(request));
            return Ok(Self { model, is_beside_agent: true, is_at_same_upstream: true, is_own: true, max_wait });
        };
        let upstream = setup.routes.named(upstream).ok_or_else(|| ProxyError::NoRoute(upstream.clone()))?;
        let is_same = upstream.url == agent.upstream.url;
        let usual = if is_same { agent.endpoint.dialect } else { upstream.dialect().unwrap_or(Dialect::Chat) };
        let dialect = config.dialect.as_deref().and_then(Dialect::named).unwrap_or(usual);
        let is_at_same_upstream = is_same && dialect == request.dialect && dialect == agent.endpoint.dialect;
        let is_beside_agent = is_at_same_upstream && key.is_none();
        let target = match is_beside_agent {
            true => Arc::clone(agent),
            false => Arc::new(Target { rate_key: agent.rate_key, ..Target::own(setup, upstream, dialect, key)? }),
        };
        let model = models.named(&target, name).called(is_beside_agent.then_some(request));
        Ok(Self { model, is_beside_agent, is_at_same_upstream, is_own: false, max_wait })
    }

    /// The same model through a dialect in which a self-hosted server enforces a schema. All of them speak Chat.
    pub fn taking_schema(mut self) -> Self {
        let target = &self.model.target;
        if !target.endpoint.dialect.takes_schema() {
            let endpoint = Endpoint { dialect: Dialect::Chat, ..target.endpoint.clone() };
            self.is_at_same_upstream = false;
            (self.model.target, self.is_beside_agent) = (Arc::new(Target { endpoint, ..Target::clone(target) }), false);
        }
        self
    }
}

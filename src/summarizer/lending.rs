//! For whom Plimsoll spends credentials of its own on a summary.

use std::time::Duration;

use http::StatusCode;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::history::ChainHash;
use crate::upstream::Target;

const REMEMBERED: usize = 16_384;
/// A key may have been revoked since it was last accepted.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// By upstream and credentials, when the upstream last accepted them.
pub(super) struct Lending(Cache<ChainHash, Instant>);

impl Default for Lending {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Lending {
    /// A caller needs the proxy token, which intake has checked, or credentials that the upstream has accepted.
    pub fn allows(&self, agent: &Target) -> bool {
        !lends_to(agent)
            || agent.setup.config.proxy_token.is_some()
            || self.0.get(&agent.account()).is_some_and(|accepted| accepted.elapsed() < LIFETIME)
    }

    pub fn note(&self, agent: &Target, status: StatusCode) {
        if status.is_success() && lends_to(agent) {
            self.0.insert(agent.account(), Instant::now());
        } else if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            self.0.remove(&agent.account());
        }
    }
}

/// Whether the configured summarizer is called with Plimsoll's own credentials.
pub(super) fn has_own_credentials(agent: &Target) -> bool {
    let (config, has_key) = (&agent.setup.config, agent.setup.summarizer_key.is_some());
    config.summarizer.model.as_ref().is_some_and(|(upstream, _)| has_key || config.signing.contains_key(upstream))
}

/// A web page's request is summarized with its own model and credentials.
fn lends_to(agent: &Target) -> bool {
    has_own_credentials(agent) && !agent.may_be_from_a_page
}

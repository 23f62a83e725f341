//! What upstreams have said of credentials: whose they accept, and whom they have asked for a pause.

use std::time::Duration;

use http::StatusCode;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::history::ChainHash;
use crate::net::headers;
use crate::upstream::{HeldResponse, Target};

const REMEMBERED: usize = 16_384;
/// A key may have been revoked since it was last accepted.
const ACCEPTED_FOR: Duration = Duration::from_secs(60 * 60);
/// A longer pause is more likely a mistake, and costs one call an hour to find out.
const MAX_PAUSE: Duration = Duration::from_secs(60 * 60);

/// By upstream and credentials.
pub(super) struct Accounts(Cache<ChainHash, Account>);

#[derive(Clone, Copy, Default)]
struct Account {
    accepted: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Default for Accounts {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Accounts {
    /// Whether a summary may be written for this caller. Where that spends Plimsoll's own credentials, the caller needs
    /// the proxy token, which the server has checked, or credentials that the upstream has accepted.
    pub fn may_summarize_for(&self, agent: &Target) -> bool {
        !lends_to(agent)
            || agent.setup.config.proxy_token.is_some()
            || self.of(agent).accepted.is_some_and(|accepted| accepted.elapsed() < ACCEPTED_FOR)
    }

    /// Takes in the answer to a caller's own request.
    pub fn note_answer(&self, agent: &Target, status: StatusCode) {
        let is_refusal = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if lends_to(agent) && (status.is_success() || (is_refusal && self.of(agent).accepted.is_some())) {
            self.0.insert(
                agent.account(),
                Account { accepted: status.is_success().then(Instant::now), ..self.of(agent) },
            );
        }
    }

    /// Takes in a summarizer's error.
    pub fn note_error(&self, summarizer: &Target, response: &HeldResponse) {
        if let Some(pause) = headers::retry_after(&response.head.headers) {
            let paused_until = Some(Instant::now() + pause.min(MAX_PAUSE));
            self.0.insert(summarizer.account(), Account { paused_until, ..self.of(summarizer) });
        }
    }

    pub fn is_paused(&self, summarizer: &Target) -> bool {
        self.of(summarizer).paused_until.is_some_and(|until| Instant::now() < until)
    }

    fn of(&self, target: &Target) -> Account {
        self.0.get(&target.account()).unwrap_or_default()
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

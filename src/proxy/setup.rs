//! Everything that follows from the config. A request keeps the setup that it arrived under.

use std::sync::Arc;

use anyhow::Context;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::HeaderValue;

use super::Routes;
use super::client::Client;
use crate::compact::Workbench;
use crate::config::{Config, Limits};
use crate::history::Digest;

pub(super) struct Setup {
    pub(super) config: Arc<Config>,
    pub(super) routes: Routes,
    pub(super) client: Client,
    pub(super) bench: Arc<Workbench>,
    pub(super) rates: Arc<Rates>,
    pub(super) summarizer_key: Option<String>,
    /// This process's mark in the `Via` header.
    pub(super) via: String,
}

impl Setup {
    /// Takes over from `previous` whatever the new config leaves as it was.
    pub(super) fn new(config: Config, previous: Option<&Setup>) -> anyhow::Result<Self> {
        let via = previous.map_or_else(|| format!("1.1 plimsoll-{:016x}", fastrand::u64(..)), |old| old.via.clone());
        let bench = previous.filter(|old| old.config.markers == config.markers).map(|old| Arc::clone(&old.bench));
        let rates = previous.filter(|old| old.config.limits == config.limits).map(|old| Arc::clone(&old.rates));
        Ok(Self {
            routes: Routes::new(&config),
            client: Client::new(config.ca_file.as_deref(), &config.limits, HeaderValue::try_from(&via)?)?,
            bench: bench.unwrap_or_else(|| Arc::new(Workbench::new(config.all_markers()))),
            rates: rates.unwrap_or_else(|| Arc::new(Rates::new(&config.limits))),
            summarizer_key: config.summarizer.api_key_env.as_deref().map(key_in).transpose()?,
            config: Arc::new(config),
            via,
        })
    }
}

fn key_in(variable: &str) -> anyhow::Result<String> {
    let key = std::env::var(variable).ok().map(|key| key.trim().to_owned());
    key.filter(|key| !key.is_empty() && HeaderValue::try_from(key).is_ok())
        .with_context(|| format!("summarizer.api_key_env names the variable {variable}, which holds no key"))
}

/// Each is keyed by upstream and scope.
pub(super) struct Rates {
    pub(super) summaries: DefaultKeyedRateLimiter<Digest>,
    pub(super) retries: DefaultKeyedRateLimiter<Digest>,
    pub(super) requests: Option<DefaultKeyedRateLimiter<Digest>>,
}

impl Rates {
    fn new(limits: &Limits) -> Self {
        let limiter = |rate| RateLimiter::keyed(Quota::per_minute(rate));
        Self {
            summaries: limiter(limits.summaries_per_minute),
            retries: limiter(limits.retries_per_minute),
            requests: limits.requests_per_minute.map(limiter),
        }
    }

    /// Forgets the keys that have been idle for a minute.
    pub(super) fn shrink(&self) {
        for limiter in [&self.summaries, &self.retries].into_iter().chain(&self.requests) {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}

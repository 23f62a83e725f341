//! Everything that follows from the config. A request keeps the setup that it arrived under.

use std::sync::Arc;

use anyhow::Context;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::HeaderValue;

use super::client::Client;
use super::routes::Routes;
use crate::compact::Caches;
use crate::config::{Config, Limits};
use crate::history::ChainHash;
use crate::net::Buffered;

pub(crate) struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) routes: Routes,
    pub(crate) client: Client,
    pub(crate) caches: Arc<Caches>,
    pub(crate) rates: Arc<Rates>,
    pub(crate) buffered: Buffered,
    pub(crate) summarizer_key: Option<String>,
    /// This process's mark in the `Via` header.
    pub(crate) via: String,
}

impl Setup {
    /// Takes over from `previous` whatever the new config leaves as it was.
    pub(crate) fn new(config: Config, previous: Option<&Setup>) -> anyhow::Result<Self> {
        let via = previous.map_or_else(|| format!("1.1 plimsoll-{:016x}", fastrand::u64(..)), |old| old.via.clone());
        let caches = previous
            .filter(|old| old.config.markers == config.markers && old.config.pins == config.pins)
            .map(|old| Arc::clone(&old.caches));
        let rates = previous.filter(|old| old.config.limits == config.limits).map(|old| Arc::clone(&old.rates));
        Ok(Self {
            routes: Routes::new(&config),
            client: Client::new(config.ca_file.as_deref(), &config.limits, HeaderValue::try_from(&via)?)?,
            caches: caches.unwrap_or_else(|| Arc::new(Caches::new(config.all_markers()))),
            rates: rates.unwrap_or_else(|| Arc::new(Rates::new(&config.limits))),
            summarizer_key: config.summarizer.api_key_env.as_deref().map(key_in).transpose()?,
            buffered: previous.map(|old| old.buffered.clone()).unwrap_or_default(),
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
pub(crate) struct Rates {
    pub(crate) summaries: DefaultKeyedRateLimiter<ChainHash>,
    pub(crate) retries: DefaultKeyedRateLimiter<ChainHash>,
    pub(crate) requests: Option<DefaultKeyedRateLimiter<ChainHash>>,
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
    pub(crate) fn shrink(&self) {
        for limiter in [&self.summaries, &self.retries].into_iter().chain(&self.requests) {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}

//! Everything that follows from the config. A request keeps the setup that it arrived under.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderValue, Uri};

use super::client::Client;
use super::routes::{Routes, Upstream};
use super::signing::Signer;
use crate::compact::Caches;
use crate::config::{Config, Limits};
use crate::dialect::Reader;
use crate::history::ChainHash;
use crate::net::headers::VIA_MARK;
use crate::net::{Buffered, Charge, ProxyError};

pub(crate) struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) routes: Routes,
    pub(crate) client: Client,
    pub(crate) caches: Arc<Caches>,
    pub(crate) rates: Arc<Rates>,
    pub(crate) buffered: Buffered,
    pub(crate) summarizer_key: Option<String>,
    pub(crate) embeddings_key: Option<String>,
    /// This process's mark in the `Via` header.
    pub(crate) via: String,
    /// By upstream.
    signers: BTreeMap<String, Signer>,
}

impl Setup {
    /// Takes over from `previous` whatever the new config leaves as it was.
    pub(crate) fn new(config: Config, previous: Option<&Setup>) -> anyhow::Result<Self> {
        let via = previous.map_or_else(|| format!("{VIA_MARK}{:016x}", fastrand::u64(..)), |old| old.via.clone());
        let caches = previous
            .filter(|old| {
                old.config.markers == config.markers
                    && old.config.pins == config.pins
                    && old.config.limits.max_memo == config.limits.max_memo
            })
            .map(|old| Arc::clone(&old.caches));
        let rates = previous.filter(|old| old.config.limits == config.limits).map(|old| Arc::clone(&old.rates));
        let client = Client::new(config.ca_file.as_deref(), &config.limits, HeaderValue::try_from(&via)?)?;
        Ok(Self {
            routes: Routes::new(&config),
            caches: caches.unwrap_or_else(|| {
                Arc::new(Caches::with(Reader::remembering(config.all_markers(), config.limits.max_memo)))
            }),
            rates: rates.unwrap_or_else(|| Arc::new(Rates::new(&config.limits))),
            summarizer_key: config.summarizer.key.as_ref().map(|key| key.read("summarizer")).transpose()?,
            embeddings_key: config
                .embeddings
                .as_ref()
                .and_then(|it| Some(it.key.as_ref()?.read("recall")))
                .transpose()?,
            buffered: previous.map(|old| old.buffered.clone()).unwrap_or_default(),
            signers: config
                .signing
                .iter()
                .map(|(name, it)| (name.clone(), Signer::new(it.clone(), client.clone())))
                .collect(),
            client,
            config: Arc::new(config),
            via,
        })
    }

    /// An empty share of `limits.max_buffered`.
    pub(crate) fn charge(&self) -> Charge {
        self.buffered.charge(&self.config.limits)
    }

    /// Signs a POST, if Plimsoll signs those to this place. No model call has a query, so a signed one loses its own.
    pub(crate) async fn sign(
        &self,
        upstream: &Upstream,
        uri: &mut Uri,
        headers: &mut HeaderMap,
        body: &[Bytes],
    ) -> Result<(), ProxyError> {
        let Some(signer) = self.signers.get(&upstream.name).filter(|_| upstream.signs(uri.path())) else {
            return Ok(());
        };
        *uri = upstream.uri(uri.path(), None)?;
        let signed = signer.sign(uri, headers, body).await;
        signed.map_err(|cause| ProxyError::NoCredentials { upstream: upstream.name.clone(), cause: cause.to_string() })
    }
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

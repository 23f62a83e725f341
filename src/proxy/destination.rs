//! Where a request goes, and with which credentials. It lives in memory only, as long as the request or its job.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use super::body::pieces;
use super::relay::Relay;
use super::{Refusal, Setup, Site, headers};
use crate::dialect::{Dialect, Endpoint};
use crate::history::Digest;

#[derive(Clone)]
pub(super) struct Destination {
    pub(super) setup: Arc<Setup>,
    pub(super) site: Arc<Site>,
    pub(super) endpoint: Endpoint,
    pub(super) uri: Uri,
    /// The agent's headers, as the upstream gets them.
    pub(super) headers: HeaderMap,
    /// Names the upstream and the scope, for rate limits.
    pub(super) rate_key: Digest,
    pub(super) may_be_from_a_page: bool,
}

impl Destination {
    /// Reaches `site` with `key`, or with no credential. Nothing of an agent's goes there.
    pub(super) fn own(
        setup: &Arc<Setup>,
        site: &Arc<Site>,
        dialect: Dialect,
        key: Option<&str>,
    ) -> Result<Self, Refusal> {
        let mut headers = HeaderMap::new();
        if dialect == Dialect::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let credential = key.map(|key| match dialect {
            Dialect::Anthropic => ("x-api-key", key.to_owned()),
            Dialect::Gemini => ("x-goog-api-key", key.to_owned()),
            _ => ("authorization", format!("Bearer {key}")),
        });
        if let Some((name, Ok(mut value))) = credential.map(|(name, value)| (name, HeaderValue::try_from(value))) {
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(name), value);
        }
        let endpoint = Endpoint::usual(dialect, &site.path);
        Ok(Self {
            site: Arc::clone(site),
            uri: site.uri(&endpoint.base, None)?,
            endpoint,
            headers,
            setup: Arc::clone(setup),
            rate_key: Digest::of(&[site.url.as_bytes()]),
            may_be_from_a_page: false,
        })
    }

    pub(super) async fn post(&self, uri: Uri, headers: HeaderMap, body: Vec<Bytes>) -> Result<Relay, Refusal> {
        let response = self.setup.client.send(&self.site, (Method::POST, uri), headers, pieces(body)).await?;
        Ok(Relay::new(response, Some(self.endpoint.dialect), self.setup.config.limits.idle_timeout))
    }

    /// The headers for a request of Plimsoll's own.
    pub(super) fn own_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers::for_new_body(&mut headers);
        headers::for_new_attempt(&mut headers);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers
    }

    /// The agent's query, which may hold a key or an API version, without its wish for a stream.
    pub(super) fn own_query(&self) -> Option<String> {
        let kept: Vec<&str> = self.uri.query()?.split('&').filter(|pair| !pair.starts_with("alt=")).collect();
        (!kept.is_empty()).then(|| kept.join("&"))
    }
}

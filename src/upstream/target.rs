//! Where a request goes, and with which credentials. It lives in memory only, as long as the request or its job.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::client::Outgoing;
use super::images::Images;
use super::response::HeldResponse;
use super::routes::Upstream;
use super::setup::Setup;
use crate::compact::Cap;
use crate::dialect::{Dialect, Endpoint};
use crate::history::ChainHash;
use crate::net::{ProxyError, headers};
use crate::recover::Diagnosis;

/// OpenRouter's list of models, or a page of a history that the provider holds, is the largest answer to a question.
const MAX_ANSWER: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) setup: Arc<Setup>,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) endpoint: Endpoint,
    pub(crate) uri: Uri,
    /// The agent's headers, as the upstream gets them.
    pub(crate) headers: HeaderMap,
    /// Names the upstream and the scope, for rate limits.
    pub(crate) rate_key: ChainHash,
    pub(crate) may_be_from_a_page: bool,
    /// Plimsoll keeps what goes there inside the window, so that another on the way need not.
    pub(crate) is_managed: bool,
    /// Those for which stubs stand in the request's history.
    pub(crate) images: Option<Arc<Images>>,
}

impl Target {
    /// Reaches `upstream` with `key`, or with no credential. Nothing of an agent's goes there.
    pub(crate) fn own(
        setup: &Arc<Setup>,
        upstream: &Arc<Upstream>,
        dialect: Dialect,
        key: Option<&str>,
    ) -> Result<Self, ProxyError> {
        let mut headers = HeaderMap::new();
        if dialect == Dialect::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let credential = key.map(|key| match dialect {
            Dialect::Anthropic => ("x-api-key", key.to_owned()),
            Dialect::Gemini | Dialect::Interactions => ("x-goog-api-key", key.to_owned()),
            _ => ("authorization", format!("Bearer {key}")),
        });
        if let Some((name, Ok(mut value))) = credential.map(|(name, value)| (name, HeaderValue::try_from(value))) {
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(name), value);
        }
        let endpoint = Endpoint::usual(dialect, &upstream.path);
        Ok(Self {
            upstream: Arc::clone(upstream),
            uri: upstream.uri(&endpoint.base, None)?,
            endpoint,
            headers,
            setup: Arc::clone(setup),
            rate_key: ChainHash::of(&[upstream.url.as_bytes()]),
            may_be_from_a_page: false,
            is_managed: true,
            images: None,
        })
    }

    pub(crate) async fn post(
        &self,
        mut uri: Uri,
        mut headers: HeaderMap,
        body: Vec<Bytes>,
    ) -> Result<HeldResponse, ProxyError> {
        let body = self.with_images(body).await?;
        self.setup.sign(&self.upstream, &mut uri, &mut headers, &body).await?;
        let asked = Instant::now();
        Ok(self.held(self.send(Method::POST, uri, headers, body).await?).asked_at(asked))
    }

    pub(crate) async fn with_images(&self, body: Vec<Bytes>) -> Result<Vec<Bytes>, ProxyError> {
        match &self.images {
            Some(images) => images.restore(body).await.ok_or(ProxyError::ImageLost),
            None => Ok(body),
        }
    }

    /// Fetches a reply that was left to run in the background.
    pub(crate) async fn fetch(&self, uri: Uri) -> Result<HeldResponse, ProxyError> {
        let mut headers = self.own_headers();
        headers.remove(CONTENT_TYPE);
        Ok(self.held(self.send(Method::GET, uri, headers, Vec::new()).await?))
    }

    /// Asks the upstream something, with the agent's credentials and query. `None` if no whole answer comes.
    pub(crate) async fn ask(&self, method: Method, path: &str, query: &str, body: &str) -> Option<(StatusCode, Bytes)> {
        self.try_to_ask(method, path, query, body).await.ok()
    }

    /// The same, with the reason why none has come.
    pub(crate) async fn try_to_ask(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: &str,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut headers = self.own_headers();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if body.is_empty() {
            headers.remove(CONTENT_TYPE);
        }
        let query: Vec<String> =
            self.own_query().into_iter().chain((!query.is_empty()).then(|| query.into())).collect();
        let uri = self.upstream.uri(path, (!query.is_empty()).then(|| query.join("&")).as_deref())?;
        let (head, body) = self.send(method, uri, headers, vec![body.to_owned().into()]).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok((head.status, body.to_bytes()))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        uri: Uri,
        headers: HeaderMap,
        body: Vec<Bytes>,
    ) -> Result<Response<Incoming>, ProxyError> {
        self.setup.client.send(&self.upstream, (method, uri), headers, Outgoing::Whole(body), self.is_managed).await
    }

    fn held(&self, response: Response<Incoming>) -> HeldResponse {
        HeldResponse::new(response, Some(self.endpoint.dialect), self.setup.config.limits.idle_timeout)
    }

    /// Classifies an error that is being held, whether it came as a status or inside a reply.
    pub(crate) fn diagnose(&self, response: &HeldResponse) -> Diagnosis {
        self.setup.config.classifier.classify(response.status().as_u16(), &self.error(response))
    }

    /// The cap that it names, if any.
    pub(crate) fn cap(&self, response: &HeldResponse) -> Option<Cap> {
        self.setup.config.classifier.cap(response.status().as_u16(), &self.error(response))
    }

    fn error(&self, response: &HeldResponse) -> Bytes {
        let body =
            response.reply().and_then(|reply| reply.error.clone()).map_or_else(|| response.held(), String::into_bytes);
        let encoding = headers::text(&response.head.headers, CONTENT_ENCODING);
        self.setup.charge().decode(encoding, &body).ok().flatten().unwrap_or(body.into())
    }

    /// Names the upstream and the credentials.
    pub(crate) fn account(&self) -> ChainHash {
        let keys = headers::CREDENTIALS.map(|name| self.headers.get(name).map_or(&[][..], HeaderValue::as_bytes));
        // A signature differs each time, and Plimsoll puts its own in its place.
        let keys = if headers::has_signature(&self.headers) { &[] } else { &keys[..] };
        let query = self.own_query().unwrap_or_default();
        ChainHash::of(&[&[self.upstream.url.as_bytes(), query.as_bytes()], keys].concat())
    }

    /// The headers for a request of Plimsoll's own.
    pub(crate) fn own_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers::for_new_body(&mut headers);
        headers::for_new_attempt(&mut headers);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers
    }

    /// The agent's query, which may hold a key or an API version, without the parameter that asks for a stream.
    pub(crate) fn own_query(&self) -> Option<String> {
        let kept: Vec<&str> = self.uri.query()?.split('&').filter(|pair| !pair.starts_with("alt=")).collect();
        (!kept.is_empty()).then(|| kept.join("&"))
    }
}

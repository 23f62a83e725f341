//! Admits a request, routes it, and either has it managed or passes it through.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use governor::clock::Clock;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, TRANSFER_ENCODING, UPGRADE, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::driver::{Driver, Unmanaged};
use super::passthrough::Passthrough;
use super::prepare::{IncomingRequest, Preparer};
use crate::blocking::on_blocking_pool;
use crate::config::Scope;
use crate::dialect::{Dialect, Endpoint, Purpose};
use crate::history::ChainHash;
use crate::net::{Body, ProxyError, headers, whole};
use crate::telemetry::{Event, EventLabels, Telemetry};
use crate::upstream::{Setup, Target};

pub(super) struct Intake {
    preparer: Preparer,
    driver: Driver,
    telemetry: Arc<Telemetry>,
    observe: bool,
    in_flight: Arc<AtomicU64>,
}

impl Intake {
    pub fn new(preparer: Preparer, driver: Driver, telemetry: Arc<Telemetry>, observe: bool) -> Self {
        Self { preparer, driver, telemetry, observe, in_flight: Arc::default() }
    }

    /// The requests whose reply has not ended.
    pub fn in_flight(&self) -> u64 {
        self.in_flight.load(Ordering::Relaxed)
    }

    pub async fn handle(
        self: Arc<Self>,
        setup: Arc<Setup>,
        request: Request<Incoming>,
        on_loopback: bool,
    ) -> Response<Body> {
        let dialect = Endpoint::of(request.uri().path()).map_or(Dialect::Chat, |endpoint| endpoint.dialect);
        let (mut labels, mut known) = (EventLabels::default(), HeaderMap::new());
        self.admit(&setup, request, on_loopback, &mut labels, &mut known).await.unwrap_or_else(|error| {
            let event = Event::Refused { status: error.status().as_u16(), reason: error.to_string() };
            self.telemetry.record(&labels, event, None);
            let mut response = error.response(|status, message| dialect.wire().error(status, message));
            response.headers_mut().extend(known);
            response
        })
    }

    /// `labels` and `known` gather what an error can say of the request, in the log and in its headers.
    async fn admit(
        &self,
        setup: &Arc<Setup>,
        request: Request<Incoming>,
        on_loopback: bool,
        labels: &mut EventLabels,
        known: &mut HeaderMap,
    ) -> Result<Response<Body>, ProxyError> {
        let arrived = Instant::now();
        let limits = &setup.config.limits;
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return Err(ProxyError::Connect);
        }
        if headers::tokens(&head.headers, &VIA).any(|hop| hop == setup.via) {
            return Err(ProxyError::Loop);
        }
        let (upstream, uri) = setup.routes.resolve(&head.uri)?;
        labels.upstream.clone_from(&upstream.name);
        let permit = RequestPermit::take(&self.in_flight, limits.max_requests.get().into())?;
        let default_scope = if on_loopback { &Scope::Shared } else { &Scope::Credential };
        let scope = headers::scope(setup.config.store.scope.as_ref().unwrap_or(default_scope), &head);
        let rate_key = ChainHash::of(&[scope.as_bytes(), upstream.url.as_bytes()]);
        if let Some(limiter) = &setup.rates.requests {
            limiter
                .check_key(&rate_key)
                .map_err(|until| ProxyError::RateLimited(until.wait_time_from(limiter.clock().now())))?;
        }
        if body.size_hint().lower() > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }

        let endpoint = Endpoint::of(uri.path());
        let websocket = headers::text(&head.headers, UPGRADE).eq_ignore_ascii_case("websocket");
        if websocket && !self.observe && endpoint.as_ref().is_some_and(|e| e.dialect == Dialect::Responses) {
            return Err(ProxyError::WebSocket);
        }
        let bypass = headers::reason_to_bypass(&head);
        let compact_now =
            head.headers.get(headers::COMPACT).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let may_be_from_a_page = headers::may_be_from_a_page(&head, on_loopback);
        headers::for_upstream(&mut head.headers);
        let passthrough =
            Passthrough { telemetry: &self.telemetry, setup, upstream: &upstream, uri: uri.clone(), labels };
        let (Some(mut endpoint), None) = (endpoint.filter(|_| head.method == Method::POST), bypass) else {
            if !body.is_end_stream() && body.size_hint().exact().is_none() {
                // Without this, hyper sends a GET with no body at all.
                head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            let body = Limited::new(body, limits.max_body as usize).boxed_unsync();
            return passthrough.pass(head, body, websocket, permit, bypass.unwrap_or("the path is not managed")).await;
        };

        if head.headers.contains_key("x-claude-code-compaction") && endpoint.purpose == Purpose::Generate {
            endpoint.purpose = Purpose::Compact;
        }
        let sent = setup.buffered.read(body, limits).await?;
        let Some(readable) = decoded(setup, &head, &sent).await? else {
            return passthrough.pass(head, whole(sent), false, permit, "the body's encoding cannot be read").await;
        };
        let mut headers = head.headers.clone();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let target = Target {
            setup: Arc::clone(setup),
            upstream: Arc::clone(&upstream),
            endpoint,
            uri,
            headers,
            rate_key,
            may_be_from_a_page,
        };
        let incoming =
            IncomingRequest { target: Arc::new(target), scope, sent: sent.clone(), readable, compact_now, arrived };
        let managed = match self.preparer.prepare(incoming).await {
            Ok((request, exchange)) => self.driver.run(request, exchange).await,
            Err(reason) => Err(Unmanaged::Unread(reason)),
        };
        match managed {
            Ok((mut response, on_usage)) => {
                response.guard(permit);
                Ok(response.into_response(Some(on_usage)))
            }
            Err(Unmanaged::Unread(reason)) => passthrough.pass(head, whole(sent), false, permit, &reason).await,
            Err(Unmanaged::Failed(error, headers)) => {
                *known = headers;
                Err(error)
            }
        }
    }
}

async fn decoded(setup: &Setup, head: &Parts, sent: &Bytes) -> Result<Option<Bytes>, ProxyError> {
    let encoding = headers::text(&head.headers, CONTENT_ENCODING).trim().to_owned();
    if matches!(&*encoding, "" | "identity") {
        return Ok(Some(sent.clone()));
    }
    let (buffered, limits, sent) = (setup.buffered.clone(), setup.config.limits, sent.clone());
    on_blocking_pool(move || buffered.decode(&encoding, &sent, &limits)).await.unwrap_or(Ok(None))
}

/// Counts against `limits.max_requests` for as long as it lives.
struct RequestPermit(Arc<AtomicU64>);

impl RequestPermit {
    fn take(taken: &Arc<AtomicU64>, limit: u64) -> Result<Self, ProxyError> {
        let took = taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |now| (now < limit).then_some(now + 1));
        took.map(|_| Self(Arc::clone(taken))).map_err(|_| ProxyError::TooManyRequests)
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

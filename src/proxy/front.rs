//! The front door: admits a request, routes it, and either reads it or passes it through.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use governor::clock::Clock;
use http::header::{ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, TRANSFER_ENCODING, UPGRADE, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::body::{Body, whole};
use super::drive::{Arrival, Unmanaged};
use super::journal::{About, Happening, Treatment};
use super::relay::Relay;
use super::{Destination, Proxy, Refusal, Setup, Site, drive, headers};
use crate::config::Scope;
use crate::dialect::{Dialect, Endpoint, Purpose};
use crate::history::Digest;

pub(super) async fn handle(proxy: Arc<Proxy>, request: Request<Incoming>, on_loopback: bool) -> Response<Body> {
    let dialect = Endpoint::of(request.uri().path()).map_or(Dialect::Chat, |endpoint| endpoint.dialect);
    let (mut about, mut known) = (About::default(), HeaderMap::new());
    admit(&proxy, request, on_loopback, &mut about, &mut known).await.unwrap_or_else(|refusal| {
        let what = Happening::Refused { status: refusal.status().as_u16(), reason: refusal.to_string() };
        proxy.journal.record(&about, what, None);
        let mut response = refusal.response(dialect);
        response.headers_mut().extend(known);
        response
    })
}

/// `about` and `known` gather what a refusal can say of the request, in the log and in its headers.
async fn admit(
    proxy: &Arc<Proxy>,
    request: Request<Incoming>,
    on_loopback: bool,
    about: &mut About,
    known: &mut HeaderMap,
) -> Result<Response<Body>, Refusal> {
    let arrived = Instant::now();
    let setup = proxy.setup();
    let limits = &setup.config.limits;
    let (mut head, body) = request.into_parts();
    if head.method == Method::CONNECT {
        return Err(Refusal::Connect);
    }
    if headers::tokens(&head.headers, &VIA).any(|hop| hop == setup.via) {
        return Err(Refusal::Loop);
    }
    let (site, uri) = setup.routes.resolve(&head.uri)?;
    about.upstream.clone_from(&site.name);
    let place = Place::take(&proxy.in_flight, limits.max_requests.get().into())?;
    let default_scope = if on_loopback { &Scope::Shared } else { &Scope::Credential };
    let scope = headers::scope(setup.config.store.scope.as_ref().unwrap_or(default_scope), &head);
    let rate_key = Digest::of(&[scope.as_bytes(), site.url.as_bytes()]);
    if let Some(limiter) = &setup.rates.requests {
        limiter
            .check_key(&rate_key)
            .map_err(|until| Refusal::RateLimited(until.wait_time_from(limiter.clock().now())))?;
    }
    if body.size_hint().lower() > limits.max_body {
        return Err(Refusal::BodyTooLarge(limits.max_body));
    }

    let endpoint = Endpoint::of(uri.path());
    let websocket = headers::text(&head.headers, UPGRADE).eq_ignore_ascii_case("websocket");
    if websocket && !proxy.options.observe && endpoint.as_ref().is_some_and(|e| e.dialect == Dialect::Responses) {
        return Err(Refusal::WebSocket);
    }
    let bypass = headers::reason_to_bypass(&head);
    let demand = head.headers.get(headers::COMPACT).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let may_be_from_a_page = headers::may_be_from_a_page(&head, on_loopback);
    headers::for_upstream(&mut head.headers);
    let passage = Passage { proxy, setup: &setup, site: &site, uri: uri.clone(), about };
    let (Some(mut endpoint), None) = (endpoint.filter(|_| head.method == Method::POST), bypass) else {
        if !body.is_end_stream() && body.size_hint().exact().is_none() {
            // Without this, hyper sends a GET with no body at all.
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let body = Limited::new(body, limits.max_body as usize).boxed_unsync();
        return passage.pass(head, body, websocket, place, bypass.unwrap_or("the path is not managed")).await;
    };

    if head.headers.contains_key("x-claude-code-compaction") && endpoint.purpose == Purpose::Generate {
        endpoint.purpose = Purpose::Compact;
    }
    let sent = proxy.buffered.read(body, limits).await?;
    let Some(readable) = decoded(proxy, &setup, &head, &sent).await? else {
        return passage.pass(head, whole(sent), false, place, "the body's encoding cannot be read").await;
    };
    let mut headers = head.headers.clone();
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let to = Destination {
        setup: Arc::clone(&setup),
        site: Arc::clone(&site),
        endpoint,
        uri,
        headers,
        rate_key,
        may_be_from_a_page,
    };
    match drive::manage(proxy, Arrival { to: Arc::new(to), scope, sent: sent.clone(), readable, demand, arrived }).await
    {
        Ok((mut relay, settle)) => {
            relay.guard(place);
            Ok(relay.into_response(Some(settle)))
        }
        Err(Unmanaged::Unread(reason)) => passage.pass(head, whole(sent), false, place, &reason).await,
        Err(Unmanaged::Refused(refusal, headers)) => {
            *known = headers;
            Err(refusal)
        }
    }
}

async fn decoded(proxy: &Proxy, setup: &Setup, head: &Parts, sent: &Bytes) -> Result<Option<Bytes>, Refusal> {
    let encoding = headers::text(&head.headers, CONTENT_ENCODING).trim().to_owned();
    if matches!(&*encoding, "" | "identity") {
        return Ok(Some(sent.clone()));
    }
    let (buffered, limits, sent) = (proxy.buffered.clone(), setup.config.limits, sent.clone());
    tokio::task::spawn_blocking(move || buffered.decode(&encoding, &sent, &limits)).await.unwrap_or(Ok(None))
}

/// The way of a request that is not read.
struct Passage<'a> {
    proxy: &'a Proxy,
    setup: &'a Setup,
    site: &'a Site,
    uri: Uri,
    about: &'a About,
}

impl Passage<'_> {
    async fn pass(
        self,
        mut head: Parts,
        body: Body,
        websocket: bool,
        place: Place,
        reason: &str,
    ) -> Result<Response<Body>, Refusal> {
        let agent_side = head.extensions.remove::<OnUpgrade>().filter(|_| websocket);
        if agent_side.is_some() {
            mark_as_upgrade(&mut head.headers);
        }
        let mut response = self.setup.client.send(self.site, (head.method, self.uri), head.headers, body).await?;
        let status = response.status();
        let tunnel = agent_side
            .filter(|_| status == StatusCode::SWITCHING_PROTOCOLS)
            .map(|a| (a, hyper::upgrade::on(&mut response)));
        let mut relay = Relay::new(response, None, self.setup.config.limits.idle_timeout);
        match tunnel {
            Some((agent_side, upstream_side)) => {
                mark_as_upgrade(&mut relay.head.headers);
                tokio::spawn(async move {
                    if let (Ok(agent), Ok(upstream)) = tokio::join!(agent_side, upstream_side) {
                        tokio::io::copy_bidirectional(&mut TokioIo::new(agent), &mut TokioIo::new(upstream)).await.ok();
                    }
                    drop(place);
                });
            }
            None => relay.guard(place),
        }
        relay.head.headers.insert(headers::ACTION, HeaderValue::from_static(Treatment::Bypass.name()));
        relay.head.headers.insert(headers::ATTEMPTS, 1.into());
        self.proxy.journal.record(
            self.about,
            Happening::Bypass { status: status.as_u16(), reason: reason.to_owned() },
            None,
        );
        Ok(relay.into_response(None))
    }
}

fn mark_as_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// One of the places for requests under way.
struct Place(Arc<AtomicU64>);

impl Place {
    fn take(taken: &Arc<AtomicU64>, limit: u64) -> Result<Self, Refusal> {
        let took = taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |now| (now < limit).then_some(now + 1));
        took.map(|_| Self(Arc::clone(taken))).map_err(|_| Refusal::TooManyRequests)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

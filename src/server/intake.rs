//! Admits a request, routes it, and either has it managed or passes it through.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, UPGRADE, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::access;
use super::caller::{Caller, RequestPermit, check_rate};
use super::passthrough::Passthrough;
use super::socket::Sockets;
use crate::blocking::{self, Work};
use crate::config::Scope;
use crate::dialect::bedrock::{self, ModelCall};
use crate::dialect::{Dialect, Endpoint, Purpose, held};
use crate::history::ChainHash;
use crate::net::{Body, Charge, ProxyError, Upload, headers};
use crate::pipeline::{self, IncomingRequest, NamedResponse, Services, Unmanaged};
use crate::secrets::Secrets;
use crate::store::now_ms;
use crate::telemetry::{Event, Interruption, Labels, Span, Telemetry};
use crate::upstream::{Setup, Target};

pub(super) struct Intake {
    services: Arc<Services>,
    in_flight: Arc<AtomicU64>,
    pub sockets: Sockets,
}

impl Intake {
    pub fn new(services: Arc<Services>) -> Self {
        let in_flight = Arc::<AtomicU64>::default();
        Self { sockets: Sockets::new(Arc::clone(&services), Arc::clone(&in_flight)), services, in_flight }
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
        let is_for_aws = ModelCall::at(request.uri().path()).is_some() || headers::has_signature(request.headers());
        let spell = move |status, message: &str| match is_for_aws {
            true => bedrock::error(status, message),
            false => dialect.wire().error(status, message),
        };
        let span = Span::request(request.method(), request.headers());
        let labels = Labels { arrived_ms: now_ms(), span, ..Labels::default() };
        let (mut waiting, mut known) =
            (Waiting { telemetry: &self.services.telemetry, labels, is_answered: false }, HeaderMap::new());
        let answer = self.admit(&setup, request, on_loopback, &mut waiting.labels, &mut known).await;
        waiting.is_answered = true;
        answer.unwrap_or_else(|error| {
            let event = Event::Refused { status: error.status().as_u16(), reason: error.to_string() };
            self.services.telemetry.record(&waiting.labels, event);
            let mut response = error.response(spell);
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
        labels: &mut Labels,
        known: &mut HeaderMap,
    ) -> Result<Response<Body>, ProxyError> {
        let (arrived, arrived_ms) = (Instant::now(), labels.arrived_ms);
        let limits = &setup.config.limits;
        let (mut head, body) = request.into_parts();
        let body = Upload::new(body, &head.headers, limits.client_timeout);
        if head.method == Method::CONNECT {
            return Err(ProxyError::Connect);
        }
        if headers::tokens(&head.headers, &VIA).any(|hop| hop.starts_with(&setup.via)) {
            return Err(ProxyError::Loop);
        }
        access::check_token(&setup.config, &head)?;
        let (upstream, uri) = setup.routes.resolve(&head.uri).map_err(|error| match error {
            ProxyError::NoRoute(_) if headers::is_signed(&head) => ProxyError::SignedForProxy("bedrock".into()),
            error => error,
        })?;
        labels.upstream.clone_from(&upstream.name);
        let permit = RequestPermit::take(&self.in_flight, setup)?;
        let default_scope = if on_loopback { &Scope::Shared } else { &Scope::Credential };
        let scope = headers::scope(setup.config.store.scope.as_ref().unwrap_or(default_scope), &head);
        let rate_key = ChainHash::of(&[scope.as_bytes(), upstream.url.as_bytes()]);
        check_rate(setup, rate_key)?;
        if body.size_hint().lower() > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }

        let endpoint = Endpoint::of(uri.path());
        let websocket = headers::text(&head.headers, UPGRADE).eq_ignore_ascii_case("websocket");
        let is_session = websocket
            && head.method == Method::GET
            && !self.services.observes
            && endpoint.as_ref().is_some_and(|it| (it.dialect, it.purpose) == (Dialect::Responses, Purpose::Generate));
        if is_session {
            access::check_origin(&setup.config, &head, on_loopback)?;
        }
        let is_call = is_session || head.method == Method::POST;
        let signs = access::signs(&setup.config, &head, is_call && upstream.signs(uri.path()), &upstream, on_loopback)?;
        let keeps_signature = !signs && headers::is_signed(&head);
        let bypass = headers::reason_to_bypass(&head).or(keeps_signature.then_some("the request is signed"));
        let own = |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let (compact_now, name) = (own(headers::COMPACT), own(headers::CONVERSATION).filter(|name| !name.is_empty()));
        let (credential, may_be_from_a_page) =
            (headers::credential(&head), access::may_be_from_a_page(&setup.config, &head, on_loopback));
        let is_signed_for_proxy =
            keeps_signature && headers::authority(&head).is_some_and(|host| !upstream.is_at(&host));
        let secrets = Secrets::new(headers::keys(&head).chain(setup.summarizer_key.as_deref()));
        headers::for_upstream(&mut head.headers);
        let charge = Arc::new(setup.charge());
        let unread_labels = labels.clone();
        let mut passthrough = Passthrough {
            telemetry: &self.services.telemetry,
            setup,
            upstream: &upstream,
            uri: uri.clone(),
            labels: &unread_labels,
            is_signed_for_proxy,
            unread: None,
        };
        let (Some(mut endpoint), None) = (endpoint.filter(|_| is_call), bypass) else {
            let reason = bypass.unwrap_or("the path is not managed");
            let (id, rest) = held::response_at(uri.path()).filter(|_| !self.services.observes).unzip();
            let named = id.map(|id| NamedResponse::new(&self.services, (scope, &upstream), id, credential));
            if let Some((named, id)) = named.as_ref().zip(id).filter(|_| bypass.is_none()) {
                let streams = uri.query().is_some_and(|query| query.contains("stream=true"));
                if (&head.method, rest, streams) == (&Method::GET, Some(""), false)
                    && let Some(response) = named.poll().await
                {
                    return Ok(response.map(|frames| frames.into_body(permit)));
                }
                if let Some(replacement) = named.replacement().await {
                    passthrough.uri = upstream.uri(&uri.path().replace(id, &replacement), uri.query())?;
                }
            }
            let deleted = named.filter(|_| head.method == Method::DELETE && rest == Some(""));
            let response = match signs {
                true => passthrough.pass_whole(head, charge.read(body).await?, permit, reason).await?,
                false => passthrough.pass_streaming(head, body, websocket, permit, reason).await?,
            };
            if let Some(named) = deleted {
                named.delete(response.status()).await.ok();
            }
            return Ok(response);
        };
        if head.headers.contains_key("x-claude-code-compaction") && endpoint.purpose == Purpose::Generate {
            endpoint.purpose = Purpose::Compact;
        }
        let mut headers = head.headers.clone();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if is_session {
            headers::strip_handshake(&mut headers);
        }
        let target = Arc::new(Target {
            setup: Arc::clone(setup),
            upstream: Arc::clone(&upstream),
            endpoint,
            uri,
            headers,
            rate_key,
            may_be_from_a_page,
            is_managed: !self.services.observes && setup.config.enabled,
            images: None,
        });
        let caller = Caller { target: Arc::clone(&target), scope, credential, secrets, name };
        if is_session {
            return self.sockets.accept(head, caller, permit).await;
        }
        let sent = charge.read(body).await?;
        let Some(readable) = decoded(&charge, &head, &sent).await? else {
            return passthrough.pass_whole(head, sent, permit, "the body's encoding cannot be read").await;
        };
        let incoming = caller.request(sent.clone(), Arc::clone(&charge), (arrived, arrived_ms));
        let incoming = IncomingRequest { readable, compact_now, ..incoming };
        match pipeline::run(&self.services, incoming, labels).await {
            Ok(response) => Ok(response.map(|frames| frames.into_body(permit))),
            Err(Unmanaged::Unread(reason)) => {
                Passthrough { unread: Some(target), ..passthrough }.pass_whole(head, sent, permit, &reason).await
            }
            Err(Unmanaged::Failed(error, headers)) => {
                *known = headers;
                Err(error)
            }
        }
    }
}

fn encoding(head: &Parts) -> Option<&str> {
    Some(headers::text(&head.headers, CONTENT_ENCODING).trim()).filter(|name| !matches!(*name, "" | "identity"))
}

async fn decoded(charge: &Arc<Charge>, head: &Parts, sent: &Bytes) -> Result<Option<Bytes>, ProxyError> {
    let Some(encoding) = encoding(head).map(str::to_owned) else { return Ok(Some(sent.clone())) };
    let (charge, sent) = (Arc::clone(charge), sent.clone());
    blocking::run(Work::counting(sent.len()), move || charge.decode(&encoding, &sent)).await.unwrap_or(Ok(None))
}

/// A client that waits for its reply. If it hangs up, its request is dropped wherever it has got to.
struct Waiting<'a> {
    telemetry: &'a Telemetry,
    labels: Labels,
    is_answered: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.telemetry.record(&self.labels, self.labels.interrupted(Interruption::ClientGaveUp));
        }
    }
}

//! The way of a request that is not read.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use http::header::TRANSFER_ENCODING;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use crate::net::{Body, ProxyError, Upload, headers};
use crate::pipeline::{ERROR_HOLD, relay};
use crate::recover::Class;
use crate::telemetry::{Event, Labels, RequestAction, Telemetry};
use crate::upstream::{HeldResponse, Outcome, Outgoing, Setup, Target, Upstream};

pub(super) struct Passthrough<'a> {
    pub telemetry: &'a Arc<Telemetry>,
    pub setup: &'a Setup,
    pub upstream: &'a Upstream,
    pub uri: Uri,
    pub labels: &'a Labels,
    /// The agent has signed it, and most likely for a host that the upstream does not have.
    pub is_signed_for_proxy: bool,
    /// For a model call that could not be managed, where it goes. If it overflows, the log says so.
    pub unread: Option<Arc<Target>>,
}

impl Passthrough<'_> {
    /// Sends the body on as it arrives.
    pub async fn pass_streaming(
        self,
        mut head: Parts,
        body: Upload,
        websocket: bool,
        permit: impl Any + Send,
        reason: &str,
    ) -> Result<Response<Body>, ProxyError> {
        if !body.is_end_stream() && body.size_hint().exact().is_none() {
            // Without this, hyper sends a GET with no body at all.
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let body = match body.is_end_stream() {
            true => Outgoing::Whole(Vec::new()),
            false => Outgoing::Streamed(Limited::new(body, self.setup.config.limits.max_body as usize).boxed_unsync()),
        };
        self.pass(head, body, websocket, permit, reason).await
    }

    /// Sends the body of a POST that has arrived whole, with a signature where Plimsoll signs.
    pub async fn pass_whole(
        mut self,
        mut head: Parts,
        body: Bytes,
        permit: impl Any + Send,
        reason: &str,
    ) -> Result<Response<Body>, ProxyError> {
        self.setup.sign(self.upstream, &mut self.uri, &mut head.headers, std::slice::from_ref(&body)).await?;
        self.pass(head, Outgoing::Whole(vec![body]), false, permit, reason).await
    }

    /// `permit` is kept until the reply or the tunnel has ended.
    async fn pass(
        self,
        mut head: Parts,
        body: Outgoing,
        websocket: bool,
        permit: impl Any + Send,
        reason: &str,
    ) -> Result<Response<Body>, ProxyError> {
        let agent_side = head.extensions.remove::<OnUpgrade>().filter(|_| websocket);
        if agent_side.is_some() {
            headers::mark_as_upgrade(&mut head.headers);
        }
        let mut answer =
            self.setup.client.send(self.upstream, (head.method, self.uri.clone()), head.headers, body, false).await?;
        let status = answer.status();
        if self.is_signed_for_proxy && status == StatusCode::FORBIDDEN {
            return Err(ProxyError::SignedForProxy(self.upstream.name.clone()));
        }
        let tunnel = agent_side
            .filter(|_| status == StatusCode::SWITCHING_PROTOCOLS)
            .map(|a| (a, hyper::upgrade::on(&mut answer)));
        let mut response = HeldResponse::new(
            answer,
            self.unread.as_ref().map(|target| target.endpoint.dialect),
            self.setup.config.limits.idle_timeout,
        );
        let mut permit = Some(permit);
        if let Some((agent_side, upstream_side)) = tunnel {
            headers::mark_as_upgrade(&mut response.head.headers);
            let permit = permit.take();
            tokio::spawn(async move {
                if let (Ok(agent), Ok(upstream)) = tokio::join!(agent_side, upstream_side) {
                    tokio::io::copy_bidirectional(&mut TokioIo::new(agent), &mut TokioIo::new(upstream)).await.ok();
                }
                drop(permit);
            });
        }
        response.head.headers.insert(headers::ACTION, HeaderValue::from_static(RequestAction::Bypass.name()));
        response.head.headers.insert(headers::ATTEMPTS, 1.into());
        let (telemetry, labels, reason) = (Arc::clone(self.telemetry), self.labels.clone(), reason.to_owned());
        telemetry.record(&labels, Event::Bypass { status: status.as_u16(), reason: reason.clone() });

        // Where the reply is an overflow, the log says why nothing was done.
        let unread = self.unread;
        let mut refusal = None;
        if let Some(target) = unread.as_ref().filter(|_| status.is_client_error() || status.is_server_error()) {
            response.hold(Instant::now() + ERROR_HOLD).await;
            refusal = Some(target.diagnose(&response));
        }
        let learn = move |Outcome { reply, interruption, .. }| async move {
            let within = unread
                .zip(reply.error)
                .map(|(target, error)| target.setup.config.classifier.classify(status.as_u16(), error.as_bytes()));
            if refusal
                .or(within)
                .is_some_and(|it| matches!(it.class, Class::Overflow | Class::OutputBudget | Class::TooLarge))
            {
                telemetry.record(&labels, Event::OverflowUnmanaged { reason });
            }
            if let Some(outcome) = interruption {
                telemetry.record(&labels, labels.interrupted(outcome));
            }
        };
        Ok(relay(response, learn).map(|frames| frames.into_body(permit)))
    }
}

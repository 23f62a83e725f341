//! The way of a request that is not read.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::driver::ERROR_HOLD;
use crate::dialect::Reply;
use crate::net::{Body, ProxyError, Upload, headers};
use crate::recover::{Class, Diagnosis};
use crate::telemetry::{Event, Labels, RequestAction, Telemetry};
use crate::upstream::{HeldResponse, OnUsage, Outgoing, Setup, Target, Upstream};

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
            true => Outgoing::Whole(Vec::new(), None),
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
        self.pass(head, Outgoing::Whole(vec![body], None), false, permit, reason).await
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
            mark_as_upgrade(&mut head.headers);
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
            self.unread.as_ref().map(|target| target.dialect),
            self.setup.config.limits.idle_timeout,
        );
        match tunnel {
            Some((agent_side, upstream_side)) => {
                mark_as_upgrade(&mut response.head.headers);
                tokio::spawn(async move {
                    if let (Ok(agent), Ok(upstream)) = tokio::join!(agent_side, upstream_side) {
                        tokio::io::copy_bidirectional(&mut TokioIo::new(agent), &mut TokioIo::new(upstream)).await.ok();
                    }
                    drop(permit);
                });
            }
            None => response.guard(permit),
        }
        response.head.headers.insert(headers::ACTION, HeaderValue::from_static(RequestAction::Bypass.name()));
        response.head.headers.insert(headers::ATTEMPTS, 1.into());
        self.telemetry.record(self.labels, Event::Bypass { status: status.as_u16(), reason: reason.to_owned() });
        let on_overflow = self.report_overflow(&mut response, reason).await;
        let (telemetry, labels) = (Arc::clone(self.telemetry), self.labels.clone());
        Ok(response.into_response(Some(Box::new(move |reply: &Reply, pace, interruption| {
            on_overflow.into_iter().for_each(|report| report(reply, pace, interruption));
            interruption
                .into_iter()
                .for_each(|outcome| telemetry.record(&labels, Event::interrupted(outcome, &labels)));
        }))))
    }

    /// Says why nothing was done, if the reply is an overflow. One inside a stream is left to what this returns.
    async fn report_overflow(&self, response: &mut HeldResponse, reason: &str) -> Option<OnUsage> {
        let target = self.unread.clone()?;
        let (telemetry, labels, reason) = (Arc::clone(self.telemetry), self.labels.clone(), reason.to_owned());
        let report = move |diagnosis: Diagnosis| {
            if matches!(diagnosis.class, Class::Overflow | Class::OutputBudget | Class::TooLarge) {
                telemetry.record(&labels, Event::OverflowUnmanaged { reason });
            }
        };
        if response.status().is_client_error() || response.status().is_server_error() {
            response.hold(Instant::now() + ERROR_HOLD).await;
            report(target.diagnose(response));
            return None;
        }
        let status = response.status().as_u16();
        Some(Box::new(move |reply: &Reply, _, _| {
            if let Some(error) = &reply.error {
                report(target.setup.config.classifier.classify(status, error.as_bytes()));
            }
        }))
    }
}

fn mark_as_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

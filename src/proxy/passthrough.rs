//! The way of a request that is not read.

use std::any::Any;

use http::header::{CONNECTION, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::net::{Body, ProxyError, headers};
use crate::telemetry::{Event, EventLabels, RequestAction, Telemetry};
use crate::upstream::{HeldResponse, Setup, Upstream};

pub(super) struct Passthrough<'a> {
    pub telemetry: &'a Telemetry,
    pub setup: &'a Setup,
    pub upstream: &'a Upstream,
    pub uri: Uri,
    pub labels: &'a EventLabels,
}

impl Passthrough<'_> {
    /// `permit` is kept until the reply or the tunnel has ended.
    pub async fn pass(
        self,
        mut head: Parts,
        body: Body,
        websocket: bool,
        permit: impl Any + Send,
        reason: &str,
    ) -> Result<Response<Body>, ProxyError> {
        let agent_side = head.extensions.remove::<OnUpgrade>().filter(|_| websocket);
        if agent_side.is_some() {
            mark_as_upgrade(&mut head.headers);
        }
        let mut answer = self.setup.client.send(self.upstream, (head.method, self.uri), head.headers, body).await?;
        let status = answer.status();
        let tunnel = agent_side
            .filter(|_| status == StatusCode::SWITCHING_PROTOCOLS)
            .map(|a| (a, hyper::upgrade::on(&mut answer)));
        let mut response = HeldResponse::new(answer, None, self.setup.config.limits.idle_timeout);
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
        self.telemetry.record(self.labels, Event::Bypass { status: status.as_u16(), reason: reason.to_owned() }, None);
        Ok(response.into_response(None))
    }
}

fn mark_as_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

//! The Responses API over a WebSocket. Each `response.create` becomes a request like any other.

mod lane;
mod session;
mod turns;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use http::request::Parts;
use http::{Response, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::caller::{Caller, RequestPermit};
use crate::net::{Body, ProxyError, headers, whole};
use crate::pipeline::Services;
use crate::upstream::Socket;
use session::Session;

/// The open connections.
pub(super) struct Sockets {
    services: Arc<Services>,
    in_flight: Arc<AtomicU64>,
    sessions: TaskTracker,
    stopping: CancellationToken,
}

impl Sockets {
    pub fn new(services: Arc<Services>, in_flight: Arc<AtomicU64>) -> Self {
        Self { services, in_flight, sessions: TaskTracker::new(), stopping: CancellationToken::new() }
    }

    /// Answers the handshake, once the upstream has shown whether it takes one too.
    pub async fn accept(
        &self,
        mut head: Parts,
        caller: Caller,
        permit: RequestPermit,
    ) -> Result<Response<Body>, ProxyError> {
        let key = head.headers.get(header::SEC_WEBSOCKET_KEY).map(|key| derive_accept_key(key.as_bytes()));
        let handshake = head.extensions.remove::<OnUpgrade>().zip(key.and_then(|key| key.try_into().ok()));
        let (upgrade, key) = handshake.ok_or(ProxyError::BadMessage("the handshake has no Sec-WebSocket-Key"))?;
        let upstream = Socket::default();
        let offered = upstream.open(&caller.target).await;
        let upstream = offered.is_some().then_some(upstream);

        let mut response = Response::new(whole(""));
        (*response.status_mut(), *response.headers_mut()) =
            (StatusCode::SWITCHING_PROTOCOLS, offered.unwrap_or_default());
        headers::strip_handshake(response.headers_mut());
        headers::mark_as_upgrade(response.headers_mut());
        response.headers_mut().insert(header::SEC_WEBSOCKET_ACCEPT, key);

        let most = usize::try_from(caller.target.setup.config.limits.max_body).ok();
        let config = WebSocketConfig::default().max_message_size(most).max_frame_size(most);
        let session = Session::new(Arc::clone(&self.services), caller, Arc::clone(&self.in_flight), (permit, upstream));
        let stopping = self.stopping.clone();
        self.sessions.spawn(async move {
            if let Ok(upgraded) = upgrade.await {
                let client = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;
                session.serve(client, stopping).await;
            }
        });
        Ok(response)
    }

    /// Has each connection close once its responses have ended.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.sessions.close();
    }

    /// Waits until they are told to stop, and then for up to `patience` until all are closed.
    pub async fn drained(&self, patience: Duration) {
        self.stopping.cancelled().await;
        tokio::time::timeout(patience, self.sessions.wait()).await.ok();
    }
}

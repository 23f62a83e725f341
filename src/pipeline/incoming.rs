//! A request that has arrived whole.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use crate::blocking::{self, Work};
use crate::compact::ParsedRequest;
use crate::conversations::Claim;
use crate::dialect::Unread;
use crate::history::ChainHash;
use crate::net::{Charge, ProxyError};
use crate::secrets::Secrets;
use crate::upstream::{HeldResponse, Socket, Target, Upstream};

/// Why a request passes through when Plimsoll's own code has failed on it.
pub(super) const FAILED: &str = "reading it failed";

#[derive(Clone)]
pub(crate) struct IncomingRequest {
    pub target: Arc<Target>,
    pub scope: ChainHash,
    /// A hash of the agent's credentials, whatever the scope.
    pub credential: ChainHash,
    pub secrets: Secrets,
    /// The body as the agent sent it.
    pub sent: Bytes,
    /// The same without its content encoding.
    pub readable: Bytes,
    pub charge: Arc<Charge>,
    /// The way upstream, if it came over a WebSocket and the upstream offers one too.
    pub socket: Option<Socket>,
    /// The instructions in `x-plimsoll-compact`.
    pub compact_now: Option<String>,
    /// The name in `x-plimsoll-conversation`.
    pub name: Option<String>,
    pub arrived: Instant,
    /// The same in milliseconds since 1970.
    pub arrived_ms: i64,
}

impl IncomingRequest {
    /// Reads `body`, which is this request's or stands for it. `None` if Plimsoll's own code fails on it.
    pub async fn parse(&self, body: Bytes) -> Option<Result<ParsedRequest, Unread>> {
        let (target, scope, secrets) = (Arc::clone(&self.target), self.scope, self.secrets.clone());
        blocking::run(Work::parsing(body.len()), move || {
            let caches = &target.setup.caches;
            let request = caches.reader.read(&target.endpoint, body)?;
            Ok(ParsedRequest {
                secrets,
                ..ParsedRequest::new(request, scope.as_bytes(), &target.upstream.url, Arc::clone(caches))
            })
        })
        .await
    }

    /// Sends `body`, which is this request's or stands for it.
    pub async fn send(&self, headers: HeaderMap, body: Vec<Bytes>) -> Result<HeldResponse, ProxyError> {
        let target = &self.target;
        if let Some(socket) = &self.socket
            && let Some(response) = socket.send(target, target.with_images(body.clone()).await?.concat().into()).await?
        {
            return Ok(response);
        }
        target.post(target.uri.clone(), headers, body).await
    }

    pub fn id_key(&self, id: &str) -> ChainHash {
        id_key((self.scope, &self.target.upstream), id)
    }

    pub fn claim(&self, parsed: &ParsedRequest, advances: bool) -> Claim {
        let (name, users) = (self.name.clone(), parsed.request.end_users());
        Claim { scope: self.scope, credential: self.credential, name, users, arrived_ms: self.arrived_ms, advances }
    }
}

/// The id of a response or an item means something only within its scope and upstream. This hash is stored.
pub(super) fn id_key((scope, upstream): (ChainHash, &Upstream), id: &str) -> ChainHash {
    ChainHash::of(&[b"held id", scope.as_bytes(), upstream.url.as_bytes(), id.as_bytes()])
}

/// Why a request is not managed.
pub(crate) enum Unmanaged {
    /// The request should pass through as it is, for this reason.
    Unread(String),
    /// It has failed. The headers say what Plimsoll had done by then.
    Failed(ProxyError, HeaderMap),
}

//! A request that has arrived whole.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use crate::blocking::{self, Work};
use crate::compact::ParsedRequest;
use crate::conversations::Claim;
use crate::dialect::Unread;
use crate::history::ChainHash;
use crate::net::Charge;
use crate::secrets::Secrets;
use crate::upstream::{Target, Upstream};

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

    /// Its scope and upstream.
    pub fn place(&self) -> (ChainHash, &Upstream) {
        (self.scope, &self.target.upstream)
    }

    pub fn claim(&self, parsed: &ParsedRequest, advances: bool) -> Claim {
        let (name, users) = (self.name.clone(), parsed.request.end_users());
        Claim { scope: self.scope, credential: self.credential, name, users, arrived_ms: self.arrived_ms, advances }
    }
}

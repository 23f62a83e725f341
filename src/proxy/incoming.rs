//! A request that has arrived whole.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::conversations::Claim;

use crate::blocking;
use crate::compact::ParsedRequest;
use crate::dialect::{Unread, WorkLimit};
use crate::history::ChainHash;
use crate::net::Charge;
use crate::secrets::Secrets;
use crate::upstream::{Target, Upstream};

/// Why a request passes through when Plimsoll's own code has failed on it.
pub(super) const FAILED: &str = "reading it failed";

#[derive(Clone)]
pub(super) struct IncomingRequest {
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
        let (target, scope, length) = (Arc::clone(&self.target), self.scope, body.len());
        let secrets = self.secrets.clone();
        let read = move |limit| {
            let caches = &target.setup.caches;
            let request = caches.reader.read_within(target.dialect, &target.endpoint, body.clone(), limit);
            let parsed = request.map(|request| ParsedRequest {
                secrets: secrets.clone(),
                ..ParsedRequest::new(request, scope.as_bytes(), &target.upstream.url, Arc::clone(caches))
            });
            Some(parsed).filter(|parsed| !matches!(parsed, Err(Unread::Malformed)) || limit == WorkLimit::None)
        };
        blocking::within_limit(length, read).await
    }

    /// Its scope and upstream.
    pub fn place(&self) -> (ChainHash, &Upstream) {
        (self.scope, &self.target.upstream)
    }

    pub fn claim(&self, parsed: &ParsedRequest, advances: bool) -> Claim {
        let (name, users) = (self.name.clone(), parsed.request.end_users());
        Claim { scope: self.scope, credential: self.credential, name, users, advances }
    }
}

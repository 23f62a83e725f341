//! What a request's head says: where it goes, and whose it is. On a WebSocket that holds for many requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use governor::clock::Clock;
use tokio::time::Instant;

use crate::history::ChainHash;
use crate::net::{Charge, ProxyError};
use crate::pipeline::IncomingRequest;
use crate::secrets::Secrets;
use crate::upstream::{Setup, Target};

pub(super) struct Caller {
    pub target: Arc<Target>,
    pub scope: ChainHash,
    pub credential: ChainHash,
    pub secrets: Secrets,
    /// The name in `x-plimsoll-conversation`.
    pub name: Option<String>,
}

impl Caller {
    pub fn request(&self, body: Bytes, charge: Arc<Charge>, (arrived, arrived_ms): (Instant, i64)) -> IncomingRequest {
        IncomingRequest {
            target: Arc::clone(&self.target),
            scope: self.scope,
            credential: self.credential,
            secrets: self.secrets.clone(),
            sent: body.clone(),
            readable: body,
            charge,
            socket: None,
            compact_now: None,
            name: self.name.clone(),
            arrived,
            arrived_ms,
        }
    }
}

/// Counts a request against `limits.requests_per_minute`.
pub(super) fn check_rate(setup: &Setup, key: ChainHash) -> Result<(), ProxyError> {
    let Some(limiter) = &setup.rates.requests else { return Ok(()) };
    limiter.check_key(&key).map_err(|until| ProxyError::RateLimited(until.wait_time_from(limiter.clock().now())))
}

/// Counts against `limits.max_requests` for as long as it lives.
pub(super) struct RequestPermit(Arc<AtomicU64>);

impl RequestPermit {
    pub fn take(taken: &Arc<AtomicU64>, setup: &Setup) -> Result<Self, ProxyError> {
        let limit = u64::from(setup.config.limits.max_requests.get());
        let took = taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |now| (now < limit).then_some(now + 1));
        took.map(|_| Self(Arc::clone(taken))).map_err(|_| ProxyError::TooManyRequests)
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

//! A conversation's pauses under `economy`: whether one has outlasted the prompt cache, or is about to.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use crate::budget::Share;
use crate::exchange::{OutgoingRequest, Pauses};
use crate::telemetry::Labels;
use crate::upstream::Target;

/// A summary starts when this much of the cache's lifetime has passed.
const ALMOST: Share = Share::new(4, 5);
/// A request, and with it its credentials, is held for no longer than this.
const MAX_HOLD: Duration = Duration::from_hours(1);

/// Times are in milliseconds since 1970.
#[derive(Default)]
pub(crate) struct PauseWatch {
    /// When this process last served the conversation.
    pub seen_ms: Option<i64>,
    returns: u32,
    /// With the time at which its summary is due.
    held: Option<(i64, Box<IdleRequest>)>,
}

/// A conversation's last request, which a summary could continue.
pub(crate) struct IdleRequest {
    pub request: OutgoingRequest,
    pub target: Arc<Target>,
    pub labels: Labels,
    pub room: OwnedSemaphorePermit,
}

impl PauseWatch {
    /// Takes in a request.
    pub fn arrive(&mut self, now_ms: i64, ends_pause: bool) -> Pauses {
        *self = Self { seen_ms: Some(now_ms), returns: self.returns.saturating_add(ends_pause.into()), held: None };
        Pauses { just_ended: ends_pause, returns: self.returns }
    }

    /// Holds the request until a cache of this lifetime is about to expire.
    pub fn hold(&mut self, lifetime: Duration, request: IdleRequest) {
        let due_ms = self.seen_ms.map(|seen_ms| seen_ms + ALMOST.of(lifetime.min(MAX_HOLD).as_millis() as u64) as i64);
        self.held = due_ms.filter(|_| lifetime <= MAX_HOLD).map(|due_ms| (due_ms, Box::new(request)));
    }

    pub fn take_due(&mut self, now_ms: i64) -> Option<IdleRequest> {
        self.held.take_if(|(due_ms, _)| *due_ms <= now_ms).map(|(_, request)| *request)
    }
}

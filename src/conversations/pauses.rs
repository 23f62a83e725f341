//! A conversation's pauses under `economy`: whether one has outlasted the prompt cache, or is about to.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use crate::budget::Share;
use crate::compact::ParsedRequest;
use crate::exchange::{OutgoingRequest, Pauses};
use crate::models::Model;
use crate::telemetry::Labels;
use crate::upstream::Target;
use bytes::Bytes;

/// A summary starts when this much of the cache's lifetime has passed.
const ALMOST: Share = Share::new(4, 5);
/// The prompt is read again when this much of that is left, and at least two rounds of looking.
const LEAD: Share = Share::new(1, 10);
const MIN_LEAD_MS: u64 = 1_500;
/// A request, and with it its credentials, is held for no longer than this.
const MAX_HOLD: Duration = Duration::from_hours(1);

/// Times are in milliseconds since 1970.
#[derive(Default)]
pub(crate) struct PauseWatch {
    /// When this process last served the conversation.
    pub seen_ms: Option<i64>,
    /// When a call of Plimsoll's own last read its prompt.
    pub warmed_ms: Option<i64>,
    pub warming: Option<Arc<Warming>>,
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

/// A conversation's last request, whose prompt is kept in the cache.
pub(crate) struct Warming {
    pub parsed: Arc<ParsedRequest>,
    /// `None` if it went out as it came.
    pub sent: Option<Vec<Bytes>>,
    pub tokens: u64,
    pub model: Model,
    pub labels: Labels,
    pub lifetime: Duration,
    /// The cache is to last until then.
    pub until_ms: i64,
    pub _room: OwnedSemaphorePermit,
}

impl PauseWatch {
    /// The request whose prompt is to be read now. It counts as read from here on.
    pub fn due_for_warming(&mut self, now_ms: i64) -> Option<Arc<Warming>> {
        let (warming, used_ms) = (self.warming.take()?, self.warmed_ms.or(self.seen_ms)?);
        let expiry_ms = used_ms.saturating_add(warming.lifetime.as_millis() as i64);
        // A call after the expiry would pay for writing the prompt, and perhaps for nothing.
        self.warming = Some(warming).filter(|warming| expiry_ms < warming.until_ms && now_ms <= expiry_ms);
        let lead = |warming: &Warming| LEAD.of(warming.lifetime.as_millis() as u64).max(MIN_LEAD_MS) as i64;
        let due = self.warming.clone().filter(|warming| now_ms >= expiry_ms - lead(warming))?;
        self.warmed_ms = Some(now_ms);
        Some(due)
    }

    /// Takes in a request.
    pub fn arrive(&mut self, now_ms: i64, is_late: bool, lifetime: Duration) -> Pauses {
        let was_bridged = is_late && self.warmed_ms.is_some_and(|it| now_ms - it <= lifetime.as_millis() as i64);
        let ends_pause = is_late && !was_bridged;
        *self =
            Self { seen_ms: Some(now_ms), returns: self.returns.saturating_add(ends_pause.into()), ..Self::default() };
        Pauses { just_ended: ends_pause, was_bridged, returns: self.returns }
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

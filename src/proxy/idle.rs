//! Watches the pauses of conversations under `economy`: whether one has outlasted the prompt cache, or is about to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::blocking::{self, Work};
use crate::budget::Share;
use crate::exchange::{Exchange, Pauses};
use crate::history::ChainHash;
use crate::store::Repository;
use crate::summarizer::Summarizer;
use crate::telemetry::{Labels, Telemetry};
use crate::upstream::Target;

const REMEMBERED: usize = 16_384;
/// A summary starts when this much of the cache's lifetime has passed.
const ALMOST: Share = Share::new(4, 5);
/// Requests, and with them their credentials, are held for no longer than this, and within so many bytes.
const MAX_HOLD: Duration = Duration::from_hours(1);
const MAX_HELD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
struct Seen {
    time_ms: i64,
    returns: u32,
}

/// A conversation's last request, which a summary could continue.
pub(super) struct IdleRequest {
    pub exchange: Exchange,
    pub target: Arc<Target>,
    pub labels: Labels,
    pub bytes: usize,
}

pub(super) struct IdleWatch {
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    summarizer: Arc<Summarizer>,
    seen: Cache<ChainHash, Seen>,
    /// Each with the time at which its summary is due.
    held: Mutex<HashMap<ChainHash, (i64, IdleRequest)>>,
    /// The pauses that a replay has not sat through.
    skipped_ms: AtomicI64,
}

impl IdleWatch {
    pub fn new(repository: Arc<Repository>, telemetry: Arc<Telemetry>, summarizer: Arc<Summarizer>) -> Self {
        let (held, skipped_ms) = Default::default();
        Self { repository, telemetry, summarizer, seen: Cache::new(REMEMBERED), held, skipped_ms }
    }

    /// Takes in a conversation's request.
    pub async fn arrive(&self, id: ChainHash, lifetime: Duration) -> Pauses {
        let (now, seen) = (self.now_ms(), self.seen.get(&id));
        let held = self.held.lock().remove(&id);
        drop(held);
        let has_passed = |since_ms: i64| now.saturating_sub(since_ms) > lifetime.as_millis() as i64;
        let just_ended = match seen {
            Some(seen) if !has_passed(seen.time_ms) => false,
            _ => self.seen_elsewhere(id).await.or(seen.map(|seen| seen.time_ms)).is_some_and(has_passed),
        };
        let returns = seen.map_or(0, |seen| seen.returns).saturating_add(just_ended.into());
        self.seen.insert(id, Seen { time_ms: now, returns });
        Pauses { just_ended, returns }
    }

    /// Holds the request until its cache is about to expire, if there is room.
    pub fn hold(&self, id: ChainHash, lifetime: Duration, request: IdleRequest) {
        let since = self.seen.get(&id).map_or_else(|| self.now_ms(), |seen| seen.time_ms);
        let mut held = self.held.lock();
        let bytes = held.values().map(|(_, it)| it.bytes).sum::<usize>() + request.bytes;
        if lifetime <= MAX_HOLD && bytes <= MAX_HELD_BYTES {
            held.insert(id, (since + ALMOST.of(lifetime.as_millis() as u64) as i64, request));
        }
    }

    /// Starts the summaries that are due and likely to pay.
    pub async fn start_due(&self) {
        let is_forgotten =
            |id: ChainHash, it: &IdleRequest| self.telemetry.recent().is_forgotten(id, it.labels.arrived_ms);
        let now = self.now_ms();
        let due: Vec<_> = self.held.lock().extract_if(|id, (due, it)| *due <= now || is_forgotten(*id, it)).collect();
        for (id, (_, request)) in due {
            if self.seen_elsewhere(id).await.is_some() || is_forgotten(id, &request) {
                continue;
            }
            let IdleRequest { exchange, target, labels, bytes } = request;
            if let Some(Some(summary)) = blocking::run(Work::over(bytes), || exchange.summary_before_pause()).await {
                self.summarizer.start(summary, &target, &labels).await;
            }
        }
    }

    /// Acts as if `pause` had passed.
    pub async fn skip(&self, pause: Duration) {
        self.skipped_ms.fetch_add(pause.as_millis() as i64, Ordering::Relaxed);
        self.start_due().await;
    }

    /// When another process last served the conversation, if that was after this one.
    async fn seen_elsewhere(&self, id: ChainHash) -> Option<i64> {
        let stored = self.repository.last_seen_ms(id).await?;
        let own = self.telemetry.recent().conversation(id).map(|seen| seen.overview.last_seen_ms);
        (Some(stored) > own).then_some(stored as i64)
    }

    fn now_ms(&self) -> i64 {
        Repository::now_ms() + self.skipped_ms.load(Ordering::Relaxed)
    }
}

//! Has a request's recalls found and stored before it goes out, and builds indexes ahead of them.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::prepare::ManagedRequest;
use crate::blocking::{self, Work, on_blocking_pool};
use crate::exchange::Exchange;
use crate::history::ChainHash;
use crate::store::Repository;
use crate::telemetry::{Event, Telemetry};

/// A search gets this long even when the deadline has passed. It takes more only where a huge index is yet to be built.
const MIN_SEARCH_TIME: Duration = Duration::from_secs(2);
const REMEMBERED_INDEXES: usize = 4_096;
/// Indexes are built one at a time, so that they take no more than one core from requests.
const BUILDERS: usize = 1;
/// Each that waits holds its request's body. Beyond so many, an index is left to the first search that needs it.
const MAX_WAITING: usize = 16;

pub(super) struct Recaller {
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    /// The conversations whose index has been built, each with the generation that it was built under.
    built: Cache<(ChainHash, u32), ()>,
    builders: Arc<Semaphore>,
    places: Arc<Semaphore>,
}

impl Recaller {
    pub fn new(repository: Arc<Repository>, telemetry: Arc<Telemetry>) -> Self {
        let (builders, places) = (Arc::new(Semaphore::new(BUILDERS)), Arc::new(Semaphore::new(MAX_WAITING)));
        Self { repository, telemetry, built: Cache::new(REMEMBERED_INDEXES), builders, places }
    }

    /// The exchange with its new recalls. `None` if the request is to go out as it is.
    pub async fn recall(&self, request: &ManagedRequest, exchange: &Exchange) -> Option<Exchange> {
        let mut recalling = exchange.wants_recall().then(|| exchange.clone())?;
        let deadline = request.deadline.max(Instant::now() + MIN_SEARCH_TIME);
        let (parsed, newest) = (&request.parsed, request.parsed.request.items.last().map_or(0, |item| item.raw.len()));
        let work = match parsed.has_index(exchange.checkpoint()) {
            true => Work::of(parsed.request.body.len(), exchange.uncounted().max(newest)),
            false => Work::over(parsed.request.body.len()),
        };
        let search = blocking::run(work, move || (recalling.recall(), recalling));
        let (recalls, mut recalled) = timeout_at(deadline, search).await.ok()??;
        let (slot, earlier) = self.repository.add_recalls(&parsed.chain, recalls, request.labels.arrived_ms).await?;
        if let Some(earlier) = earlier {
            let adopt = move || {
                recalled.adopt_recalls(Arc::unwrap_or_clone(earlier));
                recalled
            };
            return on_blocking_pool(adopt).await;
        }
        for new in recalled.recalls().recalls.iter().filter(|recall| !exchange.recalls().recalls.contains(recall)) {
            self.telemetry.record(&request.labels, Event::recalled(new, (slot.step, slot.key, slot.generation)));
        }
        Some(recalled)
    }

    /// Builds the conversation's index in the background: once for each checkpoint, and before the first.
    pub fn build_ahead(&self, request: &ManagedRequest, exchange: &Exchange, starts_summary: bool) {
        let checkpoint = request.checkpoint.as_ref().map(|stored| Arc::clone(&stored.checkpoint));
        let generation = checkpoint.as_ref().map(|checkpoint| checkpoint.generation).or(starts_summary.then_some(0));
        let Some(key) = request.labels.conversation.zip(generation) else { return };
        if self.built.get(&key).is_some() {
            return;
        }
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else { return };
        self.built.insert(key, ());
        if exchange.uses_index() {
            let (parsed, builders) = (Arc::clone(&request.parsed), Arc::clone(&self.builders));
            tokio::spawn(async move {
                let _permits = (builders.acquire_owned().await, place);
                blocking::run(Work::Long, move || parsed.build_index(checkpoint.as_deref())).await
            });
        }
    }
}

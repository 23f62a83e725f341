//! For whom a summary is written.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::store::Records;
use crate::telemetry::Labels;
use crate::upstream::Target;

/// After a failure, the next job waits for this long or for this many more steps. Both double with each failure.
const BACK_OFF_TIME: Duration = Duration::from_secs(15);
const BACK_OFF_STEPS: usize = 8;
const MAX_DOUBLINGS: u32 = 5;

/// The request that wants a summary, and its conversation.
#[derive(Clone)]
pub(crate) struct Origin {
    /// Where the agent's request goes.
    pub agent: Arc<Target>,
    pub labels: Labels,
    pub records: Arc<Records>,
    pub back_off: Arc<BackOff>,
    /// Cancelled when what the summary reads is forgotten or taken back. It then stores nothing.
    pub cancellation: CancellationToken,
}

/// Keeps a conversation whose last summaries have failed from asking again at once.
#[derive(Default)]
pub(crate) struct BackOff(Mutex<Option<Failures>>);

#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    at: Instant,
    steps: usize,
}

impl BackOff {
    pub(super) fn note_failure(&self, steps: usize) {
        let mut failures = self.0.lock();
        let count = failures.map_or(1, |failures| failures.count.saturating_add(1));
        *failures = Some(Failures { count, at: Instant::now(), steps });
    }

    pub(super) fn note_success(&self) {
        *self.0.lock() = None;
    }

    /// Whether a history of so many steps has to wait.
    pub(super) fn holds(&self, steps: usize) -> bool {
        self.0.lock().is_some_and(|failures| {
            let doublings = (failures.count - 1).min(MAX_DOUBLINGS);
            failures.at.elapsed() < BACK_OFF_TIME * (1 << doublings)
                && steps.abs_diff(failures.steps) < BACK_OFF_STEPS << doublings
        })
    }
}

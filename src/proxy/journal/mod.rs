//! What the proxy has done: log lines, metrics, and a bounded memory of events and conversations.
//!
//! Requests only drop entries into a queue. A thread of its own does the rest, so a slow log reader stalls nobody.

mod entry;
mod log;
mod memory;
mod metrics;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use entry::{About, Entry, Happening, Treatment, Turn};
pub use memory::{Conversation, Memory, Totals};
use metrics::Metrics;

use crate::exchange::Glimpse;

/// Entries that do not fit into the queue are dropped, and counted.
const QUEUE: usize = 8_192;
/// The thread takes entries in batches, so that a busy proxy does not wake it for each.
const PAUSE: Duration = Duration::from_millis(10);

pub struct Journal {
    queue: SyncSender<Message>,
    books: Arc<Books>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Books {
    memory: Mutex<Memory>,
    metrics: Metrics,
}

enum Message {
    Entry(Box<(Entry, Option<Glimpse>)>),
    Flush(oneshot::Sender<()>),
}

/// Readings that are taken when the metrics are asked for.
pub struct Readings {
    pub requests_in_flight: u64,
    pub buffered_bytes: u64,
    pub summary_jobs: u64,
    pub store_failures: u64,
}

impl Journal {
    pub(super) fn start() -> std::io::Result<Self> {
        let (queue, entries) = sync_channel(QUEUE);
        let books = Arc::new(Books::default());
        let kept = Arc::clone(&books);
        std::thread::Builder::new().name("journal".into()).spawn(move || kept.keep(&entries))?;
        Ok(Self { queue, books, dropped: AtomicU64::new(0) })
    }

    pub(super) fn record(&self, about: &About, what: Happening, glimpse: Option<Glimpse>) {
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let entry = Entry { sequence: 0, time_ms, about: about.clone(), what };
        if self.queue.try_send(Message::Entry(Box::new((entry, glimpse)))).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits, briefly, until everything recorded so far has been logged and can be read.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            tokio::time::timeout(Duration::from_secs(1), flushed).await.ok();
        }
    }

    /// The events and conversations. No request ever takes this lock.
    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.books.memory.lock()
    }

    /// All metrics, in the OpenMetrics text format.
    pub(super) fn metrics(&self, readings: &Readings) -> String {
        let totals = self.memory().totals;
        self.books.metrics.encode(readings, &totals, self.dropped.load(Ordering::Relaxed))
    }
}

impl Books {
    /// Ends when the journal is dropped.
    fn keep(&self, entries: &Receiver<Message>) {
        while let Ok(first) = entries.recv() {
            for message in std::iter::once(first).chain(entries.try_iter()) {
                match message {
                    Message::Entry(boxed) => {
                        let (entry, glimpse) = *boxed;
                        self.metrics.count(&entry);
                        let entry = self.memory.lock().add(entry, glimpse);
                        log::write(&entry);
                    }
                    Message::Flush(done) => done.send(()).unwrap_or_default(),
                }
            }
            std::thread::sleep(PAUSE);
        }
    }
}

/// The name by which a variant is serialized.
fn name(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

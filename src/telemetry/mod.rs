//! What the proxy has done: log lines, metrics, and a bounded memory of events and conversations.
//!
//! Requests only drop events into a queue, and a thread of its own does the rest.

mod event;
mod log;
mod metrics;
mod notice;
mod recent;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use event::{Event, EventLabels, EventRecord, RequestAction, RequestRecord};
use metrics::Metrics;
pub(crate) use notice::{Notice, NoticeRecord, RecallKind};
pub(crate) use recent::AnyEvent;
pub use recent::{Conversation, RecentEvents, Totals};
pub(crate) use writer::without_blocking;

use crate::exchange::WindowSnapshot;

/// Events that do not fit into the queue are dropped, and counted.
const QUEUE: usize = 8_192;
/// The thread takes events in batches, so that a busy proxy does not wake it for each.
const PAUSE: Duration = Duration::from_millis(10);

/// A reader waits no longer than this for the queue to empty.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    queue: SyncSender<Message>,
    sinks: Arc<Sinks>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Sinks {
    recent: Mutex<RecentEvents>,
    metrics: Metrics,
}

enum Message {
    Event(Box<(EventRecord, Option<WindowSnapshot>)>),
    Notice(Box<NoticeRecord>),
    Flush(oneshot::Sender<()>),
}

/// Values that are taken when the metrics are asked for.
pub struct Gauges {
    pub requests_in_flight: u64,
    pub buffered_bytes: u64,
    pub summary_jobs: u64,
    pub store_failures: u64,
}

impl Telemetry {
    pub(crate) fn start() -> std::io::Result<Self> {
        let (queue, records) = sync_channel(QUEUE);
        let sinks = Arc::new(Sinks::default());
        let kept = Arc::clone(&sinks);
        std::thread::Builder::new().name("telemetry".into()).spawn(move || kept.keep(&records))?;
        Ok(Self { queue, sinks, dropped: AtomicU64::new(0) })
    }

    pub(crate) fn record(&self, labels: &EventLabels, event: Event, snapshot: Option<WindowSnapshot>) {
        let record = EventRecord { sequence: 0, time_ms: now_ms(), about: labels.clone(), what: event };
        self.send(Message::Event(Box::new((record, snapshot))));
    }

    pub(crate) fn notify(&self, labels: &EventLabels, notice: Notice) {
        self.send(Message::Notice(Box::new(NoticeRecord {
            sequence: 0,
            time_ms: now_ms(),
            about: labels.clone(),
            what: notice,
        })));
    }

    fn send(&self, message: Message) {
        if self.queue.try_send(message).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits, briefly, until everything recorded so far has been logged and can be read.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            tokio::time::timeout(FLUSH_TIMEOUT, flushed).await.ok();
        }
    }

    /// The events and conversations. No request ever takes this lock.
    pub fn recent(&self) -> MutexGuard<'_, RecentEvents> {
        self.sinks.recent.lock()
    }

    /// All metrics, in the OpenMetrics text format.
    pub(crate) fn metrics(&self, gauges: &Gauges, index_bytes: u64) -> String {
        let totals = self.recent().totals;
        self.sinks.metrics.encode(gauges, index_bytes, &totals, self.dropped.load(Ordering::Relaxed))
    }
}

impl Sinks {
    /// Ends when the telemetry is dropped.
    fn keep(&self, records: &Receiver<Message>) {
        while let Ok(first) = records.recv() {
            for message in std::iter::once(first).chain(records.try_iter()) {
                match message {
                    Message::Event(boxed) => {
                        let (record, snapshot) = *boxed;
                        self.metrics.count(&record);
                        let record = self.recent.lock().add(record, snapshot);
                        log::write(&record);
                    }
                    Message::Notice(record) => {
                        self.metrics.count_notice(&record.what);
                        log::write_notice(&record);
                        self.recent.lock().add_notice(*record);
                    }
                    Message::Flush(done) => done.send(()).unwrap_or_default(),
                }
            }
            std::thread::sleep(PAUSE);
        }
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The name by which a variant is serialized.
fn name(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

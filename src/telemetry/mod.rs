//! What the proxy has done: log lines, metrics, spans, and a bounded memory of events and conversations.
//!
//! Requests only drop events into a queue, and a thread of its own does the rest.

mod event;
mod journal;
mod labels;
mod log;
mod metrics;
mod recent;
mod span;
mod totals;
mod traces;
mod writer;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use quick_cache::sync::Cache;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

pub use event::{Event, EventLabels, EventRecord, Interruption, RecallKind, RequestAction, RequestRecord};
pub(crate) use journal::{Entry, KeptEvent, Overview, Page};
pub(crate) use labels::Labels;
use metrics::Metrics;
pub use recent::RecentEvents;
pub(crate) use span::Span;
pub use totals::Totals;
pub(crate) use traces::Traces;
pub(crate) use writer::without_blocking;

use crate::blocking::Deferred;
use crate::budget::Price;
use crate::compact::Caches;
use crate::exchange::Snapshot;

/// Events that do not fit into the queue are dropped, and counted.
const QUEUE: usize = 8_192;
/// The thread takes events in batches, so that a busy proxy does not wake it for each.
const PAUSE: Duration = Duration::from_millis(10);

const REMEMBERED_WARNINGS: usize = 4_096;
/// A reader waits no longer than this for the queue to empty.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    queue: SyncSender<Message>,
    /// Wakes the thread.
    alarm: SyncSender<()>,
    sinks: Arc<Sinks>,
    dropped: AtomicU64,
    /// Hashes of what is said only once.
    said: Cache<u64, ()>,
    /// Why the last reload failed, if it did.
    config_error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Sinks {
    recent: Mutex<RecentEvents>,
    metrics: Metrics,
    /// Told of each batch of events.
    added: Notify,
    /// The thread will look at the queue again without another alarm.
    is_woken: AtomicBool,
}

enum Message {
    Event(Box<Recorded>),
    Flush(oneshot::Sender<()>),
}

struct Recorded {
    labels: Labels,
    time_ms: u64,
    what: Event,
    more: Particulars,
}

/// What the journal needs to know beside an event.
#[derive(Default)]
pub(crate) struct Particulars {
    pub snapshot: Option<Deferred<Arc<Snapshot>>>,
    /// That of the model which was called.
    pub price: Option<Price>,
    pub interruption: Option<Interruption>,
    /// The provider has said that it stores nothing of the request.
    pub is_unstored: bool,
    /// The time that Plimsoll itself has added to a request.
    pub added: Option<Duration>,
    /// The model that was called, if that is not the request's.
    pub model: Option<String>,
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
        let ((queue, records), (alarm, alarms)) = (sync_channel(QUEUE), sync_channel(1));
        let sinks = Arc::new(Sinks::default());
        let kept = Arc::clone(&sinks);
        std::thread::Builder::new().name("telemetry".into()).spawn(move || kept.keep(&records, &alarms))?;
        let (dropped, config_error) = Default::default();
        Ok(Self { queue, alarm, sinks, dropped, said: Cache::new(REMEMBERED_WARNINGS), config_error })
    }

    pub(crate) fn record(&self, labels: &Labels, event: Event) {
        self.record_with(labels, event, Particulars::default());
    }

    /// Records the event unless one of its kind has been recorded `about` the same thing.
    pub(crate) fn record_once(&self, about: impl Hash, labels: &Labels, event: Event) {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((std::mem::discriminant(&event), about));
        if self.said.get(&key).is_none() {
            self.said.insert(key, ());
            self.record(labels, event);
        }
    }

    pub(crate) fn record_with(&self, labels: &Labels, what: Event, more: Particulars) {
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        more.interruption.inspect(|outcome| labels.span.note_interruption(*outcome));
        labels.span.note(&what);
        self.send(Message::Event(Box::new(Recorded { labels: labels.clone(), time_ms, what, more })));
    }

    pub(crate) fn note_reload(&self, problem: Option<String>) {
        self.sinks.metrics.count_reload(problem.is_none());
        *self.config_error.lock() = problem;
    }

    pub(crate) fn config_error(&self) -> Option<String> {
        self.config_error.lock().clone()
    }

    /// Resolves once there have been events since the last call.
    pub(crate) async fn added(&self) {
        self.sinks.added.notified().await;
    }

    fn send(&self, message: Message) {
        if self.queue.try_send(message).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        if !self.sinks.is_woken.swap(true, Ordering::AcqRel) {
            // A task of its own runs once the reply has been written, with which the thread would compete.
            let alarm = self.alarm.clone();
            match Handle::try_current() {
                Ok(runtime) => drop(runtime.spawn(async move { alarm.try_send(()) })),
                Err(_) => _ = alarm.try_send(()),
            }
        }
    }

    /// Waits, briefly, until everything recorded so far has been logged and can be read.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            self.alarm.try_send(()).ok();
            tokio::time::timeout(FLUSH_TIMEOUT, flushed).await.ok();
        }
    }

    /// The events and conversations. No request ever takes this lock.
    pub fn recent(&self) -> MutexGuard<'_, RecentEvents> {
        self.sinks.recent.lock()
    }

    /// All metrics, in the OpenMetrics text format.
    pub(crate) fn metrics(&self, gauges: &Gauges, caches: &Caches) -> String {
        self.sinks.metrics.encode(gauges, caches, self.dropped.load(Ordering::Relaxed))
    }
}

impl Sinks {
    /// Ends when the telemetry is dropped.
    fn keep(&self, records: &Receiver<Message>, alarms: &Receiver<()>) {
        while alarms.recv().is_ok() {
            self.is_woken.swap(false, Ordering::AcqRel);
            for message in records.try_iter() {
                match message {
                    Message::Event(event) => self.keep_event(*event),
                    Message::Flush(done) => done.send(()).unwrap_or_default(),
                }
            }
            self.added.notify_one();
            std::thread::sleep(PAUSE);
        }
    }

    fn keep_event(&self, Recorded { labels, time_ms, what, more }: Recorded) {
        let snapshot = more.snapshot.and_then(|snapshot| snapshot.wait());
        let is_off_record = more.is_unstored || snapshot.as_ref().is_some_and(|snapshot| snapshot.is_off_record);
        let repeated = snapshot.as_ref().map(|snapshot| snapshot.repeated).unwrap_or_default();
        let (totals, arrived_ms) = (Totals::of(&what, repeated, more.price), labels.arrived_ms);
        let trace_id = labels.span.trace_id();
        let mut recent = self.recent.lock();
        let record = Arc::new(EventRecord { sequence: recent.next_sequence(), time_ms, about: labels.into(), what });
        recent.add(Entry { event: Arc::clone(&record), arrived_ms, totals, snapshot, is_off_record });
        drop(recent);
        self.metrics.count(&record, more.added);
        self.metrics.count_tokens(more.model.as_ref().unwrap_or(&record.about.model), &record.what, &totals);
        log::write(&record, more.interruption, trace_id);
    }
}

/// The name by which a variant is serialized.
fn name(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

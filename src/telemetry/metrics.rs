//! Prometheus metrics. Every label has a small, fixed set of values, apart from the names of upstreams and models.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::{Event, EventRecord, Gauges, Totals, name, writer};
use crate::compact::Caches;
use crate::exchange::Decision;

const PREFIX: &str = "plimsoll";
/// Clients choose the models' names, so only so many get a label of their own.
const MAX_MODELS: usize = 50;
const OTHER: &str = "other";

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;

pub(super) struct Metrics {
    registry: Registry,
    received: Counters,
    sent: Counters,
    summary_tokens: Counters,
    recalled: Counters,
    saved: Family<Labels, Gauge<f64, AtomicU64>>,
    requests: Counters,
    compactions: Counters,
    recoveries: Counters,
    rejections: Counters,
    recalls: Counters,
    interruptions: Counters,
    reloads: Counters,
    pins_dropped: Counter,
    truncations: Counter,
    summary_failures: Counter,
    over_budget: Counter,
    waits: Histogram,
    added: Histogram,
    /// The names that have a label.
    models: Mutex<HashSet<String>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut all = Registry::with_prefix(PREFIX);
        let info: Family<_, Gauge> = register(&mut all, "build_info", "The version that is running");
        info.get_or_create(&[("version", env!("CARGO_PKG_VERSION")), ("commit", env!("BUILT_FROM"))]).set(1);
        let added = Histogram::new(exponential_buckets(0.00025, 2.0, 19));
        let waits = Histogram::new(exponential_buckets(0.25, 2.0, 10));
        Self {
            received: register(&mut all, "received_tokens", "Input tokens as agents sent them"),
            sent: register(&mut all, "sent_tokens", "Input tokens as providers got them"),
            summary_tokens: register(&mut all, "summary_tokens", "Usage of summary calls"),
            recalled: register(&mut all, "recalled_tokens", "Tokens of recalls"),
            saved: register(&mut all, "net_saved_tokens", "Modelled cost saved, net of summaries and cache breaks"),
            added: share(&mut all, "added_latency_seconds", "Time that Plimsoll itself added to requests", added),
            requests: register(&mut all, "requests", "Requests answered"),
            compactions: register(&mut all, "compactions", "Checkpoints made"),
            recoveries: register(&mut all, "recoveries", "Decisions about a provider's error"),
            reloads: register(&mut all, "config_reloads", "Reloads of the config"),
            rejections: register(&mut all, "summaries_rejected", "Replies of a summarizer that were no summary"),
            interruptions: register(&mut all, "interrupted", "Requests that ended without their whole reply"),
            recalls: register(&mut all, "recalls", "Recalls added to requests"),
            summary_failures: register(&mut all, "summary_failures", "Summary jobs that brought no summary"),
            over_budget: register(&mut all, "over_budget", "Requests that could not be brought under the hard line"),
            pins_dropped: register(&mut all, "pins_dropped", "Pins that a checkpoint had no room for"),
            truncations: register(&mut all, "truncations", "Requests that a server was found to have cut"),
            waits: share(&mut all, "wait_seconds", "Time that requests waited for a summary", waits),
            models: Mutex::default(),
            registry: all,
        }
    }
}

impl Metrics {
    pub(super) fn count_reload(&self, has_succeeded: bool) {
        self.reloads(has_succeeded).inc();
    }

    fn reloads(&self, has_succeeded: bool) -> Counter {
        self.reloads.get_or_create(&vec![("outcome", if has_succeeded { "success" } else { "failure" }.into())]).clone()
    }

    pub(super) fn count(&self, record: &EventRecord, added: Option<Duration>) {
        added.inspect(|added| self.added.observe(added.as_secs_f64()));
        let answered = |action: &str, status: &u16| {
            let upstream = record.about.upstream.clone();
            let labels = vec![("upstream", upstream), ("action", action.into()), ("status", status.to_string())];
            self.requests.get_or_create(&labels).inc();
        };
        match &record.what {
            Event::Request(request) => {
                answered(request.action.name(), &request.status);
                if request.waited_ms > 0 {
                    self.waits.observe(request.waited_ms as f64 / 1000.0);
                }
            }
            Event::Bypass { status, .. } => answered("bypass", status),
            Event::Refused { status, .. } => answered("refused", status),
            Event::Decision(Decision::CompactionComplete { reason, digest, .. }) => {
                self.compactions.get_or_create(&vec![("reason", name(reason)), ("digest", digest.to_string())]).inc();
            }
            Event::Decision(Decision::Recovery { evidence, remedy, .. }) => {
                self.recoveries.get_or_create(&vec![("evidence", name(evidence)), ("remedy", name(remedy))]).inc();
            }
            Event::Decision(Decision::CompactionFailed { .. }) => drop(self.summary_failures.inc()),
            Event::Decision(Decision::OverBudget { .. }) => drop(self.over_budget.inc()),
            Event::Recall { kind, .. } => drop(self.recalls.get_or_create(&vec![("kind", name(kind))]).inc()),
            Event::PinsDropped { pins } => drop(self.pins_dropped.inc_by(*pins as u64)),
            Event::SummaryRejected { reason } => {
                self.rejections.get_or_create(&vec![("reason", name(reason))]).inc();
            }
            Event::Interrupted { outcome, .. } => {
                self.interruptions.get_or_create(&vec![("outcome", name(outcome))]).inc();
            }
            Event::Truncated { .. } => drop(self.truncations.inc()),
            _ => {}
        }
    }

    /// A request that failed adds no tokens, so a mistyped name takes no label.
    pub(super) fn count_tokens(&self, model: &str, event: &Event, added: &Totals) {
        let labels = || vec![("model", self.label(model))];
        if added.tokens_received > 0 {
            self.received.get_or_create(&labels()).inc_by(added.tokens_received);
            self.sent.get_or_create(&labels()).inc_by(added.tokens_sent);
        }
        if added.cost_without > 0.0 || added.cost_with > 0.0 {
            self.saved.get_or_create(&labels()).inc_by(added.cost_without - added.cost_with);
        }
        match event {
            Event::Recall { tokens, .. } => drop(self.recalled.get_or_create(&labels()).inc_by(*tokens)),
            Event::SummaryEnded { cost, .. } if cost.calls > 0 => {
                for (kind, tokens) in
                    [("input", cost.input_tokens), ("cached", cost.cached_tokens), ("output", cost.output_tokens)]
                {
                    self.summary_tokens.get_or_create(&[vec![("kind", kind.into())], labels()].concat()).inc_by(tokens);
                }
            }
            _ => {}
        }
    }

    pub(super) fn encode(&self, gauges: &Gauges, caches: &Caches, dropped: u64) -> String {
        // An alert on the first failure needs the zero before it.
        _ = [true, false].map(|has_succeeded| self.reloads(has_succeeded));
        let mut registry = Registry::with_prefix(PREFIX);
        for (name, help, value) in [
            ("store_failures", "Calls to the store that failed", gauges.store_failures),
            ("dropped_events", "Events that did not fit into the queue", dropped),
            ("dropped_log_lines", "Log lines that were not read in time", writer::dropped_lines()),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        for (name, help, value) in [
            ("requests_in_flight", "Requests whose reply has not ended", gauges.requests_in_flight as f64),
            ("buffered_bytes", "Requests in memory", gauges.buffered_bytes as f64),
            ("recall_index_bytes", "Indexes of removed turns in memory", caches.segments.bytes() as f64),
            ("memo_bytes", "What is remembered of items", caches.reader.memo_bytes() as f64),
            ("summary_jobs", "Summary jobs under way", gauges.summary_jobs as f64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        let written = encode_registry(&mut text, &self.registry).and_then(|()| encode(&mut text, &registry));
        written.map(|()| text).unwrap_or_default()
    }

    /// The encoder escapes nothing, so a name must not be able to end its label.
    fn label(&self, model: &str) -> String {
        let name = model.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
        let mut models = self.models.lock();
        if models.len() < MAX_MODELS {
            models.insert(name.clone());
        }
        if models.contains(&name) { name } else { OTHER.into() }
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    share(registry, name, help, M::default())
}

/// Registers a clone of `metric`, which has the same values.
fn share<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

//! Prometheus metrics. Every label has a small, fixed set of values, apart from the configured upstreams' names.

use std::time::Duration;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::token_metrics::{Counters, TokenMetrics};
use super::{Event, EventRecord, Gauges, name, writer};
use crate::compact::Caches;
use crate::exchange::Decision;

pub(super) struct Metrics {
    requests: Counters,
    compactions: Counters,
    recoveries: Counters,
    summary_rejections: Counters,
    recalls: Counters,
    interruptions: Counters,
    reloads: Counters,
    pins_dropped: Counter,
    truncations: Counter,
    summary_failures: Counter,
    over_budget: Counter,
    waits: Histogram,
    added: Histogram,
    pub tokens: TokenMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Counters::default(),
            compactions: Counters::default(),
            recoveries: Counters::default(),
            summary_rejections: Counters::default(),
            recalls: Counters::default(),
            interruptions: Counters::default(),
            reloads: Counters::default(),
            pins_dropped: Counter::default(),
            truncations: Counter::default(),
            summary_failures: Counter::default(),
            over_budget: Counter::default(),
            waits: Histogram::new(exponential_buckets(0.25, 2.0, 10)),
            added: Histogram::new(exponential_buckets(0.00025, 2.0, 19)),
            tokens: TokenMetrics::default(),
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
                self.summary_rejections.get_or_create(&vec![("reason", name(reason))]).inc();
            }
            Event::Interrupted { outcome, .. } => {
                self.interruptions.get_or_create(&vec![("outcome", name(outcome))]).inc();
            }
            Event::Truncated { .. } => drop(self.truncations.inc()),
            _ => {}
        }
    }

    pub(super) fn encode(&self, gauges: &Gauges, caches: &Caches, dropped: u64) -> String {
        let mut registry = Registry::with_prefix("plimsoll");
        let build = [("version", env!("CARGO_PKG_VERSION")), ("commit", env!("BUILT_FROM"))];
        let info = Family::<_, Gauge>::default();
        info.get_or_create(&build).set(1);
        registry.register("build_info", "The version that is running", info);
        // An alert on the first failure needs the zero before it.
        _ = [true, false].map(|has_succeeded| self.reloads(has_succeeded));
        self.tokens.register(&mut registry);
        registry.register("added_latency_seconds", "Time that Plimsoll itself added to requests", self.added.clone());
        for (name, help, counters) in [
            ("requests", "Requests answered", &self.requests),
            ("compactions", "Checkpoints made", &self.compactions),
            ("recoveries", "Decisions about a provider's error", &self.recoveries),
            ("config_reloads", "Reloads of the config", &self.reloads),
            ("summaries_rejected", "Replies of a summarizer that were no summary", &self.summary_rejections),
            ("interrupted", "Requests that ended without their whole reply", &self.interruptions),
            ("recalls", "Recalls added to requests", &self.recalls),
        ] {
            registry.register(name, help, counters.clone());
        }
        registry.register("summary_failures", "Summary jobs that brought no summary", self.summary_failures.clone());
        registry.register(
            "over_budget",
            "Requests that could not be brought under the hard line",
            self.over_budget.clone(),
        );
        registry.register("pins_dropped", "Pins that a checkpoint had no room for", self.pins_dropped.clone());
        registry.register("truncations", "Requests that a server was found to have cut", self.truncations.clone());
        registry.register("wait_seconds", "Time that requests waited for a summary", self.waits.clone());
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
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }
}

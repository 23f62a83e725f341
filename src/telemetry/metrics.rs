//! Prometheus metrics. Every label has a small, fixed set of values, apart from the configured upstreams' names.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Event, EventRecord, Gauges, Totals, name, writer};
use crate::compact::Caches;
use crate::exchange::Decision;

type Counters = Family<Vec<(&'static str, String)>, Counter<u64, AtomicU64>>;

pub(super) struct Metrics {
    requests: Counters,
    compactions: Counters,
    recoveries: Counters,
    summary_tokens: Counters,
    summary_rejections: Counters,
    recalls: Counters,
    interruptions: Counters,
    recalled_tokens: Counter,
    pins_dropped: Counter,
    truncations: Counter,
    summary_failures: Counter,
    over_budget: Counter,
    waits: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Counters::default(),
            compactions: Counters::default(),
            recoveries: Counters::default(),
            summary_tokens: Counters::default(),
            summary_rejections: Counters::default(),
            recalls: Counters::default(),
            interruptions: Counters::default(),
            recalled_tokens: Counter::default(),
            pins_dropped: Counter::default(),
            truncations: Counter::default(),
            summary_failures: Counter::default(),
            over_budget: Counter::default(),
            waits: Histogram::new(exponential_buckets(0.25, 2.0, 10)),
        }
    }
}

impl Metrics {
    pub(super) fn count(&self, record: &EventRecord) {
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
            Event::SummaryEnded { cost, .. } => {
                for (kind, tokens) in
                    [("input", cost.input_tokens), ("cached", cost.cached_tokens), ("output", cost.output_tokens)]
                {
                    self.summary_tokens.get_or_create(&vec![("kind", kind.into())]).inc_by(tokens);
                }
            }
            Event::Decision(Decision::CompactionComplete { reason, digest, .. }) => {
                self.compactions.get_or_create(&vec![("reason", name(reason)), ("digest", digest.to_string())]).inc();
            }
            Event::Decision(Decision::Recovery { evidence, remedy, .. }) => {
                self.recoveries.get_or_create(&vec![("evidence", name(evidence)), ("remedy", name(remedy))]).inc();
            }
            Event::Decision(Decision::CompactionFailed { .. }) => drop(self.summary_failures.inc()),
            Event::Decision(Decision::OverBudget { .. }) => drop(self.over_budget.inc()),
            Event::Recall { kind, tokens, .. } => {
                self.recalls.get_or_create(&vec![("kind", name(kind))]).inc();
                self.recalled_tokens.inc_by(*tokens);
            }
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

    pub(super) fn encode(&self, gauges: &Gauges, caches: &Caches, totals: &Totals, dropped: u64) -> String {
        let mut registry = Registry::with_prefix("plimsoll");
        for (name, help, counters) in [
            ("requests", "Requests answered", &self.requests),
            ("compactions", "Checkpoints made", &self.compactions),
            ("recoveries", "Decisions about a provider's error", &self.recoveries),
            ("summary_tokens", "Usage of summary calls", &self.summary_tokens),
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
        registry.register("recalled_tokens", "Tokens of those recalls", self.recalled_tokens.clone());
        registry.register("pins_dropped", "Pins that a checkpoint had no room for", self.pins_dropped.clone());
        registry.register("truncations", "Requests that a server was found to have cut", self.truncations.clone());
        registry.register("wait_seconds", "Time that requests waited for a summary", self.waits.clone());
        for (name, help, value) in [
            ("received_tokens", "Input tokens as agents sent them", totals.tokens_received),
            ("sent_tokens", "Input tokens as providers got them", totals.tokens_sent),
            ("store_failures", "Calls to the store that failed", gauges.store_failures),
            ("dropped_events", "Events that did not fit into the queue", dropped),
            ("dropped_log_lines", "Log lines that were not read in time", writer::dropped_lines()),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        for (name, help, value) in [
            (
                "net_saved_tokens",
                "Modelled cost saved, net of summaries and cache breaks",
                totals.cost_without - totals.cost_with,
            ),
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

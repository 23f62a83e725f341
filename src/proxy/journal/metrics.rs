//! Prometheus metrics. Every label has a small, fixed set of values, apart from the configured upstreams' names.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Entry, Happening, Readings, Totals, name};
use crate::exchange::Note;

type Counters = Family<Vec<(&'static str, String)>, Counter<u64, AtomicU64>>;

pub(super) struct Metrics {
    requests: Counters,
    compactions: Counters,
    recoveries: Counters,
    summary_tokens: Counters,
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
            summary_failures: Counter::default(),
            over_budget: Counter::default(),
            waits: Histogram::new(exponential_buckets(0.25, 2.0, 10)),
        }
    }
}

impl Metrics {
    pub(super) fn count(&self, entry: &Entry) {
        let request = |action: &str, status: &u16| {
            let upstream = entry.about.upstream.clone();
            let labels = vec![("upstream", upstream), ("action", action.into()), ("status", status.to_string())];
            self.requests.get_or_create(&labels).inc();
        };
        match &entry.what {
            Happening::Request(turn) => {
                request(turn.action.name(), &turn.status);
                if turn.waited_ms > 0 {
                    self.waits.observe(turn.waited_ms as f64 / 1000.0);
                }
            }
            Happening::Bypass { status, .. } => request("bypass", status),
            Happening::Refused { status, .. } => request("refused", status),
            Happening::SummaryEnded { cost, .. } => {
                for (kind, tokens) in
                    [("input", cost.input_tokens), ("cached", cost.cached_tokens), ("output", cost.output_tokens)]
                {
                    self.summary_tokens.get_or_create(&vec![("kind", kind.into())]).inc_by(tokens);
                }
            }
            Happening::Note(Note::CompactionComplete { reason, digest, .. }) => {
                self.compactions.get_or_create(&vec![("reason", name(reason)), ("digest", digest.to_string())]).inc();
            }
            Happening::Note(Note::Recovery { evidence, remedy, .. }) => {
                self.recoveries.get_or_create(&vec![("evidence", name(evidence)), ("remedy", name(remedy))]).inc();
            }
            Happening::Note(Note::CompactionFailed { .. }) => drop(self.summary_failures.inc()),
            Happening::Note(Note::OverBudget { .. }) => drop(self.over_budget.inc()),
            _ => {}
        }
    }

    pub(super) fn encode(&self, readings: &Readings, totals: &Totals, dropped: u64) -> String {
        let mut registry = Registry::with_prefix("plimsoll");
        for (name, help, counters) in [
            ("requests", "Requests answered", &self.requests),
            ("compactions", "Checkpoints made", &self.compactions),
            ("recoveries", "Decisions about a provider's error", &self.recoveries),
            ("summary_tokens", "Usage of summary calls", &self.summary_tokens),
        ] {
            registry.register(name, help, counters.clone());
        }
        registry.register("summary_failures", "Summary jobs that brought no summary", self.summary_failures.clone());
        registry.register(
            "over_budget",
            "Requests that could not be brought under the hard line",
            self.over_budget.clone(),
        );
        registry.register("wait_seconds", "Time that requests waited for a summary", self.waits.clone());
        for (name, help, value) in [
            ("received_tokens", "Input tokens as agents sent them", totals.tokens_received),
            ("sent_tokens", "Input tokens as providers got them", totals.tokens_sent),
            ("store_failures", "Calls to the store that failed", readings.store_failures),
            ("dropped_events", "Events that did not fit into the journal's queue", dropped),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        for (name, help, value) in [
            (
                "net_saved_tokens",
                "Modelled cost saved, net of summaries and cache breaks",
                totals.cost_without - totals.cost_with,
            ),
            ("requests_in_flight", "Requests whose reply has not ended", readings.requests_in_flight as f64),
            ("buffered_bytes", "Request bodies in memory", readings.buffered_bytes as f64),
            ("summary_jobs", "Summary jobs under way", readings.summary_jobs as f64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }
}

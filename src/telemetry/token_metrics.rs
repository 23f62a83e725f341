//! The metrics for tokens, by model. Clients choose the names, so only so many get a label of their own.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Event, Totals};

const MAX_MODELS: usize = 50;
const OTHER: &str = "other";

pub(super) type Counters = Family<Vec<(&'static str, String)>, Counter<u64, AtomicU64>>;

#[derive(Default)]
pub(super) struct TokenMetrics {
    received: Counters,
    sent: Counters,
    summaries: Counters,
    recalled: Counters,
    saved: Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>,
    models: Mutex<HashSet<String>>,
}

impl TokenMetrics {
    /// A request that failed adds no tokens, so a mistyped name takes no label.
    pub fn count(&self, model: &str, event: &Event, added: &Totals) {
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
                    self.summaries.get_or_create(&[vec![("kind", kind.into())], labels()].concat()).inc_by(tokens);
                }
            }
            _ => {}
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counters) in [
            ("received_tokens", "Input tokens as agents sent them", &self.received),
            ("sent_tokens", "Input tokens as providers got them", &self.sent),
            ("summary_tokens", "Usage of summary calls", &self.summaries),
            ("recalled_tokens", "Tokens of recalls", &self.recalled),
        ] {
            registry.register(name, help, counters.clone());
        }
        let help = "Modelled cost saved, net of summaries and cache breaks";
        registry.register("net_saved_tokens", help, self.saved.clone());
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

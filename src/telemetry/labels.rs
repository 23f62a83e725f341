//! What every event and span of one request is about.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;

use super::{Event, EventLabels, Interruption, Span};
use crate::dialect::{Dialect, Endpoint, Purpose};
use crate::history::ChainHash;

/// If the user has had the conversation deleted since its request arrived, nothing of an event is kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    pub upstream: String,
    pub model: String,
    pub conversation: Option<ChainHash>,
    pub arrived_ms: i64,
    /// That of the request, or of the summary job.
    pub span: Span,
}

impl From<Labels> for EventLabels {
    fn from(Labels { upstream, model, conversation, .. }: Labels) -> Self {
        Self { upstream, model, conversation }
    }
}

impl Labels {
    /// A model's name is cut to this length in logs.
    pub const MAX_NAME: usize = 120;

    /// The span for one call to the model, on behalf of this request or job.
    pub fn call(&self, endpoint: &Endpoint, host: &str) -> Span {
        let span = self.span.child(SpanKind::Client, String::new);
        self.describe(&span, endpoint);
        span.with(|span| span.set_attribute(KeyValue::new("server.address", host.to_owned())));
        span
    }

    /// Names the span after what is asked of which model.
    pub fn describe(&self, span: &Span, endpoint: &Endpoint) {
        span.with(|span| {
            let operation = match (endpoint.purpose, endpoint.dialect) {
                (Purpose::Count, _) => "count_tokens",
                (_, Dialect::Gemini | Dialect::Interactions) => "generate_content",
                _ => "chat",
            };
            // The conventions have it name the kind of API, where the server behind that is not known.
            let provider = match endpoint.dialect {
                Dialect::Chat | Dialect::Responses => "openai",
                Dialect::Anthropic => "anthropic",
                Dialect::Gemini | Dialect::Interactions => "gcp.gemini",
                Dialect::Converse => "aws.bedrock",
                Dialect::Ollama => "ollama",
            };
            span.update_name(format!("{operation} {}", self.model));
            span.set_attributes([
                KeyValue::new("gen_ai.operation.name", operation),
                KeyValue::new("gen_ai.provider.name", provider),
                KeyValue::new("gen_ai.request.model", self.model.clone()),
                KeyValue::new("plimsoll.upstream", self.upstream.clone()),
            ]);
            span.set_attributes(self.conversation.map(|id| KeyValue::new("gen_ai.conversation.id", id.short())));
        });
    }

    pub fn interrupted(&self, outcome: Interruption) -> Event {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Event::Interrupted { outcome, ms: now.saturating_sub(self.arrived_ms as u64) }
    }
}

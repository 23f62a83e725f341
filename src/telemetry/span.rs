//! Spans, named by OpenTelemetry's GenAI conventions. They hold no text of a conversation.
//!
//! Only a call to a model has `gen_ai.usage`, so that a sum over a trace counts nothing twice.

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, SpanRef, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::traces::TRACER;
use super::{Event, Interruption, name};
use crate::dialect::Reply;
use crate::exchange::Decision;

/// Empty while traces are off. It ends with the event that ends its work, or else with its last copy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Span(Option<Context>);

impl Span {
    /// For a request that has arrived, within the trace that its headers name.
    pub fn request(method: &http::Method, headers: &HeaderMap) -> Self {
        let parent = TRACER.get().map(|_| TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
        let span = Self(parent).child(SpanKind::Server, || method.to_string());
        span.with(|span| span.set_attribute(KeyValue::new("http.request.method", method.to_string())));
        span
    }

    pub fn wait(&self) -> Self {
        self.child(SpanKind::Internal, || "wait_for_summary".into())
    }

    pub fn summary(&self, model: &str) -> Self {
        self.child(SpanKind::Internal, || format!("summarize {model}"))
    }

    /// Makes it the parent of whatever the upstream traces.
    pub fn pass_on(&self, headers: &mut HeaderMap) {
        if let Some(context) = &self.0 {
            TraceContextPropagator::new().inject_context(context, &mut HeaderInjector(headers));
        }
    }

    pub fn trace_id(&self) -> Option<String> {
        self.0.as_ref().map(|context| context.span().span_context().trace_id().to_string())
    }

    /// Ends a call that got a reply.
    pub fn answered(&self, status: u16, reply: Option<&Reply>) {
        self.with(|span| {
            if let Some((input, reply)) = reply.and_then(|reply| Some((reply.input_tokens?, reply))) {
                span.set_attributes([
                    number("gen_ai.usage.input_tokens", input),
                    number("gen_ai.usage.cache_read.input_tokens", reply.cached_tokens),
                    number("gen_ai.usage.output_tokens", reply.output_tokens),
                ]);
            }
            if status < 400 && reply.is_some_and(|reply| reply.error.is_some()) {
                fail(&span, "error_in_reply".into());
            }
            end(&span, status);
        });
    }

    /// Ends a call that got none.
    pub fn unanswered(&self) {
        self.with(|span| {
            fail(&span, "no_reply".into());
            span.end();
        });
    }

    pub(super) fn note(&self, event: &Event) {
        self.with(|span| match event {
            Event::Request(request) => {
                span.set_attributes([
                    KeyValue::new("plimsoll.action", request.action.name()),
                    number("plimsoll.attempts", request.attempts.into()),
                    number("plimsoll.tokens_received", request.tokens_received),
                    number("plimsoll.tokens_sent", request.tokens_sent),
                ]);
                span.set_attributes(request.window.map(|window| number("plimsoll.window", window)));
                end(&span, request.status);
            }
            Event::Bypass { status, .. } => {
                span.set_attribute(KeyValue::new("plimsoll.action", "bypass"));
                end(&span, *status);
            }
            Event::Refused { status, .. } => end(&span, *status),
            Event::Interrupted { outcome, .. } => {
                fail(&span, name(outcome));
                span.end();
            }
            Event::Decision(Decision::CompactionStarted { reason, .. }) => {
                span.set_attribute(KeyValue::new("plimsoll.reason", name(reason)));
            }
            Event::Decision(Decision::CompactionFailed { .. }) => fail(&span, "compaction_failed".into()),
            _ => {}
        });
    }

    /// Says that the reply broke off, ahead of the event that ends the span.
    pub(super) fn note_interruption(&self, outcome: Interruption) {
        self.with(|span| fail(&span, name(&outcome)));
    }

    pub(super) fn child(&self, kind: SpanKind, name: impl FnOnce() -> String) -> Self {
        Self(self.0.as_ref().zip(TRACER.get()).map(|(parent, tracer)| {
            Context::new().with_span(tracer.span_builder(name()).with_kind(kind).start_with_context(tracer, parent))
        }))
    }

    pub(super) fn with(&self, change: impl FnOnce(SpanRef<'_>)) {
        if let Some(context) = &self.0 {
            change(context.span());
        }
    }
}

fn number(key: &'static str, value: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(value).unwrap_or(i64::MAX))
}

fn fail(span: &SpanRef<'_>, kind: String) {
    span.set_attribute(KeyValue::new("error.type", kind));
    span.set_status(Status::error(""));
}

fn end(span: &SpanRef<'_>, status: u16) {
    span.set_attribute(number("http.response.status_code", status.into()));
    if status >= 400 {
        fail(span, status.to_string());
    }
    span.end();
}

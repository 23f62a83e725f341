//! Writes replies and errors in each API's format.

mod anthropic;
mod chat;
pub(super) mod errors;
mod gemini;
mod ollama;
mod responses;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Api, Reply, Request};

/// An HTTP reply, in the pieces in which it is sent.
pub(super) struct EncodedReply {
    pub status: u16,
    pub content_type: &'static str,
    pub chunks: Vec<Bytes>,
}

/// The tokens to report. `cached` is a part of `input`.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

impl EncodedReply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, content_type: "application/json", chunks: vec![body.to_string().into()] }
    }

    fn stream(content_type: &'static str, chunks: impl IntoIterator<Item = String>) -> Self {
        Self { status: 200, content_type, chunks: chunks.into_iter().map(Bytes::from).collect() }
    }

    /// Server-sent events, each named after its `type`.
    fn named_events(events: &[Value]) -> Self {
        let name = |event: &Value| event["type"].as_str().unwrap_or_default().to_owned();
        Self::stream(EVENT_STREAM, events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", name(event))))
    }
}

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    match request.api {
        Api::Chat => chat::answer(request, reply, usage),
        Api::Responses => responses::answer(request, reply, usage),
        Api::Anthropic => anthropic::answer(request, reply, usage),
        Api::Gemini => gemini::answer(request, reply, usage),
        Api::Ollama => ollama::answer(request, reply, usage),
    }
}

pub(super) fn token_count(api: Api, tokens: u64) -> EncodedReply {
    let body = match api {
        Api::Gemini => json!({"totalTokens": tokens}),
        Api::Responses => json!({"object": "response.input_tokens", "input_tokens": tokens}),
        _ => json!({"input_tokens": tokens}),
    };
    EncodedReply::json(200, &body)
}

/// Splits text into a few deltas, so that a reader has to join them.
fn deltas(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    chars.chunks(chars.len().div_ceil(MAX_DELTAS).max(MIN_DELTA_CHARS)).map(String::from_iter).collect()
}

/// Enough deltas to test joining, and few enough to keep long streams cheap.
const MAX_DELTAS: usize = 4;
/// Real deltas hold a word or two, not single characters.
const MIN_DELTA_CHARS: usize = 8;
pub(super) const EVENT_STREAM: &str = "text/event-stream";
/// The time of every reply, in seconds since 1970.
const CREATED: u64 = 1_790_000_000;

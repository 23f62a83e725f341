//! Reads a reply alongside its way to the agent. What it cannot read, it ignores.

use std::num::NonZeroUsize;
use std::time::Duration;

use aws_smithy_eventstream::frame::MessageFrameDecoder;
use sse_core::{SseDecoder, SseEvent};

use super::held::Response;
use super::{Dialect, bedrock};
use crate::history::{Json, Object, looks_random};
use crate::text::{Pattern, pattern};

/// The most that is buffered of one event, or of a reply that is not streamed.
const MAX_EVENT: usize = 16 << 20;
/// The most text that is kept of a reply.
const MAX_TEXT: usize = 1 << 20;

/// The id of a call may come after those of the reply, its reasoning and its message.
const MAX_ISSUED: usize = 6;

/// What a reply has shown so far.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// All input tokens, cached ones included.
    pub input_tokens: Option<u64>,
    /// The part of the input that was read from the prompt cache.
    pub cached_tokens: u64,
    /// The part of the input that was written to the prompt cache.
    pub written_tokens: u64,
    pub output_tokens: u64,
    /// The provider ran tools, or cut or compacted the input, so the usage does not measure the request.
    pub altered: bool,
    /// The model has produced something: text, thinking or a call.
    pub has_output: bool,
    pub calls_tools: bool,
    pub stop: Option<Stop>,
    /// The JSON of an error that came in place of a reply, or inside it.
    pub error: Option<String>,
    /// The reply's text, if it is being kept.
    pub text: Option<String>,
    /// The ids and signatures that came with its first call. A history that holds one has had this reply.
    pub issued: Vec<String>,
    /// The provider says that it does not store the reply, as under zero data retention.
    pub is_unstored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Finished,
    /// Ran into the output limit, or into the window without saying so.
    Length,
    WindowFull,
    /// Refused, filtered, paused, or anything else that is not a finished answer.
    Other,
}

impl Reply {
    pub(super) fn add_text(&mut self, text: Json<'_>) {
        self.note_output(text);
        if let Some(kept) = self.text.as_mut().filter(|kept| kept.len() < MAX_TEXT) {
            kept.push_str(&text.text());
        }
    }

    /// Notes output that is not text, unless it is empty.
    pub(super) fn note_output(&mut self, value: Json<'_>) -> bool {
        let filled = !matches!(value.raw(), "null" | r#""""# | "[]" | "{}");
        self.has_output |= filled;
        filled
    }

    /// Records why the reply ended. A refusal stands, whatever reason follows it.
    pub(super) fn stopped(&mut self, reason: &str) {
        if reason.is_empty() || self.stop == Some(Stop::Other) {
            return;
        }
        self.stop = Some(match reason.to_ascii_lowercase().as_str() {
            "stop" | "end_turn" | "stop_sequence" | "completed" | "eos" | "tool_calls" | "tool_use" => Stop::Finished,
            "length" | "max_tokens" | "max_output_tokens" | "continuation" => Stop::Length,
            "model_context_window_exceeded" | "model_length" => Stop::WindowFull,
            _ => Stop::Other,
        });
    }
}

/// How long a reply took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timings {
    /// For the part of the prompt that was not cached.
    pub reading: Duration,
    pub writing: Duration,
}

impl Timings {
    /// As llama.cpp and Ollama state them.
    fn stated_in(event: &Object<'_>) -> Option<Self> {
        let milliseconds = |json: Json<'_>| Duration::try_from_secs_f64(json.raw().parse::<f64>().ok()? / 1e3).ok();
        let nanoseconds = |key| event.get(key).number().map(Duration::from_nanos);
        let (reading, writing) = match event.get("timings").present() {
            Some(timings) => (milliseconds(timings.get("prompt_ms")), milliseconds(timings.get("predicted_ms"))),
            None => (nanoseconds("prompt_eval_duration"), nanoseconds("eval_duration")),
        };
        Some(Self { reading: reading.unwrap_or_default(), writing: writing? })
    }
}

/// How a reply's bytes divide into events.
enum Framing {
    Events(SseDecoder),
    /// Bedrock's frames.
    Binary(MessageFrameDecoder),
    /// The same, after one that could not be read.
    Damaged,
    /// JSON objects one after another: in lines, or in an array that is written as it grows.
    Sequence,
    Whole,
}

pub struct ReplyReader {
    dialect: Dialect,
    framing: Framing,
    pending: Vec<u8>,
    pub reply: Reply,
    pub(crate) timings: Option<Timings>,
    /// The reply as its provider holds it, if that is being kept.
    pub(crate) response: Option<Response>,
}

impl ReplyReader {
    /// A reader for a reply of this content type.
    pub fn new(dialect: Dialect, content_type: &str) -> Self {
        // The Codex backend streams without naming a content type.
        let has_events =
            content_type.contains("event-stream") || (dialect == Dialect::Responses && content_type.is_empty());
        let framing = match dialect {
            _ if content_type.contains(bedrock::STREAM_TYPE) => Framing::Binary(MessageFrameDecoder::new()),
            _ if has_events => {
                Framing::Events(SseDecoder::with_limit(NonZeroUsize::new(MAX_EVENT).unwrap_or(NonZeroUsize::MIN)))
            }
            Dialect::Gemini | Dialect::Ollama => Framing::Sequence,
            _ => Framing::Whole,
        };
        Self { dialect, framing, pending: Vec::new(), reply: Reply::default(), timings: None, response: None }
    }

    /// Also keeps the reply's text.
    pub fn keeping_text(mut self) -> Self {
        self.reply.text = Some(String::new());
        self
    }

    pub(crate) fn is_stream(&self) -> bool {
        !matches!(self.framing, Framing::Whole)
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        match &mut self.framing {
            Framing::Events(_) => {
                while let Framing::Events(decoder) = &mut self.framing
                    && let Some(event) = decoder.next(&mut bytes)
                {
                    match event {
                        Ok(SseEvent::Message(message)) if message.event == "error" => {
                            self.reply.error.get_or_insert(message.data);
                        }
                        Ok(SseEvent::Message(message)) => self.observe(Json::parse(message.data.as_bytes())),
                        _ => {}
                    }
                }
            }
            Framing::Binary(decoder) if self.pending.len() < MAX_EVENT => {
                self.pending.extend_from_slice(bytes);
                match bedrock::take_events(decoder, &mut self.pending) {
                    Some(events) => events.iter().for_each(|event| self.observe(Json::parse(event))),
                    None => self.framing = Framing::Damaged,
                }
            }
            Framing::Sequence | Framing::Whole if self.pending.len() < MAX_EVENT => {
                self.pending.extend_from_slice(bytes);
                if self.is_stream() && bytes.contains(&b'}') {
                    self.drain();
                }
            }
            _ => {}
        }
    }

    /// Call when the body has ended.
    pub fn finish(&mut self) {
        match self.framing {
            Framing::Events(_) => self.push(b"\n\n"),
            Framing::Sequence | Framing::Whole => self.drain(),
            Framing::Binary(_) | Framing::Damaged => {}
        }
    }

    fn drain(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_slice();
        while let Some(object) = rest.iter().position(|byte| *byte == b'{').and_then(|at| rest.get(at..)) {
            let Some(event) = Json::first(object) else { break };
            self.observe(Some(event));
            rest = object.get(event.raw().len()..).unwrap_or_default();
        }
        let done = pending.len() - rest.len();
        pending.drain(..done);
        self.pending = pending;
    }

    fn observe(&mut self, event: Option<Json<'_>>) {
        let Some(event) = event else { return };
        let fields = event.object();
        let kind = fields.any(&["type", "object"]).text();
        if fields.has("error") || kind == "error" || kind == "response.failed" {
            self.reply.error.get_or_insert_with(|| event.raw().to_owned());
        } else {
            self.dialect.wire().observe(&fields, &mut self.reply);
            self.response.iter_mut().for_each(|response| response.observe(self.dialect, &fields));
            if self.reply.calls_tools && self.reply.issued.is_empty() {
                self.reply.issued = issued_in(event);
            }
        }
        self.timings = self.reply.stop.and_then(|_| Timings::stated_in(&fields)).or(self.timings);
    }
}

fn issued_in(event: Json<'_>) -> Vec<String> {
    static ID: Pattern = pattern!(r#"(?-u)"(?:id|call_id|toolUseId|thoughtSignature)"\s*:\s*"([\w+/=.:-]{16,64})"#);
    ID.all(event.raw()).into_iter().filter(|id| looks_random(id)).take(MAX_ISSUED).map(str::to_owned).collect()
}

//! The record of what the provider received and sent.

use std::collections::VecDeque;

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde_json::Value;

use super::encoding::decompress;
use crate::sim::{Api, Invalid, json};

/// One request for a model.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its position among all calls, from 0.
    pub number: usize,
    pub path: String,
    pub headers: HeaderMap,
    /// The body as it arrived, still compressed. Empty if bodies are not kept.
    pub body: Bytes,
    /// The API that the path names.
    pub api: Api,
    /// Whether it carried `x-plimsoll-purpose: summary`.
    pub summary: bool,
    /// Whether it carried `x-plimsoll-purpose: warm`.
    pub warms: bool,
    /// The size of the whole input, before any truncation.
    pub input_tokens: u64,
    /// How much of the input was read from the prompt cache.
    pub cached_tokens: u64,
    /// The size of the model's reply.
    pub output_tokens: u64,
    /// Whether it begins with the last accepted request that was no summary call. True if there was none.
    pub extends_previous: bool,
    pub outcome: Outcome,
    /// The reply's status, or 0 while none was sent.
    pub status: u16,
    /// The bytes of the reply's body that were sent. It is set when the call finishes.
    pub reply: Bytes,
    /// Whether the reply has ended, in any way.
    pub finished: bool,
    /// Whether the client left before the reply ended.
    pub hung_up: bool,
}

/// What the provider made of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was accepted whole.
    Answered,
    /// It did not fit the window.
    Overflow,
    /// It was over the byte limit.
    TooLarge,
    /// It broke a rule.
    Invalid(Invalid),
    /// It met a scripted fault, or a summary scripted to fail.
    Fault,
    /// Ollama answered after silently cutting the input.
    Truncated {
        /// How many messages it dropped.
        dropped: usize,
        /// The input tokens that it reported.
        kept_tokens: u64,
    },
}

/// A request that was not for a model.
#[derive(Clone, Debug)]
pub struct OtherCall {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    /// The body as it arrived. Empty if bodies are not kept.
    pub body: Bytes,
    pub status: u16,
}

impl Call {
    /// The decompressed body as JSON, or `Null` if it was not kept or does not parse.
    pub fn json(&self) -> Value {
        let body = decompress(&self.headers, &self.body).ok();
        body.and_then(|body| json::parse(&body).ok()).unwrap_or_default()
    }

    /// The decompressed body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&decompress(&self.headers, &self.body).unwrap_or_default()).into_owned()
    }
}

#[derive(Default)]
pub(super) struct Log {
    pub calls: VecDeque<Call>,
    pub others: VecDeque<OtherCall>,
    bytes_kept: usize,
}

impl Log {
    /// Numbers and records a call.
    pub fn push(&mut self, mut call: Call) -> usize {
        let number = self.calls.back().map_or(0, |last| last.number + 1);
        call.number = number;
        call.body = self.keep(call.body);
        push_bounded(&mut self.calls, call);
        number
    }

    pub fn push_other(&mut self, mut call: OtherCall) {
        call.body = self.keep(call.body);
        push_bounded(&mut self.others, call);
    }

    pub fn begin(&mut self, number: usize, status: u16) {
        if let Some(call) = self.call_mut(number) {
            call.status = status;
        }
    }

    pub fn finish(&mut self, number: usize, reply: Bytes, hung_up: bool) {
        let reply = self.keep(reply);
        if let Some(call) = self.call_mut(number) {
            (call.reply, call.finished, call.hung_up) = (reply, true, hung_up);
        }
    }

    fn call_mut(&mut self, number: usize) -> Option<&mut Call> {
        let index = number.checked_sub(self.calls.front()?.number)?;
        self.calls.get_mut(index)
    }

    /// Returns the bytes while the log has room for them, and nothing after.
    fn keep(&mut self, bytes: Bytes) -> Bytes {
        self.bytes_kept = self.bytes_kept.saturating_add(bytes.len());
        if self.bytes_kept <= MAX_BYTES { bytes } else { Bytes::new() }
    }
}

fn push_bounded<T>(log: &mut VecDeque<T>, entry: T) {
    if log.len() == MAX_CALLS {
        log.pop_front();
    }
    log.push_back(entry);
}

const MAX_CALLS: usize = 100_000;
const MAX_BYTES: usize = 2 << 30;

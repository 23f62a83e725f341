//! A saved conversation, whichever program has saved it.

use std::collections::HashSet;
use std::time::SystemTime;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::dialect::Dialect;

/// No model has read more, so a larger figure is no usage.
const MAX_USAGE: u64 = 10_000_000;
/// No agent's system prompt and tools are larger. Where more is missing, they are taken to have the second size.
const MAX_PROMPT: u64 = 64_000;
const USUAL_PROMPT: u64 = 28_000;

pub struct Transcript {
    pub format: Format,
    /// The dialect of its items.
    pub dialect: Dialect,
    /// The dialect in which the conversation was held, which differs where an agent saves a form of its own.
    pub held_in: Dialect,
    /// The last model that the file names.
    pub model: Option<String>,
    /// What was repaired or left out: at most one line for each kind of flaw.
    pub warnings: Vec<String>,
    /// What a request has beside its history, as far as the file tells.
    pub(crate) fields: Value,
    pub(crate) entries: Vec<Entry>,
    /// The texts in the user's role that the file marks as the agent program's.
    pub(crate) programs_texts: HashSet<String>,
}

/// One item of the history.
pub(crate) struct Entry {
    pub item: Value,
    pub time: Option<SystemTime>,
    /// If a reply begins with it, what the provider reported for the request.
    pub usage: Option<Usage>,
}

/// The input of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub tokens: u64,
    /// The parts of it that were read from the prompt cache, and written to it for an hour.
    pub cached: u64,
    pub written_for_an_hour: u64,
}

impl Usage {
    /// The sum of `counts` is the whole input.
    pub(super) fn of(counts: &[&Value], cached: &Value) -> Self {
        let tokens = counts.iter().filter_map(|count| count.as_u64()).fold(0, u64::saturating_add);
        Self { tokens, cached: cached.as_u64().unwrap_or(0).min(tokens), written_for_an_hour: 0 }
    }
}

/// The tokens of a first request that its transcript does not hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Missing {
    /// The system prompt and the tools.
    pub prompt: u64,
    /// The turns before the transcript's first, if that starts in the middle of a conversation.
    pub history: u64,
}

impl Missing {
    pub fn of(tokens: u64) -> Self {
        let prompt = if tokens > MAX_PROMPT { USUAL_PROMPT } else { tokens };
        Self { prompt, history: tokens - prompt }
    }
}

/// A kind of saved conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The JSON body of a request.
    Request,
    ClaudeCode,
    Codex,
    GeminiCli,
    OpenCode,
    Pi,
}

impl Transcript {
    pub(super) fn new(format: Format, dialect: Dialect) -> Self {
        Self {
            format,
            dialect,
            held_in: dialect,
            model: None,
            warnings: Vec::new(),
            fields: json!({}),
            entries: Vec::new(),
            programs_texts: HashSet::new(),
        }
    }

    /// The request that would follow the last item.
    pub fn request(&self) -> Bytes {
        self.request_before(self.entries.len())
    }

    /// The first request for which the file reports usage, and that usage.
    pub fn first_measured(&self) -> Option<(Bytes, u64)> {
        let mut entries = self.entries.iter().enumerate().skip(1);
        entries.find_map(|(index, entry)| entry.usage.map(|usage| (self.request_before(index), usage.tokens)))
    }

    /// What the provider reported for each request, oldest first.
    pub fn usage(&self) -> Vec<Usage> {
        self.entries.iter().filter_map(|entry| entry.usage).collect()
    }

    pub(super) fn push(&mut self, item: Value, time: Option<SystemTime>) {
        self.entries.push(Entry { item, time, usage: None });
    }

    /// For the reply that begins with the entry at `index`.
    pub(super) fn note_usage(&mut self, index: usize, usage: Usage) {
        if let Some(entry) = self.entries.get_mut(index).filter(|_| (1..MAX_USAGE).contains(&usage.tokens)) {
            entry.usage.get_or_insert(usage);
        }
    }

    pub(super) fn push_reply(&mut self, item: Value, time: Option<SystemTime>, usage: Usage) {
        self.push(item, time);
        self.note_usage(self.entries.len() - 1, usage);
    }

    pub(super) fn note_model(&mut self, name: &str) {
        if !name.is_empty() {
            self.model = Some(name.to_owned());
        }
    }

    fn request_before(&self, end: usize) -> Bytes {
        let mut body = self.fields.clone();
        body[self.dialect.wire().keys().history] = self.entries.iter().take(end).map(|it| it.item.clone()).collect();
        body.to_string().into()
    }
}

/// A reply as a Chat message. Each call has an id, a name and arguments.
pub(super) fn chat_reply<'a>(text: &str, calls: impl Iterator<Item = (&'a str, &'a str, &'a Value)>) -> Value {
    let spelled = |(id, name, arguments): (&str, &str, &Value)| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
    };
    json!({"role": "assistant", "content": text, "tool_calls": calls.map(spelled).collect::<Value>()})
}

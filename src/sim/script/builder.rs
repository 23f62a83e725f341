//! Turns a saved history, whatever its flaws, into a valid script.

use std::collections::HashSet;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::Script;
use crate::sim::json::{self, Lenient};
use crate::sim::{Api, Conversation, Input, Step, Tool, Turn, ids};

/// Takes a history's parts in order.
#[derive(Default)]
pub(super) struct Builder {
    conversation: Conversation,
    /// User messages that the next turn answers.
    user: Vec<String>,
    /// The last turn's calls that lack a result: the id in the file, and the index.
    open: Vec<(String, usize)>,
    ids: HashSet<String>,
    interrupted: usize,
    orphans: usize,
    /// The time of the row that is being read, of the last user message and of the last result.
    now: Option<SystemTime>,
    user_time: Option<SystemTime>,
    result_time: Option<SystemTime>,
    /// When each turn's request was sent, which is when the last of its input was there.
    times: Vec<Option<SystemTime>>,
    measured: Vec<(usize, u64)>,
    /// That of the reply which is about to begin.
    usage: Option<u64>,
}

impl Builder {
    /// The parts that follow are of an item with this time, which begins a reply if it has `usage`.
    pub fn begin_item(&mut self, time: Option<SystemTime>, usage: Option<u64>) {
        self.now = time;
        self.usage = usage.or(self.usage);
    }

    /// Joins the system prompt at the start, and later the message before it.
    pub fn system(&mut self, text: &str) {
        if self.conversation.turns.is_empty() {
            append(&mut self.conversation.system, text);
        } else {
            self.injected(text);
        }
    }

    pub fn user(&mut self, text: &str) {
        if text.trim_start().starts_with("<system-reminder>") {
            self.injected(text);
        } else if !text.trim().is_empty() {
            self.user_time = self.now;
            self.user.push(text.to_owned());
        }
    }

    pub fn assistant(&mut self, text: &str) {
        if !text.trim().is_empty() {
            append(&mut self.reply().text, text);
        }
    }

    pub fn call(&mut self, id: &str, name: &str, input: Input) {
        let portable = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let mut unique: String = id.chars().filter(|&c| portable(c)).take(64).collect();
        let mut rng = fastrand::Rng::with_seed(self.ids.len() as u64);
        while unique.is_empty() || !self.ids.insert(unique.clone()) {
            unique = ids::random(&mut rng, "call_");
        }
        let calls = &mut self.reply().calls;
        calls.push(Step { id: unique, name: name.to_owned(), input, result: INTERRUPTED.into(), failed: false });
        let index = calls.len() - 1;
        self.open.push((id.to_owned(), index));
    }

    /// Answers the call with this id, or the first open call where either has no id.
    pub fn result(&mut self, id: &str, text: String, failed: bool) {
        self.result_time = self.result_time.max(self.now);
        let found = self.open.iter().position(|(open, _)| open == id || id.is_empty() || open.is_empty());
        match (found, self.conversation.turns.last_mut()) {
            (Some(found), Some(turn)) => {
                let step = &mut turn.calls[self.open.remove(found).1];
                (step.result, step.failed) = (text, failed);
            }
            _ => self.orphans += 1,
        }
    }

    /// Adds tool definitions in any API's shape.
    pub fn tools(&mut self, tools: &Value) {
        for tool in tools.items() {
            let tool = tool.get("function").unwrap_or(tool);
            if tool.has("tools") || tool.has("functionDeclarations") {
                self.tools(&tool["tools"]);
                self.tools(tool.field("functionDeclarations"));
            } else if let Some(name) = tool["name"].as_str() {
                let schema = ["parameters", "inputSchema", "parametersJsonSchema"].iter().find(|key| tool.has(key));
                self.conversation.tools.push(Tool {
                    name: name.to_owned(),
                    description: tool.str("description").to_owned(),
                    parameters: schema.map_or_else(|| json!({"type": "object"}), |key| tool.field(key).clone()),
                });
            }
        }
    }

    /// Closes the script with a reply, so that its last input is sent too, and reports the repairs.
    pub fn finish(mut self, api: Api) -> Script {
        let mut warnings = Vec::new();
        if !self.user.is_empty() || self.last_calls() > 0 {
            self.start_turn().text = "Done.".into();
        }
        if self.interrupted > 0 {
            warnings.push(format!("tool calls with no result, marked as interrupted: {}", self.interrupted));
        }
        if self.orphans > 0 {
            warnings.push(format!("tool results with no call, left out: {}", self.orphans));
        }
        let Conversation { tools, turns, .. } = &mut self.conversation;
        for Step { name, .. } in turns.iter().flat_map(|turn| &turn.calls) {
            if !tools.iter().any(|tool| tool.name == *name) {
                let parameters = json!({"type": "object"});
                tools.push(Tool { name: name.clone(), description: format!("The {name} tool."), parameters });
            }
        }
        Script { conversation: self.conversation, api, times: self.times, measured: self.measured, warnings }
    }

    /// Text that the agent injected. After a tool result it joins that result, so that it costs no turn.
    fn injected(&mut self, text: &str) {
        match self.conversation.turns.last_mut().and_then(|turn| turn.calls.last_mut()) {
            Some(step) if self.user.is_empty() && self.open.is_empty() => append(&mut step.result, text),
            _ if text.trim().is_empty() => {}
            _ => self.user.push(text.to_owned()),
        }
    }

    /// The turn that the assistant's next text or call belongs to.
    fn reply(&mut self) -> &mut Turn {
        match self.conversation.turns.len().checked_sub(1) {
            Some(last) if self.user.is_empty() && self.open.len() == self.last_calls() => {
                &mut self.conversation.turns[last]
            }
            _ => self.start_turn(),
        }
    }

    fn start_turn(&mut self) -> &mut Turn {
        self.interrupted += std::mem::take(&mut self.open).len();
        let mut user = std::mem::take(&mut self.user);
        if user.is_empty() && self.conversation.turns.is_empty() {
            user.push("Begin.".into());
        } else if !user.is_empty() && self.last_calls() > 0 {
            // The strictest servers allow no user message directly after a tool result.
            self.conversation.turns.push(Turn { text: "(Interrupted.)".into(), ..Turn::default() });
            self.times.push(self.result_time.or(self.user_time));
        }
        self.times.push(self.user_time.take().max(self.result_time.take()));
        self.measured.extend(self.usage.take().map(|tokens| (self.conversation.turns.len(), tokens)));
        self.conversation.turns.push_mut(Turn { user, ..Turn::default() })
    }

    fn last_calls(&self) -> usize {
        self.conversation.turns.last().map_or(0, |turn| turn.calls.len())
    }
}

/// Reads arguments given as an object or as JSON text. Other text is a custom tool's input.
pub(super) fn input(arguments: &Value) -> Input {
    match arguments {
        Value::Object(_) => Input::Json(arguments.clone()),
        Value::String(text) if !text.is_empty() => match json::parse(text.as_bytes()) {
            Ok(parsed) if parsed.is_object() => Input::Json(parsed),
            _ => Input::Custom(text.clone()),
        },
        _ => Input::Json(json!({})),
    }
}

fn append(to: &mut String, text: &str) {
    if !to.is_empty() && !text.is_empty() {
        to.push_str("\n\n");
    }
    to.push_str(text);
}

const INTERRUPTED: &str = "The call was interrupted before it returned.";

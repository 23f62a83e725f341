//! Makes up a coding conversation from a seed.

use std::ops::RangeInclusive;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{Conversation, Step, Tool, Turn};
use crate::sim::{Input, ids};

/// The size of a generated conversation.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The number of requests: 40 by default.
    pub turns: usize,
    /// The approximate size of what a read or a command returns, more often small: 200 to 6,000 by default.
    pub result_bytes: RangeInclusive<usize>,
    /// The most calls in one turn: 3 by default. With 0, user and assistant only talk.
    pub max_calls: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self { turns: 40, result_bytes: 200..=6_000, max_calls: 3 }
    }
}

impl Conversation {
    /// A plausible coding task. The same seed and shape give the same conversation.
    pub fn generate(seed: u64, shape: &Shape) -> Self {
        let mut generator = Generator { rng: Rng::with_seed(seed), shape };
        let mut turns: Vec<Turn> = Vec::new();
        for index in 0..shape.turns {
            let user_speaks = turns.last().is_none_or(|turn| turn.calls.is_empty());
            turns.push(generator.turn(index, user_speaks));
        }
        let tools = vec![
            tool("read", "Read a file.", &["path"]),
            tool("edit", "Replace text in a file.", &["path", "old_text", "new_text"]),
            tool("write", "Create or overwrite a file.", &["path", "content"]),
            tool("bash", "Run a shell command.", &["command"]),
        ];
        Self {
            system: "You are a coding agent. Read before you edit, and run the tests after.".into(),
            tools,
            turns,
            ..Self::default()
        }
    }
}

fn tool(name: &str, description: &str, arguments: &[&str]) -> Tool {
    let properties: Map<String, Value> = arguments.iter().map(|&key| (key.into(), json!({"type": "string"}))).collect();
    let parameters = json!({"type": "object", "properties": properties, "required": arguments});
    Tool { name: name.into(), description: description.into(), parameters }
}

struct Generator<'a> {
    rng: Rng,
    shape: &'a Shape,
}

impl Generator<'_> {
    fn turn(&mut self, index: usize, user_speaks: bool) -> Turn {
        let mut turn = Turn::default();
        let (name, path) = (self.identifier(), self.path());
        if user_speaks {
            let rule = if index == 0 || self.rng.bool() { self.pick(&RULES) } else { "Tell me when it is done." };
            let (task, ticket) = (self.pick(&TASKS), 100 + index);
            turn.user.push(format!("Ticket {ticket}: {task} `{name}` in {path}. {rule}"));
        }
        let reports = index + 1 == self.shape.turns || (!user_speaks && self.rng.u8(..TURNS_PER_REPORT) == 0);
        if reports || self.shape.max_calls == 0 {
            turn.text = format!("I changed `{name}` in {path}, and the tests pass.");
            return turn;
        }
        if self.rng.bool() {
            turn.text = format!("Next I will check how `{name}` is used.");
        }
        let calls =
            if self.rng.u8(..TURNS_PER_PARALLEL_CALL) == 0 { self.rng.usize(1..=self.shape.max_calls) } else { 1 };
        turn.calls = (0..calls).map(|_| self.step()).collect();
        turn
    }

    fn step(&mut self) -> Step {
        let path = self.path();
        let (least, most) = (*self.shape.result_bytes.start(), *self.shape.result_bytes.end());
        let size = least + (most.saturating_sub(least) as f64 * self.rng.f64().powi(2)) as usize;
        // Half of the calls read, because results are what fills a real window.
        let (name, arguments, result) = match self.rng.u8(..10) {
            0..5 => ("read", json!({"path": path}), self.code(size)),
            5..7 => {
                let arguments = json!({"path": path, "old_text": self.code(1), "new_text": self.code(200)});
                ("edit", arguments, format!("Edited {path}."))
            }
            7 => ("write", json!({"path": path, "content": self.code(400)}), format!("Wrote {path}.")),
            _ => ("bash", json!({"command": format!("cargo test {}", self.identifier())}), self.test_output(size)),
        };
        Step {
            id: ids::random(&mut self.rng, "call_"),
            name: name.into(),
            input: Input::Json(arguments),
            result,
            failed: false,
        }
    }

    fn code(&mut self, bytes: usize) -> String {
        let mut code = String::new();
        while code.len() < bytes.max(1) {
            let (name, callee, noun) = (self.identifier(), self.identifier(), self.pick(&NOUNS));
            let limit = self.rng.u16(..);
            code += &format!(
                "/// Fails if the {noun} is out of date.\npub fn {name}({noun}: &Record) -> Result<u64> {{\n    \
                 let total = {callee}({noun}, {limit})?;\n    Ok(total + {noun}.len())\n}}\n\n"
            );
        }
        code
    }

    fn test_output(&mut self, bytes: usize) -> String {
        let mut output = String::new();
        while output.len() < bytes {
            output += &format!("test {}::{} ... ok\n", self.pick(&NOUNS), self.identifier());
        }
        if self.rng.u8(..RUNS_PER_FAILURE) == 0 {
            return output + &format!("error: assertion failed at {}:{}\nExit code 101", self.path(), self.rng.u8(1..));
        }
        output + "test result: ok."
    }

    fn identifier(&mut self) -> String {
        format!("{}_{}_{}", self.pick(&VERBS), self.pick(&NOUNS), self.pick(&NOUNS))
    }

    fn path(&mut self) -> String {
        format!("src/{}/{}.rs", self.pick(&NOUNS[..4]), self.pick(&VERBS))
    }

    fn pick(&mut self, words: &[&'static str]) -> &'static str {
        words[self.rng.usize(..words.len())]
    }
}

/// One turn in so many ends a run of calls, so that a window holds several of the user's messages.
const TURNS_PER_REPORT: u8 = 7;
/// One turn in so many may make several calls. Most real turns make one.
const TURNS_PER_PARALLEL_CALL: u8 = 4;
/// One test run in so many fails, so that even a short conversation has a failure to remember.
const RUNS_PER_FAILURE: u8 = 4;
const VERBS: [&str; 8] = ["parse", "merge", "render", "validate", "load", "refund", "export", "schedule"];
const NOUNS: [&str; 10] =
    ["invoice", "account", "order", "payment", "customer", "discount", "currency", "shipment", "balance", "receipt"];
const TASKS: [&str; 4] = ["fix the rounding in", "add tests for", "remove the duplication around", "speed up"];
const RULES: [&str; 6] = [
    "Never edit anything under migrations/.",
    "Do not add dependencies.",
    "Keep the public API as it is.",
    "Use British spelling in comments.",
    "Do not commit; I will review first.",
    "Amounts are always integer cents, never floats.",
];

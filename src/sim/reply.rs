//! What the simulated model says, in no particular API.

use serde_json::{Value, json};

use super::tokens::count_text;

/// One reply of the model.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Thinking, which the provider signs or encrypts.
    pub thinking: Option<String>,
    /// Left out when empty.
    pub text: String,
    /// The provider gives each call a new id.
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
}

/// A tool call in a reply.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub name: String,
    pub input: Input,
}

/// What a tool is given.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// An object of arguments.
    Json(Value),
    /// Free text: a `custom_tool_call` in the Responses API, and `{"input": …}` elsewhere.
    Custom(String),
}

/// Why a reply ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    /// The model finished, or called tools.
    #[default]
    End,
    /// The output was cut off.
    Length,
    Refusal,
}

impl Reply {
    /// A reply of text alone.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn with_thinking(self, thinking: impl Into<String>) -> Self {
        Self { thinking: Some(thinking.into()), ..self }
    }

    pub fn with_call(mut self, name: impl Into<String>, arguments: Value) -> Self {
        self.calls.push(ToolCall { name: name.into(), input: Input::Json(arguments) });
        self
    }

    pub fn with_custom_call(mut self, name: impl Into<String>, input: impl Into<String>) -> Self {
        self.calls.push(ToolCall { name: name.into(), input: Input::Custom(input.into()) });
        self
    }

    pub fn with_stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    pub(super) fn tokens(&self) -> u64 {
        let calls: u64 =
            self.calls.iter().map(|call| CALL_FRAMING_TOKENS + count_text(&call.input.arguments().to_string())).sum();
        calls + count_text(&self.text) + self.thinking.as_deref().map_or(0, count_text)
    }
}

impl Input {
    /// The input as an object of arguments.
    pub fn arguments(&self) -> Value {
        match self {
            Self::Json(arguments) => arguments.clone(),
            Self::Custom(input) => json!({"input": input}),
        }
    }
}

/// What a call costs beyond its arguments: the tool's name and the delimiters.
const CALL_FRAMING_TOKENS: u64 = 4;

//! A conversation as a script that any API can carry.

mod generate;

use std::collections::HashSet;

use serde_json::Value;

pub use generate::Shape;

use super::Input;

/// A script for an [`Agent`](super::Agent). Each turn is one request.
///
/// It is valid in every API if a turn has user messages exactly when the turn before has no calls. Generated and
/// loaded conversations are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    /// The system prompt. It may be empty.
    pub system: String,
    pub tools: Vec<Tool>,
    pub turns: Vec<Turn>,
    /// The user messages that the transcript shows to be the agent program's own.
    pub programs_texts: HashSet<String>,
}

/// A tool's definition.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON schema of its arguments.
    pub parameters: Value,
}

/// What the user says before one request, and what the assistant does in reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    /// The user's messages. There are none in the middle of a run of tool calls.
    pub user: Vec<String>,
    /// The assistant's text. It may be empty if there are calls.
    pub text: String,
    /// The assistant's calls, whose results go out with the next request.
    pub calls: Vec<Step>,
}

/// A tool call and its result.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Unique within the conversation.
    pub id: String,
    pub name: String,
    pub input: Input,
    pub result: String,
    /// The agent has marked the result as an error, which only Anthropic's API can say.
    pub failed: bool,
}

/// Whether Codex or Gemini CLI wrote this user message itself.
pub(super) fn is_injected(message: &str) -> bool {
    let starts = [
        "# AGENTS.md instructions",
        "<environment_context>",
        "<user_instructions>",
        "<turn_aborted>",
        "<session_context>",
    ];
    starts.iter().any(|start| message.starts_with(start))
}

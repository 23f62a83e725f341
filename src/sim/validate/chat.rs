//! Rules of OpenAI Chat. Ollama shares those on tool calls, but pairs results by position.

use super::{Invalid, require};
use crate::sim::json::{Lenient, blocks};
use crate::sim::{Api, Request};

pub(super) fn validate(request: &Request, strict: bool) -> Result<(), Invalid> {
    let by_position = request.api == Api::Ollama;
    let mut open: Vec<&str> = Vec::new();
    let mut previous = "";
    for (index, message) in request.items().iter().enumerate() {
        let role = message.str("role");
        require!(
            matches!(role, "system" | "developer" | "user" | "assistant" | "tool"),
            "role",
            "Invalid value: '{role}' for 'messages[{index}].role'."
        );
        if role == "tool" {
            let call = open.iter().position(|id| by_position || *id == message.str("tool_call_id"));
            open.remove(call.ok_or_else(|| Invalid::new("orphan_result", ORPHAN))?);
        } else {
            all_answered(&open)?;
            open.extend(message["tool_calls"].items().iter().map(|call| call.str("id")));
        }
        require!(
            by_position || !open.is_empty() || role == "tool" || !blocks(&message["content"]).is_empty(),
            "empty_content",
            "Invalid value for 'messages[{index}].content': expected a string or a non-empty array."
        );
        if strict && !matches!(role, "system" | "developer") {
            follows(previous, role)?;
            previous = role;
        }
    }
    all_answered(&open)?;
    require!(previous != "assistant", "trailing_assistant", "Expected last role User or Tool but got assistant");
    Ok(())
}

fn follows(previous: &str, role: &str) -> Result<(), Invalid> {
    match (previous, role) {
        ("", "assistant") => Err(Invalid::new("first_role", ALTERNATE)),
        ("user", "user") | ("assistant", "assistant") => Err(Invalid::new("alternation", ALTERNATE)),
        ("tool", "user") => Err(Invalid::new("user_after_tool", "Unexpected role 'user' after role 'tool'")),
        _ => Ok(()),
    }
}

fn all_answered(open: &[&str]) -> Result<(), Invalid> {
    require!(
        open.is_empty(),
        "missing_result",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each \
         'tool_call_id'. The following tool_call_ids did not have response messages: {}",
        open.join(", ")
    );
    Ok(())
}

const ALTERNATE: &str = "Conversation roles must alternate user/assistant/user/assistant/...";
const ORPHAN: &str =
    "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.";

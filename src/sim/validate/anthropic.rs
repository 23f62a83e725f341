//! Rules of Anthropic Messages.

use std::collections::HashSet;

use serde_json::Value;

use super::{Invalid, require};
use crate::sim::json::{Lenient, blocks};
use crate::sim::{Endpoint, Request, signature};

pub(super) fn validate(request: &Request, bind: bool) -> Result<(), Invalid> {
    let messages = request.items();
    let generates = request.endpoint == Endpoint::Generate;
    require!(!generates || request.max_output.is_some(), "max_tokens", "max_tokens: Field required");
    require!(!request.only_warms() || request.body["stream"] != true, "max_tokens", "max_tokens: 0 cannot be streamed");
    if let (Some(budget), Some(max)) = (request.body["thinking"]["budget_tokens"].as_u64(), request.max_output) {
        require!(budget >= 1024, "thinking_budget", "thinking.budget_tokens: Input should be at least 1024");
        require!(budget < max, "thinking_budget", "`max_tokens` must be greater than `thinking.budget_tokens`.");
    }
    for (index, message) in messages.iter().enumerate() {
        contents(index, message)?;
        system_placement(messages, index)?;
    }
    let first = messages.iter().find(|message| message["role"] != "system").unwrap_or(&Value::Null);
    require!(
        first["role"] == "user" || first["content"][0]["type"] == "compaction",
        "first_role",
        "messages: first message must use the \"user\" role"
    );
    pairs(messages)?;
    require!(
        !generates || request.is_resumed() || messages.last().is_some_and(|last| last["role"] != "assistant"),
        "trailing_assistant",
        "This model does not support assistant message prefill. The conversation must end with a user message."
    );
    let markers = cache_markers(&request.body);
    require!(
        markers <= 4,
        "cache_markers",
        "A maximum of 4 blocks with cache_control may be provided. Found {markers}."
    );
    let drops = request.body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
    signature::verify(request, bind && !drops)
}

fn contents(index: usize, message: &Value) -> Result<(), Invalid> {
    let role = message.str("role");
    require!(matches!(role, "user" | "assistant" | "system"), "role", "messages.{index}: Unexpected role \"{role}\"");
    let content = blocks(&message["content"]);
    require!(
        role == "system" || !content.is_empty(),
        "empty_content",
        "messages.{index}: all messages must have non-empty content"
    );
    require!(
        message["clear_at"] != "next_user_message"
            || content.iter().all(|block| block.is_string() || block["type"] == "text"),
        "turn_scoped",
        "messages.{index}: a system message with `clear_at: \"next_user_message\"` may hold only text"
    );
    for (position, block) in content.iter().enumerate() {
        let text = block.as_str().or((block["type"] == "text").then(|| block.str("text")));
        require!(
            text.is_none_or(|text| !text.trim().is_empty()),
            "empty_text",
            "messages.{index}: text content blocks must be non-empty"
        );
        require!(
            block["type"] != "compaction" || !block.has("signature") || (index, position) == (0, 0),
            "compaction_misplaced",
            "messages.{index}.content.{position}: compaction_block_misplaced: a signed `compaction` block must be \
             the first block of the first message"
        );
    }
    Ok(())
}

fn system_placement(messages: &[Value], index: usize) -> Result<(), Invalid> {
    if messages[index]["role"] != "system" || blocks(&messages[index]["content"]).is_empty() {
        return Ok(());
    }
    let is_turn = |message: &&Value| message["role"] != "system";
    let follows_input = messages[..index].iter().rfind(is_turn).is_some_and(|before| {
        let last = blocks(&before["content"]).last();
        before["role"] == "user" || last.is_some_and(|block| block.str("type").ends_with("_tool_result"))
    });
    require!(
        follows_input && messages[index..].iter().find(is_turn).is_none_or(|after| after["role"] == "assistant"),
        "system_placement",
        "messages.{index}: role 'system' must follow a 'user' message, and precede an 'assistant' message or end \
         the array"
    );
    Ok(())
}

fn pairs(messages: &[Value]) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    let mut open: Vec<&str> = Vec::new();
    let mut server: Vec<&Value> = Vec::new();
    let mut running = HashSet::new();
    let mut index = 0;
    // Consecutive messages of one role are one turn.
    for turn in messages.chunk_by(|a, b| a["role"] == b["role"]) {
        let mut due = std::mem::take(&mut open);
        let mut other_content = false;
        for block in turn.iter().flat_map(|message| blocks(&message["content"])) {
            let answers = block.str("tool_use_id");
            match block.str("type") {
                "tool_use" => {
                    let id = block.str("id");
                    require!(seen.insert(id), "duplicate_call", "messages.{index}: `tool_use` ids must be unique");
                    open.push(id);
                }
                "tool_result" => {
                    require!(
                        turn[0]["role"] == "user" && (running.remove(answers) || due.contains(&answers)),
                        "orphan_result",
                        "{}",
                        orphan(index, block)
                    );
                    require!(!other_content, "results_first", "{}", unanswered(index, &due));
                    due.retain(|id| *id != answers);
                    running.extend((block["status"] == "running").then_some(answers));
                }
                "server_tool_use" | "mcp_tool_use" => server.push(block),
                kind if kind.ends_with("_tool_result") => {
                    require!(
                        server.iter().any(|call| call["id"] == answers),
                        "orphan_result",
                        "{}",
                        orphan(index, block)
                    );
                    server.retain(|call| call["id"] != answers);
                }
                _ => other_content = true,
            }
        }
        require!(due.is_empty(), "missing_result", "{}", unanswered(index, &due));
        // A server tool may stay open while the turn waits for the agent's own tools.
        if let Some(call) = server.first().filter(|_| turn[0]["role"] == "assistant" && open.is_empty()) {
            let (kind, id) = (call.str("type"), call.str("id"));
            let message =
                format!("messages.{index}: `{kind}` with id `{id}` was found without a corresponding result block");
            return Err(Invalid::new("missing_result", message));
        }
        index += turn.len();
    }
    require!(open.is_empty(), "missing_result", "{}", unanswered(index, &open));
    Ok(())
}

fn orphan(index: usize, block: &Value) -> String {
    format!(
        "messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: {}. Each `tool_result` block must \
         have a corresponding `tool_use` block in the previous message.",
        block.str("tool_use_id")
    )
}

fn unanswered(next: usize, ids: &[&str]) -> String {
    format!(
        "messages.{}: `tool_use` ids were found without `tool_result` blocks immediately after: {}. Each `tool_use` \
         block must have a corresponding `tool_result` block in the next message.",
        next.saturating_sub(1),
        ids.join(", ")
    )
}

fn cache_markers(holder: &Value) -> usize {
    let children = ["tools", "system", "messages", "content"].into_iter().flat_map(|key| holder[key].items());
    usize::from(holder["cache_control"].is_object()) + children.map(cache_markers).sum::<usize>()
}

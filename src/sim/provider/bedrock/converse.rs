//! Converse's own rules, and its translation to and from the Anthropic API.

use serde_json::{Value, json};

use crate::sim::Invalid;
use crate::sim::json::Lenient;
use crate::sim::validate::require;

const FIELDS: &str = "messages system inferenceConfig toolConfig guardrailConfig additionalModelRequestFields \
    promptVariables additionalModelResponseFieldPaths requestMetadata performanceConfig serviceTier outputConfig";
const DEFAULT_OUTPUT: u64 = 4_096;

pub(super) fn request(body: &Value) -> Result<Value, Invalid> {
    let unknown =
        body.as_object().into_iter().flatten().find(|(key, _)| FIELDS.split_whitespace().all(|it| it != *key));
    require!(unknown.is_none(), "extra_field", "Malformed input request: {unknown:?} is not permitted");
    let (mut messages, has_tools) = (Vec::new(), body.has("toolConfig"));
    let mut roles = ["user", "assistant"].into_iter().cycle();
    for message in body["messages"].items() {
        let changes_tools = message["content"].items().iter().any(|it| it.has("toolAddition") || it.has("toolRemoval"));
        require!(!changes_tools || message["role"] == "system", "tool_change", "Only a system message changes tools.");
        let role = if message["role"] == "system" { "system" } else { roles.next().unwrap_or_default() };
        require!(
            message["role"] == role,
            "alternation",
            "A conversation must start with a user message, and alternate between user and assistant roles."
        );
        let uses_tools = message["content"].items().iter().any(|block| block.has("toolUse") || block.has("toolResult"));
        require!(
            has_tools || !uses_tools,
            "tool_config",
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        );
        messages.push(json!({"role": role, "content": content(&message["content"])?}));
    }
    let specs = body["toolConfig"]["tools"].items().iter().filter_map(|tool| tool.get("toolSpec"));
    let tools = specs.map(
        |it| json!({"name": it["name"], "description": it["description"], "input_schema": it["inputSchema"]["json"]}),
    );
    Ok(json!({
        "system": if body.has("system") { content(&body["system"])? } else { Vec::new() },
        "messages": messages,
        "tools": tools.collect::<Value>(),
        "max_tokens": body["inferenceConfig"]["maxTokens"].as_u64().unwrap_or(DEFAULT_OUTPUT),
        "thinking": body["additionalModelRequestFields"]["thinking"],
    }))
}

fn content(blocks: &Value) -> Result<Vec<Value>, Invalid> {
    let malformed =
        || Invalid::new("content", "Malformed input request: content is a list of blocks with one key each");
    let mut content: Vec<Value> = Vec::new();
    for block in blocks.as_array().ok_or_else(malformed)? {
        let (kind, it) =
            block.as_object().filter(|block| block.len() == 1).and_then(|it| it.iter().next()).ok_or_else(malformed)?;
        let translated = match kind.as_str() {
            "cachePoint" => {
                content.last_mut().ok_or_else(malformed)?["cache_control"] = json!({"type": "ephemeral"});
                continue;
            }
            "text" if it.is_string() => json!({"type": "text", "text": it}),
            "json" | "toolAddition" | "toolRemoval" => json!({"type": "text", "text": it.to_string()}),
            "image" | "document" => json!({"type": kind, "source": {"type": "base64", "data": it["source"]["bytes"]}}),
            "toolUse" => json!({"type": "tool_use", "id": it["toolUseId"], "name": it["name"], "input": it["input"]}),
            "toolResult" => {
                json!({"type": "tool_result", "tool_use_id": it["toolUseId"], "content": self::content(&it["content"])?})
            }
            "reasoningContent" => {
                let reasoning = &it["reasoningText"];
                json!({"type": "thinking", "thinking": reasoning["text"], "signature": reasoning["signature"]})
            }
            _ => return Err(malformed()),
        };
        content.push(translated);
    }
    Ok(content)
}

pub(super) fn reply(message: &Value) -> Value {
    let block = |it: &Value| match it.str("type") {
        "thinking" => {
            json!({"reasoningContent": {"reasoningText": {"text": it["thinking"], "signature": it["signature"]}}})
        }
        "tool_use" => json!({"toolUse": {"toolUseId": it["id"], "name": it["name"], "input": it["input"]}}),
        _ => json!({"text": it["text"]}),
    };
    json!({
        "output": {"message": {"role": "assistant", "content": message["content"].items().iter().map(block).collect::<Value>()}},
        "stopReason": stop_reason(message),
        "usage": usage(&message["usage"]),
        "metrics": {"latencyMs": 1},
    })
}

/// The events that stand for one of the Anthropic API, each with its name.
pub(super) fn events(event: &Value) -> Vec<(&'static str, Value)> {
    let (index, block, delta) = (&event["index"], &event["content_block"], &event["delta"]);
    let with_delta = |delta: Value| vec![("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}))];
    match (event.str("type"), delta.str("type")) {
        ("message_start", _) => vec![("messageStart", json!({"role": "assistant"}))],
        ("content_block_start", _) if block["type"] == "tool_use" => {
            let start = json!({"toolUse": {"toolUseId": block["id"], "name": block["name"]}});
            vec![("contentBlockStart", json!({"contentBlockIndex": index, "start": start}))]
        }
        (_, "text_delta") => with_delta(json!({"text": delta["text"]})),
        (_, "input_json_delta") => with_delta(json!({"toolUse": {"input": delta["partial_json"]}})),
        (_, "thinking_delta") => with_delta(json!({"reasoningContent": {"text": delta["thinking"]}})),
        (_, "signature_delta") => with_delta(json!({"reasoningContent": {"signature": delta["signature"]}})),
        ("content_block_stop", _) => vec![("contentBlockStop", json!({"contentBlockIndex": index}))],
        ("message_delta", _) => vec![
            ("messageStop", json!({"stopReason": stop_reason(delta)})),
            ("metadata", json!({"usage": usage(&event["usage"]), "metrics": {"latencyMs": 1}})),
        ],
        _ => Vec::new(),
    }
}

fn stop_reason(holder: &Value) -> &str {
    Some(holder.str("stop_reason")).filter(|reason| *reason != "refusal").unwrap_or("content_filtered")
}

fn usage(usage: &Value) -> Value {
    let keys = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
    let [input, read, written, output] = keys.map(|key| usage[key].as_u64().unwrap_or(0));
    json!({
        "inputTokens": input, "cacheReadInputTokens": read, "cacheWriteInputTokens": written, "outputTokens": output,
        "totalTokens": input + read + written + output,
    })
}

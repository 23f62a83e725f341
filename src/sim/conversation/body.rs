//! Reads a request body in any of the five APIs. Media and thinking are left out.

use serde_json::Value;

use super::builder::{Builder, input};
use crate::sim::json::{Lenient, blocks, text_of};
use crate::sim::{Api, Input};

/// Tells the API from the body's shape. Plain messages, which several APIs accept, count as Chat.
pub(super) fn detect(body: &Value) -> Option<Api> {
    if body["contents"].is_array() {
        return Some(Api::Gemini);
    }
    if body["input"].is_array() || body["input"].is_string() {
        return Some(Api::Responses);
    }
    let messages = body["messages"].as_array().filter(|all| all.iter().all(is_message))?;
    let native_block = |block: &Value| matches!(block.str("type"), "tool_use" | "tool_result" | "thinking" | "image");
    let anthropic = body.has("system")
        || body.has("anthropic_version")
        || body["tools"][0].has("input_schema")
        || messages.iter().any(|message| message["content"].items().iter().any(native_block));
    let ollama = ["options", "keep_alive", "think"].iter().any(|key| body.has(key))
        || messages.iter().any(|message| message["tool_calls"][0]["function"]["arguments"].is_object());
    Some(match (anthropic, ollama) {
        (true, _) => Api::Anthropic,
        (_, true) => Api::Ollama,
        _ => Api::Chat,
    })
}

fn is_message(message: &Value) -> bool {
    ["system", "developer", "user", "assistant", "tool", "function"].contains(&message.str("role"))
        && (message.get("content").is_some() || message.has("tool_calls") || message["role"] == "system")
}

pub(super) fn read(api: Api, body: &Value, script: &mut Builder) {
    script.tools(&body["tools"]);
    for system in [&body["system"], &body["instructions"], &body.field("systemInstruction")["parts"]] {
        script.system(&text_of(system));
    }
    for item in blocks(&body[api.history_key()]) {
        match api {
            Api::Chat | Api::Ollama => chat_message(item, script),
            Api::Responses => responses_item(item, script),
            Api::Anthropic => anthropic_message(item, script),
            Api::Gemini => gemini_content(item, script),
        }
    }
}

fn say(role: &str, text: &str, script: &mut Builder) {
    match role {
        "system" | "developer" => script.system(text),
        "assistant" | "model" => script.assistant(text),
        _ => script.user(text),
    }
}

fn chat_message(message: &Value, script: &mut Builder) {
    let text = text_of(&message["content"]);
    match message.str("role") {
        "tool" => script.result(message.str("tool_call_id"), text),
        role => say(role, &text, script),
    }
    for call in message["tool_calls"].items() {
        script.call(call.str("id"), call["function"].str("name"), input(&call["function"]["arguments"]));
    }
}

pub(super) fn responses_item(item: &Value, script: &mut Builder) {
    let id = item.str("call_id");
    match item.str("type") {
        "" | "message" => say(item.str("role"), &text_of(item.get("content").unwrap_or(item)), script),
        "agent_message" => script.user(&text_of(&item["content"])),
        "additional_tools" => script.tools(&item["tools"]),
        "function_call" => script.call(id, item.str("name"), input(&item["arguments"])),
        "custom_tool_call" => script.call(id, item.str("name"), Input::Custom(item.str("input").to_owned())),
        _ if id.is_empty() => {}
        kind if kind.ends_with("_output") => script.result(id, output_text(&item["output"])),
        kind => {
            let arguments = ["action", "operation", "arguments"].iter().find_map(|key| item.get(key));
            script.call(id, kind.trim_end_matches("_call"), input(arguments.unwrap_or(&Value::Null)));
        }
    }
}

fn output_text(output: &Value) -> String {
    let streams = output.items().iter().flat_map(|part| [part.str("stdout"), part.str("stderr")]);
    text_of(output.get("content").unwrap_or(output)) + &streams.collect::<String>()
}

pub(super) fn anthropic_message(message: &Value, script: &mut Builder) {
    for block in blocks(&message["content"]) {
        match block.str("type") {
            "tool_use" => script.call(block.str("id"), block.str("name"), input(&block["input"])),
            "tool_result" => script.result(block.str("tool_use_id"), text_of(&block["content"])),
            _ => say(message.str("role"), &text_of(block), script),
        }
    }
}

pub(super) fn gemini_content(content: &Value, script: &mut Builder) {
    for part in blocks(&content["parts"]).iter().filter(|part| part["thought"] != true) {
        let (call, answer) = (part.field("functionCall"), part.field("functionResponse"));
        if call.is_object() {
            script.call(call.str("id"), call.str("name"), input(&call["args"]));
        } else if answer.is_object() {
            let response = &answer["response"];
            script
                .result(answer.str("id"), response["output"].as_str().map_or_else(|| response.to_string(), Into::into));
        } else {
            say(content.str("role"), part.str("text"), script);
        }
    }
}

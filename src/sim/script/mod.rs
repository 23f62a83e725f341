//! Makes a transcript a script for the simulated agent. Media and thinking are left out.

mod builder;
mod sizing;

use std::time::SystemTime;

use serde_json::Value;

use crate::dialect::Dialect;
use crate::import::Transcript;
use crate::sim::json::{Lenient, blocks, text_of};
use crate::sim::provider::as_responses_item;
use crate::sim::{Api, Conversation, Input};
use builder::{Builder, input};
pub use sizing::Sizing;

/// A conversation that is valid in every API, and what the file tells beside it.
pub struct Script {
    pub conversation: Conversation,
    /// The API in which it was held.
    pub api: Api,
    /// When the request of each turn was sent.
    pub times: Vec<Option<SystemTime>>,
    /// Each turn for whose request the provider reported usage, and its input tokens.
    pub measured: Vec<(usize, u64)>,
    /// What was repaired: at most one line for each kind of flaw.
    pub warnings: Vec<String>,
}

impl Script {
    pub fn of(Transcript { dialect, held_in, fields, entries, programs_texts, .. }: &Transcript) -> Self {
        let mut script = Builder::default();
        script.tools(&fields["tools"]);
        for system in [&fields["system"], &fields["instructions"], &fields.field("systemInstruction")["parts"]] {
            script.system(&text_of(system));
        }
        script.system(fields["system_instruction"].as_str().unwrap_or_default());
        for entry in entries {
            script.begin_item(entry.time, entry.usage.map(|usage| usage.tokens));
            match dialect {
                Dialect::Chat | Dialect::Ollama => chat_message(&entry.item, &mut script),
                Dialect::Responses => responses_item(&entry.item, &mut script),
                Dialect::Anthropic | Dialect::Converse => anthropic_message(&entry.item, &mut script),
                Dialect::Interactions => responses_item(&as_responses_item(&entry.item), &mut script),
                Dialect::Gemini => gemini_content(&entry.item, &mut script),
            }
        }
        let api = Api::named(held_in.name());
        let mut script =
            script.finish(api.unwrap_or(if *held_in == Dialect::Interactions { Api::Gemini } else { Api::Anthropic }));
        script.conversation.programs_texts.clone_from(programs_texts);
        script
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
        "tool" => script.result(message.str("tool_call_id"), text, false),
        role => say(role, &text, script),
    }
    for call in message["tool_calls"].items() {
        script.call(call.str("id"), call["function"].str("name"), input(&call["function"]["arguments"]));
    }
}

fn responses_item(item: &Value, script: &mut Builder) {
    let id = item.str("call_id");
    match item.str("type") {
        "" | "message" => say(item.str("role"), &text_of(item.get("content").unwrap_or(item)), script),
        "agent_message" => script.user(&text_of(&item["content"])),
        "additional_tools" => script.tools(&item["tools"]),
        "function_call" => script.call(id, item.str("name"), input(&item["arguments"])),
        "custom_tool_call" => script.call(id, item.str("name"), Input::Custom(item.str("input").to_owned())),
        _ if id.is_empty() => {}
        kind if kind.ends_with("_output") => script.result(id, output_text(&item["output"]), false),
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

fn anthropic_message(message: &Value, script: &mut Builder) {
    for block in blocks(&message["content"]) {
        match block.str("type") {
            "tool_use" => script.call(block.str("id"), block.str("name"), input(&block["input"])),
            "tool_result" => {
                script.result(block.str("tool_use_id"), text_of(&block["content"]), block["is_error"] == true)
            }
            _ => say(message.str("role"), &text_of(block), script),
        }
    }
}

fn gemini_content(content: &Value, script: &mut Builder) {
    for part in blocks(&content["parts"]).iter().filter(|part| part["thought"] != true) {
        let (call, answer) = (part.field("functionCall"), part.field("functionResponse"));
        if call.is_object() {
            script.call(call.str("id"), call.str("name"), input(&call["args"]));
        } else if answer.is_object() {
            let response = &answer["response"];
            let output = response["output"].as_str().map_or_else(|| response.to_string(), Into::into);
            script.result(answer.str("id"), output, response.has("error"));
        } else {
            say(content.str("role"), part.str("text"), script);
        }
    }
}

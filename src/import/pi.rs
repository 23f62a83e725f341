//! Pi's transcripts. Its messages have a form of their own, and are read as Chat.

use serde_json::{Value, json};

use super::json::{Lenient, text_of};
use super::rows::{branch, time_of};
use super::transcript::{Format, Transcript, Usage, chat_reply};
use crate::dialect::Dialect;

const FAMILIES: [(&str, Dialect); 3] =
    [("anthropic", Dialect::Anthropic), ("responses", Dialect::Responses), ("google", Dialect::Gemini)];

pub(super) fn is_its_row(row: &Value) -> bool {
    row["type"] == "session" || (row["type"] == "message" && row.has("message"))
}

pub(super) fn read(rows: &[Value]) -> Transcript {
    let mut transcript = Transcript::new(Format::Pi, Dialect::Chat);
    // The first version of the format is a list, and later ones are a tree.
    let branch = match rows.iter().rfind(|row| row.get("parentId").is_some()) {
        Some(leaf) => branch(rows, leaf, "id", &["parentId"], &mut transcript.warnings),
        None => rows.iter().collect(),
    };
    for row in branch {
        let message = &row["message"];
        let text = text_of(&message["content"]);
        let item = match message.str("role") {
            "user" | "custom" | "hookMessage" => json!({"role": "user", "content": text}),
            "system" => json!({"role": "system", "content": text}),
            "toolResult" => json!({"role": "tool", "tool_call_id": message.str("toolCallId"), "content": text}),
            "bashExecution" if message["excludeFromContext"] != true => {
                json!({"role": "user", "content": format!("Ran `{}`\n{}", message.str("command"), message.str("output"))})
            }
            "assistant" => {
                let family = FAMILIES.iter().find(|(name, _)| message.str("api").contains(name));
                transcript.held_in = family.map_or(Dialect::Chat, |(_, dialect)| *dialect);
                transcript.note_model(message.str("model"));
                let calls = message["content"].items().iter().filter(|block| block["type"] == "toolCall");
                let reply = chat_reply(&text, calls.map(|call| (call.str("id"), call.str("name"), &call["arguments"])));
                let usage = &message["usage"];
                let counts = ["input", "cacheRead", "cacheWrite"].map(|count| &usage[count]);
                transcript.push_reply(reply, time_of(row), Usage::of(&counts, &usage["cacheRead"]));
                continue;
            }
            _ if row["type"] == "custom_message" => json!({"role": "user", "content": text_of(&row["content"])}),
            _ => continue,
        };
        transcript.push(item, time_of(row));
    }
    transcript
}

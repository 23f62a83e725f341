//! The chats that Gemini CLI records, and those that `/chat save` writes.

use serde_json::{Value, json};

use super::json::{Lenient, blocks, text_of};
use super::rows::time_of;
use super::transcript::{Format, Transcript, Usage};
use crate::dialect::Dialect;

/// `None` for any other file.
pub(super) fn read(rows: &[Value]) -> Option<Transcript> {
    let mut transcript = Transcript::new(Format::GeminiCli, Dialect::Gemini);
    match recorded(rows) {
        Some(messages) => messages.into_iter().for_each(|message| add(message, &mut transcript)),
        None => saved(rows.first()?)?.iter().for_each(|content| transcript.push(content.clone(), None)),
    }
    Some(transcript)
}

fn add(message: &Value, transcript: &mut Transcript) {
    let parts = blocks(&message["content"]).iter().filter(|part| part["thought"] != true);
    let text: String = parts.map(|part| part.as_str().unwrap_or(part.str("text"))).collect();
    match message.str("type") {
        // The commands of its screen never reach the model.
        "user" if !text.is_empty() && !text.starts_with('/') => {
            transcript.push(json!({"role": "user", "parts": [{"text": text}]}), time_of(message));
        }
        "gemini" => {
            transcript.note_model(message.str("model"));
            let calls = message["toolCalls"].items();
            let made = calls
                .iter()
                .map(|it| json!({"functionCall": {"id": it["id"], "name": it["name"], "args": it["args"]}}));
            let parts: Value = [json!({"text": text})].into_iter().chain(made).collect();
            let usage = Usage::of(&[&message["tokens"]["input"]], &message["tokens"]["cached"]);
            transcript.push_reply(json!({"role": "model", "parts": parts}), time_of(message), usage);
            let results: Vec<Value> = calls.iter().filter(|call| call.has("result")).map(result).collect();
            if !results.is_empty() {
                transcript.push(json!({"role": "user", "parts": results}), calls.iter().filter_map(time_of).max());
            }
        }
        _ => {}
    }
}

fn result(call: &Value) -> Value {
    let text = |part: &Value| match &part["functionResponse"]["response"] {
        Value::Null => text_of(part),
        response => response["output"].as_str().map_or_else(|| response.to_string(), Into::into),
    };
    let output: String = blocks(&call["result"]).iter().map(text).collect();
    json!({"functionResponse": {"id": call["id"], "name": call["name"], "response": {"output": output}}})
}

/// The messages of a recorded chat, which is one document or a log of changes to one. `None` for any other file.
fn recorded(rows: &[Value]) -> Option<Vec<&Value>> {
    let mut messages: Vec<&Value> = Vec::new();
    for row in rows {
        let place = |id: &Value| messages.iter().rposition(|message| id.is_string() && message["id"] == *id);
        if let Some(all) = row["messages"].as_array().or(row["$set"]["messages"].as_array()) {
            messages = all.iter().collect();
        } else if row["$rewindTo"].is_string() {
            messages.truncate(place(&row["$rewindTo"]).unwrap_or(0));
        } else if row["type"].is_string() && rows.first()?["sessionId"].is_string() && !row.has("message") {
            // A message is written again whenever it has changed.
            match place(&row["id"]).and_then(|place| messages.get_mut(place)) {
                Some(earlier) => *earlier = row,
                None => messages.push(row),
            }
        }
    }
    let is_turn = |message: &&Value| matches!(message.str("type"), "user" | "gemini") && !message.has("role");
    messages.iter().any(is_turn).then_some(messages)
}

/// The history that `/chat save` writes. `None` for any other file.
fn saved(file: &Value) -> Option<&[Value]> {
    let history = file.get("history").unwrap_or(file).as_array()?;
    (!history.is_empty() && history.iter().all(|it| it["role"].is_string() && it["parts"].is_array()))
        .then_some(history)
}

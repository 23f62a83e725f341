//! What `opencode export` writes. It is read as Chat.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::json::Lenient;
use super::transcript::{Format, Transcript, Usage, chat_reply};
use crate::dialect::Dialect;

/// `None` for any other file. One of its messages may hold several replies, each of which ends with a `step-finish`.
pub(super) fn read(file: &Value) -> Option<Transcript> {
    let messages = file["messages"].items();
    messages.first().filter(|message| message["info"].has("role") && message["parts"].is_array())?;
    let mut transcript = Transcript::new(Format::OpenCode, Dialect::Chat);
    for message in messages.iter().filter(|message| message["info"]["summary"] != true) {
        let (info, parts) = (&message["info"], message["parts"].items());
        let time = moment(&info["time"]["created"]);
        if info["role"] == "user" {
            transcript.push(json!({"role": "user", "content": text(parts)}), time);
            continue;
        }
        transcript.note_model(info.str("modelID"));
        for step in parts.split_inclusive(|part| part["type"] == "step-finish") {
            let calls = || step.iter().filter(|part| part["type"] == "tool");
            let reply =
                chat_reply(&text(step), calls().map(|it| (it.str("callID"), it.str("tool"), &it["state"]["input"])));
            let tokens = step.last().and_then(|last| last.get("tokens")).unwrap_or(&info["tokens"]);
            let (read, written) = (&tokens["cache"]["read"], &tokens["cache"]["write"]);
            transcript.push_reply(reply, time, Usage::of(&[&tokens["input"], read, written], read));
            for (id, state) in calls().map(|call| (call.str("callID"), &call["state"])) {
                if let Some(result) = state["output"].as_str().or(state["error"].as_str()) {
                    let item = json!({"role": "tool", "tool_call_id": id, "content": result});
                    transcript.push(item, moment(&state["time"]["end"]));
                }
            }
        }
    }
    Some(transcript)
}

fn text(parts: &[Value]) -> String {
    let texts = parts.iter().filter(|part| part["type"] == "text" && part["ignored"] != true);
    texts.map(|part| part.str("text")).collect::<Vec<_>>().join("\n")
}

fn moment(ms: &Value) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms.as_u64()?))
}

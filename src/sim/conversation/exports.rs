//! Reads what OpenCode exports and what Gemini CLI saves. Each reader returns the model.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::body::gemini_content;
use super::builder::{Builder, input};
use crate::sim::json::{Lenient, blocks, text_of};

pub(super) fn is_opencode(file: &Value) -> bool {
    file["messages"].items().first().is_some_and(|message| message["info"].has("role") && message["parts"].is_array())
}

/// One of its messages may hold several replies, each of which ends with a `step-finish`.
pub(super) fn opencode<'a>(file: &'a Value, script: &mut Builder) -> Option<&'a str> {
    let mut model = None;
    for message in file["messages"].items().iter().filter(|message| message["info"]["summary"] != true) {
        let (info, parts) = (&message["info"], message["parts"].items());
        script.set_moment(moment(&info["time"]["created"]));
        if info["role"] == "user" {
            let texts = parts.iter().filter(|part| part["type"] == "text" && part["ignored"] != true);
            script.user(&texts.map(|part| part.str("text")).collect::<Vec<_>>().join("\n"));
            continue;
        }
        model = info["modelID"].as_str().or(model);
        for step in parts.split_inclusive(|part| part["type"] == "step-finish") {
            let calls = || step.iter().filter(|part| part["type"] == "tool");
            step.iter().filter(|part| part["type"] == "text").for_each(|part| script.assistant(part.str("text")));
            calls().for_each(|call| script.call(call.str("callID"), call.str("tool"), input(&call["state"]["input"])));
            let tokens = step.last().and_then(|last| last.get("tokens")).unwrap_or(&info["tokens"]);
            script.usage(&[&tokens["input"], &tokens["cache"]["read"], &tokens["cache"]["write"]]);
            for (id, state) in calls().map(|call| (call.str("callID"), &call["state"])) {
                script.set_moment(moment(&state["time"]["end"]));
                state["output"]
                    .as_str()
                    .or(state["error"].as_str())
                    .into_iter()
                    .for_each(|it| script.result(id, it.into()));
            }
        }
    }
    model
}

fn moment(ms: &Value) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms.as_u64()?))
}

/// The messages of a recorded chat, which is one document or a log of changes to one. `None` for any other file.
pub(super) fn gemini_messages(rows: &[Value]) -> Option<Vec<&Value>> {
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

pub(super) fn gemini<'a>(messages: &[&'a Value], script: &mut Builder) -> Option<&'a str> {
    let mut model = None;
    for message in messages {
        script.set_time(message);
        let parts = || blocks(&message["content"]).iter().filter(|part| part["thought"] != true);
        let text: String = parts().map(|part| part.as_str().unwrap_or(part.str("text"))).collect();
        match message.str("type") {
            // The commands of its screen never reach the model.
            "user" if !text.starts_with('/') => script.user(&text),
            "gemini" => {
                model = message["model"].as_str().or(model);
                script.assistant(&text);
                let calls = message["toolCalls"].items();
                calls.iter().for_each(|call| script.call(call.str("id"), call.str("name"), input(&call["args"])));
                script.usage(&[&message["tokens"]["input"]]);
                for call in calls.iter().filter(|call| call.has("result")) {
                    script.set_time(call);
                    script.result(call.str("id"), blocks(&call["result"]).iter().map(result_text).collect());
                }
            }
            _ => {}
        }
    }
    model
}

fn result_text(part: &Value) -> String {
    match &part["functionResponse"]["response"] {
        Value::Null => text_of(part),
        response => response["output"].as_str().map_or_else(|| response.to_string(), Into::into),
    }
}

/// The history that `/chat save` writes. `None` for any other file.
pub(super) fn gemini_history(file: &Value) -> Option<&[Value]> {
    let history = file.get("history").unwrap_or(file).as_array()?;
    (!history.is_empty() && history.iter().all(|it| it["role"].is_string() && it["parts"].is_array()))
        .then_some(history)
}

pub(super) fn gemini_saved(history: &[Value], script: &mut Builder) {
    history.iter().for_each(|content| gemini_content(content, script));
}

//! Codex's rollouts, whose rows hold items of the Responses API.

use serde_json::Value;

use super::json::Lenient;
use super::rows::time_of;
use super::transcript::{Entry, Format, Transcript, Usage};
use crate::dialect::Dialect;

/// How the messages begin that Codex itself writes in the user's role.
const PROGRAMS: [&str; 4] =
    ["# AGENTS.md instructions", "<environment_context>", "<user_instructions>", "<turn_aborted>"];

pub(super) fn is_its_row(row: &Value) -> bool {
    let is_bare_message = row["type"] == "message" && row["role"].is_string() && row["content"].is_array();
    let has_its_blocks = || matches!(row["content"][0].str("type"), "input_text" | "output_text");
    matches!(row.str("type"), "session_meta" | "response_item") || (is_bare_message && has_its_blocks())
}

pub(super) fn read(rows: &[Value]) -> Transcript {
    let mut transcript = Transcript::new(Format::Codex, Dialect::Responses);
    let mut instructions = None;
    for row in rows {
        let payload = &row["payload"];
        match (row.str("type"), payload.str("type")) {
            // Before items were wrapped, they stood alone after a first row like the later `session_meta`.
            ("", _) => instructions = instructions.or(row["instructions"].as_str()),
            _ if payload.is_null() => transcript.push(row.clone(), time_of(row)),
            ("session_meta", _) => {
                instructions = payload["base_instructions"]["text"].as_str().or(payload["instructions"].as_str())
            }
            ("turn_context", _) => transcript.note_model(payload.str("model")),
            ("response_item", _) => transcript.push(payload.clone(), time_of(row)),
            ("event_msg", "token_count") => {
                let usage = &payload["info"]["last_token_usage"];
                let usage = Usage::of(&[&usage["input_tokens"]], &usage["cached_input_tokens"]);
                transcript.note_usage(last_reply(&transcript.entries), usage);
            }
            ("event_msg", "thread_rolled_back") => {
                for _ in 0..payload["num_turns"].as_u64().unwrap_or(0) {
                    let Some(start) = transcript.entries.iter().rposition(|entry| typed_by_user(&entry.item)) else {
                        break;
                    };
                    transcript.entries.truncate(start);
                }
            }
            _ => {}
        }
    }
    transcript.fields["instructions"] = instructions.into();
    transcript
}

/// The index at which the last reply begins, or the end if there is none.
fn last_reply(entries: &[Entry]) -> usize {
    let is_input = |Entry { item, .. }: &Entry| {
        (item.has("role") && item["role"] != "assistant") || item.str("type").ends_with("_output")
    };
    let Some(last) = entries.iter().rposition(|entry| !is_input(entry)) else { return entries.len() };
    entries.iter().take(last).rposition(is_input).map_or(0, |input| input + 1)
}

fn typed_by_user(item: &Value) -> bool {
    let text = item["content"][0].str("text");
    item["role"] == "user" && !PROGRAMS.iter().any(|start| text.starts_with(start))
}

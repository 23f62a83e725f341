//! Reads the transcript files of Pi, Claude Code and Codex.
//!
//! Each reader returns the model. The agents' own summaries are left out, and the history that they replaced is kept.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::body::{anthropic_message, responses_item};
use super::builder::{Builder, input};
use crate::sim::Api;
use crate::sim::json::{Lenient, blocks, text_of};

pub(super) fn pi<'a>(rows: &'a [Value], script: &mut Builder) -> (Api, Option<&'a str>) {
    // The first version of the format is a list, and later ones are a tree.
    let branch = match rows.iter().rfind(|row| row.get("parentId").is_some()) {
        Some(leaf) => branch(rows, leaf, "id", &["parentId"], script),
        None => rows.iter().collect(),
    };
    let (mut api, mut model) = ("", None);
    for row in branch {
        script.set_time(row);
        let message = &row["message"];
        let text = text_of(&message["content"]);
        match message.str("role") {
            "user" | "custom" | "hookMessage" => script.user(&text),
            "system" => script.system(&text),
            "toolResult" => script.result(message.str("toolCallId"), text),
            "bashExecution" if message["excludeFromContext"] != true => {
                script.user(&format!("Ran `{}`\n{}", message.str("command"), message.str("output")));
            }
            "assistant" => {
                (api, model) = (message.str("api"), message["model"].as_str().or(model));
                script.assistant(&text);
                for call in message["content"].items().iter().filter(|block| block["type"] == "toolCall") {
                    script.call(call.str("id"), call.str("name"), input(&call["arguments"]));
                }
                script.usage(&["input", "cacheRead", "cacheWrite"].map(|count| &message["usage"][count]));
            }
            _ if row["type"] == "custom_message" => script.user(&text_of(&row["content"])),
            _ => {}
        }
    }
    let families = [("anthropic", Api::Anthropic), ("responses", Api::Responses), ("google", Api::Gemini)];
    (families.iter().find(|(name, _)| api.contains(name)).map_or(Api::Chat, |&(_, api)| api), model)
}

pub(super) fn claude_code<'a>(rows: &'a [Value], script: &mut Builder) -> Option<&'a str> {
    let is_turn = |row: &&Value| matches!(row.str("type"), "user" | "assistant");
    // A sub-agent has a file of its own, or its rows stand among those of its parent.
    let is_sub_agents = rows.iter().filter(is_turn).all(|row| row["isSidechain"] == true);
    let is_message = |row: &&Value| {
        is_turn(row)
            && (row["isSidechain"] == true) == is_sub_agents
            && ["isMeta", "isCompactSummary", "isApiErrorMessage"].iter().all(|flag| row[flag] != true)
            && row["message"]["model"] != "<synthetic>"
    };
    // A reply is saved as one row a block, and parallel calls and their results fork off the branch.
    let reply_id = |row: &'a Value| row["message"]["id"].as_str().unwrap_or(row.str("uuid"));
    let mut replies: HashMap<&str, Vec<&Value>> = HashMap::new();
    let mut results = HashMap::new();
    let mut seen = HashSet::new();
    for row in rows.iter().filter(is_message).filter(|row| seen.insert(row.str("uuid"))) {
        if row["type"] == "assistant" {
            replies.entry(reply_id(row)).or_default().push(&row["message"]);
        }
        let content = row["message"]["content"].items().iter();
        results.extend(content.filter_map(|block| Some((block["tool_use_id"].as_str()?, (row, &block["content"])))));
    }
    let leaf = rows.iter().rfind(is_message)?;
    let mut model = None;
    for row in branch(rows, leaf, "uuid", &["parentUuid", "logicalParentUuid"], script).into_iter().filter(is_message) {
        script.set_time(row);
        if row["type"] == "user" {
            blocks(&row["message"]["content"]).iter().for_each(|block| script.user(&text_of(block)));
            continue;
        }
        let pieces = replies.remove(reply_id(row)).unwrap_or_default();
        pieces.iter().for_each(|piece| anthropic_message(piece, script));
        let counts = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        script.usage(&counts.map(|count| &row["message"]["usage"][count]));
        for call in pieces.iter().flat_map(|piece| piece["content"].items()).filter(|b| b["type"] == "tool_use") {
            if let Some((row, result)) = results.get(call.str("id")) {
                script.set_time(row);
                script.result(call.str("id"), text_of(result));
            }
        }
        model = row["message"]["model"].as_str().or(model);
    }
    model
}

pub(super) fn codex<'a>(rows: &'a [Value], script: &mut Builder) -> Option<&'a str> {
    let mut items: Vec<&Value> = Vec::new();
    let (mut instructions, mut model) = (None, None);
    for row in rows {
        let payload = &row["payload"];
        match row.str("type") {
            // Before items were wrapped, they stood alone after a first row like the later `session_meta`.
            "" => instructions = instructions.or(row["instructions"].as_str()),
            _ if payload.is_null() => items.push(row),
            "event_msg" if payload["type"] == "token_count" => items.push(row),
            "session_meta" => {
                instructions = payload["base_instructions"]["text"].as_str().or(payload["instructions"].as_str());
            }
            "turn_context" => model = payload["model"].as_str().or(model),
            "response_item" => items.push(row),
            "event_msg" if payload["type"] == "thread_rolled_back" => {
                for _ in 0..payload["num_turns"].as_u64().unwrap_or(0) {
                    let Some(start) = items.iter().rposition(|row| typed_by_user(&row["payload"])) else { break };
                    items.truncate(start);
                }
            }
            _ => {}
        }
    }
    script.system(instructions.unwrap_or_default());
    for row in items {
        script.set_time(row);
        match row.get("payload").unwrap_or(row) {
            count if count["type"] == "token_count" => {
                script.usage(&[&count["info"]["last_token_usage"]["input_tokens"]])
            }
            item => responses_item(item, script),
        }
    }
    model
}

pub(super) fn is_codex(row: &Value) -> bool {
    let is_bare_message = row["type"] == "message" && row["role"].is_string() && row["content"].is_array();
    let has_its_blocks = || matches!(row["content"][0].str("type"), "input_text" | "output_text");
    matches!(row.str("type"), "session_meta" | "response_item") || (is_bare_message && has_its_blocks())
}

fn typed_by_user(item: &Value) -> bool {
    item["role"] == "user" && !is_injected(item["content"][0].str("text"))
}

/// Whether Codex or Gemini CLI wrote this user message itself.
pub(in crate::sim) fn is_injected(message: &str) -> bool {
    let starts = [
        "# AGENTS.md instructions",
        "<environment_context>",
        "<user_instructions>",
        "<turn_aborted>",
        "<session_context>",
    ];
    starts.iter().any(|start| message.starts_with(start))
}

/// The rows from the root to `leaf`. Each is visited once, so a cycle ends the walk.
///
/// Where a parent is missing, or a compaction names none, the history goes on from the row before in the file.
fn branch<'a>(rows: &'a [Value], leaf: &'a Value, id: &str, parents: &[&str], script: &mut Builder) -> Vec<&'a Value> {
    let mut by_id: HashMap<&str, usize> =
        rows.iter().zip(0..).filter_map(|(row, at)| Some((row[id].as_str()?, at))).collect();
    let (mut next, mut branch) = (by_id.remove(leaf.str(id)), Vec::new());
    let mut earliest = rows.len();
    while let Some((at, row)) = next.and_then(|at| Some((at, rows.get(at)?))) {
        branch.push(row);
        earliest = earliest.min(at);
        let parent = parents.iter().find_map(|key| row[key].as_str());
        next = parent.and_then(|parent| by_id.remove(parent));
        if next.is_none() && (parent.is_some() || row["subtype"] == "compact_boundary") {
            let is_alike = |other: &&Value| {
                other.has("message") && (other["isSidechain"] == true) == (leaf["isSidechain"] == true)
            };
            next = rows.iter().take(earliest).rev().filter(is_alike).find_map(|other| by_id.remove(other.str(id)));
            script.broken_links += usize::from(next.is_some());
        }
    }
    branch.reverse();
    branch
}

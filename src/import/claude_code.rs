//! Claude Code's transcripts, whose rows hold Anthropic's messages.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::json::{Lenient, blocks};
use super::rows::{branch, time_of};
use super::transcript::{Format, Transcript, Usage};
use crate::dialect::Dialect;

/// How the agent program's texts begin, where their row is not marked as such.
const PROGRAMS: [&str; 5] = ["<task-notification", "<local-command-", "<command-", "<bash-", "[Request interrupted"];

pub(super) fn is_its_row(row: &Value) -> bool {
    row.get("parentUuid").is_some()
}

pub(super) fn read(rows: &[Value]) -> Transcript {
    let mut transcript = Transcript::new(Format::ClaudeCode, Dialect::Anthropic);
    let is_turn = |row: &&Value| matches!(row.str("type"), "user" | "assistant");
    // A sub-agent has a file of its own, or its rows stand among those of its parent.
    let is_sub_agents = rows.iter().filter(is_turn).all(|row| row["isSidechain"] == true);
    let is_message = |row: &&Value| {
        is_turn(row)
            && (row["isSidechain"] == true) == is_sub_agents
            && ["isCompactSummary", "isApiErrorMessage"].iter().all(|flag| row[flag] != true)
            && row["message"]["model"] != "<synthetic>"
    };
    // A reply is saved as one row a block, and parallel calls and their results fork off the branch.
    let mut replies: HashMap<&str, Vec<Value>> = HashMap::new();
    let mut results = HashMap::new();
    let mut seen = HashSet::new();
    for row in rows.iter().filter(is_message).filter(|row| seen.insert(row.str("uuid"))) {
        if row["type"] == "assistant" {
            replies.entry(reply_id(row)).or_default().extend(content(row));
        }
        let answers = row["message"]["content"].items().iter();
        results.extend(answers.filter_map(|block| Some((block["tool_use_id"].as_str()?, (row, block)))));
    }
    let Some(leaf) = rows.iter().rfind(is_message) else { return transcript };
    let branch = branch(rows, leaf, "uuid", &["parentUuid", "logicalParentUuid"], &mut transcript.warnings);
    for row in branch.into_iter().filter(is_message) {
        if row["type"] == "user" {
            let said: Vec<Value> = content(row).filter(|block| block["type"] != "tool_result").collect();
            let is_programs = |text: &&str| row["isMeta"] == true || PROGRAMS.iter().any(|it| text.starts_with(it));
            let programs = said.iter().map(|it| it.str("text")).filter(is_programs);
            transcript.programs_texts.extend(programs.map(str::to_owned));
            if !said.is_empty() {
                transcript.push(json!({"role": "user", "content": said}), time_of(row));
            }
        } else if let Some(reply) = replies.remove(reply_id(row)) {
            let calls = reply.iter().filter(|block| block["type"] == "tool_use");
            let (answered, answers): (Vec<&Value>, Vec<&Value>) =
                calls.filter_map(|call| results.get(call.str("id")).copied()).unzip();
            let usage = &row["message"]["usage"];
            let counts =
                ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"].map(|it| &usage[it]);
            let written_for_an_hour = usage["cache_creation"]["ephemeral_1h_input_tokens"].as_u64().unwrap_or(0);
            let usage = Usage { written_for_an_hour, ..Usage::of(&counts, &usage["cache_read_input_tokens"]) };
            transcript.note_model(row["message"].str("model"));
            transcript.push_reply(json!({"role": "assistant", "content": reply}), time_of(row), usage);
            if !answers.is_empty() {
                transcript
                    .push(json!({"role": "user", "content": answers}), answered.into_iter().filter_map(time_of).max());
            }
        }
    }
    transcript
}

fn reply_id(row: &Value) -> &str {
    row["message"]["id"].as_str().unwrap_or(row.str("uuid"))
}

fn content(row: &Value) -> impl Iterator<Item = Value> {
    let as_block =
        |block: &Value| if block.is_string() { json!({"type": "text", "text": block}) } else { block.clone() };
    blocks(&row["message"]["content"]).iter().map(as_block)
}

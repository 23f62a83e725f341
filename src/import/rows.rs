//! The JSON values of a file, and the branch that a tree of them ends in.

use std::collections::HashMap;
use std::time::SystemTime;

use serde_json::Value;

use super::json::{self, Lenient};

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("line {line} is not valid JSON: {reason}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        reason: String,
    },
    #[error("this is neither a request body nor a transcript of Claude Code, Codex, Gemini CLI, OpenCode or Pi")]
    UnknownFormat,
    #[error("the file holds no messages")]
    Empty,
}

/// The file's JSON values: the whole of it, or one a line.
pub(super) fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Vec<Value>, LoadError> {
    let whole = match json::parse(text.as_bytes()) {
        Ok(value) => return Ok(vec![value]),
        Err(error) => error,
    };
    let mut rows = Vec::new();
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).peekable();
    while let Some((number, line)) = lines.next() {
        match json::parse(line.as_bytes()) {
            Ok(row) => rows.push(row),
            // A first line that only opens an object is the start of one document over many lines.
            Err(_) if rows.is_empty() && line.trim() == "{" => return Err(syntax(whole.line(), &whole)),
            Err(error) if error.is_eof() && !rows.is_empty() && lines.peek().is_none() => {
                warnings.push(format!("line {number}, the last, is cut off and was left out"));
            }
            Err(error) => return Err(syntax(number, &error)),
        }
    }
    Ok(rows)
}

fn syntax(line: usize, error: &serde_json::Error) -> LoadError {
    LoadError::Syntax { line, reason: error.to_string().replace(&format!(" line {}", error.line()), "") }
}

pub(super) fn time_of(row: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(row.str("timestamp")).ok()
}

/// The rows from the root to `leaf`. Each is visited once, so a cycle ends the walk.
///
/// Where a parent is missing, or a compaction names none, the history goes on from the row before in the file.
pub(super) fn branch<'a>(
    rows: &'a [Value],
    leaf: &'a Value,
    id: &str,
    parents: &[&str],
    warnings: &mut Vec<String>,
) -> Vec<&'a Value> {
    let mut by_id: HashMap<&str, usize> =
        rows.iter().zip(0..).filter_map(|(row, at)| Some((row[id].as_str()?, at))).collect();
    let (mut next, mut branch) = (by_id.remove(leaf.str(id)), Vec::new());
    let (mut earliest, mut broken_links) = (rows.len(), 0);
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
            broken_links += usize::from(next.is_some());
        }
    }
    if broken_links > 0 {
        warnings.push(format!("rows whose parent is not in the file, joined to the row before: {broken_links}"));
    }
    branch.reverse();
    branch
}

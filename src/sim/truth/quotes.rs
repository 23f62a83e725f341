//! The old text that edits quote.

use serde_json::Value;

/// The arguments in which edit tools take the text to replace.
const OLD_TEXT_KEYS: [&str; 6] = ["oldText", "old_text", "oldString", "old_string", "old_str", "search"];

/// For each edit in a call's arguments, its lines of old text.
pub(super) fn in_arguments(value: &Value) -> Vec<Vec<String>> {
    match value {
        Value::String(text) => in_patch(text).into_iter().collect(),
        Value::Array(values) => values.iter().flat_map(in_arguments).collect(),
        Value::Object(fields) => {
            // A `search` alone is a query.
            let mut keys = OLD_TEXT_KEYS.iter().filter(|key| **key != "search" || fields.contains_key("replace"));
            match keys.find_map(|key| fields.get(*key)?.as_str()) {
                Some(old) => trimmed(old.lines()).into_iter().collect(),
                None => fields.values().flat_map(in_arguments).collect(),
            }
        }
        _ => Vec::new(),
    }
}

/// The lines of SEARCH blocks, or the context and removed lines of a patch.
fn in_patch(text: &str) -> Option<Vec<String>> {
    let searches = ["<<<<<<< SEARCH\n", "------- SEARCH\n"].into_iter().flat_map(|start| text.split(start).skip(1));
    let searched = searches.filter_map(|block| block.split_once("\n=======")).flat_map(|(old, _)| old.lines());
    let hunks = text.lines().skip_while(|line| !line.starts_with("@@") && !line.starts_with("*** Update File:"));
    let patched = hunks.filter(|line| !line.starts_with("--- ")).filter_map(|line| line.strip_prefix([' ', '-']));
    trimmed(searched).or_else(|| trimmed(patched))
}

/// Lines are compared without their indentation, because tools put numbers and tabs before the lines that they show.
fn trimmed<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Vec<String>> {
    let lines: Vec<String> = lines.map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    (!lines.is_empty()).then_some(lines)
}

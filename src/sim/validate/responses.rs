//! Rules of OpenAI Responses.

use serde_json::Value;

use super::{Invalid, require};
use crate::sim::json::Lenient;
use crate::sim::{Request, ids};

pub(super) fn validate(request: &Request) -> Result<(), Invalid> {
    let items = request.items();
    let last = items.len().saturating_sub(1);
    require!(
        items[..last].iter().all(|item| item["type"] != "compaction_trigger"),
        "trigger_not_last",
        "The 'compaction_trigger' item must be the final input item."
    );
    let mut images = items.iter().flat_map(|item| item["content"].items()).filter(|it| it["type"] == "input_image");
    require!(
        images.all(|it| (it.has("image_url") || it.has("file_id")) && !it.str("image_url").contains("Plimsoll")),
        "image",
        "The image data you provided does not represent a valid image."
    );
    reasoning_groups(items, request.body["store"] != false)?;
    // The other half of a pair may be in a history that has not been resolved.
    if (request.body.has("previous_response_id") && !request.is_resolved) || request.body.has("conversation") {
        return Ok(());
    }
    pairs(items)
}

fn pairs(items: &[Value]) -> Result<(), Invalid> {
    let mut open: Vec<(&str, &str)> = Vec::new();
    for (index, item) in items.iter().enumerate().filter(|(_, item)| item["execution"] != "server") {
        let kind = item.str("type");
        let id = item["call_id"].as_str().unwrap_or(item.str("id"));
        require!(
            item.str("call_id").len() <= 64,
            "call_id_length",
            "Invalid 'input[{index}].call_id': string too long. Expected a string with maximum length 64, but got a \
             string with length {} instead.",
            id.len()
        );
        if PAIRS.iter().any(|(call, _)| *call == kind) {
            open.push((kind, id));
        } else if PAIRS.iter().any(|(_, output)| *output == kind) {
            let call = open.iter().position(|&(call, call_id)| call_id == id && PAIRS.contains(&(call, kind)));
            open.remove(call.ok_or_else(|| {
                let kind = kind.replace('_', " ");
                Invalid::new("orphan_result", format!("No tool call found for {kind} with call_id {id}."))
            })?);
        }
    }
    open.first().map_or(Ok(()), |(kind, id)| {
        Err(Invalid::new("missing_result", format!("No tool output found for {} {id}.", kind.replace('_', " "))))
    })
}

fn reasoning_groups(items: &[Value], stored: bool) -> Result<(), Invalid> {
    let mut reasoning = "";
    for (index, item) in items.iter().enumerate() {
        let (kind, id) = (item.str("type"), item.str("id"));
        if kind == "reasoning" {
            require!(
                stored || id.is_empty() || !item.str("encrypted_content").is_empty(),
                "reasoning_not_stored",
                "Item with id '{id}' not found. Items are not persisted when `store` is set to false."
            );
            require!(
                items.get(index + 1).is_some_and(|next| may_follow(id, next)),
                "reasoning_alone",
                "Item '{id}' of type 'reasoning' was provided without its required following item."
            );
            reasoning = id;
        } else if let Some(needed) = ids::reasoning_of(id) {
            require!(
                needed == reasoning,
                "reasoning_missing",
                "Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: '{needed}'."
            );
        }
    }
    Ok(())
}

fn may_follow(reasoning_id: &str, next: &Value) -> bool {
    let kind = next.str("type");
    let from_model = next["role"] == "assistant" || kind.ends_with("_call") || matches!(kind, "reasoning" | "program");
    from_model && ids::reasoning_of(next.str("id")).is_none_or(|group| group == reasoning_id)
}

/// Each kind of call, with a kind of item that answers it.
const PAIRS: [(&str, &str); 9] = [
    ("function_call", "function_call_output"),
    ("custom_tool_call", "custom_tool_call_output"),
    ("computer_call", "computer_call_output"),
    ("shell_call", "shell_call_output"),
    ("local_shell_call", "local_shell_call_output"),
    ("local_shell_call", "function_call_output"),
    ("apply_patch_call", "apply_patch_call_output"),
    ("tool_search_call", "tool_search_output"),
    ("program", "program_output"),
];

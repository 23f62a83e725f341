//! Replies of Anthropic Messages.

use serde_json::{Value, json};

use super::{EncodedReply, Usage, deltas};
use crate::sim::json::Lenient;
use crate::sim::{Reply, Request, Stop, ids, signature};

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    let content = content(request, reply);
    let stop = match reply.stop {
        Stop::End if reply.calls.is_empty() => "end_turn",
        Stop::End => "tool_use",
        Stop::Length => "max_tokens",
        Stop::Refusal => "refusal",
    };
    // As with a marker on the last block, nearly all new input is written to the cache.
    let fresh = usage.input - usage.cached;
    let usage = |output: u64| {
        json!({
            "input_tokens": fresh.min(3),
            "cache_creation_input_tokens": fresh.saturating_sub(3),
            "cache_read_input_tokens": usage.cached,
            "output_tokens": usage.output.min(output),
        })
    };
    let message = |content: &[Value], stop: Option<&str>, usage: Value| {
        json!({
            "id": ids::fresh("msg_"), "type": "message", "role": "assistant", "model": request.model,
            "content": content, "stop_reason": stop, "stop_sequence": null, "usage": usage,
        })
    };
    if !request.stream {
        return EncodedReply::json(200, &message(&content, Some(stop), usage(u64::MAX)));
    }
    let mut events = vec![json!({"type": "message_start", "message": message(&[], None, usage(1))})];
    for (index, block) in content.iter().enumerate() {
        let (start, deltas) = in_pieces(block);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend((index == 0).then(|| json!({"type": "ping"})));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": stop, "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": usage(u64::MAX)}));
    events.push(json!({"type": "message_stop"}));
    EncodedReply::named_events(&events)
}

fn content(request: &Request, reply: &Reply) -> Vec<Value> {
    let mut content = Vec::new();
    if let Some(thinking) = &reply.thinking {
        content
            .push(json!({"type": "thinking", "thinking": thinking, "signature": signature::sign(request, thinking)}));
    }
    if !reply.text.is_empty() {
        content.push(json!({"type": "text", "text": reply.text}));
    }
    for call in &reply.calls {
        let input = call.input.arguments();
        content.push(json!({"type": "tool_use", "id": ids::fresh("toolu_"), "name": call.name, "input": input}));
    }
    content
}

/// A block's empty form, and the deltas that fill it.
fn in_pieces(block: &Value) -> (Value, Vec<Value>) {
    let pieces = |kind: &str, key: &str, text: &str| -> Vec<Value> {
        deltas(text).iter().map(|text| json!({"type": kind, key: text})).collect()
    };
    match block.str("type") {
        "thinking" => {
            let mut all = pieces("thinking_delta", "thinking", block.str("thinking"));
            all.push(json!({"type": "signature_delta", "signature": block["signature"]}));
            (json!({"type": "thinking", "thinking": "", "signature": ""}), all)
        }
        "tool_use" => (
            json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
            pieces("input_json_delta", "partial_json", &block["input"].to_string()),
        ),
        _ => (json!({"type": "text", "text": ""}), pieces("text_delta", "text", block.str("text"))),
    }
}

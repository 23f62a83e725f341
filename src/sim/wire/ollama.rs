//! Replies of Ollama's native chat.

use serde_json::{Value, json};

use super::{EncodedReply, Usage, deltas};
use crate::sim::{Reply, Request, Stop, ids};

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    let line = |fields: &[(&str, Value)]| {
        let mut message = json!({"role": "assistant", "content": ""});
        for (key, value) in fields {
            message[key] = value.clone();
        }
        json!({"model": request.model, "created_at": "2026-09-21T14:13:20Z", "message": message, "done": false})
    };
    let finish = |mut last: Value| {
        last["done"] = json!(true);
        last["done_reason"] = json!(if reply.stop == Stop::Length { "length" } else { "stop" });
        last["prompt_eval_count"] = json!(usage.input);
        last["eval_count"] = json!(usage.output);
        last
    };
    let mut fields: Vec<_> = reply.thinking.iter().map(|thinking| ("thinking", json!(thinking))).collect();
    let texts = if request.stream { deltas(&reply.text) } else { vec![reply.text.clone()] };
    fields.extend(texts.into_iter().map(|text| ("content", json!(text))));
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().map(|call| {
            json!({"id": ids::fresh("call_"), "function": {"name": call.name, "arguments": call.input.arguments()}})
        });
        fields.push(("tool_calls", calls.collect()));
    }
    if !request.stream {
        return EncodedReply::json(200, &finish(line(&fields)));
    }
    let lines = fields.chunks(1).map(line).chain([finish(line(&[]))]);
    EncodedReply::stream("application/x-ndjson", lines.map(|line| format!("{line}\n")))
}

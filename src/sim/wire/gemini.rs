//! Replies of Gemini.

use serde_json::{Value, json};

use super::{EVENT_STREAM, EncodedReply, Usage, deltas};
use crate::sim::{Reply, Request, Stop, ids};

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    let id = ids::fresh("");
    let chunk = |parts: &[Value], last: bool| {
        let mut candidate = json!({"content": {"parts": parts, "role": "model"}, "index": 0});
        let mut counts = json!({"promptTokenCount": usage.input, "totalTokenCount": usage.input});
        if last {
            candidate["finishReason"] = json!(match reply.stop {
                Stop::End => "STOP",
                Stop::Length => "MAX_TOKENS",
                Stop::Refusal => "SAFETY",
            });
            counts["candidatesTokenCount"] = json!(usage.output);
            counts["totalTokenCount"] = json!(usage.input.saturating_add(usage.output));
            if usage.cached > 0 {
                counts["cachedContentTokenCount"] = json!(usage.cached);
            }
        }
        json!({"candidates": [candidate], "usageMetadata": counts, "modelVersion": request.model, "responseId": id})
    };
    let groups = part_groups(reply, request.stream);
    if !request.stream {
        return EncodedReply::json(200, &chunk(&groups.concat(), true));
    }
    let chunks = groups.iter().enumerate().map(|(index, parts)| chunk(parts, index + 1 == groups.len()));
    if request.sse {
        return EncodedReply::stream(EVENT_STREAM, chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")));
    }
    let elements =
        chunks.enumerate().map(|(index, chunk)| format!("{}{chunk}\n", if index == 0 { "[" } else { ",\r\n" }));
    EncodedReply::stream("application/json", elements.chain(["]".to_owned()]))
}

/// The parts of each chunk. The first call carries the signature, or else the last text does.
fn part_groups(reply: &Reply, stream: bool) -> Vec<Vec<Value>> {
    let mut groups: Vec<_> = reply.thinking.iter().map(|text| vec![json!({"text": text, "thought": true})]).collect();
    let texts = if stream { deltas(&reply.text) } else { vec![reply.text.clone()] };
    groups.extend(texts.iter().filter(|text| !text.is_empty()).map(|text| vec![json!({"text": text})]));
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().map(
            |call| json!({"functionCall": {"name": call.name, "args": call.input.arguments(), "id": ids::fresh("")}}),
        );
        groups.push(calls.collect());
    } else if reply.text.is_empty() {
        groups.push(vec![json!({"text": ""})]);
    }
    let signed = reply.thinking.is_some() || !reply.calls.is_empty();
    if let Some(part) = groups.last_mut().and_then(|parts| parts.first_mut()).filter(|_| signed) {
        part["thoughtSignature"] = json!(ids::fresh("CiQB"));
    }
    groups
}

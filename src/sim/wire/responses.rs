//! Replies of OpenAI Responses.

use serde_json::{Value, json};

use super::{CREATED, EncodedReply, Usage, deltas};
use crate::sim::json::Lenient;
use crate::sim::{Endpoint, Input, Reply, Request, Stop, ids};

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    let usage = json!({
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input.saturating_add(usage.output),
    });
    if request.endpoint == Endpoint::Compact {
        let users = request.items().iter().filter(|item| item["role"] == "user").cloned();
        let output: Value = users.chain([compaction()]).collect();
        let (id, object) = (ids::fresh("resp_"), "response.compaction");
        let body = json!({"id": id, "object": object, "created_at": CREATED, "output": output, "usage": usage});
        return EncodedReply::json(200, &body);
    }
    let output = if request.asks_for_compaction() { vec![compaction()] } else { output(reply) };
    let (mut response, mut events) = opening(request);
    let status = if reply.stop == Stop::Length { "incomplete" } else { "completed" };
    response["status"] = json!(status);
    response["output"] = json!(output);
    response["usage"] = usage;
    if reply.stop == Stop::Length {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    if !request.stream {
        return EncodedReply::json(200, &response);
    }
    events.extend(output.iter().enumerate().flat_map(|(index, item)| item_events(index, item)));
    events.push(json!({"type": format!("response.{status}"), "response": response}));
    numbered(events)
}

/// A stream that opens normally and then fails.
pub(super) fn failed_stream(request: &Request, error: &Value) -> EncodedReply {
    let (mut response, mut events) = opening(request);
    response["status"] = json!("failed");
    response["error"] = json!({"code": error["code"], "message": error["message"]});
    events.push(json!({"type": "error", "error": error}));
    events.push(json!({"type": "response.failed", "response": response}));
    numbered(events)
}

/// A response in progress, and the events that announce it.
fn opening(request: &Request) -> (Value, Vec<Value>) {
    let response = json!({
        "id": ids::fresh("resp_"), "object": "response", "created_at": CREATED, "status": "in_progress",
        "error": null, "incomplete_details": null, "model": request.model, "output": [],
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": null,
        "previous_response_id": request.body["previous_response_id"],
    });
    let events = ["response.created", "response.in_progress"].map(|kind| json!({"type": kind, "response": response}));
    (response, events.into())
}

fn numbered(mut events: Vec<Value>) -> EncodedReply {
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = json!(number);
    }
    EncodedReply::named_events(&events)
}

fn compaction() -> Value {
    json!({"id": ids::fresh("cmp_"), "type": "compaction", "encrypted_content": ids::fresh("gAAAAABc")})
}

fn output(reply: &Reply) -> Vec<Value> {
    let mut output = Vec::new();
    let reasoning = ids::fresh("rs_");
    let id = |prefix, position| match reply.thinking {
        Some(_) => ids::in_group(prefix, &reasoning, position),
        None => ids::fresh(prefix),
    };
    if let Some(thinking) = &reply.thinking {
        let (summary, blob) = (json!([{"type": "summary_text", "text": thinking}]), ids::fresh("gAAAAABr"));
        output.push(json!({"id": reasoning, "type": "reasoning", "summary": summary, "encrypted_content": blob}));
    }
    if !reply.text.is_empty() {
        let part = match reply.stop {
            Stop::Refusal => json!({"type": "refusal", "refusal": reply.text}),
            _ => json!({"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text}),
        };
        output.push(json!({
            "id": id("msg_", 0), "type": "message", "status": "completed", "role": "assistant", "content": [part],
        }));
    }
    for call in &reply.calls {
        let (prefix, kind, key, text) = match &call.input {
            Input::Json(arguments) => ("fc_", "function_call", "arguments", arguments.to_string()),
            Input::Custom(input) => ("ctc_", "custom_tool_call", "input", input.clone()),
        };
        output.push(json!({
            "id": id(prefix, output.len()), "type": kind, "status": "completed",
            "call_id": ids::fresh("call_"), "name": call.name, key: text,
        }));
    }
    output
}

fn item_events(index: usize, item: &Value) -> Vec<Value> {
    let mut empty = item.clone();
    let mut events = match item.str("type") {
        "reasoning" => {
            empty["summary"] = json!([]);
            part_events(&item["summary"][0], "reasoning_summary_part", "reasoning_summary_text", "summary_index")
        }
        "message" => {
            empty["content"] = json!([]);
            let part = &item["content"][0];
            part_events(part, "content_part", part.str("type"), "content_index")
        }
        "function_call" => {
            empty["arguments"] = json!("");
            text_events("function_call_arguments", "arguments", item)
        }
        "custom_tool_call" => {
            empty["input"] = json!("");
            text_events("custom_tool_call_input", "input", item)
        }
        _ => Vec::new(),
    };
    if let Some(status) = empty.get_mut("status") {
        *status = json!("in_progress");
    }
    events.iter_mut().for_each(|event| event["item_id"] = item["id"].clone());
    events.insert(0, json!({"type": "response.output_item.added", "item": empty}));
    events.push(json!({"type": "response.output_item.done", "item": item}));
    events.iter_mut().for_each(|event| event["output_index"] = json!(index));
    events
}

fn part_events(part: &Value, part_event: &str, text_event: &str, index_key: &str) -> Vec<Value> {
    let key = if text_event == "refusal" { "refusal" } else { "text" };
    let mut empty = part.clone();
    empty[key] = json!("");
    let mut events = vec![json!({"type": format!("response.{part_event}.added"), "part": empty})];
    events.extend(text_events(text_event, key, part));
    events.push(json!({"type": format!("response.{part_event}.done"), "part": part}));
    events.iter_mut().for_each(|event| event[index_key] = json!(0));
    events
}

fn text_events(name: &str, key: &str, holder: &Value) -> Vec<Value> {
    let delta = |text| json!({"type": format!("response.{name}.delta"), "delta": text});
    let done = json!({"type": format!("response.{name}.done"), key: holder[key]});
    deltas(holder.str(key)).into_iter().map(delta).chain([done]).collect()
}

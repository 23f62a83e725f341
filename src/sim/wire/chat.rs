//! Replies of OpenAI Chat.

use serde_json::{Value, json};

use super::{CREATED, EVENT_STREAM, EncodedReply, Usage, deltas};
use crate::sim::json::Lenient;
use crate::sim::{Reply, Request, Stop, ids};

pub(super) fn answer(request: &Request, reply: &Reply, usage: Usage) -> EncodedReply {
    let message = message(reply);
    let finish = match reply.stop {
        Stop::Length => "length",
        Stop::End if !reply.calls.is_empty() => "tool_calls",
        Stop::End | Stop::Refusal => "stop",
    };
    let usage = json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input.saturating_add(usage.output),
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    });
    let id = ids::fresh("chatcmpl-");
    let envelope = |object: &str, choices: Value| json!({"id": id, "object": object, "created": CREATED, "model": request.model, "choices": choices});
    if !request.stream {
        let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish});
        let mut body = envelope("chat.completion", json!([choice]));
        body["usage"] = usage;
        return EncodedReply::json(200, &body);
    }
    let chunk = |delta: Value, finish: Option<&str>| {
        envelope("chat.completion.chunk", json!([{"index": 0, "delta": delta, "finish_reason": finish}]))
    };
    let mut events: Vec<Value> = message_deltas(&message).into_iter().map(|delta| chunk(delta, None)).collect();
    events.push(chunk(json!({}), Some(finish)));
    if request.body["stream_options"]["include_usage"] == true {
        events.iter_mut().for_each(|event| event["usage"] = Value::Null);
        let mut last = envelope("chat.completion.chunk", json!([]));
        last["usage"] = usage;
        events.push(last);
    }
    let lines = events.iter().map(|event| format!("data: {event}\n\n"));
    EncodedReply::stream(EVENT_STREAM, lines.chain(["data: [DONE]\n\n".to_owned()]))
}

fn message(reply: &Reply) -> Value {
    let mut message = json!({"role": "assistant", "content": null, "refusal": null});
    if reply.stop == Stop::Refusal {
        message["refusal"] = json!(reply.text);
    } else if !reply.text.is_empty() || reply.calls.is_empty() {
        message["content"] = json!(reply.text);
    }
    if let Some(thinking) = &reply.thinking {
        message["reasoning_content"] = json!(thinking);
    }
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().map(|call| {
            let function = json!({"name": call.name, "arguments": call.input.arguments().to_string()});
            json!({"id": ids::fresh("call_"), "type": "function", "function": function})
        });
        message["tool_calls"] = calls.collect();
    }
    message
}

fn message_deltas(message: &Value) -> Vec<Value> {
    let mut all = vec![json!({"role": "assistant", "content": "", "refusal": null})];
    for key in ["reasoning_content", "content", "refusal"] {
        all.extend(deltas(message.str(key)).iter().map(|text| json!({key: text})));
    }
    for (index, call) in message["tool_calls"].items().iter().enumerate() {
        let function = json!({"name": call["function"]["name"], "arguments": ""});
        all.push(json!({"tool_calls": [{"index": index, "id": call["id"], "type": "function", "function": function}]}));
        for text in deltas(call["function"].str("arguments")) {
            all.push(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}));
        }
    }
    all
}

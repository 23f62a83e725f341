//! Gemini's Interactions API, as a front to the simulated Responses API. It holds interactions, and signs thoughts.

use std::collections::{HashMap, VecDeque};

use http::HeaderMap;
use serde_json::{Value, json};

use super::script::Plan;
use super::{Call, Chunk, Outcome};
use crate::sim::json::{self, Lenient, blocks};
use crate::sim::validate::require;
use crate::sim::wire::{EVENT_STREAM, EncodedReply, errors};
use crate::sim::{Api, Invalid, ids};

const FIELDS: &str = "model input system_instruction tools generation_config stream store previous_interaction_id \
    response_format labels safety_settings service_tier";
const PREVIOUS: &str = "previous_interaction_id";
/// Beyond so many, the oldest are lost.
const MAX_HELD: usize = 10_000;

/// By API key and id, each with its own input.
#[derive(Default)]
pub(super) struct Interactions {
    held: HashMap<(String, String), Value>,
    oldest_first: VecDeque<(String, String)>,
}

impl Interactions {
    /// The request, with all that it names, as a body of the Responses API.
    pub fn read(&self, call: &Call, body: &[u8]) -> Result<Vec<u8>, Invalid> {
        let body = json::parse(body).map_err(|_| Invalid::new("json", "Invalid JSON payload received."))?;
        let unknown =
            body.as_object().into_iter().flatten().find(|(key, _)| !FIELDS.split_whitespace().any(|it| it == *key));
        require!(unknown.is_none(), "extra_field", "Unknown parameter {unknown:?}.");
        let (mut turns, mut previous) = (vec![steps(&body["input"])], body[PREVIOUS].as_str());
        while let Some(id) = previous {
            let lost = || Invalid::new("unknown_item", "Requested entity was not found.");
            let earlier = self.held.get(&key(&call.headers, id)).ok_or_else(lost)?;
            turns.extend([earlier["steps"].items().to_vec(), steps(&earlier["input"])]);
            previous = earlier[PREVIOUS].as_str();
        }
        let history: Vec<Value> = turns.into_iter().rev().flatten().collect();
        validate(&history)?;
        let input: Value = history.iter().filter(|step| step["type"] != "thought").map(as_responses_item).collect();
        let limit = &body["generation_config"]["max_output_tokens"];
        let body = json!({
            "model": body["model"], "instructions": body["system_instruction"], "tools": body["tools"], "input": input,
            "max_output_tokens": limit, "store": false,
        });
        Ok(body.to_string().into_bytes())
    }

    /// An answer of the Responses API as an interaction.
    pub fn answer(&mut self, call: &Call, plan: Plan) -> Plan {
        let Some(Chunk::Data(first)) = plan.chunks.first() else { return plan };
        let (request, response) = (call.json(), json::parse(first).unwrap_or_default());
        if plan.status != 200 {
            let overflow = "The input token count exceeds the maximum number of tokens allowed.";
            let message = if call.outcome == Outcome::Overflow { overflow } else { response["error"].str("message") };
            return Plan { gate: plan.gate, ..errors::error(Api::Gemini, plan.status, message).into() };
        }
        let interaction = interaction(&response);
        if request["store"] != false {
            let (mut held, key) = (interaction.clone(), key(&call.headers, interaction.str("id")));
            (held["input"], held[PREVIOUS]) = (request["input"].clone(), request[PREVIOUS].clone());
            self.oldest_first.push_back(key.clone());
            self.held.insert(key, held);
            self.oldest_first
                .drain(..self.held.len().saturating_sub(MAX_HELD))
                .for_each(|it| _ = self.held.remove(&it));
        }
        if request["stream"] != true {
            return Plan { chunks: vec![Chunk::data(interaction.to_string())], ..plan };
        }
        let spelled = |event: Value| Chunk::data(format!("event: {}\ndata: {event}\n\n", event.str("event_type")));
        Plan {
            content_type: EVENT_STREAM.into(),
            chunks: events(interaction).into_iter().map(spelled).collect(),
            ..plan
        }
    }

    /// Answers a GET. `None` for any other path.
    pub fn get(&self, headers: &HeaderMap, path: &str, query: &str) -> Option<EncodedReply> {
        let Some(mut held) = self.held.get(&key(headers, path.split_once("/interactions/")?.1)).cloned() else {
            return Some(errors::error(Api::Gemini, 404, "Requested entity was not found."));
        };
        if !query.contains("include_input=true") {
            held["input"] = Value::Null;
        }
        Some(EncodedReply::json(200, &held))
    }
}

fn steps(input: &Value) -> Vec<Value> {
    match blocks(input) {
        [Value::String(text)] => vec![json!({"type": "user_input", "content": [{"type": "text", "text": text}]})],
        contents @ [first, ..] if first.has("text") => vec![json!({"type": "user_input", "content": contents})],
        steps => steps.to_vec(),
    }
}

/// Since the user's last message, the first call of each reply must follow the thought that signs it.
fn validate(steps: &[Value]) -> Result<(), Invalid> {
    let (turn, mut signed) = (steps.iter().rposition(|step| step["type"] == "user_input"), None);
    for (index, step) in steps.iter().enumerate() {
        match step.str("type") {
            "thought" => signed = Some(step.str("signature")),
            "function_call" if Some(index) > turn && (index == 0 || steps[index - 1]["type"] != "function_call") => {
                require!(
                    signed == Some(&signature(step)),
                    "signature",
                    "Function call is missing a thought signature."
                );
            }
            "function_call" | "function_result" => {}
            "user_input" | "model_output" | "system_input" => {
                let is_list = step["content"].as_array().is_some_and(|it| it.iter().all(|block| block.has("type")));
                require!(is_list, "content", "input[{index}].content must be a list of contents.");
            }
            kind => return Err(Invalid::new("step", format!("The value '{kind}' is not supported for 'type'."))),
        }
    }
    Ok(())
}

fn signature(call: &Value) -> String {
    format!("{:016x}", json::hash(&call["id"]))
}

pub(crate) fn as_responses_item(step: &Value) -> Value {
    let text = |content: &Value| -> String {
        let piece = |it: &Value| it.as_str().or(it["text"].as_str()).map_or_else(|| it.to_string(), str::to_owned);
        blocks(content).iter().map(piece).collect::<Vec<_>>().join("\n")
    };
    match step.str("type") {
        "function_call" => json!({
            "type": "function_call", "call_id": step["id"], "name": step["name"], "arguments": step["arguments"].to_string(),
        }),
        "function_result" => {
            json!({"type": "function_call_output", "call_id": step["call_id"], "output": text(&step["result"])})
        }
        "user_input" => json!({"role": "user", "content": text(&step["content"])}),
        "system_input" => json!({"role": "developer", "content": text(&step["content"])}),
        "model_output" => json!({"role": "assistant", "content": text(&step["content"])}),
        _ => json!({"type": "reasoning", "summary": []}),
    }
}

fn interaction(response: &Value) -> Value {
    let step = |item: &Value| match item.str("type") {
        "message" => {
            Some(json!({"type": "model_output", "content": [{"type": "text", "text": item["content"][0]["text"]}]}))
        }
        "function_call" => {
            let arguments = json::parse(item.str("arguments").as_bytes()).unwrap_or_default();
            Some(json!({"type": "function_call", "id": item["call_id"], "name": item["name"], "arguments": arguments}))
        }
        _ => None,
    };
    let mut steps: Vec<Value> = response["output"].items().iter().filter_map(step).collect();
    let signature = steps.iter().find(|step| step["type"] == "function_call").map(signature);
    let status = if signature.is_some() { "requires_action" } else { response.str("status") };
    steps.splice(..0, signature.map(|signature| json!({"type": "thought", "signature": signature})));
    let usage = &response["usage"];
    let usage = json!({
        "total_input_tokens": usage["input_tokens"], "total_output_tokens": usage["output_tokens"],
        "total_cached_tokens": usage["input_tokens_details"]["cached_tokens"], "total_tokens": usage["total_tokens"],
    });
    json!({"id": ids::fresh("v1_"), "object": "interaction", "model": response["model"], "status": status, "steps": steps, "usage": usage})
}

/// The last of them does not repeat the steps.
fn events(mut interaction: Value) -> Vec<Value> {
    let opening = json!({"id": interaction["id"], "status": "in_progress"});
    let mut events = vec![json!({"event_type": "interaction.created", "interaction": opening})];
    let halves =
        |text: &str| <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2))).map(Value::from);
    for (index, step) in interaction["steps"].take().items().iter().enumerate() {
        let (start, deltas) = match step.str("type") {
            "thought" => {
                (json!({"type": "thought"}), vec![json!({"type": "thought_signature", "signature": step["signature"]})])
            }
            "function_call" => (
                json!({"type": "function_call", "id": step["id"], "name": step["name"], "arguments": {}}),
                halves(&step["arguments"].to_string())
                    .map(|it| json!({"type": "arguments_delta", "arguments": it}))
                    .into(),
            ),
            kind => {
                let text = halves(step["content"][0].str("text")).map(|it| json!({"type": "text", "text": it}));
                (json!({"type": kind}), text.into())
            }
        };
        events.push(json!({"event_type": "step.start", "index": index, "step": start}));
        events.extend(deltas.iter().map(|delta| json!({"event_type": "step.delta", "index": index, "delta": delta})));
        events.push(json!({"event_type": "step.stop", "index": index}));
    }
    events.push(json!({"event_type": "interaction.completed", "interaction": interaction}));
    events
}

fn key(headers: &HeaderMap, id: &str) -> (String, String) {
    let credential = headers.get("x-goog-api-key").map(|value| String::from_utf8_lossy(value.as_bytes()));
    (credential.unwrap_or_default().into(), id.to_owned())
}

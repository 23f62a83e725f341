//! The history that the Responses API holds for its clients. Each credential sees only its own.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use http::{HeaderMap, Method};
use serde_json::{Value, json};

use super::script::Plan;
use super::{Call, Chunk, Outcome};
use crate::sim::json::{self, Lenient, blocks};
use crate::sim::wire::{EncodedReply, errors};
use crate::sim::{Api, Invalid, Request, ids};

/// Beyond so many items, the oldest responses are lost.
const MAX_ITEMS: usize = 200_000;
/// The items on a page of a list, unless more are asked for, and the most that can be.
const PAGE: usize = 20;
const MAX_PAGE: usize = 100;

/// Responses of one chain share their items.
pub(super) type Items = Vec<Arc<Value>>;
/// A credential and an id.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Held {
    responses: HashMap<Key, Response>,
    /// Output items.
    items: HashMap<Key, Arc<Value>>,
    /// For each background response, the polls until it ends, and how it does.
    running: HashMap<Key, (usize, Value)>,
    oldest_first: VecDeque<Key>,
    size: usize,
    /// It has no route that lists a response's input.
    pub is_unlisted: bool,
}

struct Response {
    body: Value,
    /// All that the model read.
    input: Items,
    output: Items,
}

impl Held {
    /// Puts all that `request` names into its input, and returns that input if the response is to be held.
    pub fn resolve(&self, headers: &HeaderMap, request: &mut Request) -> Result<Option<Items>, Invalid> {
        let is_reference = |item: &Value| {
            item["type"] == "item_reference" || (item.has("id") && !item.has("type") && !item.has("role"))
        };
        let names_any = request.body.has("previous_response_id") || request.items().iter().any(is_reference);
        let is_stored = request.body["store"] != false;
        if request.api != Api::Responses || !(names_any || is_stored) {
            return Ok(None);
        }
        let mut input = Vec::new();
        if let Some(id) = request.body["previous_response_id"].as_str() {
            let unknown = || Invalid::new("unknown_response", format!("Previous response with id '{id}' not found."));
            let previous = self.responses.get(&key(headers, id)).ok_or_else(unknown)?;
            input.extend(previous.input.iter().chain(&previous.output).cloned());
        }
        for item in request.items() {
            let unknown = || Invalid::new("unknown_item", format!("Item with id '{}' not found.", item.str("id")));
            input.push(match item {
                Value::String(text) => Arc::new(json!({"role": "user", "content": text})),
                _ if is_reference(item) => {
                    Arc::clone(self.items.get(&key(headers, item.str("id"))).ok_or_else(unknown)?)
                }
                _ => Arc::new(item.clone()),
            });
        }
        if names_any {
            let mut ids: Vec<&str> = input.iter().filter_map(|item| item["id"].as_str()).collect();
            ids.sort_unstable();
            if let Some([id, _]) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(Invalid::new("duplicate_item", format!("Duplicate item found with id {id}.")));
            }
            request.set_history(input.iter().map(|item| Value::clone(item)).collect());
        }
        Ok(is_stored.then_some(input))
    }

    /// Holds the response that ends `reply`.
    pub fn keep(&mut self, headers: &HeaderMap, input: Items, reply: &EncodedReply) {
        let last = reply.chunks.last().map(|chunk| String::from_utf8_lossy(chunk)).unwrap_or_default();
        let Some(Ok(mut body)) = last.find('{').map(|start| serde_json::from_str::<Value>(&last[start..])) else {
            return;
        };
        if body.has("response") {
            body = body["response"].take();
        }
        let output: Items = body["output"].items().iter().cloned().map(Arc::new).collect();
        self.items.extend(output.iter().map(|item| (key(headers, item.str("id")), Arc::clone(item))));
        self.size += input.len() + output.len();
        self.oldest_first.push_back(key(headers, body.str("id")));
        self.responses.insert(key(headers, body.str("id")), Response { body, input, output });
        while self.size > MAX_ITEMS
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some(lost) = self.responses.remove(&oldest)
        {
            self.size -= lost.input.len() + lost.output.len();
            lost.output.iter().for_each(|item| drop(self.items.remove(&(oldest.0.clone(), item.str("id").into()))));
        }
    }

    /// Answers at once that it is queued. An overflow shows only in the result.
    pub fn in_background(&mut self, call: &Call, plan: Plan) -> Plan {
        let is_accepted =
            matches!(call.outcome, Outcome::Answered | Outcome::Overflow) && self.running.len() < MAX_ITEMS;
        let Some(Chunk::Data(body)) = plan.chunks.first().filter(|_| is_accepted) else { return plan };
        let mut result = json::parse(body).unwrap_or_default();
        if plan.status != 200 {
            let error = json!({"code": result["error"]["code"], "message": result["error"]["message"]});
            result = json!({"id": ids::fresh("resp_"), "object": "response", "status": "failed", "error": error, "output": []});
        }
        let queued = unfinished(&result, "queued");
        self.running.insert(key(&call.headers, result.str("id")), (1, result));
        queued.into()
    }

    /// Answers a GET for a response or for its input, or a DELETE. `None` for any other path.
    pub fn answer(&mut self, method: &Method, headers: &HeaderMap, path: &str, query: &str) -> Option<EncodedReply> {
        let (_, rest) = path.split_once("/responses/")?;
        let listed = rest.strip_suffix("/input_items").filter(|_| !self.is_unlisted);
        let id = listed.unwrap_or(rest);
        if let Some((polls, result)) = self.running.get_mut(&key(headers, rest)).filter(|_| method == Method::GET) {
            let has_ended = std::mem::take(polls) == 0;
            return Some(if has_ended { EncodedReply::json(200, result) } else { unfinished(result, "in_progress") });
        }
        if method == Method::DELETE
            && let Some(deleted) = self.responses.remove(&key(headers, id))
        {
            self.size -= deleted.input.len() + deleted.output.len();
            return Some(EncodedReply::json(200, &json!({"id": id, "object": "response", "deleted": true})));
        }
        Some(match self.responses.get(&key(headers, id)) {
            None => errors::error(Api::Responses, 404, &format!("Response with id '{id}' not found.")),
            Some(response) if listed.is_none() => EncodedReply::json(200, &response.body),
            Some(response) => EncodedReply::json(200, &page(response, query)),
        })
    }
}

fn unfinished(result: &Value, status: &str) -> EncodedReply {
    EncodedReply::json(
        200,
        &json!({"id": result["id"], "object": "response", "status": status, "error": null, "output": []}),
    )
}

fn page(response: &Response, query: &str) -> Value {
    let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let mut items: Vec<Value> = response.input.iter().zip(0..).map(|(item, place)| listed(item, place)).collect();
    let blocks = items.iter_mut().filter_map(|item| item.get_mut("content")?.as_array_mut()).flatten();
    blocks
        .filter(|it| it.has("image_url") && !query.contains("message.input_image.image_url"))
        .for_each(|it| it["image_url"] = Value::Null);
    if parameter("order") != Some("asc") {
        items.reverse();
    }
    let start = items.iter().position(|item| Some(item.str("id")) == parameter("after")).map_or(0, |after| after + 1);
    let limit = parameter("limit").and_then(|limit| limit.parse().ok()).unwrap_or(PAGE).min(MAX_PAGE);
    let data = &items[start..items.len().min(start + limit)];
    let [first, last] = [data.first(), data.last()].map(|item| item.map(|item| item.str("id")));
    json!({"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": start + limit < items.len()})
}

/// In a list, every item has an id and a type, and every message a list of blocks.
fn listed(item: &Value, place: u64) -> Value {
    let mut item = item.clone();
    if !item.has("id") {
        item["id"] = json!(ids::random(&mut fastrand::Rng::with_seed(place), "msg_"));
    }
    if item.has("role") {
        let kind = if item["role"] == "assistant" { "output_text" } else { "input_text" };
        let block = |it: &Value| if it.is_string() { json!({"type": kind, "text": it}) } else { it.clone() };
        (item["type"], item["content"]) = (json!("message"), blocks(&item["content"]).iter().map(block).collect());
    }
    item
}

fn key(headers: &HeaderMap, id: &str) -> Key {
    let credential = headers.get("authorization").map(|value| String::from_utf8_lossy(value.as_bytes()));
    // Of a signature, only the key's id stays the same.
    (credential.unwrap_or_default().split('/').next().unwrap_or_default().into(), id.to_owned())
}

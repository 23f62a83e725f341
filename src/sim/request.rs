//! A request as the simulated model sees it.

use serde_json::Value;

use super::api::{Api, Endpoint, Route};
use super::invalid::Invalid;
use super::json::{self, Lenient, blocks, link};
use super::tokens::{count_content, count_data};

/// A parsed request, as given to the closure that writes replies.
#[derive(Debug)]
pub struct Request {
    pub api: Api,
    pub endpoint: Endpoint,
    /// From the body, or else from the path.
    pub model: String,
    /// The decompressed body.
    pub body: Value,
    pub stream: bool,
    pub thinking: bool,
    pub max_output: Option<u64>,
    pub(super) sse: bool,
    /// The history in `body` has been completed from what the provider holds.
    pub(super) is_resolved: bool,
    pub(super) units: Vec<Unit>,
}

/// The smallest piece of a prompt that is cached or signed: an item, or in the Anthropic and Gemini APIs a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unit {
    pub hash: u64,
    pub tokens: u64,
    /// Indices of the item and block. Tools and instructions have none.
    pub place: Option<(usize, usize)>,
}

impl Request {
    pub(super) fn read(route: &Route, bytes: &[u8]) -> Result<Self, Invalid> {
        let api = route.api;
        let mut body = json::parse(bytes)
            .map_err(|error| Invalid::new("json", format!("The request body is not valid JSON: {error}")))?;
        if let Some(inner) = body.get_mut("generateContentRequest") {
            body = inner.take();
        }
        let mut request = Self {
            api,
            endpoint: route.endpoint,
            model: body["model"].as_str().or(route.model.as_deref()).unwrap_or_default().to_owned(),
            stream: route.stream || body["stream"].as_bool().unwrap_or(api == Api::Ollama),
            thinking: thinking(api, &body),
            max_output: max_output(api, &body),
            sse: route.sse,
            is_resolved: false,
            units: Vec::new(),
            body,
        };
        request.units = request.split();
        Ok(request)
    }

    /// The history: messages, input items or contents.
    pub fn items(&self) -> &[Value] {
        blocks(&self.body[self.api.history_key()])
    }

    pub(super) fn set_history(&mut self, items: Value) {
        (self.body[self.api.history_key()], self.is_resolved) = (items, true);
        self.units = self.split();
    }

    /// Whether it asks that the prompt be cached and nothing be written.
    pub fn only_warms(&self) -> bool {
        (self.api == Api::Anthropic && self.max_output == Some(0))
            || self.body["prompt_cache_options"]["prewarm"] == true
    }

    /// The size of the input.
    pub fn tokens(&self) -> u64 {
        self.units.iter().map(|unit| unit.tokens).sum()
    }

    /// The names of the tools on offer, including those of `additional_tools` items.
    pub fn tool_names(&self) -> Vec<&str> {
        fn collect<'a>(holder: &'a Value, names: &mut Vec<&'a str>) {
            for tool in holder["tools"].items().iter().chain(holder.field("functionDeclarations").items()) {
                names.extend(tool["name"].as_str().or(tool["function"]["name"].as_str()));
                collect(tool, names);
            }
        }
        let mut names = Vec::new();
        for holder in std::iter::once(&self.body).chain(self.items()) {
            collect(holder, &mut names);
        }
        names
    }

    /// Whether it goes on with a paused reply.
    pub(super) fn is_resumed(&self) -> bool {
        self.body["resumption"]["token"].is_string()
    }

    /// Whether the agent asks the Responses API to compact the history.
    pub(super) fn asks_for_compaction(&self) -> bool {
        self.endpoint == Endpoint::Compact || self.items().last().is_some_and(|i| i["type"] == "compaction_trigger")
    }

    fn split(&self) -> Vec<Unit> {
        let tools = &self.body["tools"];
        let system = match self.api {
            Api::Responses => &self.body["instructions"],
            Api::Anthropic => &self.body["system"],
            Api::Gemini => &self.body.field("systemInstruction")["parts"],
            Api::Chat | Api::Ollama => &Value::Null,
        };
        let mut units = Vec::new();
        if !tools.items().is_empty() {
            units.push(Unit { hash: json::hash(tools), tokens: count_data(tools), place: None });
        }
        let unit = |seed, value: &Value, place| Unit {
            hash: link(seed, json::hash(value)),
            tokens: FRAMING_TOKENS + count_content(value),
            place,
        };
        units.extend(blocks(system).iter().map(|block| unit(0, block, None)));
        let (frame, last_user) = (units.len(), self.items().iter().rposition(|item| item["role"] == "user"));
        for (index, item) in self.items().iter().enumerate() {
            let pieces = match self.api {
                Api::Anthropic => blocks(&item["content"]),
                Api::Gemini => blocks(&item["parts"]),
                _ => std::slice::from_ref(item),
            };
            let role = json::hash(&item["role"]);
            let has_expired = item["clear_at"] == "next_user_message" && Some(index) < last_user;
            for (position, piece) in pieces.iter().enumerate() {
                if self.api == Api::Anthropic && piece["type"] == "compaction" && piece.has("content") {
                    units.truncate(frame);
                }
                let unit = unit(role, piece, Some((index, position)));
                units.push(if has_expired { Unit { tokens: 0, ..unit } } else { unit });
            }
        }
        units
    }
}

fn thinking(api: Api, body: &Value) -> bool {
    match api {
        Api::Chat => body["reasoning_effort"].as_str().is_some_and(|effort| effort != "none"),
        Api::Responses => body["reasoning"].is_object() && body["reasoning"]["effort"] != "none",
        Api::Anthropic => body["thinking"].is_object() && body["thinking"]["type"] != "disabled",
        Api::Gemini => {
            let config = body.field("generationConfig").field("thinkingConfig");
            config.is_object() && config.field("thinkingBudget") != 0
        }
        Api::Ollama => body["think"] == true || body["think"].is_string(),
    }
}

fn max_output(api: Api, body: &Value) -> Option<u64> {
    match api {
        Api::Chat => body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64()),
        Api::Responses => body["max_output_tokens"].as_u64(),
        Api::Anthropic => body["max_tokens"].as_u64(),
        Api::Gemini => body.field("generationConfig").field("maxOutputTokens").as_u64(),
        Api::Ollama => body["options"]["num_predict"].as_u64(),
    }
}

const FRAMING_TOKENS: u64 = 4;

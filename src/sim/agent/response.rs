//! A reply as the agent reads it.

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};

use crate::sim::Api;
use crate::sim::json::{self, Lenient};

/// A complete HTTP reply.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    /// Whether the status is 200 and no error came inside the body.
    pub fn is_ok(&self) -> bool {
        let failed = |event: &Value| event.has("error") || matches!(event.str("type"), "error" | "response.failed");
        self.status == 200 && !self.events().iter().any(failed)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body's JSON values: one for a plain reply, and one for each event of any kind of stream.
    pub fn events(&self) -> Vec<Value> {
        match json::parse(&self.body) {
            Ok(Value::Array(events)) => events,
            Ok(whole) => vec![whole],
            Err(_) => {
                let lines = self.body.split(|&byte| byte == b'\n');
                lines
                    .filter_map(|line| serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)).ok())
                    .collect()
            }
        }
    }

    /// What has to be replayed: a thinking block, a reasoning item or a signature.
    pub(super) fn thinking(&self, api: Api) -> Option<Value> {
        let events = self.events();
        let whole = |key: &str, kind: &str| {
            let lists = events.iter().flat_map(|event| [&event[key], &event["response"][key]]);
            lists.flat_map(Lenient::items).find(|item| item["type"] == kind).cloned()
        };
        match api {
            Api::Anthropic => whole("content", "thinking").or_else(|| {
                let joined = |key| events.iter().map(|event| event["delta"].str(key)).collect::<String>();
                let signature = Some(joined("signature")).filter(|signature| !signature.is_empty())?;
                Some(json!({"type": "thinking", "thinking": joined("thinking"), "signature": signature}))
            }),
            Api::Responses => whole("output", "reasoning"),
            Api::Gemini => {
                let mut parts = events.iter().flat_map(|event| event["candidates"][0]["content"]["parts"].items());
                parts.find_map(|part| part.get("thoughtSignature")).cloned()
            }
            Api::Chat | Api::Ollama => None,
        }
    }
}

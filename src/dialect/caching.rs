//! How long a provider keeps a request's prompt cached, and how that is kept alive.

use std::time::Duration;

use memchr::memmem;

use super::settings::{self, Thinking};
use super::{Dialect, Request};
use crate::history::Json;

const CLAUDE: Duration = Duration::from_mins(5);
/// Others promise less than they keep. Guessing too short would break a cache that is still warm.
const USUAL: Duration = Duration::from_hours(1);
/// The least output limit that every provider takes.
const LEAST_OUTPUT: u64 = 16;
/// From these on, OpenAI's models take `prewarm`.
const PREWARMING: [&str; 2] = ["gpt-5.6", "gpt-6"];

/// A request that has the provider read a prompt again, and no more.
pub(crate) struct WarmingCall {
    pub body: String,
    /// Nothing limits its output, so the caller hangs up once that begins.
    pub is_cut_off: bool,
}

impl Request {
    pub(crate) fn cache_lifetime(&self) -> Duration {
        let asked = [self.get("prompt_cache_options").get("ttl"), self.get("prompt_cache_retention")];
        let asked = asked.into_iter().find_map(|ttl| humantime::parse_duration(&ttl.text()).ok());
        asked.unwrap_or_else(|| {
            if self.model.contains("claude") && !self.has_marker_for_an_hour() { CLAUDE } else { USUAL }
        })
    }

    /// The marker that covers the history is the request's own, or stands on one of the last items.
    fn has_marker_for_an_hour(&self) -> bool {
        let is_marked = |part: Json<'_>| part.object().any(&["cache_control", "cachePoint"]).get("ttl").text() == "1h";
        let mut marked = self.items.iter().rev().filter(|item| memmem::find(&item.raw, b"\"1h\"").is_some());
        self.get("cache_control").get("ttl").text() == "1h"
            || marked.any(|item| item.json().get("content").elements().into_iter().chain([item.json()]).any(is_marked))
    }

    /// The call that keeps `sent`, which is this request as it went out, in the cache. `None` if there is none that
    /// surely runs no tool of the provider's.
    pub(crate) fn warming(&self, sent: &[u8]) -> Option<WarmingCall> {
        let mut changes = Vec::new();
        // Claude caches nothing unasked.
        let has_marker =
            ["\"cache_control\"", "\"cachePoint\""].iter().any(|key| memmem::find(sent, key.as_bytes()).is_some());
        let has_budget = matches!(settings::thinking(&self.model, Some(self)), Thinking::Budget(_));
        let is_free = matches!(&*self.get("tool_choice").get("type").text(), "" | "auto" | "none")
            && !self.get("output_config").object().has("format");
        let prewarms = self.has("prompt_cache_options") || PREWARMING.iter().any(|name| self.model.starts_with(name));
        let prewarm = self.get("prompt_cache_options").object().with(&[("prewarm", "true")]);
        match self.dialect {
            Dialect::Ollama => return None,
            _ if self.model.contains("claude") && !has_marker => return None,
            Dialect::Anthropic if !has_budget && is_free && self.has("model") => {
                changes.extend([("max_tokens", "0"), ("stream", "false")]);
            }
            Dialect::Responses if prewarms => changes.push(("prompt_cache_options", &*prewarm)),
            _ if self.has_providers_tools() => return None,
            _ => {}
        }
        // A lower thinking budget would be another prompt, and some servers of the Responses API take no output limit.
        let is_cut_off =
            changes.is_empty() && (has_budget || (self.frame.output_limit.is_none() && self.get("stream").is_true()));
        let limited = (changes.is_empty() && !is_cut_off).then(|| self.with_output_limit(sent, LEAST_OUTPUT)).flatten();
        changes
            .extend((is_cut_off && self.has("model") && self.dialect != Dialect::Gemini).then_some(("stream", "true")));
        changes.extend((self.dialect.previous_key().is_some() || self.has("store")).then_some(("store", "false")));
        let body = Json::parse(limited.as_ref().map_or(sent, String::as_bytes))?.object().without(&["background"]);
        Some(WarmingCall { body: body.with(&changes), is_cut_off })
    }

    /// Whether it offers any tool that the provider might run itself.
    fn has_providers_tools(&self) -> bool {
        let is_clients = |tool: &Json<'_>| {
            let is_declaration = |key: &str| key.starts_with("function");
            match self.dialect {
                Dialect::Gemini => tool.object().iter().all(|(key, _)| is_declaration(&key)),
                _ => matches!(&*tool.get("type").text(), "" | "function" | "custom" | "namespace"),
            }
        };
        ["mcp_servers", "web_search_options", "plugins"].iter().any(|key| self.has(key))
            || !self.get("tools").elements().iter().all(is_clients)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::dialect::{Endpoint, Reader};

    fn lifetime(path: &str, body: &Value) -> Duration {
        Reader::default().read(&Endpoint::of(path).unwrap(), body.to_string().into()).unwrap().cache_lifetime()
    }

    #[test]
    fn only_a_cache_marker_or_option_sets_the_lifetime() {
        let tools = json!([{"name": "wait", "input_schema": {"enum": ["1h"], "ttl": "1h"}}]);
        let text = json!({"type": "text", "text": "1h", "cache_control": {"type": "ephemeral"}});
        let mut body =
            json!({"model": "claude-opus-5", "tools": tools, "messages": [{"role": "user", "content": [text]}]});
        assert_eq!(lifetime("/v1/messages", &body), CLAUDE);
        body["messages"][0]["content"][0]["cache_control"]["ttl"] = json!("1h");
        assert_eq!(lifetime("/v1/messages", &body), Duration::from_hours(1));
        let body = json!({"model": "gpt-6", "input": "Hi.", "prompt_cache_options": {"ttl": "12h"}});
        assert_eq!(lifetime("/v1/responses", &body), Duration::from_hours(12));
    }
}

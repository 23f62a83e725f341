//! The settings of an agent's request that a summary call takes over, and those that it adds.

use super::{Dialect, Request};
use crate::history::Json;

/// Models that think unless they are told not to, by a part of their name.
const THINKERS: &str = "gpt-5 gpt-6 gpt-oss codex gemini-2.5 gemini-3 gemini-4 gemini-flash gemini-pro qwen3 qwq deepseek \
    glm kimi minimax grok magistral reason think fable mythos opus-5 sonnet-5 haiku-5";

/// In Converse, it holds the settings that only one family of models has.
pub(super) const MODEL_FIELDS: &str = "additionalModelRequestFields";

/// How much of the output limit a model may spend before it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thinking {
    Off,
    Budget(u64),
    /// As much as the model sees fit.
    Open,
}

/// How `model` thinks in a call that has the settings of `request`, or none.
pub(crate) fn thinking(model: &str, request: Option<&Request>) -> Thinking {
    request.and_then(requested_thinking).unwrap_or_else(|| {
        let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
        let is_o_series = name.strip_prefix('o').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let thinks = is_o_series || THINKERS.split_whitespace().any(|part| name.contains(part));
        if thinks { Thinking::Open } else { Thinking::Off }
    })
}

fn requested_thinking(request: &Request) -> Option<Thinking> {
    let gemini = request.any(&["generationConfig", "generation_config"]).object();
    let gemini = gemini.any(&["thinkingConfig", "thinking_config"]).object();
    let thinking = request.get("thinking").present().unwrap_or(request.get(MODEL_FIELDS).get("thinking")).object();
    let reasoning = request.get("reasoning").object();
    let budgets = [
        thinking.get("budget_tokens"),
        reasoning.get("max_tokens"),
        request.get("thinking_budget"),
        gemini.any(&["thinkingBudget", "thinking_budget"]),
    ];
    if let Some(tokens) = budgets.into_iter().find_map(Json::number) {
        return Some(if tokens == 0 { Thinking::Off } else { Thinking::Budget(tokens) });
    }
    let switches = [
        thinking.get("type"),
        reasoning.any(&["effort", "enabled"]),
        request.any(&["reasoning_effort", "enable_thinking", "think"]),
        request.get("chat_template_kwargs").object().any(&["enable_thinking", "thinking"]),
        gemini.any(&["thinkingLevel", "thinking_level", "thinkingBudget", "thinking_budget"]),
    ];
    let switch = switches.into_iter().find_map(Json::present)?;
    let is_off = matches!(&*switch.text_or_canonical(), "false" | "none" | "disabled");
    Some(if is_off { Thinking::Off } else { Thinking::Open })
}

/// The agent's values for those of `keys` that it sets. Another model may refuse them, so it gets none.
pub(super) fn inherited<'a>(like: Option<&'a Request>, model: &str, keys: &'a str) -> Vec<(&'a str, &'a str)> {
    let Some(request) = like.filter(|like| like.model == model) else { return Vec::new() };
    keys.split_whitespace().filter_map(|key| Some((key, request.get(key).present()?.raw()))).collect()
}

/// A summary call for a self-hosted server. `None` if it needs no change.
///
/// It is streamed, because such a server sees that a call was cancelled only when it next writes to it.
pub(crate) fn adjusted(dialect: Dialect, body: &str, is_self_hosted: bool, schema: Option<&str>) -> Option<String> {
    let body = Json::parse(body.as_bytes()).filter(|_| is_self_hosted && dialect != Dialect::Gemini)?.object();
    let format =
        schema.map(|schema| format!(r#"{{"type":"json_schema","json_schema":{{"name":"quotes","schema":{schema}}}}}"#));
    let mut changes = vec![("stream", "true")];
    match dialect {
        Dialect::Chat => {
            changes.push(("stream_options", r#"{"include_usage":true}"#));
            changes.extend(format.as_deref().map(|format| ("response_format", format)));
        }
        Dialect::Ollama => changes.extend(schema.map(|schema| ("format", schema))),
        _ => {}
    }
    Some(body.with(&changes))
}

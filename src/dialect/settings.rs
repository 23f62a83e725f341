//! The settings of an agent's request that a summary call takes over, and those that it adds.

use super::{Dialect, Request};
use crate::history::{Json, Object};

/// Models that think unless they are told not to, by a part of their name.
const THINKERS: &str = "gpt-5 gpt-6 gpt-oss codex gemini-2.5 gemini-3 gemini-4 gemini-flash gemini-pro qwen3 qwq deepseek \
    glm kimi minimax grok magistral reason think fable mythos opus-5 sonnet-5 haiku-5";

/// In Converse, it holds the settings that only one family of models has.
pub(super) const MODEL_FIELDS: &str = "additionalModelRequestFields";

const CACHE_OPTIONS: &str = "prompt_cache_options";

/// The fields that a summary call leaves behind. Any other may say where the conversation can go, and so is kept.
const LEFT_BEHIND: [&str; 5] = [
    // They are the conversation, or are put before the model with it.
    "messages input contents system instructions systemInstruction system_instruction prompt promptVariables prefill \
     documents chat_template chat_template_kwargs cache_control previous_interaction_id input_mode",
    // They give it tools, or go on with one reply.
    "tools functions tool_choice function_call toolConfig tool_config parallel_tool_calls max_tool_calls mcp_servers \
     container web_search_options plugins multi_agent context_management compaction resumption fallback_credit_token \
     diagnostics background background_options continue_final_message add_generation_prompt continuationToken \
     continuation_token webhook_config environment search_parameters enable_search truncation stream_id",
    // They shape the output, which is harmless where the instruction is put at the end of the agent's own request.
    "stream stream_options response_format text format output_format output_config outputConfig verbosity n best_of \
     logprobs top_logprobs prompt_logprobs modalities image include max_tokens max_completion_tokens max_output_tokens \
     min_tokens n_predict generationConfig generation_config inferenceConfig additionalModelResponseFieldPaths \
     response_mime_type response_modalities stop_sequences stop_token_ids logit_bias bad_words",
    CONSTRAINTS,
    // They suit one model. Each dialect takes these over itself, where the model is the same.
    "model temperature top_p top_k min_p typical_p seed presence_penalty frequency_penalty repetition_penalty \
     repeat_penalty reasoning_effort reasoning thinking think thinking_budget enable_thinking anthropic_beta speed \
     additionalModelRequestFields",
];
/// The fields with which a reply would be no summary: they force its form, add to it, cut it off or suppress it.
const CONSTRAINTS: &str = "stop audio prediction grammar json_schema structured_outputs structural_tag regex ebnf \
    guided_json guided_regex guided_choice guided_grammar guided_whitespace_pattern allowed_token_ids echo ignore_eos \
    use_beam_search prewarm generate prefill_only nvext";
/// The fields that are known to say where a conversation may go, and whether it may be kept there.
const RESTRICTIONS: &str = "provider inference_geo store storage_routing prompt_cache_retention zdr guardrailConfig";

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

/// Whether the request has a field under which no summary could be its reply.
pub(super) fn constrains_reply(request: &Request) -> bool {
    let is_set = |key: &str| !matches!((key, request.get(key).raw()), (_, "null") | ("generate", "true"));
    let is_on = |key: &str| key == "generate" || request.get(key).raw() != "false";
    only_warms(request.get(CACHE_OPTIONS)) || CONSTRAINTS.split_whitespace().any(|key| is_set(key) && is_on(key))
}

fn only_warms(cache_options: Json<'_>) -> bool {
    cache_options.get("prewarm").is_true()
}

/// A summary call with all fields of the agent's request that it lacks, but for those that are left behind.
pub(crate) fn with_agents_fields(body: &str, request: &Request) -> Option<String> {
    let stays = |key: &str| LEFT_BEHIND.iter().flat_map(|keys| keys.split_whitespace()).all(|it| it != key);
    let completed = |call: &Object<'_>, fields: &mut dyn Iterator<Item = (&str, Json<'_>)>| {
        let missing = fields.filter(|(key, value)| stays(key) && !call.has(key) && value.present().is_some());
        let spelled = |(key, value): (&str, Json<'_>)| match key {
            CACHE_OPTIONS => (key.to_owned(), value.object().without(&["prewarm", "comparison_response_id"]).with(&[])),
            _ => (key.to_owned(), value.raw().to_owned()),
        };
        let missing: Vec<(String, String)> = missing.map(spelled).collect();
        call.with(&missing.iter().map(|(key, value)| (&**key, &**value)).collect::<Vec<_>>())
    };
    let call = Json::parse(body.as_bytes())?.object();
    let all = || request.fields().iter().map(|field| (&*field.key, field.json()));
    let Some(envelope) = request.envelope.filter(|envelope| call.has(envelope)) else {
        return Some(completed(&call, &mut all()));
    };
    let outer = Json::parse(&request.body)?.object();
    let inner = completed(&call.get(envelope).object(), &mut all().filter(|(key, _)| !outer.has(key)));
    let call = call.with(&[(envelope, &inner)]);
    Some(completed(&Json::parse(call.as_bytes())?.object(), &mut all().filter(|(key, _)| outer.has(key))))
}

/// The fields of `request` that restrict where it may go. They mean nothing to another upstream.
pub(crate) fn restrictions(request: &Request) -> Vec<&'static str> {
    let restricts = |key: &&str| request.has(key) && (*key != "store" || request.get(key).raw() == "false");
    RESTRICTIONS.split_whitespace().filter(restricts).collect()
}

/// A summary call for a self-hosted server. `None` if it needs no change.
///
/// It is streamed, because such a server sees that a call was cancelled only when it next writes to it.
pub(crate) fn adjusted(dialect: Dialect, body: &str, is_self_hosted: bool, schema: Option<&str>) -> Option<String> {
    let body = Json::parse(body.as_bytes()).filter(|_| is_self_hosted && dialect != Dialect::Gemini)?.object();
    let format = schema
        .map(|schema| format!(r#"{{"type":"json_schema","json_schema":{{"name":"summary","schema":{schema}}}}}"#));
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

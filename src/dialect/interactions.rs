//! Gemini's Interactions API. Its history is a flat list of steps.

use super::gemini::Gemini;
use super::steps::{PREVIOUS, is_content, is_input};
use super::{Frame, Keys, Reply, Request, SummaryCall, Unread, WireFormat, all_blocks, listed, union};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, quote};

pub(super) struct Interactions;

const CONFIG: &str = "generation_config";

impl WireFormat for Interactions {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "input", envelopes: &[], system: &["system_instruction"], tools: &["tools"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        if let Some(key) = ["agent", "cached_content", PREVIOUS].into_iter().find(|key| request.has(key)) {
            return Err(Unread::HeldByProvider(key));
        }
        // Steps cannot stand beside the turns of the API's first version.
        if request.items.first().is_some_and(|item| item.json().object().has("role")) {
            return Err(Unread::NoHistory);
        }
        Ok(Frame { output_limit: request.get(CONFIG).get("max_output_tokens").number(), ..Frame::default() })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        if is_content(item) {
            return Message::new(Role::User, content(item));
        }
        let fields = item.object();
        let (role, parts) = match &*fields.text("type") {
            "user_input" => (Role::User, content(fields.get("content"))),
            "model_output" => (Role::Assistant, content(fields.get("content"))),
            "system_input" => {
                let tools = ["added_tools", "removed_tools"].into_iter().filter_map(|key| fields.get(key).present());
                (Role::System, content(fields.get("content")).into_iter().chain(tools.map(Part::Setting)).collect())
            }
            "thought" => {
                (Role::Assistant, vec![Part::Thinking { text: "".into(), sealed: fields.text("signature").len() }])
            }
            "function_result" => (Role::Tool, vec![result(&fields, fields.get("result").present())]),
            // The provider's own tools sign their results, so those are never clipped.
            kind if kind.ends_with("_result") => (Role::Assistant, vec![result(&fields, None)]),
            kind if kind.ends_with("_call") => {
                let name = fields.get("name").present().map_or_else(|| kind.to_owned().into(), Json::text);
                let arguments = fields.get("arguments").text_or_canonical();
                (Role::Assistant, vec![Part::Call(Call { id: fields.text("id"), name, arguments })])
            }
            _ => (Role::Assistant, vec![Part::Other(item)]),
        };
        Message::new(role, parts)
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        request.get("response_format")
    }

    fn can_continue(&self, request: &Request) -> bool {
        let config = request.get(CONFIG).object();
        let choice = config.get("tool_choice");
        let mode = choice.get("allowed_tools").get("mode").present().unwrap_or(choice).text();
        let only_looks = |tool: Json<'_>| matches!(&*tool.get("type").text(), "function" | "google_search");
        mode != "any"
            && ["response_format", "environment", "webhook_config"].iter().all(|key| !request.has(key))
            && !request.get("background").is_true()
            && request.get("response_modalities").elements().iter().all(|it| it.text().eq_ignore_ascii_case("text"))
            && config.get("stop_sequences").elements().is_empty()
            && request.get("tools").elements().into_iter().all(only_looks)
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        match &*event.text("event_type") {
            "" => observe_interaction(event, reply),
            "interaction.completed" => observe_interaction(&event.get("interaction").object(), reply),
            "step.start" => observe_step(event.get("step"), reply),
            "step.delta" if event.get("delta").get("type").text() == "text" => {
                reply.add_text(event.get("delta").get("text"));
            }
            _ => {}
        }
    }

    fn say(&self, role: Role, text: &str) -> String {
        let kind = if role == Role::Assistant { "model_output" } else { "user_input" };
        format!(r#"{{"type":"{kind}","content":[{{"type":"text","text":{}}}]}}"#, quote(text))
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        union(messages).with(&[("content", &all_blocks(messages, "text"))])
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        request.with(&[(CONFIG, &request.get(CONFIG).object().with(&[("max_output_tokens", &limit.to_string())]))])
    }

    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let config = ask.setting(CONFIG).object();
        let limit = ask.output_limit.to_string();
        let keys = ["temperature", "top_p", "seed", "thinking_level"].into_iter();
        let kept = keys.filter_map(|key| Some((key, config.get(key).present()?.raw())));
        let config = Object::default().with(&kept.chain([("max_output_tokens", &*limit)]).collect::<Vec<_>>());
        let (model, system, prompt) = (quote(ask.model), quote(ask.system), self.say(Role::User, ask.prompt));
        format!(
            r#"{{"model":{model},"system_instruction":{system},"input":[{prompt}],"store":false,"{CONFIG}":{config}}}"#
        )
    }

    fn error(&self, status: u16, message: &str) -> String {
        Gemini.error(status, message)
    }
}

fn content(content: Json<'_>) -> Vec<Part<'_>> {
    listed(content).into_iter().map(block).collect()
}

fn block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    let kind = match &*fields.text("type") {
        "text" => return Part::Text(fields.text("text")),
        "image" => MediaKind::Image,
        "document" => MediaKind::Document,
        "audio" | "video" => MediaKind::Recording,
        _ if block.is_string() => return Part::Text(block.text()),
        _ => return Part::Other(block),
    };
    Media::part(kind, fields.any(&["data", "uri"]), fields.get("resolution"))
}

fn result<'a>(step: &Object<'a>, body: Option<Json<'a>>) -> Part<'a> {
    let result = step.get("result");
    let is_list = result.is_array() && result.elements().into_iter().all(is_content);
    let parts = if is_list { content(result) } else { vec![Part::Text(result.text_or_canonical())] };
    Part::Output(Output { failed: step.get("is_error").is_true(), ..Output::new(step.text("call_id"), parts, body) })
}

fn observe_step(step: Json<'_>, reply: &mut Reply) {
    if is_input(step) {
        return;
    }
    let kind = step.get("type").text();
    reply.has_output = true;
    reply.calls_tools |= kind == "function_call";
    reply.altered |= kind.ends_with("_result");
    if kind == "model_output" {
        step.get("content").elements().into_iter().for_each(|block| reply.add_text(block.get("text")));
    }
}

fn observe_interaction(interaction: &Object<'_>, reply: &mut Reply) {
    if !reply.has_output {
        interaction.get("steps").elements().into_iter().for_each(|step| observe_step(step, reply));
    }
    match &*interaction.text("status") {
        "failed" => reply.error = Some(interaction.with(&[("steps", "[]")])),
        "requires_action" => reply.stopped("tool_calls"),
        "incomplete" | "requires_continuation" => reply.stopped("length"),
        status => reply.stopped(status),
    }
    let usage = interaction.get("usage").object();
    let number = |key| usage.get(key).number().unwrap_or(0);
    reply.input_tokens = usage.get("total_input_tokens").number();
    reply.cached_tokens = number("total_cached_tokens");
    reply.output_tokens = number("total_output_tokens").saturating_add(number("total_thought_tokens"));
}

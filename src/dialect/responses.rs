//! OpenAI Responses.

use super::held::{is_reference, is_unstored};
use super::{Frame, Keys, Reply, Request, SummaryCall, Unread, WireFormat, all_blocks, free_to_answer, listed, union};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, array, quote};

pub(super) struct Responses;

/// Tools that the provider runs, which can change things.
const SIDE_EFFECTS: [&str; 3] = ["mcp", "code_interpreter", "image_generation"];

impl WireFormat for Responses {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "input", envelopes: &[], system: &["instructions"], tools: &["tools"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        if let Some(key) = ["previous_response_id", "conversation"].into_iter().find(|key| request.has(key)) {
            return Err(Unread::HeldByProvider(key));
        }
        let last = request.items.last().filter(|item| item.role() == Role::System);
        Ok(Frame {
            output_limit: request.get("max_output_tokens").number(),
            window: None,
            compacts: last.is_some_and(|item| item.json().get("type").text() == "compaction_trigger"),
        })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        if item.is_string() {
            return Message::new(Role::User, content(item));
        }
        let fields = item.object();
        let (role, part) = match &*fields.text("type") {
            // What it stands for is not known, but clients refer only to what the model wrote.
            _ if is_reference(&fields) && fields.text("id").starts_with("rs_") => {
                (Role::Assistant, Part::Thinking { text: "".into(), sealed: 0 })
            }
            _ if is_reference(&fields) => (Role::Assistant, Part::Other(item)),
            "" | "message" => {
                let role = match &*fields.text("role") {
                    "system" | "developer" => Role::System,
                    "assistant" => Role::Assistant,
                    _ => Role::User,
                };
                return Message::new(role, content(fields.get("content")));
            }
            "additional_tools" | "configuration_update" | "mcp_list_tools" => (Role::System, Part::Setting(item)),
            "compaction_trigger" => return Message::new(Role::System, Vec::new()),
            "compaction" | "compaction_summary" => (Role::System, Part::Compaction(item)),
            "reasoning" => {
                let text: String = fields.get("content").elements().iter().map(|b| b.get("text").text()).collect();
                let sealed = fields.text("encrypted_content").len();
                (Role::Assistant, Part::Thinking { text: text.into(), sealed })
            }
            kind if kind.ends_with("_output") || kind.ends_with("_response") => (Role::Tool, output(&fields)),
            kind => (Role::Assistant, call(kind, fields.clone())),
        };
        Message::new(role, vec![part])
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        let format = request.get("text").get("format");
        if matches!(&*format.get("type").text(), "" | "text") { Json::NULL } else { format }
    }

    fn can_continue(&self, request: &Request) -> bool {
        let updates =
            || request.items.iter().filter(|item| item.role() == Role::System).map(|item| item.json().object());
        let added = updates().map(|update| update.get("tools")).flat_map(|it| [it, it.get("add"), it.get("replace")]);
        let format = updates().filter_map(|update| update.get("text").get("format").present()).next_back();
        let hosted = |tool: Json<'_>| {
            SIDE_EFFECTS.contains(&&*tool.get("type").text())
                || tool.get("environment").get("type").text().starts_with("container")
        };
        free_to_answer(request.get("tool_choice"))
            && self.output_schema(request).present().is_none()
            && format.is_none_or(|format| format.get("type").text() == "text")
            && !super::settings::constrains_reply(request)
            && !request.get("background").is_true()
            && !request.get("multi_agent").get("enabled").is_true()
            && !added.chain([request.get("tools")]).flat_map(Json::elements).any(hosted)
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        match &*event.text("type") {
            "" => observe_response(event, reply),
            "response.completed" | "response.incomplete" | "response.done" => {
                observe_response(&event.get("response").object(), reply);
            }
            "response.output_text.delta" => reply.add_text(event.get("delta")),
            "response.output_item.added" => reply.has_output = true,
            "response.output_item.done" => observe_item(event.get("item"), reply),
            kind => reply.has_output |= kind.ends_with(".delta"),
        }
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        // The id names a stored message with other content.
        union(messages).without(&["id"]).with(&[("content", &all_blocks(messages, "input_text"))])
    }

    fn clipped(&self, body: Json<'_>, text: &str) -> String {
        match body.elements().first().map(|run| run.object()).filter(|run| run.has("stdout")) {
            Some(run) => array([run.with(&[("stdout", &quote(text)), ("stderr", r#""""#)])]),
            None => quote(text),
        }
    }

    fn continuation(&self, instruction: &str, _dropped: &[Json<'_>]) -> Vec<String> {
        vec![user_message(instruction)]
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        request.with(&[("max_output_tokens", &limit.to_string())])
    }

    /// The Codex backend demands a stream and refuses an output limit, so both follow the agent's request.
    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let stream = ask.like.is_some_and(|like| like.get("stream").is_true());
        let limited = ask.like.is_none_or(|like| like.frame.output_limit.is_some() || !stream);
        let limit = if limited { format!(r#","max_output_tokens":{}"#, ask.output_limit) } else { String::new() };
        let settings = ask.inherited("temperature top_p reasoning");
        let settings: String = settings.iter().map(|(key, value)| format!(r#","{key}":{value}"#)).collect();
        let (model, system, prompt) = (quote(ask.model), quote(ask.system), user_message(ask.prompt));
        format!(
            r#"{{"model":{model},"instructions":{system},"input":[{prompt}],"store":false,"stream":{stream}{limit}{settings}}}"#
        )
    }
}

fn user_message(text: &str) -> String {
    format!(r#"{{"type":"message","role":"user","content":[{{"type":"input_text","text":{}}}]}}"#, quote(text))
}

fn content(content: Json<'_>) -> Vec<Part<'_>> {
    if content.is_string() {
        return vec![Part::Text(content.text())];
    }
    listed(content).into_iter().map(block).collect()
}

fn block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    match &*fields.text("type") {
        "input_text" | "output_text" | "text" | "refusal" => Part::Text(fields.any(&["text", "refusal"]).text()),
        "input_image" | "computer_screenshot" => {
            Media::part(MediaKind::Image, fields.any(&["image_url", "file_id"]), fields.get("detail"))
        }
        "input_file" => Media::part(MediaKind::Document, fields.any(&["file_data", "file_url", "file_id"]), Json::NULL),
        "input_audio" => Media::part(MediaKind::Recording, fields.get("input_audio").get("data"), Json::NULL),
        "" if fields.has("stdout") => Part::Text(format!("{}{}", fields.text("stdout"), fields.text("stderr")).into()),
        _ => Part::Other(block),
    }
}

/// Every item that is not known to be anything else is something that the model did.
fn call<'a>(kind: &str, fields: Object<'a>) -> Part<'a> {
    if kind == "image_generation_call" {
        return Media::part(MediaKind::Image, fields.any(&["result", "id"]), Json::NULL);
    }
    let id = fields.any(&["call_id", "id"]).text();
    let name =
        fields.get("name").present().map_or_else(|| kind.trim_end_matches("_call").to_owned().into(), Json::text);
    let paired = fields.has("call_id");
    let arguments = match fields.any(&["arguments", "input", "action", "operation"]).present().filter(|_| paired) {
        Some(arguments) => arguments.text_or_canonical(),
        None => fields.without(&["type", "id", "call_id", "status", "name"]).with(&[]).into(),
    };
    Part::Call(Call { id, name, arguments })
}

fn output<'a>(fields: &Object<'a>) -> Part<'a> {
    let id = fields.any(&["call_id", "approval_request_id", "id"]).text();
    let body = fields.get("output");
    let parts = content(fields.any(&["output", "result", "tools", "approve"]));
    let exit_code = |run: Json<'_>| run.get("outcome").get("exit_code").number();
    let failed = fields.text("status") == "failed" || body.elements().into_iter().filter_map(exit_code).any(|c| c != 0);
    Part::Output(Output { failed, ..Output::new(id, parts, Some(body).filter(|b| b.is_string() || b.is_array())) })
}

fn observe_item(item: Json<'_>, reply: &mut Reply) {
    let fields = item.object();
    let kind = fields.text("type");
    reply.has_output = true;
    reply.calls_tools |= fields.has("call_id");
    reply.altered |= kind == "compaction" || (kind.ends_with("_call") && !fields.has("call_id"));
    if kind != "message" {
        return;
    }
    let blocks = fields.get("content").elements();
    if blocks.iter().any(|block| block.get("type").text() == "refusal") {
        reply.stopped("refusal");
    }
    // A finished message replaces its deltas, and any commentary before it.
    reply.text.iter_mut().for_each(String::clear);
    blocks.into_iter().for_each(|block| reply.add_text(block.get("text")));
}

fn observe_response(response: &Object<'_>, reply: &mut Reply) {
    response.get("output").elements().into_iter().for_each(|item| observe_item(item, reply));
    let reason = response.get("incomplete_details").get("reason").present().unwrap_or(response.get("status"));
    reply.stopped(&reason.text());
    reply.is_unstored |= is_unstored(response);
    let usage = response.get("usage").object();
    let details = usage.get("input_tokens_details").object();
    reply.input_tokens = usage.get("input_tokens").number();
    reply.cached_tokens = details.get("cached_tokens").number().unwrap_or(0);
    reply.written_tokens = details.get("cache_write_tokens").number().unwrap_or(0);
    reply.output_tokens = usage.get("output_tokens").number().unwrap_or(0);
}

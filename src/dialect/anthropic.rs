//! Anthropic Messages, also on Vertex and Bedrock.

use super::{
    ACKNOWLEDGEMENT, Frame, Keys, Reply, Request, SummaryCall, THINKING_DIVISOR, Unread, WireFormat, all_blocks, union,
};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, array, quote};

pub(super) struct Anthropic;

const MIN_THINKING_BUDGET: u64 = 1024;

impl WireFormat for Anthropic {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "messages", envelopes: &[], system: &["system"], tools: &["tools"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        if request.has("thread") {
            return Err(Unread::HeldByProvider("thread"));
        }
        Ok(Frame {
            output_limit: request.get("max_tokens").number(),
            window: None,
            compacts: request.has("compaction"),
        })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        let fields = item.object();
        let mut parts = content(fields.get("content"), block);
        match &*fields.text("role") {
            "assistant" => Message::new(Role::Assistant, parts),
            "system" => {
                parts.extend(fields.get("output_config").present().map(Part::Setting));
                Message::new(Role::System, parts)
            }
            _ => Message::from_user(parts),
        }
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        request.get("output_config").get("format").present().unwrap_or(request.get("output_format"))
    }

    fn can_continue(&self, request: &Request) -> bool {
        let runs_code =
            |tool: Json<'_>| ["code_execution", "mcp"].iter().any(|k| tool.get("type").text().starts_with(k));
        let changes = request
            .items
            .iter()
            .filter(|it| it.role() == Role::System)
            .flat_map(|it| it.json().get("content").elements());
        let added = changes.map(|change| change.get("tool").get("definition"));
        matches!(&*request.get("tool_choice").get("type").text(), "" | "auto" | "none")
            && self.output_schema(request).present().is_none()
            && ["mcp_servers", "stop_sequences"].iter().all(|key| request.get(key).elements().is_empty())
            && !request.get("tools").elements().into_iter().chain(added).any(runs_code)
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        match &*event.text("type") {
            "message_start" => observe_message(&event.get("message").object(), reply),
            "content_block_start" => observe_block(event.get("content_block"), reply),
            "content_block_delta" => {
                reply.has_output = true;
                reply.add_text(event.get("delta").get("text"));
            }
            "message_delta" => {
                reply.stopped(&event.get("delta").get("stop_reason").text());
                observe_message(event, reply);
            }
            _ => observe_message(event, reply),
        }
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        union(messages).with(&[("content", &all_blocks(messages, "text"))])
    }

    /// A system message with content must stand between a user turn and an assistant turn, so they become one.
    /// Where one of them has a lifetime or settings of its own, which would then hold for all, they stay apart.
    fn arrange(&self, seam: String, system: &[Json<'_>]) -> Vec<String> {
        let (spoken, silent): (Vec<Json<'_>>, Vec<Json<'_>>) =
            system.iter().partition(|item| !content(item.get("content"), block).is_empty());
        let stay_apart = spoken.len() < 2
            || spoken.iter().any(|item| item.object().has("clear_at"))
            || spoken.iter().filter(|item| item.object().has("output_config")).count() > 1;
        let spoken = match stay_apart {
            true => spoken.iter().map(|item| item.raw().to_owned()).collect(),
            false => vec![self.merge(&spoken)],
        };
        silent.iter().map(|item| item.raw().to_owned()).chain([seam]).chain(spoken).collect()
    }

    fn compaction_only(&self, item: Json<'_>) -> String {
        retaining(item, |kind| kind == "compaction").unwrap_or_else(|| item.raw().to_owned())
    }

    fn without_thinking(&self, item: Json<'_>) -> Option<String> {
        retaining(item, |kind| !matches!(kind, "thinking" | "redacted_thinking"))
    }

    fn continuation(&self, instruction: &str, dropped: &[Json<'_>]) -> Vec<String> {
        // The cache is searched only backwards from a marker.
        let marker = (dropped.iter().flat_map(|item| item.get("content").elements()))
            .filter_map(|block| block.get("cache_control").present())
            .next_back()
            .map(|marker| format!(r#","cache_control":{}"#, marker.raw()))
            .unwrap_or_default();
        let ask = format!(r#"{{"role":"user","content":[{{"type":"text","text":{}{marker}}}]}}"#, quote(instruction));
        vec![self.say(Role::Assistant, ACKNOWLEDGEMENT), ask]
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        let tokens = limit.to_string();
        match lowered_thinking(&request.get("thinking").object(), limit) {
            Some(thinking) => request.with(&[("max_tokens", &tokens), ("thinking", &thinking)]),
            None => request.with(&[("max_tokens", &tokens)]),
        }
    }

    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        // On Vertex and Bedrock the path names the model, and the body the version.
        let target = match ask.like.and_then(|like| like.get("anthropic_version").present()) {
            Some(version) => format!(r#""anthropic_version":{}"#, version.raw()),
            None => format!(r#""model":{}"#, quote(ask.model)),
        };
        let (system, prompt) = (quote(ask.system), self.say(Role::User, ask.prompt));
        let body = format!(r#"{{{target},"system":{system},"messages":[{prompt}]}}"#);
        let mut settings = ask.inherited("temperature top_p top_k thinking anthropic_beta");
        let effort = ask.setting("output_config").get("effort").present();
        let config = effort.map(|effort| format!(r#"{{"effort":{}}}"#, effort.raw()));
        settings.extend(config.as_deref().map(|config| ("output_config", config)));
        let body = Json::parse(body.as_bytes()).unwrap_or(Json::NULL).object().with(&settings);
        self.with_output_limit(&Json::parse(body.as_bytes()).unwrap_or(Json::NULL).object(), ask.output_limit)
    }

    fn error(&self, status: u16, message: &str) -> String {
        let kind = match status {
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        format!(r#"{{"type":"error","error":{{"type":"{kind}","message":{}}}}}"#, quote(message))
    }
}

/// The settings for thinking under an output limit of `limit`, if they need a change.
pub(super) fn lowered_thinking(thinking: &Object<'_>, limit: u64) -> Option<String> {
    thinking.get("budget_tokens").number().filter(|budget| *budget >= limit)?;
    Some(if limit > MIN_THINKING_BUDGET {
        thinking.with(&[("budget_tokens", &(limit / THINKING_DIVISOR).max(MIN_THINKING_BUDGET).to_string())])
    } else {
        r#"{"type":"disabled"}"#.to_owned()
    })
}

/// The item with only the blocks whose type is wanted. `None` if that leaves none.
fn retaining(item: Json<'_>, wanted: impl Fn(&str) -> bool) -> Option<String> {
    let content = item.get("content");
    let blocks = content.elements();
    let kept: Vec<&str> = blocks.iter().filter(|block| wanted(&block.get("type").text())).map(|b| b.raw()).collect();
    if kept.len() == blocks.len() {
        return Some(item.raw().to_owned());
    }
    (!kept.is_empty()).then(|| item.replacing([(content, array(kept))]))
}

fn content<'a>(content: Json<'a>, read: fn(Json<'a>) -> Part<'a>) -> Vec<Part<'a>> {
    if content.is_array() {
        return content.elements().into_iter().map(read).collect();
    }
    Some(content.text_or_canonical()).filter(|text| !text.is_empty()).map(Part::Text).into_iter().collect()
}

fn block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    match &*fields.text("type") {
        "thinking" | "redacted_thinking" => {
            Part::Thinking { text: fields.text("thinking"), sealed: fields.any(&["signature", "data"]).raw().len() }
        }
        "tool_addition" | "tool_removal" => Part::Setting(block),
        "compaction" => Part::Compaction(block),
        kind if kind.ends_with("tool_use") => Part::Call(Call {
            id: fields.text("id"),
            name: fields.text("name"),
            arguments: fields.get("input").text_or_canonical(),
        }),
        kind if kind.ends_with("tool_result") => {
            let body = fields.get("content");
            let output = Output::new(
                fields.text("tool_use_id"),
                content(body, plain_block),
                body.present().filter(|_| kind == "tool_result"),
            );
            Part::Output(Output { failed: fields.get("is_error").is_true(), ..output })
        }
        _ => plain_block(block),
    }
}

/// A block that may also stand inside a tool result.
fn plain_block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    let source = fields.get("source").object();
    let data = source.any(&["data", "url", "file_id"]);
    match (&*fields.text("type"), &*source.text("type")) {
        ("text", _) => Part::Text(fields.text("text")),
        ("image", _) => Media::part(MediaKind::Image, data, Json::NULL),
        ("document", "base64" | "url" | "file") => Media::part(MediaKind::Document, data, Json::NULL),
        _ => Part::Other(block),
    }
}

fn observe_block(block: Json<'_>, reply: &mut Reply) {
    let fields = block.object();
    let kind = fields.text("type");
    reply.add_text(fields.get("text"));
    reply.has_output |= kind != "text";
    reply.calls_tools |= kind == "tool_use";
    reply.altered |= matches!(&*kind, "server_tool_use" | "mcp_tool_use" | "compaction");
}

fn observe_message(message: &Object<'_>, reply: &mut Reply) {
    message.get("content").elements().into_iter().for_each(|block| observe_block(block, reply));
    reply.stopped(&message.text("stop_reason"));
    reply.altered |= !message.get("context_management").get("applied_edits").elements().is_empty();

    let total = message.get("usage").object();
    let passes = total.get("iterations").elements();
    reply.altered |= passes.len() > 1;
    reply.altered |= total.get("server_tool_use").object().iter().any(|(_, uses)| uses.number() > Some(0));
    let last_pass = passes.iter().rev().map(|pass| pass.object()).find(|pass| pass.text("type") == "message");
    let usage = last_pass.as_ref().unwrap_or(&total);
    let number = |key| usage.get(key).number();
    reply.output_tokens = number("output_tokens").unwrap_or(reply.output_tokens);
    let (fresh, cached, written) =
        (number("input_tokens"), number("cache_read_input_tokens"), number("cache_creation_input_tokens"));
    // Later events overwrite earlier ones field by field. Some servers repeat the fields as zeros.
    if [fresh, cached, written].into_iter().flatten().any(|tokens| tokens > 0) {
        let known = reply.input_tokens.unwrap_or(0).saturating_sub(reply.cached_tokens);
        let fresh = fresh.unwrap_or(known.saturating_sub(reply.written_tokens));
        reply.cached_tokens = cached.unwrap_or(reply.cached_tokens);
        reply.written_tokens = written.unwrap_or(reply.written_tokens);
        reply.input_tokens = Some(fresh.saturating_add(reply.cached_tokens).saturating_add(reply.written_tokens));
    }
}

//! Bedrock Converse. A block is an object with one key, which says what it is.

use super::anthropic::lowered_thinking;
use super::settings::MODEL_FIELDS;
use super::{ACKNOWLEDGEMENT, Frame, Keys, Reply, Request, SummaryCall, Unread, WireFormat, bedrock, role_name, union};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, array, quote};

pub(super) struct Converse;

impl WireFormat for Converse {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "messages", envelopes: &[], system: &["system"], tools: &["toolConfig"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        Ok(Frame { output_limit: request.get("inferenceConfig").get("maxTokens").number(), ..Frame::default() })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        let fields = item.object();
        let parts = fields.get("content").elements().into_iter().filter_map(block).collect();
        match &*fields.text("role") {
            "assistant" => Message::new(Role::Assistant, parts),
            "system" => Message::new(Role::System, parts),
            _ => Message::from_user(parts),
        }
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        request.get("outputConfig").get("textFormat")
    }

    fn can_continue(&self, request: &Request) -> bool {
        let tools = request.get("toolConfig").object();
        (!tools.has("toolChoice") || tools.get("toolChoice").object().has("auto"))
            && self.output_schema(request).present().is_none()
            && request.get("inferenceConfig").get("stopSequences").elements().is_empty()
            && !tools.get("tools").elements().iter().any(|tool| tool.object().has("systemTool"))
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        let whole = event.get("output").get("message").get("content").elements();
        let streamed = [event.get("contentBlockStart").get("start"), event.get("contentBlockDelta").get("delta")];
        for block in whole.into_iter().chain(streamed).map(Json::object) {
            reply.add_text(block.get("text"));
            let cited = block.get("citationsContent").get("content").elements();
            cited.into_iter().for_each(|piece| reply.add_text(piece.get("text")));
            reply.note_output(block.get("reasoningContent"));
            reply.calls_tools |= reply.note_output(block.get("toolUse"));
            reply.altered |= block.has("toolResult");
        }
        reply.stopped(&event.get("stopReason").present().unwrap_or(event.get("messageStop").get("stopReason")).text());
        let usage = event.get("usage").present().unwrap_or(event.get("metadata").get("usage")).object();
        if let Some(fresh) = usage.get("inputTokens").number() {
            let number = |key| usage.get(key).number().unwrap_or(0);
            (reply.cached_tokens, reply.written_tokens) =
                (number("cacheReadInputTokens"), number("cacheWriteInputTokens"));
            reply.input_tokens = Some(fresh.saturating_add(reply.cached_tokens).saturating_add(reply.written_tokens));
            reply.output_tokens = number("outputTokens");
        }
    }

    fn say(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":{}}}"#, role_name(role), text_blocks(text))
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        let blocks = messages.iter().flat_map(|message| message.get("content").elements());
        union(messages).with(&[("content", &array(blocks.map(Json::raw)))])
    }

    /// A system message stands between the user's and the assistant's, so there is room for one.
    fn arrange(&self, seam: String, system: &[Json<'_>]) -> Vec<String> {
        std::iter::once(seam).chain((!system.is_empty()).then(|| self.merge(system))).collect()
    }

    fn without_thinking(&self, item: Json<'_>) -> Option<String> {
        let content = item.get("content");
        let (thinking, kept): (Vec<_>, Vec<_>) =
            content.elements().into_iter().partition(|block| block.object().has("reasoningContent"));
        Some(if thinking.is_empty() {
            item.raw().to_owned()
        } else if kept.iter().all(is_cache_point) {
            // Roles must alternate, so an emptied reply stays.
            self.say(Role::Assistant, ACKNOWLEDGEMENT)
        } else {
            item.replacing([(content, array(kept.into_iter().map(Json::raw)))])
        })
    }

    fn clipped(&self, _body: Json<'_>, text: &str) -> String {
        text_blocks(text)
    }

    fn continuation(&self, instruction: &str, dropped: &[Json<'_>]) -> Vec<String> {
        // The cache is searched only backwards from a marker.
        let marker = dropped.iter().flat_map(|item| item.get("content").elements()).rfind(is_cache_point);
        let text = format!(r#"{{"text":{}}}"#, quote(instruction));
        let content = array([&*text].into_iter().chain(marker.map(Json::raw)));
        vec![self.say(Role::Assistant, ACKNOWLEDGEMENT), format!(r#"{{"role":"user","content":{content}}}"#)]
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        let config = request.get("inferenceConfig").object().with(&[("maxTokens", &limit.to_string())]);
        let own = request.get(MODEL_FIELDS).object();
        let lowered = |key| Some(own.with(&[(key, &lowered_thinking(&own.get(key).object(), limit)?)]));
        match ["thinking", "reasoning_config"].into_iter().find_map(lowered) {
            Some(own) => request.with(&[("inferenceConfig", &config), (MODEL_FIELDS, &own)]),
            None => request.with(&[("inferenceConfig", &config)]),
        }
    }

    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let (system, messages) = (text_blocks(ask.system), array([self.say(Role::User, ask.prompt)]));
        let config = ask.setting("inferenceConfig").object().without(&["stopSequences"]).with(&[]);
        let mut fields = vec![("system", &*system), ("messages", &messages), ("inferenceConfig", &config)];
        fields.extend(ask.inherited(MODEL_FIELDS));
        let effort = ask.setting("outputConfig").get("effort").present();
        let effort = effort.map(|effort| format!(r#"{{"effort":{}}}"#, effort.raw()));
        fields.extend(effort.as_deref().map(|effort| ("outputConfig", effort)));
        let body = Object::default().with(&fields);
        self.with_output_limit(&Json::parse(body.as_bytes()).unwrap_or(Json::NULL).object(), ask.output_limit)
    }

    fn error(&self, status: u16, message: &str) -> String {
        bedrock::error(status, message)
    }
}

fn text_blocks(text: &str) -> String {
    format!(r#"[{{"text":{}}}]"#, quote(text))
}

fn is_cache_point(block: &Json<'_>) -> bool {
    block.object().has("cachePoint")
}

/// `None` for a cache marker.
fn block(block: Json<'_>) -> Option<Part<'_>> {
    let (kind, value) = block.object().iter().find(|(_, value)| value.present().is_some())?;
    let fields = value.object();
    Some(match &*kind {
        "cachePoint" => return None,
        "toolAddition" | "toolRemoval" => Part::Setting(block),
        "reasoningContent" => {
            let reasoning = fields.get("reasoningText").object();
            let sealed = reasoning.get("signature").present().unwrap_or(fields.get("redactedContent"));
            Part::Thinking { text: reasoning.text("text"), sealed: sealed.raw().len() }
        }
        "toolUse" => Part::Call(Call {
            id: fields.text("toolUseId"),
            name: fields.text("name"),
            arguments: fields.get("input").text_or_canonical(),
        }),
        "toolResult" => {
            let body = fields.get("content");
            let content = body.elements().into_iter().map(plain_block).collect();
            let output = Output::new(fields.text("toolUseId"), content, body.present());
            Part::Output(Output { failed: fields.text("status") == "error", ..output })
        }
        _ => plain_block(block),
    })
}

/// A block that may also stand inside a tool result.
fn plain_block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    if let Some(text) =
        fields.any(&["text", "json"]).present().or(fields.get("guardContent").get("text").get("text").present())
    {
        return Part::Text(text.text_or_canonical());
    }
    let kinds = [
        ("image", MediaKind::Image),
        ("document", MediaKind::Document),
        ("video", MediaKind::Recording),
        ("audio", MediaKind::Recording),
    ];
    let media = kinds.into_iter().find_map(|(key, kind)| {
        let source = fields.get(key).get("source").object();
        Some(Media::part(
            kind,
            source.get("bytes").present().or(source.get("s3Location").get("uri").present())?,
            Json::NULL,
        ))
    });
    media.unwrap_or(Part::Other(block))
}

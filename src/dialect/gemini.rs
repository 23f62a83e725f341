//! Gemini, also on Vertex. Every field may be spelled in camel case or in snake case.

use super::{Frame, Keys, Reply, Request, SummaryCall, THINKING_DIVISOR, Unread, WireFormat, union};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, array, quote};

pub(super) struct Gemini;

const CONFIG: [&str; 2] = ["generationConfig", "generation_config"];
const OUTPUT_LIMIT: [&str; 2] = ["maxOutputTokens", "max_output_tokens"];
const THINKING: [&str; 2] = ["thinkingConfig", "thinking_config"];
const THINKING_BUDGET: [&str; 2] = ["thinkingBudget", "thinking_budget"];
const SIGNATURE: [&str; 2] = ["thoughtSignature", "thought_signature"];
const CALL: [&str; 2] = ["functionCall", "function_call"];
const SCHEMA: [&str; 4] = ["responseSchema", "responseJsonSchema", "response_schema", "response_json_schema"];
/// Google's documented stand-in for a signature that is not available.
const NO_SIGNATURE: &str = r#""skip_thought_signature_validator""#;

impl WireFormat for Gemini {
    fn keys(&self) -> &'static Keys {
        &Keys {
            history: "contents",
            // The first two are for counting tokens, the third for the Code Assist backend.
            envelopes: &["generateContentRequest", "generate_content_request", "request"],
            system: &["systemInstruction", "system_instruction"],
            tools: &["tools"],
        }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        if request.field(&["cachedContent", "cached_content"]).is_some() {
            return Err(Unread::HeldByProvider("cachedContent"));
        }
        Ok(Frame { output_limit: request.any(&CONFIG).object().any(&OUTPUT_LIMIT).number(), ..Frame::default() })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        let fields = item.object();
        let mut parts = Vec::new();
        for json in parts_of(&fields) {
            let fields = json.object();
            if let Some(signature) = fields.any(&SIGNATURE).present().filter(|json| json.raw() != NO_SIGNATURE) {
                parts.push(Part::Thinking { text: "".into(), sealed: signature.raw().len() });
            }
            parts.extend(part(json, fields));
        }
        if fields.text("role") == "model" { Message::new(Role::Assistant, parts) } else { Message::from_user(parts) }
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        request.any(&CONFIG).object().any(&SCHEMA)
    }

    fn can_continue(&self, request: &Request) -> bool {
        let config = request.any(&CONFIG).object();
        let calling = request.any(&["toolConfig", "tool_config"]).object();
        let mode = calling.any(&["functionCallingConfig", "function_calling_config"]).get("mode").text();
        let runs_code = |tool: Json<'_>| {
            tool.object().any(&["codeExecution", "code_execution", "mcpServers", "mcp_servers"]).present().is_some()
        };
        !mode.eq_ignore_ascii_case("any")
            && self.output_schema(request).present().is_none()
            && matches!(&*config.any(&["responseMimeType", "response_mime_type"]).text(), "" | "text/plain")
            && config.any(&["stopSequences", "stop_sequences"]).elements().is_empty()
            && !request.get("tools").elements().into_iter().any(runs_code)
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        let wrapped = event.get("response").present().map(Json::object);
        let event = wrapped.as_ref().unwrap_or(event);
        let candidate = event.get("candidates").elements().first().map(|first| first.object()).unwrap_or_default();
        for part in candidate.get("content").get("parts").elements() {
            let fields = part.object();
            reply.has_output |= !fields.has("text") || fields.get("thought").is_true();
            reply.calls_tools |= fields.any(&CALL).is_object();
            if !fields.get("thought").is_true() {
                reply.add_text(fields.get("text"));
            }
        }
        reply.stopped(&candidate.text("finishReason"));
        reply.stopped(&event.get("promptFeedback").get("blockReason").text());
        let usage = event.get("usageMetadata").object();
        if let Some(input) = usage.get("promptTokenCount").number() {
            let number = |key| usage.get(key).number().unwrap_or(0);
            reply.input_tokens = Some(input);
            reply.cached_tokens = number("cachedContentTokenCount");
            reply.output_tokens = number("candidatesTokenCount").saturating_add(number("thoughtsTokenCount"));
        }
    }

    fn say(&self, role: Role, text: &str) -> String {
        let role = if role == Role::Assistant { "model" } else { "user" };
        format!(r#"{{"role":"{role}","parts":[{{"text":{}}}]}}"#, quote(text))
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        let parts = array(messages.iter().flat_map(|message| parts_of(&message.object())).map(Json::raw));
        union(messages).with(&[("parts", &parts)])
    }

    /// A call of the current turn must have a signature, so signatures give way to the stand-in.
    fn without_thinking(&self, item: Json<'_>) -> Option<String> {
        let signatures = parts_of(&item.object()).into_iter().filter_map(|p| p.object().any(&SIGNATURE).present());
        Some(item.replacing(signatures.map(|signature| (signature, NO_SIGNATURE.to_owned()))))
    }

    fn clipped(&self, _body: Json<'_>, text: &str) -> String {
        format!(r#"{{"output":{}}}"#, quote(text))
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        let config = request.any(&CONFIG).object();
        let thinking = config.any(&THINKING).object();
        let tokens = limit.to_string();
        let lowered = thinking.with(&[(spelling(&thinking, THINKING_BUDGET), &(limit / THINKING_DIVISOR).to_string())]);
        let mut changes = vec![(spelling(&config, OUTPUT_LIMIT), tokens.as_str())];
        if thinking.any(&THINKING_BUDGET).number().is_some_and(|budget| budget >= limit) {
            changes.push((spelling(&config, THINKING), &lowered));
        }
        request.with(&[(spelling(request, CONFIG), &config.with(&changes))])
    }

    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let config = ask.same_model().map(|like| like.any(&CONFIG).object()).unwrap_or_default();
        let keys = ["temperature", "topP", "top_p", "topK", "top_k", "seed"].into_iter().chain(THINKING);
        let settings: Vec<_> = keys.filter_map(|key| Some((key, config.get(key).present()?.raw()))).collect();
        let request = format!(
            r#"{{"systemInstruction":{{"parts":[{{"text":{}}}]}},"contents":[{}],"generationConfig":{}}}"#,
            quote(ask.system),
            self.say(Role::User, ask.prompt),
            Object::default().with(&settings)
        );
        let request =
            self.with_output_limit(&Json::parse(request.as_bytes()).unwrap_or(Json::NULL).object(), ask.output_limit);
        match ask.like.filter(|like| like.envelope == Some("request")) {
            Some(like) => {
                format!(
                    r#"{{"model":{},"project":{},"request":{request}}}"#,
                    quote(ask.model),
                    like.get("project").raw()
                )
            }
            None => request,
        }
    }

    fn error(&self, status: u16, message: &str) -> String {
        let name = match status {
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            500.. => "UNAVAILABLE",
            _ => "INVALID_ARGUMENT",
        };
        format!(r#"{{"error":{{"code":{status},"message":{},"status":"{name}"}}}}"#, quote(message))
    }
}

/// The spelling of a key that `object` already uses, else camel case.
fn spelling(object: &Object<'_>, [camel, snake]: [&'static str; 2]) -> &'static str {
    if object.has(snake) { snake } else { camel }
}

/// A lone part may stand for a list.
fn parts_of<'a>(content: &Object<'a>) -> Vec<Json<'a>> {
    let parts = content.get("parts");
    if parts.is_object() { vec![parts] } else { parts.elements() }
}

fn part<'a>(json: Json<'a>, fields: Object<'a>) -> Option<Part<'a>> {
    if let Some(call) = fields.any(&CALL).present().map(Json::object) {
        let arguments = call.get("args").text_or_canonical();
        return Some(Part::Call(Call { id: call.text("id"), name: call.text("name"), arguments }));
    }
    if let Some(result) = fields.any(&["functionResponse", "function_response"]).present() {
        return Some(Part::Output(output(&result.object())));
    }
    if fields.get("thought").is_true() {
        return Some(Part::Thinking { text: fields.text("text"), sealed: 0 });
    }
    if fields.has("text") {
        return Some(Part::Text(fields.text("text")));
    }
    media(&fields).or_else(|| {
        let rest = fields.without(&SIGNATURE).without(&["thought"]);
        let mut values = rest.iter().map(|(_, value)| value);
        // The value, and not the whole part, so that its signature stays out of its identity.
        values.next().map(|value| Part::Other(if values.next().is_none() { value } else { json }))
    })
}

fn media<'a>(part: &Object<'a>) -> Option<Part<'a>> {
    let blob = part.any(&["inlineData", "inline_data", "fileData", "file_data"]).present()?.object();
    let kind = match blob.any(&["mimeType", "mime_type"]).text().split('/').next() {
        Some("image") => MediaKind::Image,
        Some("audio" | "video") => MediaKind::Recording,
        _ => MediaKind::Document,
    };
    let detail = part.any(&["mediaResolution", "media_resolution"]).get("level");
    Some(Media::part(kind, blob.any(&["data", "fileUri", "file_uri"]), detail))
}

fn output<'a>(result: &Object<'a>) -> Output<'a> {
    let body = result.get("response");
    let response = body.object();
    // Strings are decoded, so that blocks injected into them can be found. Key order must not matter.
    let mut fields: Vec<_> = response.iter().map(|(key, value)| (value.is_string(), key, value)).collect();
    fields.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    let text = match &fields[..] {
        [] => body.text_or_canonical(),
        [(true, _, only)] => only.text(),
        _ => {
            let lines = fields.iter().map(|(_, key, value)| format!("{key}: {}", value.text_or_canonical()));
            lines.collect::<Vec<_>>().join("\n").into()
        }
    };
    let attached = result.get("parts").elements().into_iter().filter_map(|part| media(&part.object()));
    let parts = std::iter::once(Part::Text(text)).chain(attached).collect();
    Output {
        failed: response.has("error"),
        attached: result.get("parts").present(),
        ..Output::new(result.text("id"), parts, body.present())
    }
}

//! OpenAI Chat Completions, and the many servers that copy it.

use super::{
    Frame, Keys, Reply, Request, SummaryCall, Unread, WireFormat, all_blocks, free_to_answer, paragraphs, union,
};
use crate::history::{Call, Json, Media, MediaKind, Message, Object, Output, Part, Role, array, quote};

pub(super) struct Chat;

const OUTPUT_LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
const SAMPLING_AND_THINKING: &str = "temperature top_p top_k min_p typical_p seed presence_penalty frequency_penalty \
    repetition_penalty repeat_penalty reasoning_effort reasoning thinking think thinking_budget enable_thinking";
/// The arguments of a chat template that concern thinking. Any other may hold text that the model would read.
const TEMPLATE_THINKING: [&str; 4] = ["enable_thinking", "thinking", "thinking_budget", "reasoning_effort"];
/// Where gateways keep Claude's signed thinking. `reasoning_content` is not signed, and DeepSeek needs it back.
const SIGNED_THINKING: [&str; 2] = ["thinking_blocks", "reasoning_details"];

impl WireFormat for Chat {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "messages", envelopes: &[], system: &[], tools: &["tools", "functions"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        Ok(Frame { output_limit: request.any(&OUTPUT_LIMITS).number(), ..Frame::default() })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        let fields = item.object();
        let body = fields.get("content");
        let mut parts = content(body);
        let images = fields.get("images").elements();
        parts.extend(images.into_iter().map(|image| Media::part(MediaKind::Image, image, Json::NULL)));
        let role = match &*fields.text("role") {
            "system" | "developer" => Role::System,
            "assistant" => Role::Assistant,
            "tool" | "function" => {
                let output = Output::new(fields.text("tool_call_id"), parts, body.present());
                let attached = fields.get("images").present();
                return Message::new(Role::Tool, vec![Part::Output(Output { attached, ..output })]);
            }
            _ => Role::User,
        };
        if let Some(thinking) = fields.any(&["reasoning_content", "reasoning", "thinking"]).present() {
            parts.insert(0, Part::Thinking { text: thinking.text(), sealed: 0 });
        } else if let Some(signed) = fields.any(&SIGNED_THINKING).present() {
            parts.insert(0, Part::Thinking { text: "".into(), sealed: signed.raw().len() });
        }
        parts.extend(fields.get("refusal").present().map(|refusal| Part::Text(refusal.text())));
        parts.extend(fields.get("tool_calls").elements().into_iter().map(call));
        parts.extend(fields.get("function_call").present().map(call));
        Message { role, name: fields.text("name"), parts }
    }

    fn output_schema<'a>(&self, request: &'a Request) -> Json<'a> {
        request.get("response_format").get("json_schema")
    }

    fn can_continue(&self, request: &Request) -> bool {
        let local = |tool: Json<'_>| matches!(&*tool.get("type").text(), "function" | "custom");
        free_to_answer(request.any(&["tool_choice", "function_call"]))
            && matches!(&*request.get("response_format").get("type").text(), "" | "text")
            && request.get("n").number().is_none_or(|choices| choices == 1)
            && !super::settings::constrains_reply(request)
            && request.get("tools").elements().into_iter().all(local)
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        let choice = event.get("choices").elements().first().map(|choice| choice.object()).unwrap_or_default();
        if let Some(error) = choice.get("error").present() {
            reply.error.get_or_insert_with(|| error.raw().to_owned());
        }
        let said = choice.any(&["delta", "message"]).object();
        let text = said.get("content");
        reply.add_text(text);
        text.elements().into_iter().for_each(|block| reply.add_text(block.get("text")));
        for key in ["reasoning_content", "reasoning", "reasoning_details", "audio"] {
            reply.note_output(said.get(key));
        }
        reply.calls_tools |= reply.note_output(said.any(&["tool_calls", "function_call"]));
        if reply.note_output(said.get("refusal")) {
            reply.stopped("refusal");
        }
        reply.stopped(&choice.text("finish_reason"));

        let usage = event.get("usage").present().unwrap_or(choice.get("usage")).object();
        if let Some(input) = usage.get("prompt_tokens").number() {
            let details = usage.get("prompt_tokens_details").object();
            reply.input_tokens = Some(input);
            reply.cached_tokens = details.get("cached_tokens").number().unwrap_or(0);
            reply.written_tokens = details.get("cache_write_tokens").number().unwrap_or(0);
            reply.output_tokens = usage.get("completion_tokens").number().unwrap_or(0);
            reply.altered |= usage.any(&["server_tool_use", "server_tool_use_details"]).is_object();
        } else if let Some(timings) = event.get("timings").present().filter(|_| reply.stop.is_some()).map(Json::object)
        {
            // llama.cpp ends a stream with these whether or not usage was asked for.
            let (cached, read) = (timings.get("cache_n").number(), timings.get("prompt_n").number());
            reply.input_tokens = cached.zip(read).map(|(cached, read)| cached.saturating_add(read));
            reply.cached_tokens = cached.unwrap_or(0);
            reply.output_tokens = timings.get("predicted_n").number().unwrap_or(0);
        }
    }

    /// Some servers take only strings, so lone texts become one text. That also keeps the result the same when an
    /// agent switches a message between a string and one block to move its cache marker.
    fn merge(&self, messages: &[Json<'_>]) -> String {
        let lone: Option<Vec<(Json<'_>, Json<'_>)>> = messages.iter().map(|m| lone_text(m.get("content"))).collect();
        let content = lone.map_or_else(
            || all_blocks(messages, "text"),
            |texts| {
                let joined = paragraphs(texts.iter().map(|(text, _)| *text));
                match texts.iter().rev().find_map(|(_, block)| block.present()) {
                    Some(block) => array([block.object().with(&[("text", &joined)])]),
                    None => joined,
                }
            },
        );
        union(messages).with(&[("content", &content)])
    }

    fn without_thinking(&self, item: Json<'_>) -> Option<String> {
        let fields = item.object();
        let signed = fields.any(&SIGNED_THINKING).present().is_some();
        Some(if signed { fields.without(&SIGNED_THINKING).with(&[]) } else { item.raw().to_owned() })
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        let limit = limit.to_string();
        let mut changes: Vec<(&str, &str)> =
            OUTPUT_LIMITS.into_iter().filter(|key| request.has(key)).map(|key| (key, limit.as_str())).collect();
        if changes.is_empty() {
            changes.push((output_limit_key(&request.text("model")), &limit));
        }
        request.with(&changes)
    }

    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let usual = output_limit_key(ask.model);
        let guess = OUTPUT_LIMITS.into_iter().find(|key| (*key != usual) == ask.respelled).unwrap_or(usual);
        let shown = ask.same_model().and_then(|like| like.field(&OUTPUT_LIMITS)).map(|field| &*field.key);
        let limit_key = shown.unwrap_or(guess);
        let (model, messages, limit) = (quote(ask.model), ask_messages(ask), ask.output_limit.to_string());
        let mut fields = vec![("model", &*model), ("messages", &messages), (limit_key, &limit)];
        fields.extend(ask.inherited(SAMPLING_AND_THINKING));
        let template = ask.setting("chat_template_kwargs").object();
        let thinking: Vec<_> =
            TEMPLATE_THINKING.into_iter().filter_map(|key| Some((key, template.get(key).present()?.raw()))).collect();
        let template = Object::default().with(&thinking);
        fields.extend((!thinking.is_empty()).then_some(("chat_template_kwargs", &*template)));
        Object::default().with(&fields)
    }
}

/// Some chat templates refuse a system message, so one is sent only where the agent does the same.
pub(super) fn ask_messages(ask: &SummaryCall<'_>) -> String {
    if ask.like.is_some_and(|like| like.items.iter().all(|item| item.role() != Role::System)) {
        return array([Chat.say(Role::User, &format!("{}\n\n{}", ask.system, ask.prompt))]);
    }
    array([format!(r#"{{"role":"system","content":{}}}"#, quote(ask.system)), Chat.say(Role::User, ask.prompt)])
}

/// OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
fn output_limit_key(model: &str) -> &'static str {
    let name = model.rsplit('/').next().unwrap_or(model);
    let numbered =
        |prefix| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if numbered("gpt-") || numbered("o") { "max_completion_tokens" } else { "max_tokens" }
}

/// The text of content that is only text, and its block if that has fields of its own.
fn lone_text(content: Json<'_>) -> Option<(Json<'_>, Json<'_>)> {
    if content.is_string() {
        return Some((content, Json::NULL));
    }
    let [block] = content.elements()[..] else { return None };
    let fields = block.object();
    let plain = fields.iter().count() == 2;
    (fields.text("type") == "text").then(|| (fields.get("text"), if plain { Json::NULL } else { block }))
}

fn content(content: Json<'_>) -> Vec<Part<'_>> {
    if content.is_array() {
        return content.elements().into_iter().map(block).collect();
    }
    content.present().map(|text| Part::Text(text.text_or_canonical())).into_iter().collect()
}

fn block(block: Json<'_>) -> Part<'_> {
    let fields = block.object();
    match &*fields.text("type") {
        "text" | "refusal" => Part::Text(fields.any(&["text", "refusal"]).text()),
        "thinking" => Part::Thinking { text: fields.get("thinking").text_or_canonical(), sealed: 0 },
        "image_url" => {
            let image = fields.get("image_url");
            Media::part(MediaKind::Image, image.get("url").present().unwrap_or(image), image.get("detail"))
        }
        "file" => {
            Media::part(MediaKind::Document, fields.get("file").object().any(&["file_data", "file_id"]), Json::NULL)
        }
        "input_audio" => Media::part(MediaKind::Recording, fields.get("input_audio").get("data"), Json::NULL),
        "video_url" => Media::part(MediaKind::Recording, fields.get("video_url").get("url"), Json::NULL),
        _ => Part::Other(block),
    }
}

fn call(call: Json<'_>) -> Part<'_> {
    let fields = call.object();
    let tool = fields.any(&["function", "custom"]).present().unwrap_or(call).object();
    let arguments = tool.any(&["arguments", "input"]).text_or_canonical();
    Part::Call(Call { id: fields.text("id"), name: tool.text("name"), arguments })
}

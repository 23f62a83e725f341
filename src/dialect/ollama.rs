//! Ollama's native chat API. Its messages are those of OpenAI Chat, with string content and a list of images.

use super::chat::{Chat, ask_messages};
use super::{Frame, Keys, Reply, Request, SummaryCall, Unread, WireFormat, paragraphs, union};
use crate::history::{Json, Message, Object, array, quote};

pub(super) struct Ollama;

impl WireFormat for Ollama {
    fn keys(&self) -> &'static Keys {
        &Keys { history: "messages", envelopes: &[], system: &[], tools: &["tools"] }
    }

    fn frame(&self, request: &Request) -> Result<Frame, Unread> {
        let options = request.get("options").object();
        let window = options.get("num_ctx").number().filter(|tokens| *tokens > 0);
        Ok(Frame { output_limit: options.get("num_predict").number(), window, compacts: false })
    }

    fn message<'a>(&self, item: Json<'a>) -> Message<'a> {
        Chat.message(item)
    }

    /// Ollama enforces a format while sampling, and does not show it to the model.
    fn output_schema<'a>(&self, _request: &'a Request) -> Json<'a> {
        Json::NULL
    }

    fn can_continue(&self, request: &Request) -> bool {
        request.get("format").text_or_canonical().is_empty() && !request.get("options").object().has("stop")
    }

    fn observe(&self, event: &Object<'_>, reply: &mut Reply) {
        let said = event.get("message").object();
        reply.add_text(said.get("content"));
        reply.note_output(said.get("thinking"));
        reply.calls_tools |= reply.note_output(said.get("tool_calls"));
        if event.get("done").is_true() {
            reply.stopped(&event.get("done_reason").present().map_or("stop".into(), Json::text));
            reply.input_tokens = event.get("prompt_eval_count").number();
            reply.cached_tokens = event.get("prompt_eval_cached_count").number().unwrap_or(0);
            reply.output_tokens = event.get("eval_count").number().unwrap_or(0);
        }
    }

    fn merge(&self, messages: &[Json<'_>]) -> String {
        let content = paragraphs(messages.iter().map(|message| message.get("content")));
        let images = array(messages.iter().flat_map(|message| message.get("images").elements()).map(Json::raw));
        let fields = union(messages);
        if fields.has("images") {
            fields.with(&[("content", &content), ("images", &images)])
        } else {
            fields.with(&[("content", &content)])
        }
    }

    fn with_output_limit(&self, request: &Object<'_>, limit: u64) -> String {
        request.with(&[("options", &request.get("options").object().with(&[("num_predict", &limit.to_string())]))])
    }

    /// Keeps the agent's options, because other ones make Ollama load the model again. Thinking is turned off unless
    /// the agent has a setting for it, because it would use up the output limit.
    fn ask(&self, ask: &SummaryCall<'_>) -> String {
        let setting = |key| ask.like.map_or(Json::NULL, |like| like.get(key));
        let options = setting("options").object().without(&["stop"]);
        let options = options.with(&[("num_predict", &ask.output_limit.to_string())]);
        let (model, messages) = (quote(ask.model), ask_messages(ask));
        let mut fields = vec![
            ("model", &*model),
            ("messages", &messages),
            ("stream", "false"),
            ("think", ask.setting("think").present().map_or("false", Json::raw)),
            ("options", &options),
        ];
        fields.extend(["keep_alive", "shift"].into_iter().filter_map(|key| Some((key, setting(key).present()?.raw()))));
        Object::default().with(&fields)
    }

    fn error(&self, _status: u16, message: &str) -> String {
        format!(r#"{{"error":{}}}"#, quote(message))
    }
}

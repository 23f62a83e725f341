//! Errors, in each API's shape and wording.

use serde_json::{Value, json};

use super::{EncodedReply, responses};
use crate::sim::{Api, Request, ids};

/// By how much a request misses the window.
pub(in crate::sim) struct Excess {
    pub input: u64,
    /// The requested output, if the input alone would have fitted.
    pub output: Option<u64>,
    pub limit: u64,
}

pub(in crate::sim) fn error(api: Api, status: u16, message: &str) -> EncodedReply {
    let (openai, anthropic, gemini) = match status {
        401 => ("invalid_request_error", "authentication_error", "UNAUTHENTICATED"),
        404 => ("invalid_request_error", "not_found_error", "NOT_FOUND"),
        413 => ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
        429 => ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
        529 => ("server_error", "overloaded_error", "UNAVAILABLE"),
        500.. => ("server_error", "api_error", "INTERNAL"),
        _ => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    };
    let body = match api {
        Api::Chat | Api::Responses => {
            json!({"error": {"message": message, "type": openai, "param": null, "code": null}})
        }
        Api::Anthropic => {
            json!({"type": "error", "error": {"type": anthropic, "message": message}, "request_id": ids::fresh("req_")})
        }
        Api::Gemini => json!({"error": {"code": status, "message": message, "status": gemini}}),
        Api::Ollama => json!({"error": message}),
    };
    EncodedReply::json(status, &body)
}

pub(in crate::sim) fn overflow(request: &Request, excess: &Excess, numbers: bool) -> EncodedReply {
    let message = if numbers { with_numbers(request.api, excess) } else { None };
    let message = message.as_deref().unwrap_or(match request.api {
        Api::Chat | Api::Responses => {
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        }
        Api::Anthropic => "prompt is too long",
        Api::Gemini => "The input token count exceeds the maximum number of tokens allowed.",
        Api::Ollama => "the prompt is longer than the context length currently available to the model",
    });
    let openai = || -> Value {
        let param = request.api.history_key();
        json!({"message": message, "type": "invalid_request_error", "param": param, "code": "context_length_exceeded"})
    };
    match request.api {
        Api::Responses if request.stream => responses::failed_stream(request, &openai()),
        Api::Chat | Api::Responses => EncodedReply::json(400, &json!({"error": openai()})),
        api => error(api, 400, message),
    }
}

/// The wording that states numbers. The Responses API has none.
fn with_numbers(api: Api, &Excess { input, output, limit }: &Excess) -> Option<String> {
    let total = input.saturating_add(output.unwrap_or(0));
    Some(match (api, output) {
        (Api::Responses, _) => return None,
        (Api::Chat, None) => format!(
            "This model's maximum context length is {limit} tokens. However, your messages resulted in {input} \
             tokens. Please reduce the length of the messages."
        ),
        (Api::Chat, Some(output)) => format!(
            "This model's maximum context length is {limit} tokens. However, you requested {total} tokens ({input} \
             in the messages, {output} in the completion). Please reduce the length of the messages or completion."
        ),
        (Api::Anthropic, None) => format!("prompt is too long: {input} tokens > {limit} maximum"),
        (Api::Anthropic, Some(output)) => format!(
            "input length and `max_tokens` exceed context limit: {input} + {output} > {limit}, decrease input length \
             or `max_tokens` and try again"
        ),
        (Api::Gemini, _) => {
            format!("The input token count ({input}) exceeds the maximum number of tokens allowed ({limit}).")
        }
        (Api::Ollama, _) => {
            format!("prompt too long; exceeded max context length by {} tokens", total.saturating_sub(limit))
        }
    })
}

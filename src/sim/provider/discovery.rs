//! The endpoints at which servers state their window.

use http::Method;
use serde_json::{Value, json};

use super::State;
use crate::sim::json::{self, Lenient};
use crate::sim::wire::EncodedReply;

/// Which server the provider imitates when asked for its window.
///
/// Where the real server also states a trained maximum, this one states a misleading eight times the window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reveal {
    /// Every question gets 404.
    #[default]
    Nothing,
    /// `/props` and `/v1/models`. Every reply has the header `Server: llama.cpp`.
    LlamaCpp,
    /// `/v1/models`.
    Vllm,
    /// `/api/ps`, which is empty until a chat request or `POST /api/generate` loads a model, and `/api/show`.
    Ollama,
    /// `/api/v1/models`.
    LmStudio,
    /// `/api/v1/models`.
    OpenRouter,
    /// `/v1/models/{id}`.
    Anthropic,
    /// `/v1beta/models/{id}`.
    Gemini,
}

pub(super) fn answer(state: &mut State, method: &Method, path: &str, body: &[u8]) -> EncodedReply {
    let found = match *method {
        Method::GET => get(state, path),
        Method::POST if state.options.reveal == Reveal::Ollama => post_to_ollama(state, path, body),
        _ => None,
    };
    match found {
        Some(body) => EncodedReply::json(200, &body),
        None => {
            EncodedReply::json(404, &json!({"error": {"message": "Not found", "type": "not_found_error", "code": 404}}))
        }
    }
}

fn get(state: &State, path: &str) -> Option<Value> {
    let (window, model) = (state.options.window, &state.options.model);
    let trained = window.saturating_mul(TRAINED_WINDOW_FACTOR);
    let output = (window / OUTPUT_DIVISOR).min(MAX_OUTPUT);
    let list = |entry: Value| json!({"object": "list", "data": [entry]});
    Some(match (state.options.reveal, path) {
        (Reveal::LlamaCpp, "/props") => json!({"default_generation_settings": {"n_ctx": window}, "total_slots": 1}),
        (Reveal::LlamaCpp, "/v1/models" | "/models") => {
            let meta = json!({"n_ctx": window, "n_ctx_train": trained});
            list(json!({"id": model, "object": "model", "owned_by": "llamacpp", "meta": meta}))
        }
        (Reveal::Vllm, "/v1/models") => {
            list(json!({"id": model, "object": "model", "owned_by": "vllm", "max_model_len": window}))
        }
        (Reveal::Ollama, "/api/ps") => {
            let loaded = state.loaded.iter().map(|name| json!({"name": name, "model": name, "context_length": window}));
            json!({"models": loaded.collect::<Value>()})
        }
        (Reveal::Ollama, "/api/version") => json!({"version": "0.20.0"}),
        (Reveal::Ollama, "/v1/models") => list(json!({"id": model, "object": "model", "owned_by": "library"})),
        (Reveal::LmStudio, "/api/v1/models") => {
            let instances = json!([{"id": model, "config": {"context_length": window}}]);
            json!({"models": [{"type": "llm", "key": model, "max_context_length": trained, "loaded_instances": instances}]})
        }
        (Reveal::OpenRouter, "/api/v1/models") => {
            let top = json!({"context_length": window, "max_completion_tokens": output});
            json!({"data": [{"id": model, "context_length": window, "top_provider": top}]})
        }
        (Reveal::Anthropic, _) => {
            let id = path.strip_prefix("/v1/models/")?;
            json!({"type": "model", "id": id, "max_input_tokens": window, "max_tokens": output})
        }
        (Reveal::Gemini, _) => {
            let id = path.strip_prefix("/v1beta/models/")?;
            json!({"name": format!("models/{id}"), "inputTokenLimit": window, "outputTokenLimit": output})
        }
        _ => return None,
    })
}

fn post_to_ollama(state: &mut State, path: &str, body: &[u8]) -> Option<Value> {
    let body = json::parse(body).ok()?;
    match path {
        "/api/generate" if body.str("prompt").is_empty() => {
            state.loaded = Some(body["model"].as_str()?.to_owned());
            Some(json!({"model": body["model"], "response": "", "done": true, "done_reason": "load"}))
        }
        "/api/show" => {
            let trained = state.options.window.saturating_mul(TRAINED_WINDOW_FACTOR);
            Some(json!({"model_info": {"general.architecture": "llama", "llama.context_length": trained}}))
        }
        _ => None,
    }
}

/// The trained window is far above the served one, so that a client which reads the wrong field overflows.
const TRAINED_WINDOW_FACTOR: u64 = 8;
/// The listed output limit is a quarter of the window, which leaves most of a small window to the input.
const OUTPUT_DIVISOR: u64 = 4;
/// Output limits do not grow with the window beyond this, which is usual for hosted models.
const MAX_OUTPUT: u64 = 64_000;

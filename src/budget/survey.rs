//! Reads what servers say of their models.

use crate::history::Json;

/// What a server said of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub window: Option<u64>,
    pub server: Server,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Server {
    /// It could not be asked just now.
    Unreachable,
    /// A provider, or a server that does not describe itself.
    #[default]
    Hosted,
    Vllm,
    LlamaCpp,
    LmStudio,
    Ollama,
}

impl Server {
    /// It runs a model at whatever size it was started with, so no table knows its window.
    pub fn is_self_hosted(self) -> bool {
        !matches!(self, Self::Hosted | Self::Unreachable)
    }

    /// Its slots share one cache, so a second request harms the first.
    pub fn shares_cache(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::LmStudio | Self::Ollama)
    }
}

fn tokens(value: Json<'_>) -> Option<u64> {
    value.number().filter(|tokens| (128..=u64::from(u32::MAX)).contains(tokens))
}

pub fn llama_cpp(props: Json<'_>, _model: &str) -> Option<Finding> {
    let settings = props.get("default_generation_settings").present()?;
    Some(Finding { window: tokens(settings.get("n_ctx")), server: Server::LlamaCpp })
}

pub fn ollama(running: Json<'_>, model: &str) -> Option<Finding> {
    // Cloud models are only relayed by Ollama, and never loaded.
    let models = Some(running.get("models")).filter(|models| models.is_array() && !model.ends_with("cloud"))?;
    let short = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_ascii_lowercase();
    let is_ours = |entry: &Json<'_>| ["name", "model"].iter().any(|key| short(&entry.get(key).text()) == short(model));
    let window = models.elements().into_iter().find(is_ours).and_then(|entry| tokens(entry.get("context_length")));
    Some(Finding { window, server: Server::Ollama })
}

pub fn lm_studio(list: Json<'_>, model: &str) -> Option<Finding> {
    let models: Vec<Json<'_>> = list.get("models").elements();
    models.iter().find(|entry| entry.get("loaded_instances").is_array())?;
    let sizes = models.iter().flat_map(|entry| {
        let named = entry.get("key").text() == model;
        let instances = entry.get("loaded_instances").elements().into_iter();
        instances.filter(move |instance| named || instance.get("id").text() == model)
    });
    let window = sizes.filter_map(|instance| tokens(instance.get("config").get("context_length"))).min();
    Some(Finding { window, server: Server::LmStudio })
}

/// An OpenAI-style list, as vLLM, llama.cpp, OpenRouter and Groq fill it.
pub fn listed(list: Json<'_>, model: &str) -> Option<Finding> {
    let entries = list.get("data").elements();
    let with_id = |id: &str| entries.iter().find(|entry| entry.get("id").text() == id);
    let named = with_id(model).or_else(|| with_id(model.rsplit_once(':')?.0));
    // llama.cpp serves its one model under any name.
    let only = entries.first().filter(|entry| entries.len() == 1 && entry.get("meta").is_object());
    let entry = named.or(only)?.object();
    let hosted = [entry.any(&["context_length", "context_window"]), entry.get("top_provider").get("context_length")];
    [
        (tokens(entry.get("max_model_len")), Server::Vllm),
        (tokens(entry.get("meta").get("n_ctx")), Server::LlamaCpp),
        (hosted.into_iter().filter_map(tokens).min(), Server::Hosted),
    ]
    .into_iter()
    .find_map(|(window, server)| window.map(|_| Finding { window, server }))
}

/// Anthropic's and Gemini's description of one model.
pub fn described(description: Json<'_>, _model: &str) -> Option<Finding> {
    let window = tokens(description.object().any(&["max_input_tokens", "inputTokenLimit"]))?;
    Some(Finding { window: Some(window), server: Server::Hosted })
}

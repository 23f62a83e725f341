//! Reads what servers say of their models.

use crate::history::Json;

/// A smaller number is a placeholder, such as zero for a model that is not loaded.
const MIN_WINDOW: u64 = 128;

/// What a server said of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerInfo {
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
    value.number().filter(|tokens| (MIN_WINDOW..=u64::from(u32::MAX)).contains(tokens))
}

pub fn llama_cpp(props: Json<'_>, _model: &str) -> Option<ServerInfo> {
    let settings = props.get("default_generation_settings").present()?;
    Some(ServerInfo { window: tokens(settings.get("n_ctx")), server: Server::LlamaCpp })
}

pub fn ollama(running: Json<'_>, model: &str) -> Option<ServerInfo> {
    // Cloud models are only relayed by Ollama, and never loaded.
    let models = Some(running.get("models")).filter(|models| models.is_array() && !model.ends_with("cloud"))?;
    let short = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_ascii_lowercase();
    let is_ours = |entry: &Json<'_>| ["name", "model"].iter().any(|key| short(&entry.get(key).text()) == short(model));
    let window = models.elements().into_iter().find(is_ours).and_then(|entry| tokens(entry.get("context_length")));
    Some(ServerInfo { window, server: Server::Ollama })
}

pub fn lm_studio(list: Json<'_>, model: &str) -> Option<ServerInfo> {
    let models: Vec<Json<'_>> = list.get("models").elements();
    models.iter().find(|entry| entry.get("loaded_instances").is_array())?;
    let sizes = models.iter().flat_map(|entry| {
        let named = entry.get("key").text() == model;
        let instances = entry.get("loaded_instances").elements().into_iter();
        instances.filter(move |instance| named || instance.get("id").text() == model)
    });
    let window = sizes.filter_map(|instance| tokens(instance.get("config").get("context_length"))).min();
    Some(ServerInfo { window, server: Server::LmStudio })
}

/// An OpenAI-style list, as vLLM, llama.cpp, LiteLLM, Mistral, OpenRouter, Together and Groq fill it.
pub fn listed(list: Json<'_>, model: &str) -> Option<ServerInfo> {
    let entries = entries(list);
    // A vLLM adapter has the window of the model that it is loaded onto.
    let parent = |entry: &Json<'_>| named(&entries, &entry.get("parent").present()?.text());
    let entry = entry(&entries, model)?;
    stated(entry).or_else(|| stated(parent(&entry)?))
}

fn stated(entry: Json<'_>) -> Option<ServerInfo> {
    let entry = entry.object();
    let hosted =
        ["context_length", "context_window", "max_context_length", "max_input_tokens"].map(|key| entry.get(key));
    let hosted = hosted.into_iter().chain([entry.get("top_provider").get("context_length")]);
    [
        (tokens(entry.get("max_model_len")), Server::Vllm),
        (tokens(entry.get("meta").get("n_ctx")), Server::LlamaCpp),
        (hosted.filter_map(tokens).min(), Server::Hosted),
    ]
    .into_iter()
    .find_map(|(window, server)| window.map(|_| ServerInfo { window, server }))
}

fn entries(list: Json<'_>) -> Vec<Json<'_>> {
    if list.is_array() { list.elements() } else { list.get("data").elements() }
}

fn entry<'a>(entries: &[Json<'a>], model: &str) -> Option<Json<'a>> {
    // llama.cpp serves its one model under any name.
    let only = || entries.first().copied().filter(|entry| entries.len() == 1 && entry.get("meta").is_object());
    named(entries, model).or_else(|| named(entries, model.rsplit_once(':')?.0)).or_else(only)
}

fn named<'a>(entries: &[Json<'a>], name: &str) -> Option<Json<'a>> {
    let has_alias = |entry: &&Json<'_>| entry.get("aliases").elements().iter().any(|alias| alias.text() == name);
    entries.iter().find(|entry| entry.get("id").text() == name).or_else(|| entries.iter().find(has_alias)).copied()
}

/// What a self-hosted server says of the model itself, whatever size it is run at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ModelCard {
    pub parameters: Option<u64>,
    /// The window that it was trained for, above which Ollama does not go.
    pub trained_window: Option<u64>,
    /// Its tokenizer is known to have whole words of other scripts than the Latin one.
    pub is_multilingual: bool,
}

impl ModelCard {
    /// A vocabulary from this size on has room for more than English.
    const MULTILINGUAL_VOCABULARY: u64 = 100_000;
    /// These have such a vocabulary, but their files do not state its size.
    const MULTILINGUAL: [&str; 3] = ["qwen", "gemma", "gptoss"];

    /// From Ollama's `/api/show`.
    pub(crate) fn shown(description: Json<'_>) -> Self {
        let info = description.get("model_info").object();
        let architecture = info.text("general.architecture");
        let own = |name: &str| {
            let any = || info.iter().find(|(key, _)| key.split_once('.').is_some_and(|(_, rest)| rest == name));
            info.get(&format!("{architecture}.{name}")).present().or_else(|| Some(any()?.1)).unwrap_or(Json::NULL)
        };
        Self {
            parameters: info.get("general.parameter_count").number(),
            trained_window: tokens(own("context_length")),
            is_multilingual: own("vocab_size").number() >= Some(Self::MULTILINGUAL_VOCABULARY)
                || Self::MULTILINGUAL.iter().any(|family| architecture.starts_with(family)),
        }
    }

    /// From llama.cpp's list of models.
    pub(crate) fn listed(list: Json<'_>, model: &str) -> Option<Self> {
        let parameters = entry(&entries(list), model)?.get("meta").get("n_params").number()?;
        Some(Self { parameters: Some(parameters), ..Self::default() })
    }
}

/// Anthropic's and Gemini's description of one model.
pub fn described(description: Json<'_>, _model: &str) -> Option<ServerInfo> {
    let window = tokens(description.object().any(&["max_input_tokens", "inputTokenLimit"]))?;
    Some(ServerInfo { window: Some(window), server: Server::Hosted })
}

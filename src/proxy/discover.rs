//! Asks a server for a model's window.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::Destination;
use super::body::whole;
use crate::dialect::Dialect;
use crate::history::{Json, quote};

pub(super) const PATIENCE: Duration = Duration::from_millis(1_500);
/// OpenRouter's list of models is the largest answer.
const MAX_ANSWER: usize = 16 << 20;
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// These are known to say nothing.
const SILENT_HOSTS: [&str; 4] = ["api.openai.com", "chatgpt.com", "googleapis.com", "azure.com"];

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
    pub(super) fn shares_cache(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::LmStudio | Self::Ollama)
    }
}

type Read = fn(Json<'_>, &str) -> Option<Finding>;

/// Asks in all the ways that could apply, at once. The most specific answer counts.
pub(super) async fn discover(to: &Destination, model: &str) -> Finding {
    let (base, root) = (&to.endpoint.base, to.endpoint.root());
    let by_name = format!("{base}/models/{}", utf8_percent_encode(model, IN_SEGMENT));
    let mut probes: Vec<(String, Read)> = Vec::new();
    let silent = SILENT_HOSTS.iter().any(|host| to.site.host.ends_with(host));
    if to.site.host == "openrouter.ai" {
        probes.push((format!("{root}/v1/models"), listed));
    } else if !silent && !to.site.is_provider {
        probes.push((format!("{root}/props"), llama_cpp));
        probes.push((format!("{root}/api/ps"), ollama));
        probes.push((format!("{root}/api/v1/models"), |json, model| lm_studio(json, model).or(listed(json, model))));
        probes.push((if base == root { format!("{root}/v1/models") } else { format!("{base}/models") }, listed));
    }
    let describes_models = matches!(to.endpoint.dialect, Dialect::Anthropic | Dialect::Gemini);
    if describes_models && (!silent || to.site.is_provider) && model.contains(char::is_alphanumeric) {
        probes.push((by_name, described));
    }

    let answers =
        join_all(probes.iter().map(|(path, _)| timeout(PATIENCE, ask(to, Method::GET, path, "".into())))).await;
    let answers: Vec<Option<(StatusCode, Bytes)>> = answers.into_iter().map(|answer| answer.ok().flatten()).collect();
    let findings: Vec<Finding> = (answers.iter().zip(&probes))
        .filter_map(|(answer, (_, read))| {
            let (_, body) = answer.as_ref().filter(|(status, _)| status.is_success())?;
            read(Json::parse(body)?, model)
        })
        .collect();
    let troubled = |status: &StatusCode| status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 429);
    let unsure = answers.iter().any(|answer| answer.as_ref().is_none_or(|(status, _)| troubled(status)));
    let nothing = Finding { window: None, server: if unsure { Server::Unreachable } else { Server::Hosted } };
    findings.iter().find(|finding| finding.window.is_some()).or(findings.first()).copied().unwrap_or(nothing)
}

/// Makes Ollama load a model, which is the only way to learn the size that it will run at.
pub(super) async fn load(to: &Destination, model: &str) {
    let body = format!(r#"{{"model":{},"stream":false}}"#, quote(model));
    ask(to, Method::POST, &format!("{}/api/generate", to.endpoint.root()), body).await;
}

async fn ask(to: &Destination, method: Method, path: &str, body: String) -> Option<(StatusCode, Bytes)> {
    let mut headers = to.own_headers();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if body.is_empty() {
        headers.remove(CONTENT_TYPE);
    }
    let uri = to.site.uri(path, to.own_query().as_deref()).ok()?;
    let (head, body) = to.setup.client.send(&to.site, (method, uri), headers, whole(body)).await.ok()?.into_parts();
    Some((head.status, Limited::new(body, MAX_ANSWER).collect().await.ok()?.to_bytes()))
}

fn tokens(value: Json<'_>) -> Option<u64> {
    value.number().filter(|tokens| (128..=u64::from(u32::MAX)).contains(tokens))
}

fn llama_cpp(props: Json<'_>, _model: &str) -> Option<Finding> {
    let settings = props.get("default_generation_settings").present()?;
    Some(Finding { window: tokens(settings.get("n_ctx")), server: Server::LlamaCpp })
}

fn ollama(running: Json<'_>, model: &str) -> Option<Finding> {
    // Cloud models are only relayed by Ollama, and never loaded.
    let models = Some(running.get("models")).filter(|models| models.is_array() && !model.ends_with("cloud"))?;
    let short = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_ascii_lowercase();
    let is_ours = |entry: &Json<'_>| ["name", "model"].iter().any(|key| short(&entry.get(key).text()) == short(model));
    let window = models.elements().into_iter().find(is_ours).and_then(|entry| tokens(entry.get("context_length")));
    Some(Finding { window, server: Server::Ollama })
}

fn lm_studio(list: Json<'_>, model: &str) -> Option<Finding> {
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
fn listed(list: Json<'_>, model: &str) -> Option<Finding> {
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
fn described(description: Json<'_>, _model: &str) -> Option<Finding> {
    let window = tokens(description.object().any(&["max_input_tokens", "inputTokenLimit"]))?;
    Some(Finding { window: Some(window), server: Server::Hosted })
}

//! Asks a server what it is, and what it knows of a model.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::model::Model;
use crate::budget::discovery::{ModelCard, Server, ServerInfo, described, listed, llama_cpp, lm_studio, ollama};
use crate::dialect::Dialect;
use crate::history::{Json, quote};
use crate::upstream::Target;

/// The time for one question.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1_500);
/// The time for all of them. Ollama gets a second one after its answer to the first.
pub(crate) const DISCOVERY_TIME: Duration = PROBE_TIMEOUT.saturating_add(PROBE_TIMEOUT);
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// These are known to say nothing.
const SILENT_HOSTS: [&str; 4] = ["api.openai.com", "chatgpt.com", "googleapis.com", "azure.com"];
const OPEN_ROUTER: &str = "openrouter.ai";

type Read = fn(Json<'_>, &str) -> Option<ServerInfo>;

/// Whether it is plain from its address that the server is a hosted one.
pub(super) fn is_known_host(target: &Target) -> bool {
    target.upstream.is_provider || target.upstream.host == OPEN_ROUTER || is_silent(target)
}

/// Asks in all the ways that could apply, at once. The most specific answer counts.
pub(super) async fn discover(model: &Model) -> (ServerInfo, ModelCard) {
    let (target, probes) = (&model.target, probes(model));
    let answers =
        join_all(probes.iter().map(|(path, _)| timeout(PROBE_TIMEOUT, target.ask(Method::GET, path, "", "")))).await;
    let answers: Vec<Option<(StatusCode, Bytes)>> = answers.into_iter().map(|answer| answer.ok().flatten()).collect();
    let bodies: Vec<Option<Json<'_>>> = answers.iter().map(|answer| body_of(answer.as_ref())).collect();
    let infos: Vec<ServerInfo> =
        bodies.iter().zip(&probes).filter_map(|(body, (_, read))| read((*body)?, &model.name)).collect();
    let troubled = |status: &StatusCode| status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 429);
    let unsure = answers.iter().any(|answer| answer.as_ref().is_none_or(|(status, _)| troubled(status)));
    let nothing = ServerInfo { window: None, server: if unsure { Server::Unreachable } else { Server::Hosted } };
    let info = infos.iter().find(|info| info.window.is_some()).or(infos.first()).copied().unwrap_or(nothing);
    let card = match info.server {
        Server::Ollama => {
            let answer =
                ask_ollama(target, Method::POST, "show", &format!(r#"{{"model":{}}}"#, quote(&model.name))).await;
            body_of(answer.as_ref()).map(ModelCard::shown)
        }
        _ => bodies.iter().find_map(|body| ModelCard::listed((*body)?, &model.name)),
    };
    (info, card.unwrap_or_default())
}

/// Makes Ollama load the model, which is the only way to learn the size that it will run at.
pub(super) async fn load(model: &Model, body: &str) {
    let Model { target, .. } = model;
    let path = format!("{}/api/generate", target.endpoint.root());
    timeout(target.setup.config.limits.idle_timeout, target.ask(Method::POST, &path, "", body)).await.ok();
}

/// The size at which Ollama runs the model just now.
pub(super) async fn loaded_window(model: &Model) -> Option<u64> {
    let answer = ask_ollama(&model.target, Method::GET, "ps", "").await;
    ollama(body_of(answer.as_ref())?, &model.name)?.window
}

fn probes(Model { target, name, .. }: &Model) -> Vec<(String, Read)> {
    let (base, root) = (&target.endpoint.base, target.endpoint.root());
    let mut probes: Vec<(String, Read)> = Vec::new();
    if target.upstream.host == OPEN_ROUTER {
        probes.push((format!("{root}/v1/models"), listed));
    } else if !is_known_host(target) {
        probes.push((format!("{root}/props"), llama_cpp));
        probes.push((format!("{root}/api/ps"), ollama));
        probes.push((format!("{root}/api/v1/models"), |json, model| lm_studio(json, model).or(listed(json, model))));
        probes.push((if base == root { format!("{root}/v1/models") } else { format!("{base}/models") }, listed));
    }
    let describes_models = matches!(
        target.endpoint.dialect,
        Dialect::Anthropic | Dialect::Converse | Dialect::Gemini | Dialect::Interactions
    );
    if describes_models && (!is_silent(target) || target.upstream.is_provider) && name.contains(char::is_alphanumeric) {
        probes.push((format!("{base}/models/{}", utf8_percent_encode(name, IN_SEGMENT)), described));
    }
    probes
}

fn is_silent(target: &Target) -> bool {
    target.endpoint.is_bedrocks()
        || target.upstream.is_bedrock()
        || SILENT_HOSTS.iter().any(|host| target.upstream.host.ends_with(host))
}

fn body_of(answer: Option<&(StatusCode, Bytes)>) -> Option<Json<'_>> {
    Json::parse(&answer.filter(|(status, _)| status.is_success())?.1)
}

async fn ask_ollama(target: &Target, method: Method, route: &str, body: &str) -> Option<(StatusCode, Bytes)> {
    timeout(PROBE_TIMEOUT, target.ask(method, &format!("{}/api/{route}", target.endpoint.root()), "", body))
        .await
        .ok()?
}

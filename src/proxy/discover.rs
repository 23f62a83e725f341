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
use crate::budget::survey::{Finding, Server, described, listed, llama_cpp, lm_studio, ollama};
use crate::dialect::Dialect;
use crate::history::{Json, quote};

pub(super) const PATIENCE: Duration = Duration::from_millis(1_500);
/// OpenRouter's list of models is the largest answer.
const MAX_ANSWER: usize = 16 << 20;
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// These are known to say nothing.
const SILENT_HOSTS: [&str; 4] = ["api.openai.com", "chatgpt.com", "googleapis.com", "azure.com"];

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

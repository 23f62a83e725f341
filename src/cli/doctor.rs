//! `plimsoll doctor`. It sends no key and asks no model, so it costs nothing.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::run::{KNOWN_AGENTS, rehearse};
use super::shared::{DefaultWindow, Settings, data_dir, idle_proxy, open_store};
use super::terminal::{grouped, print};
use crate::config::Config;
use crate::history::ChainHash;
use crate::server::Proxy;
use crate::store::{Kind, Slot};

/// Of the models that an upstream lists, the windows of so many are looked up.
const MAX_LISTED: usize = 8;
/// The time for the store's answers, and for which the record that is written to it could be left behind.
const STORE_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    window: DefaultWindow,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Plimsoll works, but perhaps not as the user expects.
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    status: Status,
    subject: String,
    message: String,
}

impl Check {
    fn new(status: Status, subject: &str, message: impl Into<String>) -> Self {
        Self { status, subject: subject.to_owned(), message: message.into() }
    }

    fn of(subject: &str, outcome: anyhow::Result<String>) -> Self {
        match outcome {
            Ok(message) => Self::new(Status::Ok, subject, message),
            Err(error) => Self::new(Status::Failed, subject, format!("{error:#}")),
        }
    }

    fn line(&self) -> String {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        format!("{status:<9}{}: {}", self.subject, self.message)
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checks = check_all(&args).await.unwrap_or_else(|error| vec![Check::of("config", Err(error))]);
    let is_ok = checks.iter().all(|check| check.status != Status::Failed);
    let lines: Vec<String> = checks.iter().map(Check::line).collect();
    print(args.json, &json!({"ok": is_ok, "checks": checks}), &lines.join("\n"))?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Fails if the config is of no use, because all else depends on it.
async fn check_all(args: &Args) -> anyhow::Result<Vec<Check>> {
    let mut config = args.settings.load()?;
    config.default_window = args.window.window;
    let proxy = idle_proxy(config.clone())?;
    let file = args.settings.file.config.as_ref().map(|file| format!("{} is valid", file.display()));
    let mut checks = vec![
        Check::new(Status::Ok, "config", file.unwrap_or_else(|| "there is no file, so the defaults apply".into())),
        Check::of("store", store(&config).await),
    ];
    if config.upstreams.is_empty() {
        checks.push(Check::new(Status::Ok, "upstreams", "none is configured, and the built-in ones are not called"));
    }
    checks.extend(join_all(config.upstreams.keys().map(|name| upstream(&proxy, name))).await.into_iter().flatten());
    let found: Vec<&str> = KNOWN_AGENTS.into_iter().filter(|agent| which::which(agent).is_ok()).collect();
    if found.is_empty() {
        checks.push(Check::new(Status::Ok, "agents", format!("none of {} is on the PATH", KNOWN_AGENTS.join(", "))));
    }
    checks.extend(found.into_iter().flat_map(|name| agent(name, &config)));
    Ok(checks)
}

async fn store(config: &Config) -> anyhow::Result<String> {
    let place = match config.store.url {
        Some(_) => "Redis".to_owned(),
        None => format!("SQLite in {}", data_dir(config)?.display()),
    };
    let (store, key) = (open_store(config)?, ChainHash::of(&[b"doctor", &std::process::id().to_le_bytes()]));
    let slot = Slot { owner: key, kind: Kind::Lease(0), step: 0, key, generation: 0 };
    let round_trip = async {
        store.put(slot, b"doctor".to_vec(), STORE_TIME).await?;
        anyhow::ensure!(store.get(slot).await?.is_some(), "it has lost what was written");
        anyhow::Ok(store.delete(slot).await?)
    };
    let outcome = tokio::time::timeout(STORE_TIME, round_trip).await.context("it does not answer");
    outcome.flatten().context(place.clone())?;
    Ok(format!("{place} can be written and read"))
}

async fn upstream(proxy: &Proxy, name: &str) -> Vec<Check> {
    let subject = format!("upstream {name}");
    let (status, listed) = match proxy.list_models(name).await {
        Ok(answer) => answer,
        Err(error) => return vec![Check::of(&subject, Err(error))],
    };
    let reached = match status.as_u16() {
        401 | 403 => Check::new(Status::Ok, &subject, "it answers, and wants a key"),
        500.. => Check::new(Status::Failed, &subject, format!("it answers with {status}")),
        _ => Check::new(Status::Ok, &subject, "it answers"),
    };
    let config = proxy.config();
    let entries = config.models().filter(|(upstream, model, _)| *upstream == name && !model.ends_with('*'));
    let mut models: Vec<String> = entries.map(|(_, model, _)| model.to_owned()).collect();
    models.extend(listed.into_iter().filter(|model| config.model(name, model).is_none()).take(MAX_LISTED));
    [reached].into_iter().chain(join_all(models.iter().map(|model| window(proxy, name, model))).await).collect()
}

async fn window(proxy: &Proxy, upstream: &str, model: &str) -> Check {
    let subject = format!("model {upstream}/{model}");
    match proxy.window(upstream, model).await {
        Ok(Some(window)) => {
            Check::new(Status::Ok, &subject, format!("its window is {} ({})", grouped(window.tokens), window.source))
        }
        Ok(None) => {
            let message =
                "its window is not known before its first request or overflow; set context_window or --window";
            Check::new(Status::Warning, &subject, message)
        }
        Err(error) => Check::of(&subject, Err(error)),
    }
}

fn agent(name: &str, config: &Config) -> Vec<Check> {
    let subject = format!("agent {name}");
    let (upstreams, left_alone) = match rehearse(name, config.clone()) {
        Ok(rehearsal) => rehearsal,
        Err(error) => return vec![Check::of(&subject, Err(error))],
    };
    let (status, message) = match upstreams.is_empty() {
        true => (Status::Warning, "`plimsoll run` would not redirect it".to_owned()),
        false => (Status::Ok, format!("`plimsoll run` would redirect it, for {}", upstreams.join(", "))),
    };
    let warnings = left_alone.into_iter().map(|why| Check::new(Status::Warning, &subject, why));
    [Check::new(status, &subject, message)].into_iter().chain(warnings).collect()
}

//! The top-level keys and the smaller tables. A new key is one line here, beside its field.

use std::path::{Path, PathBuf};

use toml::de::DeValue;

use super::problems::{Problem, suggest};
use super::reader::Table;
use super::upstream::{self, Names};
use super::values::{self, address, boolean, choice, duration, path, positive, rate, size, text, timeout};
use super::{Config, Embeddings, KeySource, Limits, Mode, Scope, Store, Summarizer, compaction};
use crate::budget::Catalog;
use crate::compact::{MIN_RECALL, MIN_SUMMARY, RecallOptions};
use crate::history::{Marker, PinPattern};
use crate::recover::{Class, Classifier, Wording};

pub(super) fn config(root: &mut Table<'_>, folder: &Path) -> Config {
    let default = Config::default();
    let (upstreams, signing, names) = upstream::read(root);
    let (enabled, settings) =
        root.section("compaction", |table| (table.get("enabled", boolean), compaction::settings(table)));
    let summarizer = root.section("summarizer", |table| summarizer(table, &names, folder));
    let (recall, embeddings) = root.section("recall", |table| (recall(table), embeddings(table, &names, folder)));
    let store = root.section("store", |table| store(table, folder));
    let limits = root.section("limits", limits);
    let read_models = |file: PathBuf| Ok((catalog(&file)?, file));
    let (catalog, models_file) = root.get("models_file", |value| read_models(path(value, folder)?)).unzip();
    let config = Config {
        listen: root.get("listen", address).unwrap_or(default.listen),
        admin_listen: root.get("admin_listen", address).unwrap_or(default.admin_listen),
        data_dir: root.get("data_dir", |value| path(value, folder)),
        ca_file: root.get("ca_file", |value| existing(path(value, folder)?)),
        catalog: catalog.unwrap_or_default(),
        models_file,
        upstreams,
        enabled: enabled.unwrap_or(default.enabled),
        models: compaction::models(root, &names, &settings),
        compaction: settings,
        summarizer,
        recall,
        embeddings,
        pins: root.array("pins", pin).unwrap_or_default(),
        store,
        signing,
        limits,
        markers: root.array("markers", marker).unwrap_or_default(),
        classifier: Classifier::with_wordings(root.array("errors", wording).unwrap_or_default()),
        ..default
    };
    if config.listen == config.admin_listen && config.listen.port() != 0 {
        let key = if root.has("admin_listen") { "admin_listen" } else { "listen" };
        root.report(key, Problem::new("listen and admin_listen are the same address", "give each its own port"));
    }
    config
}

fn summarizer(table: &mut Table<'_>, upstreams: &Names, folder: &Path) -> Summarizer {
    let modes = [
        ("auto", Mode::Auto),
        ("transcript", Mode::Transcript),
        ("continuation", Mode::Continuation),
        ("none", Mode::None),
    ];
    let mode = table.get("mode", |value| choice(value, &modes)).unwrap_or_default();
    let max_tokens = table.get("max_tokens", positive);
    if max_tokens.is_some_and(|tokens| tokens < MIN_SUMMARY) {
        let hint = format!("use at least {MIN_SUMMARY}, or mode = \"none\" for no summaries");
        table.report("max_tokens", Problem::new("too short for a summary", hint));
    }
    let dialects = ["chat", "responses", "anthropic", "gemini", "ollama", "converse"].map(|name| (name, name));
    let summarizer = Summarizer {
        mode,
        max_tokens,
        model: table.get("model", |value| upstreams.split(&text(value)?)),
        key: KeySource::of(table, folder, "model"),
        dialect: table.get("dialect", |value| choice(value, &dialects)).map(str::to_owned),
        instructions: table.get("instructions", text),
    };
    if summarizer.mode == Mode::Continuation && table.has("model") {
        let message = "a continuation is written by the request's own model";
        table.report("mode", Problem::new(message, "remove `model`, or use mode = \"transcript\""));
    }
    table.needs("dialect", "model", "upstream/model");
    summarizer
}

fn recall(table: &mut Table<'_>) -> RecallOptions {
    let auto = table.get("auto", boolean).unwrap_or(RecallOptions::default().auto);
    let tokens = table.get("tokens", positive);
    if tokens.is_some_and(|tokens| tokens < MIN_RECALL) {
        let hint = format!("use at least {MIN_RECALL}, or auto = false for no automatic recall");
        table.report("tokens", Problem::new("too few for a passage", hint));
    }
    RecallOptions { by_meaning: table.has("embeddings"), auto, tokens }
}

fn embeddings(table: &mut Table<'_>, upstreams: &Names, folder: &Path) -> Option<Embeddings> {
    let (named, key) =
        (table.get("embeddings", |it| upstreams.split(&text(it)?)), KeySource::of(table, folder, "embeddings"));
    named.map(|(upstream, model)| Embeddings { upstream, model, key })
}

fn pin(table: &mut Table<'_>) -> Option<PinPattern> {
    let hint = "write a regular expression, in single quotes so that its backslashes stay";
    table.require("pattern", |value| {
        regex::Regex::new(&text(value)?).map(PinPattern).map_err(|error| bad_regex(&error, hint))
    })
}

/// A syntax error draws the pattern over several lines, and gives the cause on the last.
fn bad_regex(error: &impl ToString, hint: &str) -> Problem {
    Problem::new(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "), hint)
}

fn store(table: &mut Table<'_>, folder: &Path) -> Store {
    let default = Store::default();
    let store = Store {
        url: table.get("url", redis_url),
        ca_file: table.get("ca_file", |value| path(value, folder)),
        scope: table.get("scope", scope),
        retention: table.get("retention", duration).unwrap_or(default.retention),
        max_size: table.get("max_size", size).unwrap_or(default.max_size),
        threads: table.get("threads", boolean).unwrap_or(default.threads),
        titles: table.get("titles", boolean).unwrap_or(default.titles),
    };
    if store.retention.is_zero() {
        table.report("retention", Problem::new("no checkpoint would ever be used twice", "use a time such as \"30d\""));
    }
    store
}

fn limits(table: &mut Table<'_>) -> Limits {
    let default = Limits::default();
    Limits {
        summaries_per_minute: table.get("summaries_per_minute", rate).unwrap_or(default.summaries_per_minute),
        retries_per_minute: table.get("retries_per_minute", rate).unwrap_or(default.retries_per_minute),
        requests_per_minute: table.get("requests_per_minute", rate),
        max_requests: table.get("max_requests", rate).unwrap_or(default.max_requests),
        max_body: table.get("max_body", size).unwrap_or(default.max_body),
        max_buffered: table.get("max_buffered", size).unwrap_or(default.max_buffered),
        max_memo: table.get("max_memo", size).unwrap_or(default.max_memo),
        client_timeout: table.get("client_timeout", timeout).unwrap_or(default.client_timeout),
        connect_timeout: table.get("connect_timeout", timeout).unwrap_or(default.connect_timeout),
        idle_timeout: table.get("idle_timeout", timeout).unwrap_or(default.idle_timeout),
        drain_timeout: table.get("drain_timeout", duration).unwrap_or(default.drain_timeout),
    }
}

fn marker(table: &mut Table<'_>) -> Option<Marker> {
    let (start, end) = (table.require("start", text), table.get("end", text));
    Some(Marker { start: start?, end })
}

fn wording(table: &mut Table<'_>) -> Option<Wording> {
    let class = table.require("class", |value| choice(value, &Class::ALL.map(|class| (class.name(), class))));
    table.require("pattern", |value| {
        Wording::new(class.unwrap_or(Class::Other), &text(value)?).map_err(|error| {
            bad_regex(&error, "write a regular expression, whose groups may be named limit, input and output")
        })
    })
}

fn scope(value: &DeValue<'_>) -> Result<Scope, Problem> {
    let scope = text(value)?;
    match (scope.as_str(), scope.strip_prefix("header:")) {
        ("shared", _) => Ok(Scope::Shared),
        ("credential", _) => Ok(Scope::Credential),
        (_, Some(name)) => (name.trim().parse().map(Scope::Header))
            .map_err(|_| Problem::new("not a header's name", "write it like \"header:x-user-id\"")),
        _ => Err(Problem::new("unknown scope", suggest(&scope, &["shared", "credential", "header:NAME"]))),
    }
}

fn redis_url(value: &DeValue<'_>) -> Result<String, Problem> {
    let url = text(value)?;
    match url.split_once("://") {
        Some(("redis" | "rediss", rest)) if !rest.is_empty() => Ok(url),
        _ => Err(Problem::new("not a redis:// or rediss:// URL", "remove the key to use SQLite in the data folder")),
    }
}

fn existing(path: PathBuf) -> Result<PathBuf, Problem> {
    std::fs::File::open(&path).map_err(|error| values::unreadable(&path, &error))?;
    Ok(path)
}

fn catalog(path: &Path) -> Result<Catalog, Problem> {
    Catalog::parse(&values::read_text(path)?).map_err(|error| {
        Problem::new(format!("{}: {error}", path.display()), "the file must have the form of models.dev's api.json")
    })
}

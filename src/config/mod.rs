//! The config file, parsed once into valid types. Every mistake is reported at once, with its line and a hint.

mod compaction;
mod key;
mod problems;
mod reader;
mod sections;
pub(crate) mod token;
mod upstream;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::budget::{Catalog, Price, Settings, Source, Window, table};
use crate::compact::RecallOptions;
use crate::dialect::DEFAULT_MEMO_BYTES;
use crate::history::{Marker, Markers, PinPattern};
use crate::recover::Classifier;

pub use key::KeySource;
pub use problems::{Problem, Problems};
use token::Token;
pub(crate) use upstream::Signing;
pub use upstream::{BUILT_IN, DEFAULT_UPSTREAM, UpstreamConfig};
pub use values::socket_address;

/// Everything that a config file can say. The default is what holds without a file.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where agents connect.
    pub listen: SocketAddr,
    /// Where health, metrics and the dashboard are served.
    pub admin_listen: SocketAddr,
    /// Where checkpoints are kept, if not in the user's data folder.
    pub data_dir: Option<PathBuf>,
    /// The configured upstreams by name, without the built-in ones.
    pub upstreams: BTreeMap<String, UpstreamConfig>,
    /// Extra root certificates for all upstreams.
    pub ca_file: Option<PathBuf>,
    /// Whether compaction and recovery happen unasked.
    pub enabled: bool,
    /// The settings for models that have none of their own.
    pub compaction: Settings,
    pub summarizer: Summarizer,
    pub store: Store,
    /// Bounds on the calls that Plimsoll makes of its own accord.
    pub limits: Limits,
    /// Extra markers of blocks that agents inject.
    pub markers: Vec<Marker>,
    /// The error classifier, with the configured wordings.
    pub classifier: Classifier,
    /// The models from `models_file`.
    pub catalog: Catalog,
    pub(crate) recall: RecallOptions,
    pub(crate) embeddings: Option<Embeddings>,
    pub(crate) pins: Vec<PinPattern>,
    /// By upstream, for those whose model calls Plimsoll signs.
    pub(crate) signing: BTreeMap<String, Signing>,
    /// From `--window`: that of every model whose entries state none.
    pub(crate) default_window: Option<u64>,
    /// From `--proxy-token`: what agents must send.
    pub(crate) proxy_token: Option<Token>,
    /// From `--tls-cert` and `--tls-key`, for both listeners.
    pub(crate) tls: Option<Tls>,
    models_file: Option<PathBuf>,
    /// By upstream, then by model.
    models: BTreeMap<String, BTreeMap<String, ModelEntry>>,
}

impl Config {
    /// Reads a file. Relative paths in it start from its folder.
    pub fn load(path: &Path) -> Result<Config, Problems> {
        let text = values::read_text(path).map_err(|problem| Problems::new(vec![problem]));
        let folder = path.parent().unwrap_or(Path::new(""));
        text.and_then(|text| reader::read(&text, |root| sections::config(root, folder)))
            .map_err(|problems| problems.in_file(path))
    }

    /// Reads TOML text. Relative paths in it start from the current folder.
    pub fn parse(text: &str) -> Result<Config, Problems> {
        reader::read(text, |root| sections::config(root, Path::new("")))
    }

    /// The entry for exactly this upstream and model.
    pub fn model(&self, upstream: &str, model: &str) -> Option<&ModelEntry> {
        self.models.get(upstream)?.get(model)
    }

    /// Each key from the first of a model's entries that sets it: that of its exact name, then the longest.
    pub(crate) fn entry(&self, upstream: &str, model: &str) -> ModelEntry {
        let all = self.models.get(upstream).into_iter().flatten();
        let mut matching: Vec<_> = all.filter(|(name, _)| entry_matches(name, model)).collect();
        matching.sort_by_key(|(name, _)| std::cmp::Reverse((*name == model, name.len())));
        let merged = matching.into_iter().fold(ModelEntry::default(), |first, (_, next)| ModelEntry {
            context_window: first.context_window.or(next.context_window),
            input_limit: first.input_limit.or(next.input_limit),
            settings: first.settings.or(&next.settings),
        });
        ModelEntry { context_window: merged.context_window.or(self.default_window), ..merged }
    }

    /// [`Self::settings`], and under economy the model's price step at `host`.
    pub(crate) fn settings_at(&self, upstream: &str, host: &str, model: &str) -> Settings {
        let settings = self.settings(upstream, model);
        let step =
            || self.price(upstream, host, model).and_then(|it| it.step).or_else(|| table::price_step(host, model));
        let step = settings.is_economy().then(step).flatten();
        Settings { price_step: settings.price_step.or(step.map(|it| it.tokens)), ..settings }
    }

    /// A model's own entry, to be changed.
    pub(crate) fn entry_mut(&mut self, upstream: &str, model: &str) -> &mut ModelEntry {
        self.models.entry(upstream.to_owned()).or_default().entry(model.to_owned()).or_default()
    }

    /// Every entry, with its upstream and model.
    pub fn models(&self) -> impl Iterator<Item = (&str, &str, &ModelEntry)> {
        self.models.iter().flat_map(|(upstream, models)| {
            models.iter().map(move |(model, entry)| (upstream.as_str(), model.as_str(), entry))
        })
    }

    /// The built-in markers, and the configured ones.
    pub fn all_markers(&self) -> Markers {
        Markers::with(self.markers.iter().cloned()).pinning(self.pins.clone())
    }

    /// The configured window, else the one that `otherwise` finds, with the configured cap on its input.
    pub fn window(&self, upstream: &str, model: &str, otherwise: impl FnOnce() -> Option<Window>) -> Option<Window> {
        let entry = self.entry(upstream, model);
        let (cap, found) = (entry.input_limit, entry.window().or_else(otherwise));
        found
            .map(|window| Window { input_cap: cap.or(window.input_cap), ..window })
            .or(cap.map(|cap| Window::new(cap, Source::Config)))
    }

    /// The window in the user's models file, else in the built-in table.
    pub fn listed_window(&self, upstream: &str, host: &str, model: &str) -> Option<Window> {
        self.catalog.lookup(upstream, host, model).or_else(|| table::lookup(host, model))
    }

    /// The price in the user's models file, else in the built-in table.
    pub(crate) fn price(&self, upstream: &str, host: &str, model: &str) -> Option<Price> {
        self.catalog.price(upstream, host, model).or_else(|| table::price(host, model))
    }

    /// Sets a model's `context_window`, and leaves its other settings.
    pub fn set_window(&mut self, upstream: &str, model: &str, tokens: u64) {
        self.entry_mut(upstream, model).context_window = Some(tokens);
    }

    /// The settings for a model: each from its entries, else from `[compaction]`.
    pub fn settings(&self, upstream: &str, model: &str) -> Settings {
        self.entry(upstream, model).settings.or(&self.compaction)
    }

    /// The files that it names, and that a reload reads again.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let keys = self.summarizer.key.iter().chain(self.embeddings.iter().flat_map(|it| &it.key));
        keys.filter_map(KeySource::file).chain(&self.ca_file).chain(&self.models_file)
    }

    /// How the URLs of both listeners begin.
    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8787).into(),
            admin_listen: (Ipv4Addr::LOCALHOST, 8788).into(),
            data_dir: None,
            upstreams: BTreeMap::new(),
            ca_file: None,
            enabled: true,
            compaction: Settings::default(),
            summarizer: Summarizer::default(),
            store: Store::default(),
            limits: Limits::default(),
            markers: Vec::new(),
            classifier: Classifier::default(),
            catalog: Catalog::default(),
            recall: RecallOptions::default(),
            embeddings: None,
            pins: Vec::new(),
            signing: BTreeMap::new(),
            default_window: None,
            proxy_token: None,
            tls: None,
            models_file: None,
            models: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tls(pub Arc<rustls::ServerConfig>);

/// Whether an entry of this name applies to `model`. A final star matches any ending.
pub(crate) fn entry_matches(name: &str, model: &str) -> bool {
    name.strip_suffix('*').map_or(name == model, |start| model.starts_with(start))
}

/// A model's window and budget settings.
#[derive(Clone, Debug, Default)]
pub struct ModelEntry {
    /// The window, which beats whatever servers and tables say.
    pub context_window: Option<u64>,
    /// A separate cap on the input.
    pub input_limit: Option<u64>,
    /// The model's own settings, without the fallback to `[compaction]`.
    pub settings: Settings,
}

impl ModelEntry {
    /// The configured window with its input cap, if `context_window` is set.
    pub fn window(&self) -> Option<Window> {
        self.context_window.map(|tokens| Window { tokens, input_cap: self.input_limit, source: Source::Config })
    }
}

/// The `[summarizer]` table.
#[derive(Clone, Debug, Default)]
pub struct Summarizer {
    pub mode: Mode,
    /// The summary's length, if it is not to follow from the window.
    pub max_tokens: Option<u64>,
    /// The upstream and model that write summaries, if not the request's own.
    pub model: Option<(String, String)>,
    /// The key for `model`.
    pub key: Option<KeySource>,
    /// The wire format of `model`: `chat`, `responses`, `anthropic`, `gemini`, `ollama` or `converse`.
    pub dialect: Option<String>,
    /// Added to every request for a summary.
    pub instructions: Option<String>,
}

/// The model by which recall finds meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Embeddings {
    pub upstream: String,
    pub model: String,
    pub key: Option<KeySource>,
}

/// How the history is put before the summarizer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// A continuation where that is safe, else a transcript.
    #[default]
    Auto,
    /// As labelled text in a request of its own.
    Transcript,
    /// As the last request with one instruction appended, which reads the prompt cache.
    Continuation,
    /// Not at all. Digests stand in for all summaries.
    None,
}

/// The `[store]` table.
#[derive(Clone, Debug)]
pub struct Store {
    /// A `redis://` or `rediss://` URL. It may hold a password, so it must not be logged.
    pub url: Option<String>,
    /// The only root certificates to trust for a `rediss://` URL.
    pub ca_file: Option<PathBuf>,
    /// Who shares checkpoints. When unset, the listener's address decides.
    pub scope: Option<Scope>,
    /// How long a checkpoint outlives its last use.
    pub retention: Duration,
    /// Above this many bytes of records, the least recently used go.
    pub max_size: u64,
    /// Whether history that the provider holds is stored too.
    pub threads: bool,
    /// Whether the journal stores any words of a conversation.
    pub titles: bool,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            url: None,
            ca_file: None,
            scope: None,
            retention: Duration::from_hours(30 * 24),
            max_size: 1 << 30,
            threads: true,
            titles: true,
        }
    }
}

/// Who shares checkpoints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Everyone.
    Shared,
    /// Requests with the same credential.
    Credential,
    /// Requests with the same value of this header.
    Header(http::HeaderName),
}

/// The `[limits]` table. Each rate holds per upstream and scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Calls to the summarizer.
    pub summaries_per_minute: NonZeroU32,
    /// Requests sent again after an error.
    pub retries_per_minute: NonZeroU32,
    /// Requests from agents. Unlimited by default.
    pub requests_per_minute: Option<NonZeroU32>,
    /// Requests under way, each until its reply has ended.
    pub max_requests: NonZeroU32,
    /// The bytes of one request body, before and after decompression.
    pub max_body: u64,
    /// The bytes of all request bodies in memory.
    pub max_buffered: u64,
    /// The bytes for what is remembered of items.
    pub max_memo: u64,
    /// How long a client may take over its headers, pause in its body, or leave a connection unused.
    pub client_timeout: Duration,
    /// How long it may take to connect to an upstream.
    pub connect_timeout: Duration,
    /// How long an upstream may send nothing.
    pub idle_timeout: Duration,
    /// How long requests may take to finish once the process is told to stop.
    pub drain_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            summaries_per_minute: count(600),
            retries_per_minute: count(600),
            requests_per_minute: None,
            max_requests: count(4_096),
            max_body: 256 << 20,
            max_buffered: 1 << 30,
            max_memo: DEFAULT_MEMO_BYTES,
            client_timeout: Duration::from_secs(75),
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(30 * 60),
            drain_timeout: Duration::from_secs(120),
        }
    }
}

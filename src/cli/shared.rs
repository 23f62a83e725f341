//! The flags and steps that several commands have in common.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use tokio::net::TcpListener;

use crate::budget::{Budget, Window};
use crate::config::{Config, DEFAULT_UPSTREAM, UpstreamConfig, entry_matches};
use crate::platform;
use crate::server::{Options, Proxy};
use crate::store::{Redis, Sqlite, Store};
use crate::upstream::Routes;

#[derive(clap::Args, Clone)]
pub(super) struct ConfigFile {
    /// The TOML config file
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_CONFIG")]
    pub(super) config: Option<PathBuf>,
}

impl ConfigFile {
    pub(super) fn load(&self) -> anyhow::Result<Config> {
        Ok(self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default())
    }
}

#[derive(clap::Args, Clone)]
pub(super) struct DefaultWindow {
    /// The window of every model that has no entry, such as 32000 or 32k
    #[arg(long, value_name = "TOKENS", env = "PLIMSOLL_WINDOW", value_parser = tokens)]
    pub(super) window: Option<u64>,
}

/// The config, and the flags that override it.
#[derive(clap::Args, Clone)]
pub(super) struct Settings {
    #[command(flatten)]
    pub(super) file: ConfigFile,
    /// Use this upstream in place of the built-in ones. `serve` offers it at `/`
    #[arg(long, value_name = "URL", env = "PLIMSOLL_UPSTREAM", hide_env_values = true)]
    pub(super) upstream: Option<String>,
    /// Where checkpoints are kept [default: the user's data folder]
    #[arg(long, value_name = "DIR", env = "PLIMSOLL_DATA_DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Keep checkpoints in this Redis. The variable keeps a password out of files and process lists
    #[arg(long, value_name = "URL", env = "PLIMSOLL_STORE_URL", hide_env_values = true)]
    pub(super) store_url: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_STORE_URL_FILE")]
    store_url_file: Option<PathBuf>,
}

impl Settings {
    pub(super) fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.file.load()?;
        if let Some(url) = self.upstream.as_deref().filter(|url| !url.is_empty()) {
            let upstream = UpstreamConfig::parse(url).map_err(|problem| anyhow!("--upstream: {problem}"))?;
            config.upstreams.insert(DEFAULT_UPSTREAM.to_owned(), upstream);
        }
        config.data_dir = self.data_dir.clone().or(config.data_dir);
        config.store.url = secret("--store-url", &self.store_url, &self.store_url_file)?.or(config.store.url);
        Ok(config)
    }
}

/// What `flag` gives, or the file that `flag-file` names. An empty value counts as none, but an empty file does not.
pub(super) fn secret(flag: &str, value: &Option<String>, file: &Option<PathBuf>) -> anyhow::Result<Option<String>> {
    let value = value.clone().filter(|value| !value.is_empty());
    let Some(file) = file else { return Ok(value) };
    ensure!(value.is_none(), "both {flag} and {flag}-file are given; keep one of them");
    let bytes = read_input(file).with_context(|| format!("{flag}-file"))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned();
    ensure!(!text.is_empty(), "{flag}-file: {} is empty", file.display());
    Ok(Some(text))
}

pub(super) fn data_dir(config: &Config) -> anyhow::Result<PathBuf> {
    let usual = || dirs::data_local_dir().map(|data| data.join("plimsoll"));
    config.data_dir.clone().or_else(usual).context("this user has no data folder; name one with --data-dir")
}

pub(super) fn open_store(config: &Config) -> anyhow::Result<Arc<dyn Store>> {
    Ok(match &config.store.url {
        Some(url) => Arc::new(Redis::new(url, config.store.ca_file.as_deref())?),
        None => Arc::new(Sqlite::new(&data_dir(config)?)),
    })
}

/// A proxy that serves nobody, for its way to upstreams. Its store is never opened.
pub(super) fn idle_proxy(config: Config) -> anyhow::Result<Arc<Proxy>> {
    Proxy::new(config, Arc::new(Sqlite::new(Path::new(""))), Options::default())
}

/// `flag` is named in the error.
pub(super) fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    // The kernel caps this. The usual 128 drops connections when a thousand agents start at once.
    const BACKLOG: u32 = 4_096;
    let listen = || {
        let socket =
            if address.is_ipv4() { tokio::net::TcpSocket::new_v4()? } else { tokio::net::TcpSocket::new_v6()? };
        platform::allow_rebinding(&socket)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    crate::config::socket_address(text).ok_or("write an IP address and a port, like 127.0.0.1:8787")
}

/// A number of tokens, such as `64000`, `64,000` or `64k`.
pub(super) fn tokens(text: &str) -> Result<u64, &'static str> {
    let text = text.replace([',', '_'], "").to_ascii_lowercase();
    let (digits, unit) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1_000),
        (_, Some(digits)) => (digits, 1_000_000),
        _ => (text.as_str(), 1),
    };
    let tokens = digits.parse::<u32>().ok().map(|count| u64::from(count) * unit).filter(|tokens| *tokens > 0);
    tokens.ok_or("write a number of tokens, like 64000 or 64k")
}

/// A file, or standard input for `-`.
pub(super) fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    const MAX_INPUT: u64 = 1 << 30;
    let read = || -> std::io::Result<Vec<u8>> {
        let source: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_INPUT + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_INPUT, "{} is larger than 1 GiB", path.display());
    Ok(bytes)
}

/// A model that was named on the command line or in a file.
pub(super) struct Model {
    pub(super) upstream: String,
    pub(super) name: String,
}

impl Model {
    /// Reads `MODEL` or `UPSTREAM/MODEL`. A bare name belongs to the first upstream that has an entry for it.
    pub(super) fn find(config: &Config, name: &str) -> Self {
        let configured = config.models().find(|(_, model, _)| *model == name).map(|(upstream, ..)| (upstream, name));
        let matched =
            || config.models().find(|(_, it, _)| entry_matches(it, name)).map(|(upstream, ..)| (upstream, name));
        let exists = |name: &str| Routes::new(config).served().any(|(_, upstream)| upstream.name == name);
        let prefixed = || name.split_once('/').filter(|(upstream, _)| exists(upstream));
        let (upstream, name) = configured.or_else(prefixed).or_else(matched).unwrap_or((DEFAULT_UPSTREAM, name));
        Self { upstream: upstream.to_owned(), name: name.to_owned() }
    }

    /// The window as far as it is known without asking a server.
    pub(super) fn window(&self, config: &Config) -> Option<Window> {
        let listed = || config.listed_window(&self.upstream, &self.host(config), &self.name);
        config.window(&self.upstream, &self.name, listed)
    }

    pub(super) fn settings(&self, config: &Config) -> crate::budget::Settings {
        config.settings_at(&self.upstream, &self.host(config), &self.name)
    }

    pub(super) fn budget(&self, config: &Config, window: Window) -> Budget {
        self.settings(config).budget(window)
    }

    pub(super) fn host(&self, config: &Config) -> String {
        Routes::new(config).named(&self.upstream).map(|upstream| upstream.host.clone()).unwrap_or_default()
    }
}

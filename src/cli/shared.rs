//! The flags and steps that several commands have in common.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;

use crate::config::{Config, DEFAULT_UPSTREAM, Upstream};
use crate::store::{Sqlite, Store};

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

/// The config, and the flags that override it.
#[derive(clap::Args, Clone)]
pub(super) struct Settings {
    #[command(flatten)]
    pub(super) file: ConfigFile,
    /// Serve this upstream at `/`, in place of the built-in routes
    #[arg(long, value_name = "URL", env = "PLIMSOLL_UPSTREAM", hide_env_values = true)]
    pub(super) upstream: Option<String>,
    /// Where checkpoints are kept [default: the user's data folder]
    #[arg(long, value_name = "DIR", env = "PLIMSOLL_DATA_DIR")]
    pub(super) data_dir: Option<PathBuf>,
}

impl Settings {
    pub(super) fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.file.load()?;
        if let Some(url) = self.upstream.as_deref().filter(|url| !url.is_empty()) {
            let upstream = Upstream::parse(url).map_err(|problem| anyhow!("--upstream: {problem}"))?;
            config.upstreams.insert(DEFAULT_UPSTREAM.to_owned(), upstream);
        }
        config.data_dir = self.data_dir.clone().or(config.data_dir);
        Ok(config)
    }
}

pub(super) fn data_dir(config: &Config) -> anyhow::Result<PathBuf> {
    let usual = || dirs::data_dir().map(|data| data.join("plimsoll"));
    config.data_dir.clone().or_else(usual).context("this user has no data folder; name one with --data-dir")
}

pub(super) fn open_store(config: &Config) -> anyhow::Result<Arc<dyn Store>> {
    anyhow::ensure!(config.store.url.is_none(), "store.url: only SQLite is supported");
    Ok(Arc::new(Sqlite::new(&data_dir(config)?)))
}

/// `flag` is named in the error.
pub(super) fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    // The kernel caps this. The usual 128 drops connections when a thousand agents start at once.
    const BACKLOG: u32 = 4_096;
    let listen = || {
        let socket =
            if address.is_ipv4() { tokio::net::TcpSocket::new_v4()? } else { tokio::net::TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    crate::config::socket_address(text).ok_or("write an IP address and a port, like 127.0.0.1:8787")
}

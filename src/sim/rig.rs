//! The real proxy in front of the simulated provider, on free loopback ports.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::Provider;
use crate::config::{BUILT_IN, Config, DEFAULT_UPSTREAM, UpstreamConfig};
use crate::server::{Options, Proxy};
use crate::store::Sqlite;

/// No config file can give an upstream this name.
pub(crate) const LIVE: &str = "live model";
/// How often [`Rig::until`] looks.
const POLL: Duration = Duration::from_millis(1);

pub struct Rig {
    pub provider: Provider,
    pub proxy: Arc<Proxy>,
    pub address: SocketAddr,
    /// Holds the store, and is removed with the rig.
    pub folder: TempDir,
    server: JoinHandle<()>,
}

impl Rig {
    /// Every upstream of `config`, and every built-in one, is pointed at `provider`, which is also served at `/`.
    /// Only an upstream named [`LIVE`] stays as it is.
    pub async fn start(provider: Provider, mut config: Config, options: Options) -> anyhow::Result<Self> {
        let simulated = UpstreamConfig::parse(&provider.url()).map_err(|problem| anyhow!(problem))?;
        let names: Vec<String> = config.upstreams.keys().cloned().collect();
        let names =
            names.into_iter().chain(BUILT_IN.map(|(name, _)| name.to_owned())).chain([DEFAULT_UPSTREAM.to_owned()]);
        let live = config.upstreams.remove_entry(LIVE);
        config.summarizer.key.take_if(|_| live.is_none());
        config.upstreams = names.map(|name| (name, simulated.clone())).chain(live).collect();
        config.embeddings = None;

        let folder = tempfile::tempdir()?;
        let proxy = Proxy::new(config, Arc::new(Sqlite::new(folder.path())), options)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let server = tokio::spawn(Arc::clone(&proxy).serve(listener, std::future::pending()));
        Ok(Self { provider, proxy, address, folder, server })
    }

    /// The proxy's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Waits until no summary job is under way.
    pub async fn settled(&self) {
        self.until(|| self.proxy.summaries().0 == 0).await;
    }

    /// Waits until `condition` holds. The caller bounds the wait.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.server.abort();
    }
}

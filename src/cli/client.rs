//! The client of the admin API, and the flags of the commands that use it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::runs;
use super::shared::{ConfigFile, address, data_dir};
use super::terminal::{inert, print};
use super::token::{self, AdminToken};
use crate::admin::MAX_BODY_BYTES;
use crate::config::Config;
use crate::net::tls;

const MAX_REPLY_BYTES: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// How to reach a running proxy, and how to print what it says.
#[derive(clap::Args)]
pub(super) struct Remote {
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// The admin listener of the running proxy [default: 127.0.0.1:8788, and those of `plimsoll run`]
    #[arg(long, value_name = "ADDR", env = "PLIMSOLL_ADMIN_LISTEN", value_parser = address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    token: AdminToken,
    /// The certificate that the proxy serves, if it speaks TLS
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    /// The data folder, which has the admin token and lists the runs [default: the user's]
    #[arg(long, value_name = "DIR", env = "PLIMSOLL_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl Remote {
    /// The listener that a flag, a variable or the config names.
    pub(super) fn configured(&self) -> anyhow::Result<Client> {
        let address = self.admin_listen.map_or_else(|| self.config.load().map(|file| file.admin_listen), Ok)?;
        self.client_for(address, self.tls_cert.as_deref())
    }

    /// That one if it is up, and then those of the runs, newest first. There is at least one.
    pub(super) async fn clients(&self) -> anyhow::Result<Vec<Client>> {
        let folder = self.data_dir()?.filter(|_| self.admin_listen.is_none());
        let runs = folder.map(|folder| runs::find(&folder)).unwrap_or_default();
        let configured = self.configured()?;
        let is_wanted = runs.is_empty() || (!runs.contains(&configured.address) && configured.is_ready().await);
        let of_runs = runs.into_iter().map(|address| self.client_for(address, None));
        is_wanted.then_some(Ok(configured)).into_iter().chain(of_runs).collect()
    }

    /// The proxy that served this conversation last, or else one that knows it, or else the first.
    pub(super) async fn client(&self, id: Option<&str>) -> anyhow::Result<Client> {
        let (clients, mut best) = (self.clients().await?, None);
        let id = id.filter(|_| clients.len() > 1);
        for client in clients {
            let known = match id {
                Some(id) => client.get(&path_of(id)).await.ok(),
                None => None,
            };
            let rank = known.map(|it| (it["request_ms"].as_u64(), it["live"] == true));
            if best.as_ref().is_none_or(|(highest, _)| rank > *highest) {
                best = Some((rank, client));
            }
        }
        best.map(|(_, client)| client).context("no proxy is running")
    }

    fn data_dir(&self) -> anyhow::Result<Option<PathBuf>> {
        let mut config: Config = self.config.load()?;
        config.data_dir = self.data_dir.clone().or(config.data_dir);
        Ok(data_dir(&config).ok())
    }

    fn client_for(&self, mut address: SocketAddr, certificate: Option<&Path>) -> anyhow::Result<Client> {
        let given = self.token.read()?.map(|(_, text)| text);
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let trusted = certificate.map(tls::certificates).transpose()?;
        let scheme = if trusted.is_some() { "https" } else { "http" };
        let http = reqwest::Client::builder().tls_backend_preconfigured(tls::pinned(trusted.unwrap_or_default())?);
        let http = http.no_proxy().redirect(Policy::none()).timeout(PATIENCE).build()?;
        // The token that is kept here is for a listener on this machine, whose addresses are those that can be bound.
        let is_local = std::net::UdpSocket::bind((address.ip(), 0)).is_ok();
        let kept = self.data_dir()?.filter(|_| is_local).and_then(|folder| token::kept(&folder));
        Ok(Client { scheme, address, token: given.or(kept), http })
    }

    /// Prints a reply as JSON, or as `words` puts it.
    pub(super) fn print(&self, reply: &Value, words: impl FnOnce(&Value) -> String) -> std::io::Result<()> {
        print(self.json, reply, words(reply).trim_end())
    }
}

pub(super) struct Client {
    scheme: &'static str,
    address: SocketAddr,
    token: Option<String>,
    http: reqwest::Client,
}

impl Client {
    /// `path` is what follows `/api/`.
    pub(super) async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(self.request(Method::GET, path)).await
    }

    /// The same for a reply that is wanted as it is.
    pub(super) async fn get_bytes(&self, path: &str) -> anyhow::Result<Bytes> {
        self.exchange(self.request(Method::GET, path)).await
    }

    /// A link that opens the page.
    pub(super) fn dashboard(&self) -> String {
        let query = self.token.iter().map(|token| format!("?token={}", utf8_percent_encode(token, NON_ALPHANUMERIC)));
        format!("{}://{}/{}", self.scheme, self.address, query.collect::<String>())
    }

    pub(super) async fn is_ready(&self) -> bool {
        let reply = self.http.get(format!("{}://{}/readyz", self.scheme, self.address)).send().await;
        reply.is_ok_and(|reply| reply.status().is_success())
    }

    pub(super) async fn post(&self, path: &str, fields: &Value) -> anyhow::Result<Value> {
        ensure!(fields.to_string().len() <= MAX_BODY_BYTES, "the text is larger than 1 MiB");
        self.call(self.request(Method::POST, path).json(fields)).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}://{}/api/{path}", self.scheme, self.address));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    async fn call(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let reply = serde_json::from_slice(&self.exchange(request).await?).ok().filter(Value::is_object);
        reply.with_context(|| format!("{} does not seem to be Plimsoll's admin listener", self.address))
    }

    async fn exchange(&self, request: RequestBuilder) -> anyhow::Result<Bytes> {
        let address = self.address;
        let response = request.send().await.map_err(|error| match error.is_timeout() {
            true => anyhow!("{address} did not answer in time"),
            false => anyhow!(
                "nothing answers at {address}; start `plimsoll serve` or `plimsoll run`, or name its address \
                 with --admin-listen and any certificate with --tls-cert"
            ),
        })?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        if status.is_success() {
            return Ok(body);
        }
        let reply = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        match reply["error"]["message"].as_str() {
            Some(message) if reply["error"]["code"].is_string() => bail!("{}", inert(message)),
            _ => bail!("{address} answered {status}, and does not seem to be Plimsoll's admin listener"),
        }
    }
}

/// The API's path for a conversation's name or id.
pub(super) fn path_of(id: &str) -> String {
    format!("conversations/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

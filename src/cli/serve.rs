//! `plimsoll serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::Notify;
use tracing::{info, warn};

use super::logging;
use super::reload::{self, Watch};
use super::shared::{DefaultWindow, Settings, address, bind, data_dir, open_store};
use super::token::{self, Access, AdminAccess};
use crate::admin;
use crate::blocking;
use crate::config::Config;
use crate::net::tls;
use crate::platform::{self, Reloads, Stops};
use crate::server::{Options, Proxy};
use crate::telemetry::{Traces, without_blocking};
use crate::upstream::Routes;

const LAST_LINES: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    window: DefaultWindow,
    /// Where agents connect [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR", env = "PLIMSOLL_LISTEN", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Where health, metrics and the dashboard are served [default: 127.0.0.1:8788]
    #[arg(long, value_name = "ADDR", env = "PLIMSOLL_ADMIN_LISTEN", value_parser = address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    access: AdminAccess,
    /// Agents must send this in x-plimsoll-token
    #[arg(long, value_name = "TOKEN", env = "PLIMSOLL_PROXY_TOKEN", hide_env_values = true)]
    proxy_token: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_PROXY_TOKEN_FILE")]
    proxy_token_file: Option<PathBuf>,
    /// Serve both listeners over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Further host names under which the dashboard is reached
    #[arg(long, value_name = "NAME", env = "PLIMSOLL_ADMIN_HOST", value_delimiter = ',')]
    admin_host: Vec<String>,
    /// Count and report what would be done, and change nothing
    #[arg(long, env = "PLIMSOLL_OBSERVE", value_parser = clap::builder::FalseyValueParser::new())]
    observe: bool,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", env = "PLIMSOLL_LOG_FORMAT", value_enum, default_value_t)]
    log_format: logging::Format,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let given = [&args.settings.file.config, &args.proxy_token_file, &args.tls_cert, &args.tls_key];
    let watch = Watch::new(given.into_iter().flatten().cloned().collect());
    let config = args.load()?;
    let watch = watch.following(&config);
    let access = args.access.resolve(config.admin_listen, data_dir(&config))?;
    let (log, unwritten) = without_blocking(std::io::stderr());
    logging::start(args.log_format, std::io::stderr().is_terminal(), log);
    let traces = Traces::start();
    let served = serve(args, config, access, watch).await;
    traces.stop().await;
    // The last lines are written out, unless nobody reads them.
    tokio::time::timeout(LAST_LINES, blocking::short(move || drop(unwritten))).await.ok();
    served
}

async fn serve(args: Args, config: Config, access: Access, watch: Watch) -> anyhow::Result<()> {
    let Access { token, query, warning } = access;
    let (mut stops, reloads) = (Stops::catch()?, Reloads::catch()?);
    platform::allow_many_connections();

    let (agents, admins) = (bind(config.listen, "--listen")?, bind(config.admin_listen, "--admin-listen")?);
    let (listen, admin) = (agents.local_addr()?, admins.local_addr()?);
    let proxy = Proxy::new(config.clone(), open_store(&config)?, Options { observe: args.observe })?;
    info!(%listen, %admin, observe = args.observe, "listening");
    for (prefix, upstream) in Routes::new(&config).served() {
        info!(base_url = format!("{}://{listen}{prefix}", config.scheme()), upstream = upstream.url, "route");
    }
    // The log of a service, on a network or under systemd, is read by more people than its dashboard should be.
    let is_service = !admin.ip().is_loopback() || std::env::var_os("JOURNAL_STREAM").is_some();
    let query = if !is_service || std::io::stderr().is_terminal() { &query } else { "" };
    info!(url = %format!("{}://{admin}/{query}", config.scheme()), "dashboard");
    if let Some(warning) = warning {
        warn!("{warning}");
    }
    let admin_options = admin::Options { token, hosts: args.admin_host.clone(), agents: Some(listen), is_run: false };

    tokio::spawn(reload::follow(Arc::clone(&proxy), watch, reloads, move || args.load()));

    let stop = Notify::new();
    let signals = async {
        stops.next().await;
        info!("draining; signal again to stop at once");
        stop.notify_one();
        stops.next().await;
    };
    // The admin listener stays up through the drain, to say that the proxy is not ready.
    tokio::select! {
        () = Arc::clone(&proxy).serve(agents, stop.notified()) => {}
        () = admin::serve(Arc::clone(&proxy), admins, admin_options, std::future::pending()) => {}
        () = signals => {}
    }
    Ok(())
}

impl Args {
    fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.settings.load()?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.admin_listen = self.admin_listen.unwrap_or(config.admin_listen);
        config.default_window = self.window.window;
        let token = token::given("--proxy-token", &self.proxy_token, &self.proxy_token_file)?;
        config.proxy_token = token.map(|(token, _)| token);
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        config.tls = files.map(|(certificate, key)| tls::server(certificate, key)).transpose()?;
        let is_open = config.proxy_token.is_none() && !config.listen.ip().is_loopback();
        if let Some(name) = config.signing.keys().next().filter(|_| is_open) {
            bail!(
                "[upstreams.{name}] would lend this machine's AWS credentials to whoever reaches {}; \
                 set --proxy-token, or listen on loopback",
                config.listen
            );
        }
        Ok(config)
    }
}

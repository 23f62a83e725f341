//! `plimsoll run`: one agent, behind a proxy that lives as long as it does.

mod agents;
mod files;
mod launch;
mod log;
mod recall;
mod routing;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::oneshot;
use tracing::info;

pub(super) use self::agents::KNOWN as KNOWN_AGENTS;
use self::launch::Launch;
use self::log::Log;
use self::recall::RecallServer;
use self::routing::Routing;

use super::fields::dollars;
use super::logging;
use super::runs::Listing;
use super::shared::{DefaultWindow, Settings, address, bind, data_dir, open_store};
use super::terminal::{grouped, inert};
use super::token::{Access, AdminAccess};
use crate::admin;
use crate::config::Config;
use crate::platform::Child;
use crate::server::{Options, Proxy};
use crate::telemetry::{Totals, Traces};

/// How long requests may go on after the agent has ended. Only processes that it left behind can have any.
const DRAIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(mut_arg("upstream", |arg| arg.help("Send the agent's requests here, whatever its own settings say")))]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    window: DefaultWindow,
    /// Do not give the agent the recall_history tool
    #[arg(long)]
    no_recall_tool: bool,
    /// Count and report what would be done, and change nothing
    #[arg(long, env = "PLIMSOLL_OBSERVE", value_parser = clap::builder::FalseyValueParser::new())]
    observe: bool,
    /// Where the dashboard is served [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    access: AdminAccess,
    /// claude, codex, gemini, opencode, pi or any program that uses an OpenAI or Anthropic SDK, and its arguments
    #[arg(value_name = "AGENT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = args.settings.load()?;
    (config.limits.drain_timeout, config.default_window) = (DRAIN, args.window.window);
    let folder = data_dir(&config)?;
    let log = Log::create(&folder)?;
    let writer = log.clone();
    logging::start(logging::Format::Text, false, move || writer.clone());
    let traces = Traces::start();
    let listener = bind((Ipv4Addr::LOCALHOST, 0).into(), "`plimsoll serve --listen`")?;
    let admins = bind(args.admin_listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()), "--admin-listen")?;
    let (agents, admin) = (listener.local_addr()?, admins.local_addr()?);
    let Access { token, query, warning } = args.access.resolve(admin, Ok(folder.clone()))?;
    let _listed = Listing::create(&folder, admin)?;

    let (program, arguments) = args.command.split_first().context("name an agent to run")?;
    let mut launch = Launch::new(program, arguments);
    let mut routing = Routing::new(config, agents);
    let recall = if args.no_recall_tool || args.observe { None } else { RecallServer::find() };
    agents::point(&mut launch, &mut routing, recall.as_ref())?;
    let (config, left_alone) = routing.finish();
    let proxy = Proxy::new(config.clone(), open_store(&config)?, Options { observe: args.observe })?;
    warning.inspect(|warning| say(warning));
    for notice in left_alone {
        info!(notice, "left_alone");
        say(&notice);
    }

    info!(%agents, %admin, observe = args.observe, "listening");
    say(&format!("dashboard at http://{admin}/{query}"));

    let child = match Child::start(launch.command()) {
        Ok(child) => child,
        Err(error) => return Ok(not_started(&program.to_string_lossy(), &error)),
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let server = tokio::spawn(Arc::clone(&proxy).serve(listener, async { stopped.await.unwrap_or_default() }));
    let options = admin::Options { token, agents: Some(agents), is_run: true, ..admin::Options::default() };
    tokio::spawn(admin::serve(Arc::clone(&proxy), admins, options, std::future::pending()));
    let code = child.wait().await?;
    drop(stop);
    server.await.ok();
    proxy.telemetry().flush().await;
    traces.stop().await;
    let totals = proxy.telemetry().recent().totals;
    let observed = if args.observe { "only observed: " } else { "" };
    say(&format!("{observed}{}; log: {}", account(&totals), log.path().display()));
    Ok(code)
}

/// What a run of `agent` would do, without starting it: the upstreams that it would reach through the proxy, and a
/// line for each provider that would be left alone.
pub(super) fn rehearse(agent: &str, config: Config) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let (mut launch, mut routing) =
        (Launch::new(agent.as_ref(), &[]), Routing::new(config, (Ipv4Addr::LOCALHOST, 0).into()));
    agents::point(&mut launch, &mut routing, None)?;
    Ok((routing.destinations().into_iter().collect(), routing.finish().1))
}

/// Explains the failure, and gives the exit code that a shell would.
fn not_started(program: &str, error: &std::io::Error) -> ExitCode {
    if error.kind() == ErrorKind::NotFound {
        say(&format!("cannot find `{program}`; install it, or give its full path"));
        return ExitCode::from(127);
    }
    say(&format!("cannot start `{program}`: {error}"));
    ExitCode::from(126)
}

fn account(totals: &Totals) -> String {
    let count = |number, one, many| format!("{} {}", grouped(number), if number == 1 { one } else { many });
    let mut parts = Vec::new();
    if totals.requests > 0 {
        parts.push(count(totals.requests, "request", "requests"));
        parts.push(count(totals.compactions, "compaction", "compactions"));
        parts.extend((totals.recoveries > 0).then(|| count(totals.recoveries, "recovery", "recoveries")));
    }
    if totals.tokens_received > 0 {
        parts.push(format!("{} of {} tokens sent", grouped(totals.tokens_sent), grouped(totals.tokens_received)));
    }
    if totals.summary_calls > 0 {
        let calls = count(totals.summary_calls, "summary call", "summary calls");
        parts.push(format!("{} more for {calls}", grouped(totals.summary_tokens)));
    }
    if let Some((with, without)) = totals.usd_with.zip(totals.usd_without) {
        parts.push(format!("about {} for input and summaries in place of {}", dollars(with), dollars(without)));
    }
    parts.extend((totals.bypassed > 0).then(|| count(totals.bypassed, "request", "requests") + " passed on unread"));
    if parts.is_empty() { "no request came through".into() } else { parts.join(", ") }
}

/// The terminal may be gone by now, which must not cost the agent's exit code.
fn say(line: &str) {
    writeln!(std::io::stderr(), "plimsoll: {}", inert(line)).ok();
}

//! `plimsoll demo`.

mod live;
mod story;

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use super::shared::{address, bind};
use super::token::AdminToken;
use crate::admin;
use crate::config::Config;
use crate::sim::{Conversation, Options, Provider, Rig, Shape, Style, Summary};

const WINDOW: u64 = 32_000;
/// The demo plays in a second what takes an agent an hour.
const CONFIG: &str = "[limits]\nsummaries_per_minute = 6000\n";
const SUMMARY: &str = "## Goal
Finish the ticket that the user opened. (The simulated provider wrote this; a real model writes the particulars.)

## Constraints & Preferences
- Read before editing, and run the tests after.

## Progress
- Done: the modules involved have been read, and the first edits pass their tests.
- In progress: the remaining call sites.

## Key Decisions
- The public API stays as it is.

## Next Steps
1. Change the remaining call sites, then run all tests.

## Critical Context
- The ledger below lists the files that were read and changed.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Stay up afterwards, and fill the dashboard with live conversations
    #[arg(long)]
    dashboard: bool,
    /// Where the dashboard is served
    #[arg(long, value_name = "ADDR", env = "PLIMSOLL_ADMIN_LISTEN", value_parser = address)]
    #[arg(default_value_t = Config::default().admin_listen)]
    admin_listen: SocketAddr,
    #[command(flatten)]
    token: AdminToken,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let listener = args.dashboard.then(|| bind(args.admin_listen, "--admin-listen")).transpose()?;
    let token = args.token.read()?.map(|(token, _)| token);
    story::tell(&rig(true).await?).await?;
    let Some(listener) = listener else {
        let hint = "To watch it and give commands in a browser: plimsoll demo --dashboard";
        return Ok(writeln!(std::io::stdout(), "\n{hint}")?);
    };

    let rig = rig(false).await?;
    let address = listener.local_addr()?;
    let options = admin::Options { token, agents: Some(rig.address), ..admin::Options::default() };
    let play = async {
        let cast = live::Cast::enter(&rig).await?;
        writeln!(std::io::stdout(), "\nThree simulated agents are at work. Stop them with Ctrl-C.")?;
        writeln!(std::io::stdout(), "Dashboard: http://{address}/")?;
        cast.play().await
    };
    // Returning, unlike dying of the signal, removes the temporary store.
    let mut stops = crate::platform::Stops::catch()?;
    tokio::select! {
        outcome = play => outcome,
        () = admin::serve(Arc::clone(&rig.proxy), listener, options, std::future::pending()) => Ok(()),
        () = stops.next() => Ok(()),
    }
}

async fn rig(keep_bodies: bool) -> anyhow::Result<Rig> {
    let provider = Provider::start(Options { window: WINDOW, keep_bodies, ..Options::default() }).await?;
    provider.set_summary(Summary::Text(SUMMARY.to_owned()));
    let mut config = Config::parse(CONFIG)?;
    for upstream in ["openai", "anthropic"] {
        config.set_window(upstream, &Style::default().model, WINDOW);
    }
    Rig::start(provider, config, crate::server::Options::default()).await
}

/// A coding conversation that begins with `task`.
fn script(task: &str, seed: u64, shape: &Shape) -> Conversation {
    let mut conversation = Conversation::generate(seed, shape);
    if let Some(first) = conversation.turns.first_mut() {
        first.user = vec![task.to_owned()];
    }
    conversation
}

//! The command line, with one module for each command.

mod client;
mod commands;
mod completions;
mod config;
mod conversations;
mod count;
mod demo;
mod doctor;
mod events;
mod fields;
mod health;
mod logging;
mod mcp;
mod models;
mod reload;
mod replay;
mod run;
mod runs;
mod saved;
mod serve;
mod shared;
mod show;
mod summarize;
mod terminal;
mod token;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::blocking::CORES;

/// A thread of the blocking pool ends after this long without work, and with it go the megabytes that it holds. The
/// pool uses its threads in turn, so with more time than the journal's pause, none would ever end.
const IDLE_THREAD: Duration = Duration::from_millis(50);
const GIVE_BACK_INTERVAL: Duration = Duration::from_secs(2);

/// Keeps every request of an AI agent inside the model's context window.
#[derive(Parser)]
#[command(name = "plimsoll", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("BUILT_FROM"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent behind a proxy of its own
    Run(run::Args),
    /// Run the proxy
    Serve(serve::Args),
    /// Watch a scripted agent overflow a simulated provider, then finish through the proxy
    Demo(demo::Args),
    /// List or search the conversations of a running proxy
    Conversations(conversations::Args),
    /// Show one conversation's budget, checkpoints and recoveries
    Show(show::Args),
    /// Print what a running proxy has done
    Events(events::Args),
    #[command(flatten)]
    ForConversation(commands::Command),
    /// Play a saved conversation through the proxy against a simulated provider, to tune settings
    Replay(replay::Args),
    /// Count a request's tokens by part, and hold them against both lines
    Count(count::Args),
    /// Show a model's window and lines, and where each value comes from
    Models(models::Args),
    /// Summarize a saved conversation
    Summarize(summarize::Args),
    /// Offer an agent the recall_history tool, as an MCP server on standard input and output
    Mcp,
    /// Work with config files
    #[command(subcommand)]
    Config(config::Command),
    /// Check the config, the store, the upstreams and the installed agents, with no paid call
    Doctor(doctor::Args),
    /// Exit with 0 if a running proxy is ready, for health checks that have no shell
    Health(client::Remote),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::run(args).await,
            Self::Serve(args) => serve::run(args).await?,
            Self::Demo(args) => demo::run(args).await?,
            Self::Conversations(args) => conversations::run(args).await?,
            Self::Show(args) => show::run(args).await?,
            Self::Events(args) => events::run(args).await?,
            Self::ForConversation(command) => commands::run(command).await?,
            Self::Replay(args) => replay::run(args).await?,
            Self::Count(args) => count::run(args)?,
            Self::Models(args) => models::run(args).await?,
            Self::Summarize(args) => summarize::run(args).await?,
            Self::Mcp => mcp::run().await?,
            Self::Config(command) => config::run(command)?,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Health(remote) => health::run(remote).await?,
            Self::Completions { shell } => completions::run(shell)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The allocator gives back what has been freed only while it is in use, which after a burst it may not be.
async fn give_memory_back() {
    loop {
        tokio::time::sleep(GIVE_BACK_INTERVAL).await;
        for _ in 0..*CORES {
            tokio::spawn(async { mimalloc::collect(true) });
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_keep_alive(IDLE_THREAD).build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        runtime.spawn(give_memory_back());
        let outcome = runtime.block_on(Box::pin(command.run()));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("plimsoll: {error:#}");
        ExitCode::FAILURE
    })
}

//! The command line, with one module for each command.

mod config;
mod count;
mod logging;
mod models;
mod replay;
mod saved;
mod serve;
mod shared;
mod summarize;
mod terminal;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps every request of an AI agent inside the model's context window.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(serve::Args),
    /// Play a saved conversation through the proxy against a simulated provider, to tune settings
    Replay(replay::Args),
    /// Count a request's tokens by part, and hold them against both lines
    Count(count::Args),
    /// Show a model's window and lines, and where each value comes from
    Models(models::Args),
    /// Summarize a saved conversation
    Summarize(summarize::Args),
    /// Work with config files
    #[command(subcommand)]
    Config(config::Command),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(args).await?,
            Self::Replay(args) => replay::run(args).await?,
            Self::Count(args) => count::run(args)?,
            Self::Models(args) => models::run(args).await?,
            Self::Summarize(args) => summarize::run(args).await?,
            Self::Config(command) => config::run(command)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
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

//! `plimsoll config`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::shared::ConfigFile;
use crate::config::Config;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List a config file's mistakes, each with its line and a hint
    Check {
        /// The file [default: that of --config]
        file: Option<PathBuf>,
        #[command(flatten)]
        usual: ConfigFile,
    },
}

pub(super) fn run(Command::Check { file, usual }: Command) -> anyhow::Result<()> {
    let file = file.or(usual.config).context("name the file to check, or set PLIMSOLL_CONFIG")?;
    let config = Config::load(&file)?;
    let (upstreams, models) = (config.upstreams.len(), config.models().count());
    Ok(writeln!(std::io::stdout(), "{} is valid (upstreams: {upstreams}, models: {models})", file.display())?)
}

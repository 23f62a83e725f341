//! `plimsoll completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

pub(super) fn run(shell: Shell) -> anyhow::Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Cli::command(), "plimsoll", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

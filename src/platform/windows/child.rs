//! The agent's process. It shares Plimsoll's console, so it gets Ctrl-C itself, and Plimsoll only has to outlive that.

use std::io;
use std::process::ExitCode;

use tokio::process::Command;
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

pub(crate) struct Child {
    process: tokio::process::Child,
    _caught: (CtrlC, CtrlBreak),
}

impl Child {
    pub(crate) fn start(mut command: Command) -> io::Result<Self> {
        Ok(Self { _caught: (ctrl_c()?, ctrl_break()?), process: command.kill_on_drop(true).spawn()? })
    }

    /// A code above 255 gives 1.
    pub(crate) async fn wait(mut self) -> io::Result<ExitCode> {
        let code = self.process.wait().await?.code();
        Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

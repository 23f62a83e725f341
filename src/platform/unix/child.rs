//! The agent's process. It shares Plimsoll's process group, so the terminal and job control treat the two as one.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use tokio::process::Command;
use tokio::sync::mpsc;

pub(crate) struct Child {
    process: tokio::process::Child,
    signals: mpsc::Receiver<Signal>,
}

impl Child {
    pub(crate) fn start(mut command: Command) -> io::Result<Self> {
        let mut caught = SignalsInfo::<WithOrigin>::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let process = command.kill_on_drop(true).spawn()?;
        // Only now, so that under `nohup` the agent inherits the order to ignore it.
        caught.add_signal(SIGHUP)?;
        let (sender, signals) = mpsc::channel(1);
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let due = caught.forever().filter(|origin| !is_keystroke(origin));
            for signal in due.filter_map(|origin| Signal::from_named_raw(origin.signal)) {
                sender.blocking_send(signal).ok();
            }
        })?;
        Ok(Self { process, signals })
    }

    /// Passes signals on until the agent ends. Death by a signal gives 128 plus its number, as in a shell.
    pub(crate) async fn wait(mut self) -> io::Result<ExitCode> {
        loop {
            tokio::select! {
                status = self.process.wait() => {
                    let status = status?;
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
                }
                Some(signal) = self.signals.recv() => {
                    if let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                        kill_process(pid, signal).ok();
                    }
                }
            }
        }
    }
}

/// A terminal sends Ctrl-C and Ctrl-\ to the whole group, so the agent has had this one. Many quit at a second.
fn is_keystroke(origin: &Origin) -> bool {
    let no_sender = origin.process.is_none_or(|sender| sender.pid == 0);
    matches!(origin.signal, SIGINT | SIGQUIT) && no_sender && !matches!(origin.cause, Cause::Sent(_))
}

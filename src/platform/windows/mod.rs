//! Windows.

mod child;

use std::ffi::OsStr;
use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;
use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};

pub(crate) use child::Child;

use super::npm_shim::NpmShim;

/// Full control, inherited by all within, for the owner, the system and the administrators.
const PRIVATE: [&str; 5] =
    ["/inheritance:r", "/grant:r", "*S-1-3-4:(OI)(CI)F", "*S-1-5-18:(OI)(CI)F", "*S-1-5-32-544:(OI)(CI)F"];

/// A folder that exists keeps its permissions.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    let folder = std::path::absolute(path)?;
    let icacls = |words: &[&str]| std::process::Command::new("icacls").arg(&folder).args(words).output();
    if !icacls(&PRIVATE).is_ok_and(|output| output.status.success()) {
        fs::remove_dir(path).ok();
        return Err(io::Error::other("icacls cannot keep other accounts out of it"));
    }
    // What is made in an elevated terminal is owned by the administrators, and its user needs it afterwards too.
    if let (Ok(domain), Ok(user)) = (std::env::var("USERDOMAIN"), std::env::var("USERNAME")) {
        icacls(&["/grant", &format!("{domain}\\{user}:(OI)(CI)F")]).ok();
    }
    Ok(())
}

/// Where an administrator sets Claude Code up for all users.
pub(crate) const CLAUDE_CODE_FOLDERS: &[&str] = &[r"C:\Program Files\ClaudeCode"];

/// Where an administrator sets Codex up for all users.
pub(crate) fn codex_folder() -> PathBuf {
    PathBuf::from(std::env::var_os("ProgramData").unwrap_or(r"C:\ProgramData".into())).join(r"OpenAI\Codex")
}

/// Each user has a temporary folder of their own.
pub(crate) fn private_temporary_folder(builder: &mut tempfile::Builder<'_, '_>) -> io::Result<TempDir> {
    builder.tempdir()
}

/// A file has the permissions of its folder.
pub(crate) fn private_file() -> OpenOptions {
    OpenOptions::new()
}

/// A file is as private as its folder.
pub(crate) fn is_private(_: &Metadata) -> bool {
    true
}

/// There is no limit to raise.
pub(crate) fn allow_many_connections() {}

/// Rebinding is the default here, and the option would let a second process take the port.
pub(crate) fn allow_rebinding(_: &TcpSocket) -> io::Result<()> {
    Ok(())
}

/// An npm shim is not run, because `cmd.exe` cannot pass on an argument that has several lines or over 8,191
/// characters. What it would start is run directly.
pub(crate) fn program(name: &OsStr) -> Command {
    let path = which::which(name).unwrap_or_else(|_| PathBuf::from(name));
    let is_batch = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cmd"));
    let text = is_batch.then(|| fs::read_to_string(&path).ok()).flatten().unwrap_or_default();
    let (Some(NpmShim { node_options, target }), Some(folder)) = (NpmShim::read(&text), path.parent()) else {
        return Command::new(&path);
    };
    let Some(options) = node_options else { return Command::new(folder.join(target)) };
    let mut node = Command::new(Some(folder.join("node.exe")).filter(|own| own.is_file()).unwrap_or("node".into()));
    node.args(options).arg(folder.join(target));
    node
}

/// The user's `editor` may hold arguments, as in `code --wait`, so a shell reads it.
pub(crate) fn editor(editor: Option<&str>, file: &Path) -> Command {
    let mut command = Command::new("cmd");
    let line = format!("/D /S /C \"{} \"%PLIMSOLL_FILE%\"\"", editor.unwrap_or("notepad"));
    command.env("PLIMSOLL_FILE", file).raw_arg(line);
    command
}

/// The requests to stop: Ctrl-C, Ctrl-Break, a closed console and a shutdown.
pub(crate) struct Stops(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl Stops {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?))
    }

    pub async fn next(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {}, _ = self.2.recv() => {}, _ = self.3.recv() => {} }
    }
}

/// No signal asks for a reload.
pub(crate) struct Reloads;

impl Reloads {
    pub fn catch() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) {
        std::future::pending().await
    }
}

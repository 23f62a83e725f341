//! Linux and macOS.

mod child;

use std::ffi::OsStr;
use std::fs::{DirBuilder, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use child::Child;

/// The permissions of a file's group and of others.
const NOT_OWNER: u32 = 0o077;
/// macOS refuses an unlimited number of open files.
const OPEN_FILES: u64 = 10_240;

/// A folder that exists keeps its permissions.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

pub(crate) fn private_temporary_folder(builder: &mut tempfile::Builder<'_, '_>) -> io::Result<TempDir> {
    builder.permissions(Permissions::from_mode(0o700)).tempdir()
}

/// Options with which a new file is its owner's alone.
pub(crate) fn private_file() -> OpenOptions {
    OpenOptions::new().mode(0o600).clone()
}

/// Whether only this account can have read or written the file.
pub(crate) fn is_private(file: &Metadata) -> bool {
    file.uid() == geteuid().as_raw() && file.mode() & NOT_OWNER == 0
}

/// Where an administrator sets Claude Code up for all users, on Linux and on macOS.
pub(crate) const CLAUDE_CODE_FOLDERS: &[&str] = &["/etc/claude-code", "/Library/Application Support/ClaudeCode"];

/// Where an administrator sets Codex up for all users.
pub(crate) fn codex_folder() -> PathBuf {
    "/etc/codex".into()
}

/// Every stream needs two descriptors, and the usual soft limit is 1,024 or less.
pub(crate) fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = current.map(|current| maximum.unwrap_or(OPEN_FILES).max(current));
    setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }).ok();
}

/// Lets a restarted process listen while the last one's connections are still closing.
pub(crate) fn allow_rebinding(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(true)
}

pub(crate) fn program(name: &OsStr) -> Command {
    Command::new(name)
}

/// The user's `editor` may hold arguments, as in `code --wait`, so a shell reads it.
pub(crate) fn editor(editor: Option<&str>, file: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{} \"$1\"", editor.unwrap_or("vi")), "sh"]).arg(file);
    command
}

/// The requests to stop: SIGTERM and SIGINT.
pub(crate) struct Stops(Signal, Signal);

impl Stops {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub async fn next(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

/// The requests to reload: SIGHUP.
pub(crate) struct Reloads(Signal);

impl Reloads {
    pub fn catch() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

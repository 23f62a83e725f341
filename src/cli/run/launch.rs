//! The agent's command line and environment, and the temporary files that they name.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::TempDir;
use tokio::process::Command;

use super::files::variable;
use crate::platform;

pub(super) struct Launch {
    program: OsString,
    pub(super) arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
    /// Removed when the run ends.
    folder: Option<TempDir>,
}

/// One use of an option that takes a value.
pub(super) struct Given {
    pub(super) value: String,
    /// The arguments that spell it.
    pub(super) place: Range<usize>,
}

impl Launch {
    pub(super) fn new(program: &OsStr, arguments: &[OsString]) -> Self {
        Self { program: program.into(), arguments: arguments.into(), variables: Vec::new(), folder: None }
    }

    /// The program's name, without its folder and extension.
    pub(super) fn name(&self) -> &str {
        Path::new(&self.program).file_stem().and_then(OsStr::to_str).unwrap_or_default()
    }

    /// Whether one of these words is among the arguments before `--`.
    pub(super) fn has(&self, words: &[&str]) -> bool {
        self.options().any(|argument| words.contains(&argument))
    }

    /// Whether the first word that is neither an option nor the value of one in `with_value` is among `commands`,
    /// which spaces separate.
    pub(super) fn runs(&self, commands: &str, with_value: &[&str]) -> bool {
        let mut words = self.options().zip(std::iter::once("").chain(self.options()));
        let first = words.find(|(word, before)| !word.starts_with('-') && !with_value.contains(before));
        first.is_some_and(|(word, _)| commands.split(' ').any(|command| command == word))
    }

    /// Every use of an option, as `--name value`, `--name=value`, `-n value` or `-nvalue`.
    pub(super) fn given(&self, names: &[&str]) -> Vec<Given> {
        let arguments: Vec<&str> = self.options().collect();
        let read = |index: usize, name: &str| {
            let rest = arguments.get(index)?.strip_prefix(name)?;
            let (value, length) = match rest.strip_prefix('=') {
                Some(value) => (value, 1),
                None if rest.is_empty() => (*arguments.get(index + 1)?, 2),
                None if name.starts_with("--") => return None,
                None => (rest, 1),
            };
            Some(Given { value: value.to_owned(), place: index..index + length })
        };
        (0..arguments.len()).filter_map(|index| names.iter().find_map(|name| read(index, name))).collect()
    }

    /// The last value of an option.
    pub(super) fn value(&self, names: &[&str]) -> Option<String> {
        self.given(names).pop().map(|given| given.value)
    }

    /// Puts an option and its value in the place of these arguments.
    pub(super) fn put(&mut self, place: Range<usize>, option: &str, value: impl Into<OsString>) {
        self.arguments.splice(place, [option.into(), value.into()]);
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    /// Writes a file that only this user can read, and that lasts as long as the run.
    pub(super) fn file(&mut self, name: &str, content: &str) -> anyhow::Result<PathBuf> {
        let new = || platform::private_temporary_folder(tempfile::Builder::new().prefix("plimsoll-"));
        let folder = self.folder.take().map_or_else(new, Ok).context("cannot make a temporary folder")?;
        let path = self.folder.insert(folder).path().join(name);
        std::fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = platform::program(&self.program);
        command.args(&self.arguments).envs(self.variables.iter().cloned());
        // Programs differ in which spelling they read first.
        for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
            command.env(name, with_loopback(&variable(name).or_else(|| variable(other)).unwrap_or_default()));
        }
        command
    }

    fn options(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.to_str().unwrap_or_default()).take_while(|word| *word != "--")
    }
}

/// A `NO_PROXY` list that also covers Plimsoll, which no outbound proxy could reach.
pub(super) fn with_loopback(hosts: &str) -> String {
    match hosts.trim() {
        // The star counts only when it stands alone.
        "*" => "*".into(),
        "" => "127.0.0.1,localhost".into(),
        hosts => format!("{hosts},127.0.0.1,localhost"),
    }
}

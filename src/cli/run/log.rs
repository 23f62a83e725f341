//! The log file that all runs in one data folder share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::platform;

/// At this size the file replaces `run.log.1`, and a new one begins.
const MAX_BYTES: u64 = 4 << 20;

/// The file is opened for each line, because another run may have rotated it.
#[derive(Clone)]
pub(super) struct Log(PathBuf);

impl Log {
    pub(super) fn create(folder: &Path) -> anyhow::Result<Self> {
        let log = Self(folder.join("run.log"));
        (platform::create_private_folder(folder).and_then(|()| log.open()))
            .with_context(|| format!("cannot write {}; name another folder with --data-dir", log.0.display()))?;
        Ok(log)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    fn open(&self) -> io::Result<File> {
        if fs::metadata(&self.0).is_ok_and(|file| file.len() >= MAX_BYTES) {
            // This fails if another run was quicker.
            fs::rename(&self.0, self.0.with_extension("log.1")).ok();
        }
        platform::private_file().append(true).create(true).open(&self.0)
    }
}

impl Write for Log {
    /// Each line begins with the process id, and is appended in one piece.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.open()?.write_all(&[format!("[{}] ", std::process::id()).as_bytes(), line].concat())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! The runs that are under way, by which the other commands find their admin listeners.
//!
//! Each has a file in the data folder, which it keeps locked. So one that was killed is told from one that lives.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::platform;

const FOLDER: &str = "runs";
const EXTENSION: &str = "run";
/// More runs than these are not looked for.
const MAX_RUNS: usize = 64;

/// Lists this process for as long as it lives.
pub(super) struct Listing {
    path: PathBuf,
    _locked: File,
}

impl Listing {
    pub(super) fn create(data_dir: &Path, admin: SocketAddr) -> anyhow::Result<Self> {
        let folder = data_dir.join(FOLDER);
        let create = || -> std::io::Result<Self> {
            platform::create_private_folder(&folder)?;
            let mut file = NamedTempFile::new_in(&folder)?;
            write!(file, "{admin}")?;
            // On Windows nobody could read a file with an exclusive lock.
            file.as_file().lock_shared()?;
            let path = folder.join(format!("{}-{}.{EXTENSION}", std::process::id(), admin.port()));
            Ok(Self { _locked: file.persist(&path)?, path })
        };
        create().with_context(|| format!("cannot write in {}; name another folder with --data-dir", folder.display()))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The admin listeners of the runs, newest first.
pub(super) fn find(data_dir: &Path) -> Vec<SocketAddr> {
    let paths = fs::read_dir(data_dir.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |path: PathBuf| {
        let file = File::options().read(true).write(true).open(&path).ok()?;
        if file.try_lock().is_ok() {
            fs::remove_file(&path).ok();
            return None;
        }
        Some((file.metadata().ok()?.modified().ok()?, fs::read_to_string(&path).ok()?.parse::<SocketAddr>().ok()?))
    };
    let mut runs: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).filter_map(read).collect();
    runs.sort();
    runs.into_iter().rev().take(MAX_RUNS).map(|(_, address)| address).collect()
}

//! Reloads the config when one of its files changes, and when a signal asks for that.
//!
//! The files are polled, because no notification tells of a swapped symlink or of a change on a mounted volume.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use file_id::FileId;
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::config::Config;
use crate::platform::Reloads;
use crate::server::Proxy;

/// A change counts once the files have been the same at two polls, so that none is read half written.
const POLL: Duration = Duration::from_secs(1);

/// What a path leads to, its length and its time. `None` for what is missing, and for a pipe, which is read only once.
type Stamp = Option<(FileId, u64, SystemTime)>;

pub(super) struct Watch {
    /// The files that flags name.
    given: Vec<PathBuf>,
    /// As they were when they were last read.
    stamps: BTreeMap<PathBuf, Stamp>,
}

impl Watch {
    /// To be made before the files are read.
    pub fn new(given: Vec<PathBuf>) -> Self {
        Self { stamps: given.iter().map(|path| (path.clone(), stamp(path))).collect(), given }
    }

    /// The same with the files that `config` names.
    pub fn following(self, config: &Config) -> Self {
        let stamped = |path: &PathBuf| (path.clone(), self.stamps.get(path).copied().unwrap_or_else(|| stamp(path)));
        Self { stamps: self.given.iter().chain(config.files()).map(stamped).collect(), given: self.given }
    }

    fn look(&self) -> BTreeMap<PathBuf, Stamp> {
        self.stamps.keys().map(|path| (path.clone(), stamp(path))).collect()
    }

    /// A pipe that has been drained would read as an empty config.
    fn require_files(&self) -> anyhow::Result<()> {
        match self.stamps.keys().find(|path| path.exists() && !path.is_file()) {
            Some(path) => anyhow::bail!("{} is no file, so it cannot be read again", path.display()),
            None => Ok(()),
        }
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    Some((file_id::get_file_id(path).ok()?, file.len(), file.modified().ok()?))
}

/// Never ends. After a failure it tries at every poll, since the cure may be a file that only the new config names.
pub(super) async fn follow(
    proxy: Arc<Proxy>,
    mut watch: Watch,
    mut requests: Reloads,
    load: impl Fn() -> anyhow::Result<Config>,
) {
    let fixed = |c: &Config| {
        (c.listen, c.admin_listen, c.data_dir.clone(), c.store.url.clone(), c.store.retention, c.limits.drain_timeout)
    };
    let (at_start, mut seen) = (fixed(&proxy.config()), watch.stamps.clone());
    loop {
        let is_asked = timeout(POLL, requests.next()).await.is_ok();
        let is_settled = std::mem::replace(&mut seen, watch.look()) == seen;
        let (is_news, last_problem) = (is_asked || seen != watch.stamps, proxy.telemetry().config_error());
        if !is_asked && !(is_settled && (is_news || last_problem.is_some())) {
            continue;
        }
        let reloaded = tokio::task::block_in_place(|| watch.require_files().and_then(|()| proxy.reload(load()?)));
        let problem = reloaded.err().map(|problem| format!("{problem:#}"));
        watch = Watch { stamps: seen.clone(), ..watch }.following(&proxy.config());
        if !is_news && problem == last_problem {
            continue;
        }
        proxy.telemetry().note_reload(problem.clone());
        match problem {
            Some(problem) => error!(problem, "the config was not reloaded; the old one stays"),
            None if fixed(&proxy.config()) == at_start => info!("config reloaded"),
            None => warn!("config reloaded, but addresses, the store and drain_timeout change only with a restart"),
        }
    }
}

//! On a server whose slots share one cache, a background summary runs between requests and not beside one.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::Site;

/// On a server that is never idle, a summary goes ahead after this long.
const MAX_IDLE_WAIT: Duration = Duration::from_secs(5 * 60);

/// By upstream URL, so the config bounds its size.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, watch::Sender<Load>>>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Load {
    requests: usize,
    summaries: usize,
    /// A request has waited for the running summary in vain, so no other will.
    overdue: bool,
}

/// A request's or a summary's presence on the server.
pub(super) struct Turn {
    load: watch::Sender<Load>,
    is_summary: bool,
}

impl Turns {
    /// From now on, requests and summaries take turns on this upstream.
    pub(super) fn require(&self, site: &Site) {
        if self.load(site).is_none() {
            self.0.lock().entry(site.url.clone()).or_default();
        }
    }

    /// Whether turns are taken here, and a summary is running or free to start.
    pub(super) fn is_summarys_turn(&self, site: &Site) -> bool {
        self.load(site).is_some_and(|load| load.borrow().requests == 0 || load.borrow().summaries > 0)
    }

    /// Waits until the deadline for a running summary to end, and returns how long that took.
    pub(super) async fn await_summary(&self, site: &Site, deadline: Instant) -> Duration {
        let clear = |load: &Load| load.summaries == 0 || load.overdue;
        let Some(load) = self.load(site).filter(|load| !clear(&load.borrow())) else { return Duration::ZERO };
        let started = Instant::now();
        if timeout_at(deadline, load.subscribe().wait_for(clear)).await.is_err() {
            load.send_modify(|load| load.overdue = load.summaries > 0);
        }
        started.elapsed()
    }

    pub(super) fn for_request(&self, site: &Site) -> Option<Turn> {
        let load = self.load(site)?;
        load.send_modify(|load| load.requests += 1);
        Some(Turn { load, is_summary: false })
    }

    /// Waits until the server is idle. Requests do not queue behind a summary that only waits.
    pub(super) async fn for_summary(&self, site: &Site) -> Option<Turn> {
        let load = self.load(site)?;
        let take = |load: &mut Load| {
            let idle = *load == Load::default();
            load.summaries += usize::from(idle);
            idle
        };
        let mut changes = load.subscribe();
        let taken = async { while !load.send_if_modified(take) && changes.changed().await.is_ok() {} };
        timeout(MAX_IDLE_WAIT, taken).await.ok()?;
        Some(Turn { load, is_summary: true })
    }

    fn load(&self, site: &Site) -> Option<watch::Sender<Load>> {
        self.0.lock().get(&site.url).cloned()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.load.send_modify(|load| match self.is_summary {
            true => (load.summaries, load.overdue) = (load.summaries - 1, false),
            false => load.requests -= 1,
        });
    }
}

//! On a server whose slots share one cache, a summary runs between requests and not beside one.
//!
//! Together they would not fit, and the server would fail both.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Site;

/// On a server that is never idle, a summary goes ahead after this long.
const MAX_IDLE_WAIT: Duration = Duration::from_secs(5 * 60);

/// llama.cpp looks once a second whether a client has left, and only then frees its slot.
const LET_GO: Duration = Duration::from_millis(1_500);

/// By upstream URL, so the config bounds its size.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, watch::Sender<Load>>>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Load {
    requests: usize,
    summaries: usize,
    /// A request can wait no longer, so the summaries must give way.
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

    /// Waits until the deadline for a running summary to end, then makes it give way. Returns how long that took.
    pub(super) async fn await_summary(&self, site: &Site, deadline: Instant) -> Duration {
        let clear = |load: &Load| load.summaries == 0;
        let Some(load) = self.load(site).filter(|load| !clear(&load.borrow())) else { return Duration::ZERO };
        let (started, mut changes) = (Instant::now(), load.subscribe());
        if timeout_at(deadline, changes.wait_for(clear)).await.is_err() {
            load.send_modify(|load| load.overdue = load.summaries > 0);
            timeout(LET_GO * 2, changes.wait_for(clear)).await.ok();
        }
        started.elapsed()
    }

    pub(super) fn for_request(&self, site: &Site) -> Option<Turn> {
        let load = self.load(site)?;
        load.send_modify(|load| load.requests += 1);
        Some(Turn { load, is_summary: false })
    }

    /// A background summary waits until the server is idle, and no request queues behind it meanwhile.
    /// One that a request waits for runs at once, in that request's place.
    pub(super) async fn for_summary(&self, site: &Site, in_background: bool) -> Option<Turn> {
        let load = self.load(site)?;
        let take = |load: &mut Load| {
            let free = !in_background || *load == Load::default();
            load.summaries += usize::from(free);
            free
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

impl Turn {
    /// Makes a summary call, unless it has to give way to a request.
    pub(super) async fn unless_overdue<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let mut changes = self.load.subscribe();
        tokio::select! {
            answer = call => return Some(answer),
            _ = changes.wait_for(|load| load.overdue) => {}
        }
        sleep(LET_GO).await;
        None
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.load.send_modify(|load| match self.is_summary {
            true => (load.summaries, load.overdue) = (load.summaries - 1, load.overdue && load.summaries > 1),
            false => load.requests -= 1,
        });
    }
}

//! On a server whose slots share one cache, a summary runs between requests, and gives way to the next one.
//!
//! Together they would not fit, and the server would fail both.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// On a server that is never idle, a summary is given up after this long.
const MAX_IDLE_WAIT: Duration = Duration::from_secs(5 * 60);
/// A summary hangs up at once. This only bounds the request's wait for that.
const HANGING_UP: Duration = Duration::from_millis(250);
/// After a summary has had to give way, the next one starts only once the server has been idle for this long. It
/// doubles each time, so that an agent which never pauses does not have one started and cancelled on every turn.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub(crate) struct SummaryGate(watch::Sender<Traffic>);

#[derive(Clone, Copy, Default)]
struct Traffic {
    requests: usize,
    /// Counts the requests that have ever come.
    arrivals: u64,
    has_summary: bool,
    pause: Duration,
}

impl Traffic {
    /// A summary that a request waits for need not wait for other requests to end.
    fn admits_summary(&self, is_awaited: bool) -> bool {
        !self.has_summary && (is_awaited || self.requests == 0)
    }
}

/// A request's presence on the server.
pub(crate) struct RequestTurn {
    traffic: watch::Sender<Traffic>,
    /// A summary has given way to it.
    pub preempted_summary: bool,
}

/// A summary's presence on the server.
pub(crate) struct SummaryTurn {
    traffic: watch::Sender<Traffic>,
    /// The arrivals before it.
    arrivals: u64,
}

impl SummaryGate {
    /// Makes a running summary give way.
    pub(super) async fn for_request(self) -> RequestTurn {
        let Self(traffic) = self;
        let mut preempted_summary = false;
        traffic.send_modify(|now| {
            (now.requests, now.arrivals) = (now.requests + 1, now.arrivals.wrapping_add(1));
            preempted_summary = now.has_summary;
        });
        let turn = RequestTurn { traffic, preempted_summary };
        if preempted_summary {
            timeout(HANGING_UP, turn.traffic.subscribe().wait_for(|now| !now.has_summary)).await.ok();
        }
        turn
    }

    /// Waits for a pause. Once `awaited` resolves, the summary goes in place of the request that waits for it.
    /// `None` if the server was never idle.
    pub async fn for_summary(self, awaited: impl Future<Output = ()>) -> Option<SummaryTurn> {
        let Self(traffic) = self;
        let mut arrivals = 0;
        let mut take = |is_awaited: bool| {
            traffic.send_if_modified(|now| {
                arrivals = now.arrivals;
                let is_free = now.admits_summary(is_awaited);
                now.has_summary |= is_free;
                is_free
            })
        };
        let (mut changes, mut awaited, mut is_awaited) = (traffic.subscribe(), std::pin::pin!(awaited), false);
        let taken = async {
            loop {
                let now = *changes.borrow_and_update();
                let pause = if is_awaited { Duration::ZERO } else { now.pause };
                let is_free = now.admits_summary(is_awaited);
                tokio::select! {
                    biased;
                    () = &mut awaited, if !is_awaited => is_awaited = true,
                    _ = changes.changed() => {}
                    () = async { if !pause.is_zero() { sleep(pause).await } }, if is_free => if take(is_awaited) { return },
                }
            }
        };
        timeout(MAX_IDLE_WAIT, taken).await.ok()?;
        Some(SummaryTurn { traffic, arrivals })
    }
}

impl SummaryTurn {
    /// Resolves when a request has come.
    pub async fn preempted(&self) {
        self.traffic.subscribe().wait_for(|now| now.arrivals != self.arrivals).await.ok();
    }
}

impl Drop for SummaryTurn {
    fn drop(&mut self) {
        self.traffic.send_modify(|now| {
            let longer = now.pause.saturating_add(now.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
            (now.has_summary, now.pause) = (false, if now.arrivals != self.arrivals { longer } else { Duration::ZERO });
        });
    }
}

impl Drop for RequestTurn {
    fn drop(&mut self) {
        self.traffic.send_modify(|now| now.requests -= 1);
    }
}

//! On a server whose slots share one cache, a summary runs between requests, and gives way to the next one.
//!
//! Together they would not fit, and the server would fail both.

use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::budget::discovery::Server;
use crate::history::ChainHash;
use crate::models::{Model, Servers};

const REMEMBERED: usize = 1_024;
/// On a server that is never idle, a summary is given up after this long.
const MAX_IDLE_WAIT: Duration = Duration::from_secs(5 * 60);
/// A summary hangs up at once. This only bounds the request's wait for that.
const HANGING_UP: Duration = Duration::from_millis(250);
/// After a summary has had to give way, the next one starts only once the server has been idle for this long. It
/// doubles each time, so that an agent which never pauses does not have one started and cancelled on every turn.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(4);

pub(crate) struct SummaryGate(Cache<ChainHash, watch::Sender<Traffic>>);

#[derive(Clone, Copy, Default)]
struct Traffic {
    requests: usize,
    has_summary: bool,
    pause: Duration,
}

/// A request's presence on the server.
pub(crate) struct RequestTurn {
    traffic: watch::Sender<Traffic>,
    /// A summary has given way to it.
    pub displaced_summary: bool,
}

/// A summary's presence on the server.
pub(super) struct SummaryTurn(watch::Sender<Traffic>);

/// The server was never idle.
pub(super) struct Busy;

impl Default for SummaryGate {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl SummaryGate {
    /// Makes a running summary give way. `None` on a server that takes no turns.
    pub async fn for_request(&self, model: &Model, servers: &Servers) -> Option<RequestTurn> {
        let traffic = self.traffic(model, servers)?;
        let mut displaced_summary = false;
        traffic.send_modify(|now| (now.requests, displaced_summary) = (now.requests + 1, now.has_summary));
        let turn = RequestTurn { traffic, displaced_summary };
        if displaced_summary {
            timeout(HANGING_UP, turn.traffic.subscribe().wait_for(|now| !now.has_summary)).await.ok();
        }
        Some(turn)
    }

    /// Waits until the server is idle. Once `urgent` resolves, it no longer waits for a pause too.
    pub(super) async fn for_summary(
        &self,
        model: &Model,
        servers: &Servers,
        urgent: impl Future<Output = ()>,
    ) -> Result<Option<SummaryTurn>, Busy> {
        let Some(traffic) = self.traffic(model, servers) else { return Ok(None) };
        let is_idle = |now: &Traffic| now.requests == 0 && !now.has_summary;
        let (mut changes, mut urgent, mut is_urgent) = (traffic.subscribe(), std::pin::pin!(urgent), false);
        let taken = async {
            loop {
                let pause = changes.wait_for(is_idle).await.map(|now| now.pause).unwrap_or_default();
                if !pause.is_zero() && !is_urgent {
                    tokio::select! {
                        () = sleep(pause) => {}
                        () = &mut urgent => is_urgent = true,
                        _ = changes.changed() => continue,
                    }
                }
                if traffic.send_if_modified(|now| is_idle(now) && !std::mem::replace(&mut now.has_summary, true)) {
                    return;
                }
            }
        };
        timeout(MAX_IDLE_WAIT, taken).await.map_err(|_| Busy)?;
        Ok(Some(SummaryTurn(traffic)))
    }

    fn traffic(&self, model: &Model, servers: &Servers) -> Option<watch::Sender<Traffic>> {
        let description = Some(servers.last(model.key)).filter(|description| description.shares_cache())?;
        // Ollama and LM Studio give each model a cache of its own. llama.cpp serves its one model under any name.
        let has_own_cache = matches!(description.info.server, Server::Ollama | Server::LmStudio);
        let key = if has_own_cache { model.key } else { model.target.upstream.model_key("") };
        self.0.get_or_insert_with(&key, || Ok::<_, ()>(watch::Sender::default())).ok()
    }
}

impl SummaryTurn {
    /// Resolves when a request has come.
    pub async fn displaced(&self) {
        self.0.subscribe().wait_for(|now| now.requests > 0).await.ok();
    }
}

impl Drop for SummaryTurn {
    fn drop(&mut self) {
        self.0.send_modify(|now| {
            let longer = now.pause.saturating_add(now.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
            (now.has_summary, now.pause) = (false, if now.requests > 0 { longer } else { Duration::ZERO });
        });
    }
}

impl Drop for RequestTurn {
    fn drop(&mut self) {
        self.traffic.send_modify(|now| now.requests -= 1);
    }
}

//! On a server whose slots share one cache, a summary runs between requests and not beside one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedRwLockReadGuard, RwLock};
use tokio::time::{Instant, timeout_at};

use super::Site;

/// A summary gives way so many times. After that, requests that are out of time run beside it.
const MAX_YIELDS: u32 = 2;

/// By upstream URL, so the config bounds its size.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Arc<Server>>>);

#[derive(Default)]
struct Server {
    /// Requests share it, and a summary call takes it alone.
    floor: Arc<RwLock<()>>,
    /// A request has waited as long as it may.
    impatient: Notify,
}

pub(super) type Turn = OwnedRwLockReadGuard<()>;

impl Turns {
    /// From now on, requests and summaries take turns on this upstream.
    pub(super) fn require(&self, site: &Site) {
        if !self.are_required(site) {
            self.0.lock().entry(site.url.clone()).or_default();
        }
    }

    pub(super) fn are_required(&self, site: &Site) -> bool {
        self.server(site).is_some()
    }

    /// A turn, if one is needed and free.
    pub(super) fn join(&self, site: &Site) -> Option<Turn> {
        Arc::clone(&self.server(site)?.floor).try_read_owned().ok()
    }

    /// Waits for a running summary until the deadline, and then asks it to give way. Also returns the time waited.
    pub(super) async fn for_request(&self, site: &Site, deadline: Instant) -> (Option<Turn>, Duration) {
        let Some(server) = self.server(site) else { return (None, Duration::ZERO) };
        if let Some(turn) = self.join(site) {
            return (Some(turn), Duration::ZERO);
        }
        let started = Instant::now();
        let mut waiting = std::pin::pin!(Arc::clone(&server.floor).read_owned());
        let mut turn = timeout_at(deadline, &mut waiting).await.ok();
        if turn.is_none() {
            server.impatient.notify_waiters();
            turn = tokio::time::timeout(Duration::from_millis(50), waiting).await.ok();
        }
        (turn, started.elapsed())
    }

    /// Makes a summary call in its turn. A call that gives way is dropped, and made again after the request.
    pub(super) async fn for_summary<T, F: Future<Output = T>>(&self, site: &Site, call: impl Fn() -> F) -> T {
        let Some(server) = self.server(site) else { return call().await };
        let alone = || async {
            let _floor = server.floor.write().await;
            call().await
        };
        for _ in 0..MAX_YIELDS {
            tokio::select! {
                done = alone() => return done,
                () = server.impatient.notified() => {}
            }
        }
        alone().await
    }

    fn server(&self, site: &Site) -> Option<Arc<Server>> {
        self.0.lock().get(&site.url).cloned()
    }
}

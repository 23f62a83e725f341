//! Spreads requests over connection pools. A pool has one HTTP/2 connection to each host, and a server takes only so
//! many streams on that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

/// Servers are meant to allow at least 100 streams. Some of those may be ending while new ones begin.
const REQUESTS_PER_POOL: usize = 64;
/// Beyond so many, requests share the last one.
const MAX_POOLS: usize = 1_024;

pub(super) struct Pools<P> {
    all: Mutex<Vec<(P, Arc<AtomicUsize>)>>,
    create: Box<dyn Fn() -> P + Send + Sync>,
}

/// A request's place in its pool. It is kept until the reply has ended.
pub(super) struct Place(Arc<AtomicUsize>);

impl<P: Clone> Pools<P> {
    pub fn new(create: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { all: Mutex::default(), create: Box::new(create) }
    }

    /// The first pool that has room, so that a quiet proxy has one connection.
    pub fn take(&self) -> (P, Place) {
        let mut all = self.all.lock();
        let free = all.iter().find(|(_, taken)| taken.load(Ordering::Relaxed) < REQUESTS_PER_POOL);
        let found = free.or(all.get(MAX_POOLS - 1)).cloned();
        let (pool, taken) = found.unwrap_or_else(|| all.push_mut(((self.create)(), Arc::default())).clone());
        taken.fetch_add(1, Ordering::Relaxed);
        (pool, Place(taken))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

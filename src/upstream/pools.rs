//! Spreads requests over connection pools. A pool has one HTTP/2 connection to each host, and a server takes only so
//! many streams on that.

use std::sync::Arc;

use parking_lot::Mutex;

/// Servers are meant to allow at least 100 streams. Some of those may be ending while new ones begin.
const REQUESTS_PER_POOL: usize = 64;
/// Beyond so many, requests share the last one.
const MAX_POOLS: usize = 1_024;

pub(super) struct Pools<P> {
    all: Mutex<Vec<(P, Place)>>,
    create: Box<dyn Fn() -> P + Send + Sync>,
}

/// A request's place in its pool. It is kept until the reply has ended. The pool has a copy, by which it counts the others.
#[derive(Clone, Default)]
pub(super) struct Place(Arc<()>);

impl<P: Clone> Pools<P> {
    pub fn new(create: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { all: Mutex::default(), create: Box::new(create) }
    }

    /// The first pool that has room, so that a quiet proxy has one connection.
    pub fn take(&self) -> (P, Place) {
        let mut all = self.all.lock();
        let free = all.iter().find(|(_, Place(copies))| Arc::strong_count(copies) <= REQUESTS_PER_POOL);
        let found = free.or(all.get(MAX_POOLS - 1)).cloned();
        found.unwrap_or_else(|| all.push_mut(((self.create)(), Place::default())).clone())
    }
}

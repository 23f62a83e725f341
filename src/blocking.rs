//! Where a request's work runs. A hop to another thread costs more than a usual turn of a conversation does, so
//! light work stays on the async worker. Anything longer goes to the blocking pool, where it stalls no other request.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::dialect::WorkLimit;

/// Light work parses or tokenizes at most so many bytes, which takes about a millisecond.
const NEW_BYTES: usize = 12 << 10;
/// Light work recognises a body of at most so many bytes, which takes about as long.
const KNOWN_BYTES: usize = 4 << 20;

/// Does `work` on a body of `body_bytes`: inline if it stays within a limit, and else again on the pool without one.
///
/// The work returns `None` if it would exceed the limit. So does this if it panics, so that the request can fail open.
pub(crate) async fn run<T: Send + 'static>(
    body_bytes: usize,
    work: impl Fn(WorkLimit) -> Option<T> + Send + 'static,
) -> Option<T> {
    if body_bytes <= KNOWN_BYTES
        && let Some(done) = catch_unwind(AssertUnwindSafe(|| work(WorkLimit::Bytes(NEW_BYTES)))).ok()?
    {
        return Some(done);
    }
    on_blocking_pool(move || work(WorkLimit::None)).await?
}

/// Does work that may take long. `None` if it panics.
pub(crate) async fn on_blocking_pool<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(work).await.ok()
}

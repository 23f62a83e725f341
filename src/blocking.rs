//! Where a request's work runs. A hop to another thread costs more than a usual turn of a conversation does, so
//! light work stays on the async worker. Anything longer goes to the blocking pool, where it stalls no other request.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::dialect::WorkLimit;

/// Light work parses or tokenizes at most so many bytes, which takes about a millisecond.
const NEW_BYTES: usize = 12 << 10;
/// Light work recognises a body of at most so many bytes, which takes about as long.
const KNOWN_BYTES: usize = 4 << 20;

/// Does `work` on a body of `body_bytes`, where it is not known beforehand how much of that is new.
///
/// It runs inline under a limit. If it returns `None` to say that it would exceed that, it runs on the pool without one.
pub(crate) async fn within_limit<T: Send + 'static>(
    body_bytes: usize,
    work: impl Fn(WorkLimit) -> Option<T> + Send + 'static,
) -> Option<T> {
    if is_light(body_bytes, 0)
        && let Some(done) = inline(|| work(WorkLimit::Bytes(NEW_BYTES)))?
    {
        return Some(done);
    }
    on_blocking_pool(move || work(WorkLimit::None)).await?
}

pub(crate) fn is_light(body_bytes: usize, new_bytes: usize) -> bool {
    body_bytes <= KNOWN_BYTES && new_bytes <= NEW_BYTES
}

/// `None` if the work panics, so that the request can fail open.
pub(crate) async fn run<T: Send + 'static>(is_light: bool, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if is_light { inline(work) } else { on_blocking_pool(work).await }
}

fn inline<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Does work that may take long. `None` if it panics.
pub(crate) async fn on_blocking_pool<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(work).await.ok()
}

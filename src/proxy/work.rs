//! Where a request's work runs. A hop to another thread costs more than a usual turn of a conversation does, so
//! light work stays on the async worker. Anything longer goes aside, where it stalls no other request.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Light work parses or tokenizes at most so many bytes, which takes about a millisecond.
pub(super) const NEW_BYTES: usize = 12 << 10;
/// Light work recognises a body of at most so many bytes, which takes about as long.
pub(super) const KNOWN_BYTES: usize = 4 << 20;

/// Does light work. `None` if it panics, so that the request can fail open.
pub(super) fn here<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Does work that may take long. `None` if it panics.
pub(super) async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(work).await.ok()
}

//! The log's way out of the process. A reader that stops reading costs log lines, and stalls nothing.

use std::io::Write;
use std::sync::OnceLock;

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};

/// Lines beyond these are dropped, and counted.
const QUEUED_LINES: usize = 512;

/// A process has one log.
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Dropping the guard writes out what is left, for up to a second.
pub(crate) fn without_blocking(output: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).lossy(true).finish(output);
    DROPPED.get_or_init(|| writer.error_counter());
    (writer, guard)
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

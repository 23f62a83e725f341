//! Where a request's work runs. Light work stays on the async worker. Anything longer takes a thread of the
//! blocking pool, where it stalls no other request.
//!
//! Short and long work each have a queue, served in order by as many threads as there are cores. So a burst of
//! large histories neither crowds out the async workers, nor holds up a small one.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Light work parses at most so many bytes, which takes a fraction of a millisecond.
const LIGHT_BYTES: usize = 16 << 10;
/// Short work parses at most so many, or tokenizes at most so many. Either takes up to about 30 milliseconds.
const SHORT_PARSED_BYTES: usize = 4 << 20;
const SHORT_BYTES: usize = 128 << 10;
/// A body from this size on is taken in a piece at a time.
const PACED_BYTES: usize = 512 << 10;

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
static SHORT_QUEUE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CORES));
static LONG_QUEUE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CORES));
static UPLOAD_QUEUE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CORES));

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    Light,
    Short,
    Long,
}

impl Work {
    /// That which parses or hashes so many bytes, and tokenizes few if any.
    pub(crate) fn parsing(bytes: usize) -> Self {
        if bytes <= LIGHT_BYTES {
            Self::Light
        } else if bytes <= SHORT_PARSED_BYTES {
            Self::Short
        } else {
            Self::Long
        }
    }

    /// That which may tokenize so many bytes. It is never light, since it may have to load the tokenizer.
    pub(crate) fn counting(bytes: usize) -> Self {
        if bytes <= SHORT_BYTES { Self::Short } else { Self::Long }
    }
}

/// `None` if the work panics, so that the request can fail open.
pub(crate) async fn run<T: Send + 'static>(kind: Work, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let queue: &'static Semaphore = match kind {
        Work::Light => return catch_unwind(AssertUnwindSafe(work)).ok(),
        Work::Short => &SHORT_QUEUE,
        Work::Long => &LONG_QUEUE,
    };
    let turn = queue.acquire().await;
    // The worker hands its other tasks on and does the work itself, so the request waits for no thread to wake.
    if kind == Work::Short && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
        return tokio::task::block_in_place(|| catch_unwind(AssertUnwindSafe(work)).ok());
    }
    tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await.ok()
}

/// Does long `work` for each of so many numbered parts, on all cores that are free for that.
pub(crate) async fn spread(parts: usize, work: impl Fn(usize) + Send + Sync + 'static) {
    let shared = Arc::new((AtomicUsize::new(0), work));
    let worker = |shared: Arc<(AtomicUsize, _)>| {
        run(Work::Long, move || {
            let (next, work) = &*shared;
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|nth| *nth < parts)
                .for_each(work);
            // Such work frees much. The allocator would else deal that out to all threads, and so keep it resident.
            mimalloc::collect(true);
        })
    };
    join_all(std::iter::repeat_n(shared, *CORES).map(worker)).await;
}

/// The result of work for which no request waits. Whoever needs it before it has been done does it.
pub(crate) struct Deferred<T>(Arc<LazyLock<Option<T>, Job<T>>>);

type Job<T> = Box<dyn FnOnce() -> Option<T> + Send>;

impl<T: Clone + Send + Sync + 'static> Deferred<T> {
    /// The work begins once the calling task has written out what it has, and waits.
    pub(crate) fn new(kind: Work, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let job: Job<T> = Box::new(|| catch_unwind(AssertUnwindSafe(work)).ok());
        let result = Arc::new(LazyLock::new(job));
        let pending = Arc::clone(&result);
        tokio::spawn(run(kind, move || _ = LazyLock::force(&pending)));
        Self(result)
    }

    /// It blocks. `None` if the work panics.
    pub(crate) fn wait(&self) -> Option<T> {
        LazyLock::force(&self.0).clone()
    }
}

/// Is called between the pieces of a body of at least so many bytes. Large bodies take turns, a piece at a time,
/// because each would else keep an async worker until its socket is empty.
pub(crate) async fn pace_upload(bytes: usize) {
    if bytes > PACED_BYTES {
        let _turn = UPLOAD_QUEUE.acquire().await;
        tokio::task::yield_now().await;
    }
}

/// Does short work. `None` if it panics.
pub(crate) async fn short<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    run(Work::Short, work).await
}

//! Summary jobs: one for each compaction, across requests and processes. A job outlives the request that began it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::journal::{About, Happening};
use super::{Destination, Proxy, summarize};
use crate::compact::{Draft, Job, Reason};
use crate::exchange::{Commission, Note};
use crate::history::{Chain, Digest};
use crate::store::{Archive, Lease};

/// Each holds one request's body. Beyond this, digests stand in.
const MAX_JOBS: usize = 256;
const MAX_DURATION: Duration = Duration::from_secs(30 * 60);
/// How often a job looks whether another process has finished the summary.
const POLL: Duration = Duration::from_millis(50);
/// A reply waits this long for its job's lease, so that the next request finds the lease on any replica.
const CLAIM_PATIENCE: Duration = Duration::from_millis(250);
/// After a failure, the next job waits for this long or for this many more steps. Both double with each failure.
const BACK_OFF: (Duration, usize) = (Duration::from_secs(15), 8);
const MAX_DOUBLINGS: u32 = 5;
const REMEMBERED_FAILURES: usize = 4_096;

pub(super) struct Jobs {
    running: Mutex<Vec<Arc<Running>>>,
    /// By conversation.
    failures: Cache<Digest, Failures>,
    waiting: AtomicUsize,
}

pub(super) struct Assignment {
    pub(super) commission: Commission,
    pub(super) to: Arc<Destination>,
    pub(super) about: About,
}

struct Running {
    key: Digest,
    step: usize,
    epoch: u32,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    /// The store has been asked for the lease.
    announced: bool,
    lease: Option<Lease>,
    /// A request has waited for it in vain, so no other will.
    overdue: bool,
    ended: bool,
    draft: Option<Draft>,
}

#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    at: Instant,
    steps: usize,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { running: Mutex::default(), failures: Cache::new(REMEMBERED_FAILURES), waiting: AtomicUsize::new(0) }
    }
}

/// Starts the job in the background, unless one is at work on this history.
pub(super) async fn start(proxy: &Arc<Proxy>, assignment: Assignment) {
    if let Some(running) = join_or_start(proxy, assignment) {
        timeout(CLAIM_PATIENCE, running.progress.subscribe().wait_for(|progress| progress.announced)).await.ok();
    }
}

/// Joins or starts the job, and waits for its draft until the deadline. Also returns the time waited.
pub(super) async fn wait_for(
    proxy: &Arc<Proxy>,
    assignment: Assignment,
    deadline: Instant,
) -> (Option<Draft>, Duration) {
    let subject = Arc::clone(&assignment.commission.job.subject);
    match join_or_start(proxy, assignment) {
        Some(running) => proxy.jobs.wait(&running, &subject.chain, deadline).await,
        None => (None, Duration::ZERO),
    }
}

/// The job to wait for, if there is one worth waiting for.
fn join_or_start(proxy: &Arc<Proxy>, assignment: Assignment) -> Option<Arc<Running>> {
    let Commission { job, reason, .. } = &assignment.commission;
    let chain = &job.subject.chain;
    let mut all = proxy.jobs.running.lock();
    let (overdue, timely): (Vec<_>, Vec<_>) = (all.iter().filter(|running| running.serves(chain, job.epoch, job.from)))
        .partition(|running| running.progress.borrow().overdue);
    if let Some(running) = timely.last() {
        return Some(Arc::clone(running));
    }
    let stalled = !overdue.is_empty();
    let backing_off = *reason != Reason::Requested && proxy.jobs.backs_off(chain);
    if backing_off
        || all.len() >= MAX_JOBS
        || stalled && (*reason == Reason::Repair || overdue.iter().any(|r| r.key == job.key))
    {
        return None;
    }
    // Behind a job that hangs, the next one counts as late from the start.
    let progress = watch::Sender::new(Progress { overdue: stalled, ..Progress::default() });
    if stalled {
        proxy.jobs.note_failure(chain);
    }
    let running = Arc::new(Running { key: job.key, step: job.step, epoch: job.epoch, progress });
    all.push(Arc::clone(&running));
    let enrolled = Enrolled { proxy: Arc::clone(proxy), running: Arc::clone(&running) };
    tokio::spawn(enrolled.work(assignment));
    (!stalled).then_some(running)
}

impl Jobs {
    /// The jobs under way, and the requests that wait for one.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.running.lock().len(), self.waiting.load(Ordering::Relaxed))
    }

    pub(super) fn is_at_work(&self, chain: &Chain, epoch: u32, beyond: usize) -> bool {
        self.running.lock().iter().any(|running| running.serves(chain, epoch, beyond))
    }

    /// Waits for a job that is at work on this history, if there is one, and returns how long that took.
    pub(super) async fn await_running(&self, chain: &Chain, epoch: u32, beyond: usize, deadline: Instant) -> Duration {
        let timely =
            |running: &&Arc<Running>| running.serves(chain, epoch, beyond) && !running.progress.borrow().overdue;
        let Some(running) = self.running.lock().iter().find(timely).cloned() else { return Duration::ZERO };
        self.wait(&running, chain, deadline).await.1
    }

    /// Gives up the leases of a process that is stopping, so that another can take over at once.
    pub(super) async fn abandon(&self, archive: &Archive) {
        let leases: Vec<Lease> = self.running.lock().iter().filter_map(|job| job.progress.borrow().lease).collect();
        futures_util::future::join_all(leases.iter().map(|lease| archive.release(lease))).await;
    }

    async fn wait(&self, running: &Running, chain: &Chain, deadline: Instant) -> (Option<Draft>, Duration) {
        let (started, _counted) = (Instant::now(), Counted::among(&self.waiting));
        let mut progress = running.progress.subscribe();
        let ended = timeout_at(deadline, progress.wait_for(|progress| progress.ended)).await;
        let draft = ended.ok().and_then(Result::ok).map(|progress| progress.draft.clone());
        if draft.is_none()
            && running.progress.send_if_modified(|progress| !std::mem::replace(&mut progress.overdue, true))
        {
            self.note_failure(chain);
        }
        (draft.flatten(), started.elapsed())
    }

    fn backs_off(&self, chain: &Chain) -> bool {
        chain.conversation().and_then(|conversation| self.failures.get(&conversation)).is_some_and(|failures| {
            let doublings = (failures.count - 1).min(MAX_DOUBLINGS);
            failures.at.elapsed() < BACK_OFF.0 * (1 << doublings)
                && chain.steps().abs_diff(failures.steps) < BACK_OFF.1 << doublings
        })
    }

    fn note_failure(&self, chain: &Chain) {
        let Some(conversation) = chain.conversation() else { return };
        let count = self.failures.get(&conversation).map_or(1, |failures| failures.count.saturating_add(1));
        self.failures.insert(conversation, Failures { count, at: Instant::now(), steps: chain.steps() });
    }
}

impl Running {
    fn serves(&self, chain: &Chain, epoch: u32, beyond: usize) -> bool {
        self.epoch == epoch && self.step > beyond && chain.at(self.step) == Some(self.key)
    }
}

/// A job's entry among the running ones, which ends however the job does.
struct Enrolled {
    proxy: Arc<Proxy>,
    running: Arc<Running>,
}

impl Enrolled {
    async fn work(self, assignment: Assignment) {
        let draft = timeout(MAX_DURATION, self.obtain(assignment)).await.ok().flatten();
        self.running.progress.send_modify(|progress| progress.draft = draft);
    }

    /// Takes another process's draft, or writes it under a lease.
    async fn obtain(&self, assignment: Assignment) -> Option<Draft> {
        let archive = &self.proxy.archive;
        let Job { subject, epoch, from, .. } = &assignment.commission.job;
        let (subject, epoch, from) = (Arc::clone(subject), *epoch, *from);
        loop {
            let lease = archive.claim(&assignment.commission.job).await;
            self.running.progress.send_modify(|progress| (progress.announced, progress.lease) = (true, lease));
            // A holder stores its draft before it lets go of the lease, so the draft is looked for after the claim.
            let finished = archive.draft(&subject.chain, epoch, from).await;
            let Some(lease) = lease else {
                if finished.is_some() {
                    return finished;
                }
                sleep(POLL).await;
                continue;
            };
            let draft = match finished {
                Some(draft) => Some(draft),
                None => self.write(assignment, &lease).await,
            };
            archive.release(&lease).await;
            return draft;
        }
    }

    async fn write(&self, Assignment { commission, to, about }: Assignment, lease: &Lease) -> Option<Draft> {
        let Commission { job, reason, load } = commission;
        let (proxy, subject, started) = (&self.proxy, Arc::clone(&job.subject), Instant::now());
        let transcribed = job.to;
        let record = |what| proxy.journal.record(&about, what, None);
        record(Happening::Note(Note::CompactionStarted { reason, load }));
        let (outcome, cost) = tokio::select! {
            written = summarize::write(proxy, &to, job, matches!(reason, Reason::Proactive | Reason::Repair)) => written,
            never = proxy.archive.hold(lease) => match never {},
        };
        if let Ok(draft) = &outcome {
            proxy.archive.add_draft(lease, &subject.chain, draft.summarized.max(transcribed), draft.clone()).await;
        }
        record(Happening::SummaryEnded { cost, ms: started.elapsed().as_millis() as u64 });
        match outcome {
            Ok(draft) => {
                about.conversation.and_then(|conversation| proxy.jobs.failures.remove(&conversation));
                Some(draft)
            }
            Err(problem) => {
                proxy.jobs.note_failure(&subject.chain);
                record(Happening::Note(Note::CompactionFailed { reason, load, problem }));
                None
            }
        }
    }
}

impl Drop for Enrolled {
    fn drop(&mut self) {
        self.proxy.jobs.running.lock().retain(|running| !Arc::ptr_eq(running, &self.running));
        self.running.progress.send_modify(|progress| (progress.announced, progress.ended) = (true, true));
    }
}

/// Counts a waiting request, also if its agent hangs up.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn among(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

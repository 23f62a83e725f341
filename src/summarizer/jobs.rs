//! The summary jobs under way in this process.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::origin::Origin;
use crate::budget::Share;
use crate::compact::{Draft, Reason};
use crate::exchange::SummaryRequest;
use crate::history::{Chain, ChainHash};
use crate::store::Lease;

/// Beyond so many jobs, or this much of `max_buffered` in the history that they hold, digests stand in.
const MAX_JOBS: usize = 256;
const FOR_JOBS: Share = Share::new(1, 4);

#[derive(Default)]
pub(super) struct Jobs {
    running: Mutex<Vec<Arc<Running>>>,
    /// Each waiting request holds a copy, which it drops also if its agent hangs up.
    waiting: Arc<()>,
}

pub(super) struct Running {
    conversation: Option<ChainHash>,
    key: ChainHash,
    step: usize,
    epoch: u32,
    bytes: u64,
    cancellation: CancellationToken,
    pub progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The store has been asked for the lease.
    pub announced: bool,
    pub lease: Option<Lease>,
    /// When its first call began, and the call that is under way.
    pub began: Option<Instant>,
    pub call_began: Option<Instant>,
    /// A request waits for it.
    pub awaited: bool,
    /// A request has waited for it in vain, so no other will.
    pub overdue: bool,
    /// It has given way to a request, and is about to end.
    pub preempted: bool,
    pub ended: bool,
    pub draft: Option<Draft>,
}

/// What becomes of a request for a summary.
pub(super) enum Admission {
    Joined(Arc<Running>),
    /// The caller has to run it.
    New(Registration),
    Declined,
}

/// A job's entry among the running ones, which ends however the job does.
pub(super) struct Registration {
    pub jobs: Arc<Jobs>,
    pub running: Arc<Running>,
}

impl Jobs {
    /// A new job is admitted only if `may_start`, and into what requests leave of `max_buffered`.
    pub fn admit(
        self: &Arc<Self>,
        SummaryRequest { job, reason, .. }: &SummaryRequest,
        origin: &Origin,
        may_start: bool,
    ) -> Admission {
        let (chain, setup) = (&job.parsed.chain, &origin.agent.setup);
        let mut all = self.running.lock();
        let (overdue, timely): (Vec<_>, Vec<_>) =
            (all.iter().filter(|running| running.serves(chain, job.epoch, job.from)))
                .partition(|running| running.progress.borrow().overdue);
        if let Some(running) = timely.last() {
            return Admission::Joined(Arc::clone(running));
        }
        let backing_off = *reason != Reason::Requested && origin.back_off.holds(chain.steps());
        // A job behind one that is late could only wait for its lease.
        if !may_start || backing_off || all.len() >= MAX_JOBS || !overdue.is_empty() {
            return Admission::Declined;
        }
        let (bytes, most) = (job.bytes() as u64, setup.config.limits.max_buffered);
        let room = FOR_JOBS.of(most).min(most.saturating_sub(setup.buffered.bytes()));
        if !all.is_empty() && all.iter().map(|running| running.bytes).sum::<u64>() + bytes > room {
            return Admission::Declined;
        }
        let progress = watch::Sender::default();
        let running = Arc::new(Running {
            conversation: chain.conversation(),
            cancellation: origin.cancellation.clone(),
            key: job.key,
            step: job.step,
            epoch: job.epoch,
            bytes,
            progress,
        });
        all.push(Arc::clone(&running));
        Admission::New(Registration { jobs: Arc::clone(self), running })
    }

    /// The jobs under way, and the requests that wait for one.
    pub fn counts(&self) -> (usize, usize) {
        (self.running.lock().len(), Arc::strong_count(&self.waiting) - 1)
    }

    /// The newest job that is at work on this history.
    pub fn serving(&self, chain: &Chain, epoch: u32, beyond: usize) -> Option<Arc<Running>> {
        self.running.lock().iter().rfind(|running| running.serves(chain, epoch, beyond)).cloned()
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.running.lock().iter().filter_map(|job| job.progress.borrow().lease).collect()
    }

    /// Waits for a job to end. False if the deadline came first.
    pub async fn wait(&self, running: &Running, deadline: Instant) -> bool {
        let _waiting = Arc::clone(&self.waiting);
        running.progress.send_modify(|progress| progress.awaited = true);
        timeout_at(deadline, running.progress.subscribe().wait_for(|progress| progress.ended)).await.is_ok()
    }
}

impl Running {
    fn serves(&self, chain: &Chain, epoch: u32, beyond: usize) -> bool {
        let progress = self.progress.borrow();
        self.conversation == chain.conversation()
            && self.epoch == epoch
            && self.step > beyond
            && chain.at(self.step) == Some(self.key)
            && !progress.preempted
            && !self.cancellation.is_cancelled()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.jobs.running.lock().retain(|running| !Arc::ptr_eq(running, &self.running));
        self.running.progress.send_modify(|progress| (progress.announced, progress.ended) = (true, true));
    }
}

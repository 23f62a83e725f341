//! Runs one job: takes another process's draft, or writes it under a lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::calls::{Caller, Services, Written};
use super::jobs::Registration;
use super::origin::Origin;
use crate::blocking;
use crate::compact::{Draft, Reason, SummaryJob};
use crate::exchange::{Decision, SummaryRequest};
use crate::store::Lease;
use crate::telemetry::{Event, Particulars};

const MAX_DURATION: Duration = Duration::from_secs(30 * 60);
/// How often a job looks whether another process has finished the summary, if a request waits for that and if none does.
const POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    pub registration: Registration,
    pub services: Arc<Services>,
    pub origin: Origin,
}

impl Worker {
    pub async fn run(mut self, request: SummaryRequest) {
        let labels = &mut self.origin.labels;
        labels.span = labels.span.summary(&labels.model);
        let draft = timeout(MAX_DURATION, self.obtain(request)).await.ok().flatten();
        self.registration.running.progress.send_modify(|progress| progress.draft = draft);
    }

    async fn obtain(&self, mut request: SummaryRequest) -> Option<Draft> {
        if request.job.bytes() < request.job.parsed.request.body.len() {
            request = blocking::short(move || SummaryRequest { job: request.job.detached(), ..request }).await?;
        }
        let SummaryJob { parsed, epoch, from, .. } = &request.job;
        let (parsed, epoch, from) = (Arc::clone(parsed), *epoch, *from);
        loop {
            let lease = self.services.repository.leases().claim(&request.job).await;
            self.registration
                .running
                .progress
                .send_modify(|progress| (progress.announced, progress.lease) = (true, lease));
            // A holder stores its draft before it lets go of the lease, so the draft is looked for after the claim.
            let finished = self.origin.records.drafts().find(&parsed, epoch, from).await;
            let Some(lease) = lease else {
                if finished.is_some() || self.origin.cancellation.is_cancelled() {
                    return finished;
                }
                sleep(POLL).await;
                let mut progress = self.registration.running.progress.subscribe();
                timeout(IDLE_POLL, async { drop(progress.wait_for(|it| it.awaited && !it.overdue).await) }).await.ok();
                continue;
            };
            let draft = match finished {
                Some(draft) => Some(draft),
                None => self.write(request, &lease).await,
            };
            self.services.repository.leases().release(&lease).await;
            return draft;
        }
    }

    async fn write(&self, SummaryRequest { job, reason, load }: SummaryRequest, lease: &Lease) -> Option<Draft> {
        let Self { registration: Registration { running, .. }, services, origin } = self;
        let (telemetry, labels, leases) = (&services.telemetry, &origin.labels, services.repository.leases());
        let epoch = job.epoch;
        let (parsed, transcribed, started) = (Arc::clone(&job.parsed), job.to, Instant::now());
        let record = |event| telemetry.record(labels, event);
        record(Event::Decision(Decision::CompactionStarted { reason, load }));
        let caller =
            Caller { services, origin, progress: &running.progress, is_requested: reason == Reason::Requested };
        let Written { draft, cost, price, model } = tokio::select! {
            written = caller.write(job) => written,
            never = leases.hold(lease) => match never {},
        };
        let mut is_wanted = !origin.cancellation.is_cancelled();
        if let Some(draft) = draft.as_ref().ok().filter(|_| is_wanted) {
            let read = (&parsed.chain, draft.summarized.max(transcribed));
            is_wanted = origin.records.drafts().add(epoch, read, draft.clone(), labels.arrived_ms).await;
        }
        let ended = Event::SummaryEnded { cost, ms: started.elapsed().as_micros().div_ceil(1000) as u64 };
        telemetry.record_with(labels, ended, Particulars { price, model, ..Particulars::default() });
        match draft {
            Ok(draft) => {
                origin.back_off.note_success();
                is_wanted.then_some(draft)
            }
            Err(problem) => {
                // Giving way is no fault of the summarizer, so the next pause may be used at once.
                if is_wanted && !running.progress.borrow().preempted {
                    origin.back_off.note_failure(parsed.chain.steps());
                }
                record(Event::Decision(Decision::CompactionFailed { reason, load, problem }));
                None
            }
        }
    }
}

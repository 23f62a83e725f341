//! Summary jobs: one for each compaction, across requests and processes. A job outlives the request that began it.

mod accounts;
mod calls;
mod choice;
mod jobs;
mod origin;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, timeout};

use crate::budget::Share;
use crate::compact::{Draft, Reason, SummaryJob};
use crate::dialect::settings;
use crate::exchange::SummaryRequest;
use crate::history::Chain;
use crate::models::Models;
use crate::store::Repository;
use crate::telemetry::{Event, Telemetry};
use crate::upstream::Target;
use accounts::Accounts;
use calls::{Caller, Services};
use choice::Choice;
use jobs::{Admission, Jobs, Running};
pub(crate) use origin::{BackOff, Origin};
use worker::Worker;

/// A reply waits this long for its job's lease, so that the next request finds the lease on any replica.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(250);
/// A call that has taken this much of `max_wait` when a request gives up on it shows that the summarizer is too slow.
const MOST_OF_THE_WAIT: Share = Share::new(1, 2);

pub(crate) struct Summarizer {
    jobs: Arc<Jobs>,
    services: Arc<Services>,
}

impl Summarizer {
    pub fn new(repository: Arc<Repository>, models: Arc<Models>, telemetry: Arc<Telemetry>) -> Self {
        let services = Services { repository, models, telemetry, accounts: Accounts::default() };
        Self { jobs: Arc::default(), services: Arc::new(services) }
    }

    /// Starts the job in the background, unless one is at work on this history.
    pub async fn start(&self, request: SummaryRequest, origin: &Origin) {
        if let Some(running) = self.join_or_start(request, origin) {
            timeout(CLAIM_TIMEOUT, running.progress.subscribe().wait_for(|progress| progress.announced)).await.ok();
        }
    }

    /// False where a summary would spend Plimsoll's own credentials for a caller who is not known to have any.
    pub fn may_start_now(&self, agent: &Target) -> bool {
        self.services.accounts.may_summarize_for(agent)
    }

    /// Takes in the status with which the upstream has answered a caller's own request.
    pub fn note_answer(&self, agent: &Target, status: StatusCode) {
        self.services.accounts.note_answer(agent, status);
    }

    /// Whether the summary is known to come after the deadline. One that the user has asked for is always awaited.
    pub fn would_be_late(
        &self,
        SummaryRequest { job, reason, .. }: &SummaryRequest,
        agent: &Arc<Target>,
        deadline: Instant,
    ) -> bool {
        let choice = Choice::new(&self.services.models, agent, &job.parsed.request)
            .ok()
            .filter(|_| *reason != Reason::Requested);
        choice.is_some_and(|Choice { model, max_wait, .. }| {
            let running = self.jobs.serving(&job.parsed.chain, job.epoch, job.from);
            let began = running.and_then(|running| running.progress.borrow().began).unwrap_or_else(Instant::now);
            let duration = job.duration(&model.capabilities(max_wait));
            model.is_too_slow() || duration.is_some_and(|duration| duration > deadline - began)
        })
    }

    /// Joins or starts the job, and waits for its draft until the deadline. Also returns the time waited.
    pub async fn wait_for(
        &self,
        request: SummaryRequest,
        origin: &Origin,
        deadline: Instant,
    ) -> (Option<Draft>, Duration) {
        let (parsed, started) = (Arc::clone(&request.job.parsed), Instant::now());
        let Some(running) = self.join_or_start(request, origin) else { return (None, Duration::ZERO) };
        let ended = self.jobs.wait(&running, deadline).await;
        if !ended && running.progress.send_if_modified(|progress| !std::mem::replace(&mut progress.overdue, true)) {
            origin.back_off.note_failure(parsed.chain.steps());
        }
        let progress = running.progress.borrow();
        if let Some(began) = progress.call_began.filter(|_| !ended)
            && let Ok(Choice { model, max_wait, .. }) =
                Choice::new(&self.services.models, &origin.agent, &parsed.request)
            && began.elapsed().as_millis() as u64 >= MOST_OF_THE_WAIT.of(max_wait.as_millis() as u64)
        {
            model.note_summary(true);
        }
        (progress.draft.clone(), started.elapsed())
    }

    /// Writes a summary that no checkpoint needs, and so is neither shared nor stored.
    pub async fn write(&self, job: SummaryJob, origin: &Origin) -> Result<Draft, String> {
        let progress = &tokio::sync::watch::Sender::default();
        Caller { services: &self.services, origin, progress, is_requested: true }.write(job).await.draft
    }

    pub fn is_at_work(&self, chain: &Chain, epoch: u32, beyond: usize) -> bool {
        self.jobs.serving(chain, epoch, beyond).is_some()
    }

    /// The jobs under way, and the requests that wait for one.
    pub fn counts(&self) -> (usize, usize) {
        self.jobs.counts()
    }

    /// Gives up the leases of a process that is stopping, so that another can take over at once.
    pub async fn abandon(&self) {
        let leases = self.services.repository.leases();
        futures_util::future::join_all(self.jobs.leases().iter().map(|lease| leases.release(lease))).await;
    }

    /// The job to wait for, if there is one worth waiting for.
    fn join_or_start(&self, request: SummaryRequest, origin: &Origin) -> Option<Arc<Running>> {
        let Services { models, accounts, telemetry, .. } = &*self.services;
        let choice = Choice::new(models, &origin.agent, &request.job.parsed.request).ok();
        let is_paused = choice.as_ref().is_some_and(|choice| accounts.is_paused(&choice.model.target));
        let registration = match self.jobs.admit(&request, origin, self.may_start_now(&origin.agent) && !is_paused) {
            Admission::Joined(running) => return Some(running),
            Admission::Declined => return None,
            Admission::New(registration) => registration,
        };
        let running = Arc::clone(&registration.running);
        let fields = settings::restrictions(&request.job.parsed.request);
        if !fields.is_empty() && choice.is_some_and(|choice| !choice.is_at_same_upstream) {
            let labels = &origin.labels;
            telemetry.record_once((&labels.upstream, fields.clone()), labels, Event::SummarizerIgnores { fields });
        }
        tokio::spawn(
            Worker { registration, services: Arc::clone(&self.services), origin: origin.clone() }.run(request),
        );
        Some(running)
    }
}

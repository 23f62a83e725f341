//! Summary jobs: one for each compaction, across requests and processes. A job outlives the request that began it.

mod calls;
mod choice;
mod gate;
mod jobs;
mod lending;
mod pauses;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout};

use crate::budget::Share;
use crate::compact::{Draft, Reason, SummaryJob};
use crate::dialect::settings;
use crate::exchange::SummaryRequest;
use crate::history::{Chain, ChainHash};
use crate::models::{Model, Models};
use crate::store::Repository;
use crate::telemetry::{Event, Labels, Telemetry};
use crate::upstream::Target;
use calls::Caller;
use choice::Choice;
pub(crate) use gate::RequestTurn;
use gate::SummaryGate;
use jobs::{Admission, Jobs, Running};
use lending::Lending;
use pauses::Pauses;
use worker::Worker;

/// A reply waits this long for its job's lease, so that the next request finds the lease on any replica.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(250);
/// A call that has taken this much of `max_wait` when a request gives up on it shows that the summarizer is too slow.
const MOST_OF_THE_WAIT: Share = Share::new(1, 2);

const REMEMBERED_WARNINGS: usize = 256;

pub(crate) struct Summarizer {
    jobs: Arc<Jobs>,
    gate: Arc<SummaryGate>,
    pauses: Arc<Pauses>,
    lending: Lending,
    /// The upstreams, each with the restrictions that its summarizer has been said to ignore.
    told: Cache<(String, Vec<&'static str>), ()>,
    repository: Arc<Repository>,
    models: Arc<Models>,
    telemetry: Arc<Telemetry>,
}

impl Summarizer {
    pub fn new(repository: Arc<Repository>, models: Arc<Models>, telemetry: Arc<Telemetry>) -> Self {
        let (jobs, gate, pauses, lending) = Default::default();
        Self { jobs, gate, pauses, lending, told: Cache::new(REMEMBERED_WARNINGS), repository, models, telemetry }
    }

    /// Starts the job in the background, unless one is at work on this history.
    pub async fn start(&self, request: SummaryRequest, agent: &Arc<Target>, labels: &Labels) {
        if let Some(running) = self.join_or_start(request, agent, labels) {
            timeout(CLAIM_TIMEOUT, running.progress.subscribe().wait_for(|progress| progress.announced)).await.ok();
        }
    }

    /// False where a summary would spend Plimsoll's own credentials for a caller who is not known to have any.
    pub fn may_start_now(&self, agent: &Target) -> bool {
        self.lending.allows(agent)
    }

    /// Takes in the status with which the upstream has answered a caller's own request.
    pub fn note_answer(&self, agent: &Target, status: StatusCode) {
        self.lending.note(agent, status);
    }

    /// Ends a conversation's jobs for the requests that arrived until `time_ms`. They store nothing.
    pub fn cancel(&self, conversation: ChainHash, time_ms: i64) {
        self.jobs.cancel(conversation, time_ms);
    }

    /// Whether the summary is known to come after the deadline. One that the user has asked for is always awaited.
    pub fn would_be_late(
        &self,
        SummaryRequest { job, reason, .. }: &SummaryRequest,
        agent: &Arc<Target>,
        deadline: Instant,
    ) -> bool {
        let choice = Choice::new(agent, &job.parsed.request).ok().filter(|_| *reason != Reason::Requested);
        choice.is_some_and(|Choice { model, max_wait, .. }| {
            let running = self.jobs.serving(&job.parsed.chain, job.epoch, job.from);
            let began = running.and_then(|running| running.progress.borrow().began).unwrap_or_else(Instant::now);
            let duration = job.duration(&self.models.capabilities(model.key, max_wait));
            self.models.speeds.is_too_slow(&model) || duration.is_some_and(|duration| duration > deadline - began)
        })
    }

    /// Joins or starts the job, and waits for its draft until the deadline. Also returns the time waited.
    pub async fn wait_for(
        &self,
        request: SummaryRequest,
        agent: &Arc<Target>,
        labels: &Labels,
        deadline: Instant,
    ) -> (Option<Draft>, Duration) {
        let (parsed, started) = (Arc::clone(&request.job.parsed), Instant::now());
        let Some(running) = self.join_or_start(request, agent, labels) else { return (None, Duration::ZERO) };
        let ended = self.jobs.wait(&running, &parsed.chain, deadline).await;
        let progress = running.progress.borrow();
        let call = progress.call_began.filter(|_| !ended).zip(Choice::new(agent, &parsed.request).ok());
        if let Some((began, Choice { model, max_wait, .. })) = call
            && began.elapsed().as_millis() as u64 >= MOST_OF_THE_WAIT.of(max_wait.as_millis() as u64)
        {
            self.models.speeds.note_summary(&model, true);
        }
        (progress.draft.clone(), started.elapsed())
    }

    /// Writes a summary that no checkpoint needs, and so is neither shared nor stored.
    pub async fn write(&self, job: SummaryJob, agent: &Arc<Target>) -> Result<Draft, String> {
        let Self { repository, models, gate, pauses, telemetry, .. } = self;
        let (labels, progress) = (&Labels::default(), &tokio::sync::watch::Sender::default());
        Caller { repository, models, gate, pauses, telemetry, agent, labels, progress, is_requested: true }
            .write(job)
            .await
            .draft
    }

    /// Clears the server for a request, where that takes turns with summaries.
    pub async fn take_turn(&self, model: &Model) -> Option<RequestTurn> {
        self.gate.for_request(model, &self.models.servers).await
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
        futures_util::future::join_all(self.jobs.leases().iter().map(|lease| self.repository.release(lease))).await;
    }

    /// The job to wait for, if there is one worth waiting for.
    fn join_or_start(&self, request: SummaryRequest, agent: &Arc<Target>, labels: &Labels) -> Option<Arc<Running>> {
        let choice = Choice::new(agent, &request.job.parsed.request).ok();
        let may_start =
            self.may_start_now(agent) && choice.as_ref().is_none_or(|choice| !self.pauses.holds(&choice.model.target));
        let registration = match self.jobs.admit(&request, &agent.setup, labels.arrived_ms, may_start) {
            Admission::Joined(running) => return Some(running),
            Admission::Declined => return None,
            Admission::New(registration) => registration,
        };
        let running = Arc::clone(&registration.running);
        if choice.is_some_and(|choice| !choice.is_at_same_upstream) {
            self.tell_of_restrictions(&request.job, labels);
        }
        let worker = Worker {
            registration,
            repository: Arc::clone(&self.repository),
            models: Arc::clone(&self.models),
            gate: Arc::clone(&self.gate),
            pauses: Arc::clone(&self.pauses),
            telemetry: Arc::clone(&self.telemetry),
            agent: Arc::clone(agent),
            labels: labels.clone(),
        };
        tokio::spawn(worker.run(request));
        Some(running)
    }

    fn tell_of_restrictions(&self, job: &SummaryJob, labels: &Labels) {
        let key = (labels.upstream.clone(), settings::restrictions(&job.parsed.request));
        if !key.1.is_empty() && !self.told.contains_key(&key) {
            self.telemetry.record(labels, Event::SummarizerIgnores { fields: key.1.clone() });
            self.told.insert(key, ());
        }
    }
}

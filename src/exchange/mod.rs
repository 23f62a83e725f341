//! One request's state machine: events in, the next action out.
//!
//! Every path through it is bounded: [`MAX_ATTEMPTS`] sends, and before each at most two checkpoints, each after
//! at most two summaries. The user's commands add one checkpoint each, and so does text that has been taken back.

mod commands;
mod compaction;
mod decision;
mod economy;
mod held;
mod policy;
mod recall;
mod recovery;
mod sent;
mod snapshot;
mod taken_back;

use std::sync::Arc;

use bytes::Bytes;

use crate::budget::Budget;
use crate::compact::{Checkpoint, Draft, Outdated, OutgoingHistory, ParsedRequest, Reason, SummaryJob};
use crate::count::{Projection, Tally, Uncounted, UsageTracker};
use crate::dialect::{Purpose, WorkLimit};
use crate::recall::Basis;
use crate::recover::Diagnosis;
use compaction::PendingCompaction;
pub use decision::{Decision, WindowUsage};
pub(crate) use held::{HeldHistory, Prefix, PreviousResponse};
pub(crate) use policy::Pauses;
pub use policy::RequestPolicy;
use recall::Recalling;
use recovery::Recovery;
pub use sent::{Observation, SentRequest};
pub use snapshot::{LargeResult, Repeated, Snapshot, TokensByPart};

pub use taken_back::Erasure;

/// Upstream attempts for one request, not counting summaries.
pub const MAX_ATTEMPTS: u32 = 4;

/// The outcome of the last action.
pub enum Event {
    Start,
    /// After [`Action::FindDraft`] or [`Action::Summarize`].
    Draft(Option<Draft>),
    /// After [`Action::FindDraft`]: there is none yet, but a job is at work on one.
    DraftPending,
    /// The checkpoint that holds the slot, which is another writer's if that came first.
    Stored {
        checkpoint: Arc<Checkpoint>,
        ours: bool,
    },
    /// After [`Action::Erase`].
    Erased,
    /// The provider answered with an error, of which the agent has seen nothing.
    Refused(Diagnosis),
    /// The reply ran into the window, and the agent has seen nothing of it.
    RanShort,
    /// After [`Action::AskToRetry`].
    MayRetry(bool),
}

pub enum Action {
    /// Look for a finished summary of this epoch that covers more than `beyond` steps.
    FindDraft {
        epoch: u32,
        beyond: usize,
    },
    /// Join a running job for this history, or start this one, and wait for its draft.
    Summarize(SummaryRequest),
    Store(Checkpoint),
    /// Delete from the store what was made from text that has been taken back, but for the checkpoint now in force.
    Erase(Erasure),
    /// Send this body, or the agent's own if there is none. Once it is accepted, start the job in the background.
    Send {
        body: Option<Vec<Bytes>>,
        then: Option<SummaryRequest>,
    },
    /// Ask the rate limiter for another attempt.
    AskToRetry,
    /// Give the agent the provider's last reply.
    Relay,
}

/// A summary job, and what to report of it.
pub struct SummaryRequest {
    pub job: SummaryJob,
    pub reason: Reason,
    pub load: WindowUsage,
}

#[derive(Clone)]
pub struct Exchange {
    parsed: Arc<ParsedRequest>,
    usage: Arc<UsageTracker>,
    policy: RequestPolicy,
    checkpoint: Option<Arc<Checkpoint>>,
    outdated: Option<Outdated>,
    /// It waits for the checkpoint that is being stored.
    erasure: Option<Erasure>,
    was_outdated: bool,
    outgoing: OutgoingHistory,
    projection: Projection,
    /// The items that the projection takes at their ceiling.
    uncounted: Uncounted,
    pending: Option<PendingCompaction>,
    recovery: Recovery,
    recalling: Recalling,
    attempts: u32,
    /// The compaction was asked for by a command, which unlike a header is not sent again with a retry.
    is_commanded: bool,
    /// The provider takes the request only as it was when its reply was paused, so nothing new is done to it.
    is_resumed: bool,
    /// Checkpoints that this request stored, or tried to.
    stored: u32,
    decisions: Vec<Decision>,

    /// The size that a compaction would leave, if that is too near the line that the user has set to be worth one.
    least_size: Option<u64>,
}

impl Exchange {
    /// Applies the checkpoint that was found, and counts the result.
    pub fn new(
        parsed: Arc<ParsedRequest>,
        checkpoint: Option<Arc<Checkpoint>>,
        policy: RequestPolicy,
        usage: Arc<UsageTracker>,
    ) -> Self {
        let (checkpoint, outdated) = parsed.verified(checkpoint);
        let outgoing = OutgoingHistory::of(&parsed, checkpoint.as_deref());
        let mut exchange = Self { outdated, ..Self::uncounted_with(parsed, checkpoint, policy, usage, outgoing) };
        exchange.projection = exchange.project_outgoing();
        exchange
    }

    /// The same, or `None` if that takes more work than `limit`.
    ///
    /// New items that could not reach a line whatever their count are left for [`Self::count`], which may follow the
    /// first [`Action::Send`]. Without a limit all new items are left for that, and the exchange may await it.
    pub fn prepare(
        parsed: &Arc<ParsedRequest>,
        checkpoint: Option<&Arc<Checkpoint>>,
        policy: &RequestPolicy,
        usage: &Arc<UsageTracker>,
        limit: WorkLimit,
    ) -> Option<Self> {
        let (checkpoint, outdated) = parsed.verified(checkpoint.cloned());
        let outgoing = OutgoingHistory::within(parsed, checkpoint.as_deref(), limit)?;
        let mut exchange =
            Self::uncounted_with(Arc::clone(parsed), checkpoint, policy.clone(), Arc::clone(usage), outgoing);
        exchange.outdated = outdated;
        let (ceiling, uncounted) = exchange.outgoing.ceiling(parsed, limit)?;
        (exchange.projection, exchange.uncounted) = (exchange.projected(ceiling), uncounted);
        if limit != WorkLimit::None && exchange.awaits_count() {
            (uncounted.bytes <= limit.bytes()).then(|| exchange.count())?;
        }
        Some(exchange)
    }

    fn uncounted_with(
        parsed: Arc<ParsedRequest>,
        checkpoint: Option<Arc<Checkpoint>>,
        policy: RequestPolicy,
        usage: Arc<UsageTracker>,
        outgoing: OutgoingHistory,
    ) -> Self {
        let mut exchange = Self {
            is_resumed: parsed.request.is_resumed(),
            parsed,
            usage,
            policy,
            checkpoint,
            outdated: None,
            erasure: None,
            was_outdated: false,
            outgoing,
            projection: Projection::default(),
            uncounted: Uncounted::default(),
            pending: None,
            recovery: Recovery::default(),
            attempts: 0,
            is_commanded: false,
            stored: 0,
            decisions: Vec::new(),

            least_size: None,
            recalling: Recalling::default(),
        };
        exchange.resume_recalls();
        exchange
    }

    /// The bytes that [`Self::count`] has to tokenize.
    pub fn uncounted(&self) -> usize {
        self.uncounted.bytes
    }

    /// Whether [`Self::count`] has to come before the start.
    pub(crate) fn awaits_count(&self) -> bool {
        self.uncounted.bytes > 0 && (self.uncounted.is_unbounded || self.has_work())
    }

    /// Does one of so many `parts` of the work of [`Self::count`], which then finds it done.
    pub(crate) fn count_part(&self, nth: usize, parts: usize) {
        let items = &self.outgoing.items;
        self.parsed.estimate(items.chunks(items.len().div_ceil(parts).max(1)).nth(nth).unwrap_or_default());
    }

    /// Counts what has been left for later.
    pub fn count(&mut self) {
        if std::mem::take(&mut self.uncounted).bytes > 0 {
            self.projection = self.project_outgoing();
        }
    }

    pub fn step(&mut self, event: Event) -> Action {
        match event {
            Event::Start | Event::Erased => match self.replace_outdated() {
                Some(action) => action,
                None if self.is_resumed => self.send(None),
                None => self.apply_commands(),
            },
            Event::Draft(draft) => self.on_draft(draft),
            Event::DraftPending => self.on_draft_pending(),
            Event::Stored { checkpoint, ours } => self.on_stored(checkpoint, ours),
            Event::Refused(diagnosis) => self.on_refused(&diagnosis),
            Event::RanShort => self.on_ran_short(),
            Event::MayRetry(allowed) => self.on_may_retry(allowed),
        }
    }

    /// Whether starting may take more than a glance at the count.
    pub fn has_work(&self) -> bool {
        !self.policy.commands.is_empty()
            || self.policy.late_overflow.is_some()
            || self.exceeds_total_limit()
            || self.outdated.is_some()
            || self.has_foreign_thinking()
            || self.due().is_some()
    }

    /// Whether replies are judged at all. If not, there is no reason to hold one back.
    pub fn recovers(&self) -> bool {
        self.policy.enabled && !self.policy.observe && self.parsed.request.purpose != Purpose::Count
    }

    /// What is needed to learn from the reply to the request that was last sent.
    pub fn sent_request(&self) -> SentRequest {
        SentRequest {
            usage: Arc::clone(&self.usage),
            route: self.policy.route,
            projection: self.projection,
            budget: self.budget(),
            output_limit: self.output_limit(),
            truncates: self.policy.truncates,
            observations: self.recovery.observations,
            dropped: self.recalling.dropped,
            total_limit: self.recovery.total_limit.filter(|_| self.attempts > 1),
        }
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_deref()
    }

    /// The count of the request as it stands, without the margin.
    pub fn tokens(&self) -> u64 {
        self.projection.tokens
    }

    /// The count for each token of the estimate.
    pub(crate) fn ratio(&self) -> f64 {
        self.tokens() as f64 / self.projection.estimate().max(1) as f64
    }

    /// About what the request would have had without any checkpoint or recall.
    pub(crate) fn tokens_received(&self) -> u64 {
        (self.tokens() + self.checkpoint().map_or(0, |it| it.tokens_removed)).saturating_sub(self.recalls().tokens())
    }

    pub fn budget(&self) -> Option<Budget> {
        self.policy.window.map(|window| self.policy.budget(window))
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether the request goes out under a checkpoint that did not exist when it arrived.
    pub fn has_new_checkpoint(&self) -> bool {
        self.compacted() || self.was_outdated
    }

    /// The same, but for one that only replaces an outdated one, and frees no room.
    fn compacted(&self) -> bool {
        self.stored > 0
    }

    /// The line that the user has set and the size that a compaction would leave, if that line is not kept to.
    pub(crate) fn line_out_of_reach(&self) -> Option<(u64, u64)> {
        let least = self.least_size?;
        Some((self.budget()?.first_line(), least))
    }

    /// What has happened since the last call.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    fn send(&mut self, then: Option<SummaryRequest>) -> Action {
        self.heed_total_limit();
        self.pending = None;
        self.attempts += 1;
        Action::Send { body: self.body(), then }
    }

    /// The body to send, or `None` for the agent's own.
    pub(crate) fn body(&self) -> Option<Vec<Bytes>> {
        let (request, body) = (&self.parsed.request, self.outgoing.body(&self.parsed));
        let Some(limit) = self.output_limit().filter(|limit| Some(*limit) != request.frame.output_limit) else {
            return body;
        };
        let whole = body.as_ref().map_or_else(|| request.body.to_vec(), |pieces| pieces.concat());
        request.with_output_limit(&whole, limit).map(|lowered| vec![lowered.into()]).or(body)
    }

    fn output_limit(&self) -> Option<u64> {
        self.recovery.output_limit.or(self.parsed.request.frame.output_limit)
    }

    /// Goes on under `checkpoint`, with those recalls that outlast the change.
    fn apply(&mut self, checkpoint: Arc<Checkpoint>) {
        (self.outgoing, self.recalling.without) = (OutgoingHistory::of(&self.parsed, Some(&checkpoint)), None);
        self.put_recalls(self.recalling.recalls.under(Basis::of(Some(&checkpoint))));
        (self.projection, self.checkpoint) = (self.project_outgoing(), Some(checkpoint));
    }

    fn project_outgoing(&self) -> Projection {
        self.projected(self.outgoing.tally(&self.parsed))
    }

    fn projected(&self, tally: Tally) -> Projection {
        let plain = self.recalling.without.as_ref().unwrap_or(&self.outgoing);
        self.usage.project_as(self.policy.route, (&plain.items, &plain.prefixes), tally)
    }
}

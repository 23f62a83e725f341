//! One request's state machine: events in, the next action out.
//!
//! Every path through it is bounded: [`MAX_ATTEMPTS`] sends, and before each at most two checkpoints, each after
//! at most two summaries. The user's orders add one checkpoint each.

mod compaction;
mod glimpse;
mod note;
mod receipt;
mod recovery;
mod steering;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use crate::budget::{Budget, Settings, Window};
use crate::compact::{Checkpoint, Draft, Job, Reason, Steer, Style, Subject, View};
use crate::count::{Estimate, Meter, Preview, Projection, Route};
use crate::dialect::Purpose;
use crate::recover::Diagnosis;
use compaction::Goal;
pub use glimpse::{Fill, Glimpse, LargeResult};
pub use note::{Load, Note};
pub use receipt::{Lesson, Receipt};
use recovery::Recovery;

/// Upstream attempts for one request, not counting summaries.
pub const MAX_ATTEMPTS: u32 = 4;

/// What is known before the exchange begins.
#[derive(Clone, Debug)]
pub struct Terms {
    pub settings: Settings,
    pub window: Option<Window>,
    /// Compaction and recovery happen unasked.
    pub enabled: bool,
    /// Only report what would be done.
    pub observe: bool,
    pub style: Style,
    pub route: Route,
    /// The user asked for a compaction, with these instructions.
    pub demand: Option<String>,
    /// What the user wants done to this conversation, oldest first.
    pub orders: VecDeque<Steer>,
    /// The last reply in this conversation ran into the window.
    pub ran_short: bool,
    /// The largest request that this model accepted within the hour.
    pub largest_accepted: u64,
    /// The server drops history that does not fit, without saying so.
    pub truncates: bool,
}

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
    Summarize(Commission),
    Store(Checkpoint),
    /// Send this body, or the agent's own if there is none. Once it is accepted, start the job in the background.
    Send {
        body: Option<Vec<Bytes>>,
        then: Option<Commission>,
    },
    /// Ask the rate limiter for another attempt.
    AskToRetry,
    /// Give the agent the provider's last reply.
    Relay,
}

/// A summary job, and what to report of it.
pub struct Commission {
    pub job: Job,
    pub reason: Reason,
    pub load: Load,
}

#[derive(Clone)]
pub struct Exchange {
    subject: Arc<Subject>,
    meter: Arc<Meter>,
    terms: Terms,
    checkpoint: Option<Arc<Checkpoint>>,
    view: View,
    projection: Projection,
    /// The bytes of the items that the projection takes at their ceiling, because they are yet to be counted.
    uncounted: usize,
    goal: Option<Goal>,
    recovery: Recovery,
    attempts: u32,
    /// The demand came as an order, which unlike a header is not sent again with a retry.
    ordered: bool,
    /// Checkpoints that this request stored, or tried to.
    stored: u32,
    notes: Vec<Note>,
}

impl Exchange {
    /// Applies the checkpoint that was found, and counts the result.
    pub fn new(subject: Arc<Subject>, checkpoint: Option<Arc<Checkpoint>>, terms: Terms, meter: Arc<Meter>) -> Self {
        let view = View::of(&subject, checkpoint.as_deref());
        let estimate = subject.estimate(&view.items);
        Self::with(subject, checkpoint, terms, meter, view, &estimate)
    }

    /// The same without long work, or `None` if that is not to be had.
    ///
    /// If no count of the new items could reach a line, they are left for [`Self::count`], which may follow the first
    /// [`Action::Send`]. Otherwise they are counted here, if they have at most `new_bytes`.
    pub fn quickly(
        subject: &Arc<Subject>,
        checkpoint: Option<&Arc<Checkpoint>>,
        terms: &Terms,
        meter: &Arc<Meter>,
        new_bytes: usize,
    ) -> Option<Self> {
        let view = View::remembered(subject, checkpoint.map(|checkpoint| &**checkpoint))?;
        let Preview { ceiling, uncounted } = subject.preview(&view.items)?;
        let begin = |estimate: &Estimate| {
            Self::with(
                Arc::clone(subject),
                checkpoint.cloned(),
                terms.clone(),
                Arc::clone(meter),
                view.clone(),
                estimate,
            )
        };
        match ceiling.as_ref().map(begin).filter(|exchange| uncounted == 0 || !exchange.has_work()) {
            Some(exchange) => Some(Self { uncounted, ..exchange }),
            None => (uncounted <= new_bytes).then(|| begin(&subject.estimate(&view.items))),
        }
    }

    fn with(
        subject: Arc<Subject>,
        checkpoint: Option<Arc<Checkpoint>>,
        terms: Terms,
        meter: Arc<Meter>,
        view: View,
        estimate: &Estimate,
    ) -> Self {
        Self {
            projection: meter.project(terms.route, &view.items, estimate),
            uncounted: 0,
            subject,
            meter,
            terms,
            checkpoint,
            view,
            goal: None,
            recovery: Recovery::default(),
            attempts: 0,
            ordered: false,
            stored: 0,
            notes: Vec::new(),
        }
    }

    /// The bytes that [`Self::count`] has to tokenize.
    pub fn uncounted(&self) -> usize {
        self.uncounted
    }

    /// Counts what [`Self::quickly`] has left.
    pub fn count(&mut self) {
        if std::mem::take(&mut self.uncounted) > 0 {
            self.projection = self.project(&self.view);
        }
    }

    pub fn step(&mut self, event: Event) -> Action {
        match event {
            Event::Start => self.steer(),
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
        !self.terms.orders.is_empty() || self.task_changed() || self.due().is_some()
    }

    /// Whether replies are judged at all. If not, there is no reason to hold one back.
    pub fn recovers(&self) -> bool {
        self.terms.enabled && !self.terms.observe && self.subject.request.purpose != Purpose::Count
    }

    /// What is needed to learn from the reply to the request that was last sent.
    pub fn receipt(&self) -> Receipt {
        Receipt {
            meter: Arc::clone(&self.meter),
            route: self.terms.route,
            projection: self.projection,
            budget: self.budget(),
            output_limit: self.output_limit(),
            truncates: self.terms.truncates,
            lessons: self.recovery.lessons,
        }
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_deref()
    }

    /// The count of the request as it stands, without the margin.
    pub fn tokens(&self) -> u64 {
        self.projection.tokens
    }

    pub fn budget(&self) -> Option<Budget> {
        self.terms.window.map(|window| self.terms.settings.budget(window))
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether the request goes out under a checkpoint that did not exist when it arrived.
    pub fn compacted(&self) -> bool {
        self.stored > 0
    }

    /// What has happened since the last call.
    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes)
    }

    fn send(&mut self, then: Option<Commission>) -> Action {
        self.goal = None;
        self.attempts += 1;
        let request = &self.subject.request;
        let mut body = self.view.body(&self.subject);
        if let Some(limit) = self.output_limit().filter(|limit| Some(*limit) != request.frame.output_limit) {
            let whole = body.as_ref().map_or_else(|| request.body.to_vec(), |pieces| pieces.concat());
            body = request.with_output_limit(&whole, limit).map(|lowered| vec![lowered.into()]).or(body);
        }
        Action::Send { body, then }
    }

    fn output_limit(&self) -> Option<u64> {
        self.recovery.output_limit.or(self.subject.request.frame.output_limit)
    }

    fn project(&self, view: &View) -> Projection {
        self.meter.project(self.terms.route, &view.items, &self.subject.estimate(&view.items))
    }
}

//! What an exchange asks for, and what it is told in return.

use std::sync::Arc;

use super::body::OutgoingBody;
use super::decision::WindowUsage;
use super::recall::RecallSearch;
use crate::budget::Window;
use crate::compact::{Cap, Checkpoint, Draft, Reason, SummaryJob, TakenBack};
use crate::recall::Recalls;
use crate::recover::Diagnosis;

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
    /// Run the search, and store what it finds.
    Recall(Box<RecallSearch>),
    /// Send this. Once it is accepted, start the job in the background.
    ///
    /// One thing changes on the way out: `upstream/images.rs` expands the stubs that stand for a held history's images.
    Send {
        body: OutgoingBody,
        then: Option<SummaryRequest>,
    },
    /// Ask the rate limiter for another attempt.
    AskToRetry,
    /// Give the agent the provider's last reply.
    Relay,
    /// Send the agent's own bytes, and give it whatever comes of them. The `reason` is for the log.
    PassThrough {
        reason: &'static str,
    },
}

/// The outcome of the last action. The agent has seen nothing of a reply that an event tells of.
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
    /// The recalls that are stored for this request, which may be another writer's. `None` if the search was too slow.
    Recalled(Option<Recalls>),
    /// The provider answered with an error, which may name a cap.
    Refused {
        status: u16,
        diagnosis: Diagnosis,
        cap: Option<Cap>,
    },
    /// Nothing was sent, because the store no longer has an image that a stub stands for.
    ImageLost,
    /// The reply ran into the window.
    RanShort,
    /// The server has cut the request without saying so, and has turned out to have this smaller window.
    Truncated(Window),
    /// The server failed while it was still busy with a summary that had just given way to this request.
    Collided,
    /// After [`Action::AskToRetry`].
    MayRetry(bool),
}

/// A summary job, and what to report of it.
pub struct SummaryRequest {
    pub job: SummaryJob,
    pub reason: Reason,
    pub load: WindowUsage,
}

/// What has to go from the store, once a checkpoint without it is there.
#[derive(Clone, Copy, Debug)]
pub struct Erasure {
    pub taken_back: TakenBack,
    /// The new checkpoint takes the place of the one before it, and does not build on it.
    pub replaces_previous: bool,
}

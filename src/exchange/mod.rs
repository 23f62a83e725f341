//! One request's state machine: events in, the next action out. It alone decides which bytes are sent.
//!
//! Every path through it is bounded: [`MAX_ATTEMPTS`] sends, and before each one recall and at most two checkpoints,
//! each after at most two summaries. The user's commands add one checkpoint each, and so does text that is taken back.
//! Passing the request through ends it, and is one send more.

mod action;
mod body;
mod compaction;
mod decision;
mod economy;
mod held;
mod inputs;
mod lines;
mod machine;
mod recall;
mod recovery;
mod repairs;
mod request;
mod sent;
mod snapshot;

pub use action::{Action, Erasure, Event, SummaryRequest};
pub use body::OutgoingBody;
pub use decision::{Decision, WindowUsage};
pub(crate) use economy::{may_summarize_before_pause, summary_before_pause};
pub use held::HeldHistory;
pub(crate) use held::{Prefix, PreviousResponse};
pub use inputs::{ConversationState, ModelState, Pauses, Policy};
pub use machine::Exchange;
pub use recall::RecallSearch;
pub(crate) use recall::uses_index;
pub use recovery::MAX_ATTEMPTS;
pub use request::OutgoingRequest;
pub use sent::{Observation, SentRequest};
pub use snapshot::{LargeResult, Repeated, Snapshot, TokensByPart};

//! Having a model write a summary: what to ask for, which calls to make, and what to believe of the replies.

mod borrowed;
mod chunks;
mod excerpt;
mod job;
mod judge;
mod notes;
mod prompt;
mod quotes;
mod request;
mod schema;
mod sentences;
mod spec;
mod transcript;
mod writer;

pub(crate) use job::MIN_SUMMARY;
pub use job::{SummaryJob, SummaryOptions};
pub(crate) use judge::Rejection;
pub use request::SummaryModel;
pub(crate) use spec::{Capabilities, Speed};
pub use writer::{CallOutcome, NextCall, SummaryWriter};

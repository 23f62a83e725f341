//! Having a model write a summary: what to ask for, which calls to make, and what to believe of the replies.

mod brief;
mod call;
mod chunks;
mod job;
mod judge;
mod prompt;
mod quotes;
mod transcript;
mod writer;

pub(crate) use brief::{Abilities, Speed};
pub use call::SummaryModel;
pub(crate) use job::MIN_SUMMARY;
pub use job::{SummaryJob, SummaryOptions};
pub(crate) use judge::Rejection;
pub use writer::{CallOutcome, NextCall, SummaryWriter};

//! Which conversation a request belongs to, and all that this process remembers of each, in one entry.

mod entry;
mod identify;
mod journal;
mod last_request;
mod lineages;
mod misses;
mod pauses;
mod table;

pub(crate) use entry::{Conversation, Embedded};
pub(crate) use identify::{Claim, Identified, Identifier, NewPlace, UNSTABLE, conversations_of_user};
pub(crate) use journal::{Journal, Listed};
pub(crate) use last_request::LastRequest;
pub(crate) use pauses::{IdleRequest, Warming};
pub(crate) use table::Conversations;

//! A conversation as no provider in particular spells it: items, their identity, and where they may be cut.

mod call_id;
mod chain;
mod clock;
mod cut;
mod hash;
mod item;
mod json;
mod markers;
mod message;
mod pins;
mod resume;
mod sliding;
mod speakers;
mod stems;
mod text_calls;
mod traits;

pub use chain::Chain;
pub(crate) use chain::{ChainHeads, Reading};
pub use cut::{Cut, cuts};
pub(crate) use cut::{before_last_reply, call_of};
pub use hash::ChainHash;
pub(crate) use item::RECALL_TOOL;
pub use item::{Item, ItemInfo, Link, Size};
pub use json::{Json, Object, array, quote};
pub use markers::{Marker, Markers};
pub use message::{Call, Media, MediaKind, Message, Output, Part, Role};
pub(crate) use pins::{Pin, PinPattern, kept_blocks};
pub(crate) use resume::{Prefixes, Progress, Saved, fingerprint};
pub(crate) use sliding::{Overlap, Trace, tail_hash};
pub(crate) use speakers::Speakers;
pub(crate) use text_calls::text_calls;
pub(crate) use traits::{AgentMessage, Traits};

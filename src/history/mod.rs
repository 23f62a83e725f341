//! A conversation as no provider in particular spells it: items, their identity, and where they may be cut.

mod call_id;
mod chain;
mod cut;
mod hash;
mod item;
mod json;
mod markers;
mod message;

pub use crate::compat::history::*;
pub use chain::Chain;
pub(crate) use cut::before_last_reply;
pub use cut::{Cut, cuts};
pub use hash::ChainHash;
pub use item::{Item, ItemInfo, Link, Size};
pub use json::{Json, Object, array, quote};
pub use markers::{Marker, Markers};
pub use message::{Call, Media, MediaKind, Message, Output, Part, Role};

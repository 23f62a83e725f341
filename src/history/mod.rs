//! A conversation as no provider in particular spells it: items, their identity, and where they may be cut.

mod call_id;
mod chain;
mod cut;
mod item;
mod json;
mod markers;
mod message;

pub use chain::{Chain, Digest};
pub use cut::{Cut, cuts};
pub use item::{Facts, Item, Link, Size};
pub use json::{Json, Object, array, quote};
pub use markers::{Marker, Markers};
pub use message::{Call, Media, MediaKind, Message, Output, Part, Role};

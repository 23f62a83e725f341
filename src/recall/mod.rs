//! Recall: finds, in what a compaction removed, the passages that a query is about.
//!
//! The agent sends every original with every request. So the index holds no text, and can be rebuilt from any request.

mod index;
mod passages;
mod quoting;
mod ranking;
mod record;
mod spelled;
mod terms;
pub(crate) mod tool;

pub(crate) use index::{History, Segments};
pub(crate) use passages::{Passage, SourceKind};
pub(crate) use quoting::{Found, Frame, quote_best};
pub(crate) use ranking::{Demand, rank};
pub use record::{Basis, Place, Recall, Recalls};
pub(crate) use terms::Query;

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
mod vectors;

pub(crate) use index::{History, Segments};
pub(crate) use passages::{Passage, SourceKind};
pub(crate) use quoting::{Found, Frame, Quoting, quote_best, quote_range, texts_of};
pub(crate) use ranking::{Demand, Ranking};
pub use record::{Basis, Place, Recall, Recalls};
pub(crate) use terms::Query;
pub(crate) use vectors::{Meaning, Vector, Vectors};

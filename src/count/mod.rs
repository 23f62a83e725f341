//! How many tokens a request has: an estimate from its text, corrected by the usage that providers report.

mod counter;
mod estimate;
mod family;
mod media;
mod message;
mod priors;
mod profile;
mod rules;
mod settings;
mod tokenizer;
mod tools;
mod typescript;
mod usage;

pub use counter::Counter;
pub use estimate::Estimate;
pub use profile::Profile;
pub use tokenizer::Encoding;
pub(crate) use usage::Anchors;
pub use usage::{Calibration, Projection, UsageTracker};

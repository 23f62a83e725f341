//! How many tokens a request has: an estimate from its text, corrected by the usage that providers report.

mod counter;
mod media;
mod meter;
mod profile;
mod tokenizer;

pub use counter::{Counter, Estimate};
pub use meter::{Calibration, Meter, Projection, Route};
pub use profile::Profile;
pub use tokenizer::Encoding;

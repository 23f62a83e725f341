//! How many tokens a request has: an estimate from its text, corrected by the usage that providers report.

mod counter;
mod family;
mod media;
mod message;
mod meter;
mod priors;
mod profile;
mod settings;
mod tokenizer;
mod tools;
mod typescript;

pub use counter::{Counter, Estimate, Preview};
pub use meter::{Calibration, Meter, Projection, Route};
pub use profile::Profile;
pub use tokenizer::Encoding;

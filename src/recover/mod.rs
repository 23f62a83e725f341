//! What a provider's error means.

mod classifier;
mod numbers;
mod pattern;
mod report;
mod rules;
mod wording;

pub use classifier::{Class, Classifier, Diagnosis, Fault};
pub use wording::{Wording, WordingError};

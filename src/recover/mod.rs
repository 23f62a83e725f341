//! What a provider's error means, and what may be done about it.

mod caps;
mod classifier;
mod diagnosis;
mod gate;
mod numbers;
mod pattern;
mod report;
mod rules;
mod wording;

pub use classifier::Classifier;
pub use diagnosis::{Class, Diagnosis, Fault};
pub use gate::{Evidence, Ground, Remedy};
pub use wording::{Wording, WordingError};

//! A request's estimate.

use crate::history::Size;

/// A request's tokens by part, before calibration.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The system prompt where it is a field of its own, and the framing of the request.
    pub system: u64,
    /// Tool definitions and the output schema, with the instructions that the provider adds for them.
    pub tools: u64,
    /// Each item, with zeros for what the provider ignores.
    pub items: Vec<Size>,
}

impl Estimate {
    pub fn total(&self) -> u64 {
        self.system + self.tools + self.items.iter().map(Size::total).sum::<u64>()
    }
}

//! What a provider's error was found to mean.

use std::fmt;

use serde::Serialize;

/// What an error says. The numbers are the provider's claims, and may be wrong.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnosis {
    /// The kind of error.
    pub class: Class,
    /// The stated limit in tokens. Only for `Overflow` and `OutputBudget`.
    pub limit: Option<u64>,
    /// The stated size of the input. Only for `Overflow` and `OutputBudget`.
    pub input_tokens: Option<u64>,
    /// Whether the provider stopped counting early, so that the input may be far larger.
    pub input_is_lower_bound: bool,
    /// For `Other`: what is wrong with the history, if that is the complaint.
    pub fault: Option<Fault>,
}

impl Diagnosis {
    /// For an overflow that no error has stated.
    pub(crate) fn overflow(limit: Option<u64>) -> Self {
        Self { class: Class::Overflow, limit, input_tokens: None, input_is_lower_bound: false, fault: None }
    }
}

/// The kind of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// The input does not fit the window.
    Overflow,
    /// The input fits, but not together with the requested output.
    OutputBudget,
    /// The body has too many bytes.
    TooLarge,
    /// Too much was sent lately.
    RateLimit,
    /// Anything else.
    Other,
}

impl Class {
    /// Every class.
    pub const ALL: [Self; 5] = [Self::Overflow, Self::OutputBudget, Self::TooLarge, Self::RateLimit, Self::Other];

    /// The name used in config and events.
    pub fn name(self) -> &'static str {
        match self {
            Self::Overflow => "overflow",
            Self::OutputBudget => "output_budget",
            Self::TooLarge => "too_large",
            Self::RateLimit => "rate_limit",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A provider's objection to a history, which a different rewrite might meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// It refuses a thinking block or thought signature.
    Signature,
    /// It refuses the shape: the pairing of calls and results, the order of roles, reasoning groups or empty blocks.
    Structure,
}

//! From an error reply to its class and numbers.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::numbers::Numbers;
use super::report::Report;
use super::rules;
use super::wording::{BUILT_IN, Wording};

/// Classifies errors by the user's wordings, then the built-in ones, then general rules. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Classifier {
    extra: Arc<[Wording]>,
    skip_built_in: bool,
}

impl Classifier {
    /// A classifier that tries these wordings, in order, before anything else.
    pub fn with_wordings(wordings: Vec<Wording>) -> Self {
        Self { extra: wordings.into(), skip_built_in: false }
    }

    /// A classifier with no wordings at all, which shows how the rules would fare on a new provider.
    pub fn general_rules_only() -> Self {
        Self { extra: Arc::default(), skip_built_in: true }
    }

    /// Classifies an HTTP error body, or the data of one error event from a stream (with status 200).
    pub fn classify(&self, status: u16, body: &[u8]) -> Diagnosis {
        let report = Report::read(body);
        let text = report.normalized();
        let status = if status < 400 { report.status.unwrap_or(status) } else { status };
        let numbers = report.numbers.or(Numbers::read(&text));

        let first_of = |wordings: &[Wording]| wordings.iter().find_map(|wording| wording.read(&report.text));
        let (class, captured) = first_of(&self.extra)
            .or_else(|| rules::is_rate_limit(status, &text).then(|| (Class::RateLimit, Numbers::default())))
            .or_else(|| if self.skip_built_in { None } else { first_of(&BUILT_IN) })
            .unwrap_or_else(|| (rules::class(status, &text, &numbers), Numbers::default()));

        let numbers = match class {
            Class::Overflow | Class::OutputBudget => captured.or(numbers),
            Class::TooLarge | Class::RateLimit | Class::Other => Numbers::default(),
        };
        let input_overflows = numbers.limit.zip(numbers.input).is_some_and(|(limit, input)| input >= limit);
        Diagnosis {
            // One wording often covers both cases, so the arithmetic has the last word.
            class: match class {
                Class::Overflow if numbers.blame_output() => Class::OutputBudget,
                Class::OutputBudget if input_overflows => Class::Overflow,
                class => class,
            },
            limit: numbers.limit,
            input_tokens: numbers.input,
            input_is_lower_bound: numbers.input_is_lower_bound,
            fault: if class == Class::Other { rules::fault(status, &text) } else { None },
        }
    }
}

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

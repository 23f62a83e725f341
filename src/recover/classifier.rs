//! From an error reply to its class and numbers.

use std::sync::Arc;

use super::diagnosis::{Class, Diagnosis};
use super::numbers::Numbers;
use super::report::Report;
use super::wording::{BUILT_IN, Wording};
use super::{caps, rules};
use crate::compact::Cap;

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

    /// The cap that an error names, if it is about one. A shorter history may or may not meet it.
    pub(crate) fn cap(&self, status: u16, body: &[u8]) -> Option<Cap> {
        let report = Report::read(body);
        let (text, status) = (report.normalized(), if status < 400 { report.status.unwrap_or(status) } else { status });
        caps::cap(&text).filter(|_| !matches!(status, 401..=403) && !rules::is_rate_limit(status, &text))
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

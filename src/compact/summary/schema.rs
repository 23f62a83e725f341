//! The forms in which a JSON schema limits what a model may answer, and code makes the summary from that.

use std::ops::Range;

use serde_json::json;

use super::notes::Notes;
use super::quotes::Quotes;
use super::spec::{Form, SummarySpec};
use crate::compact::request::ParsedRequest;
use crate::text::TokenBudget;

pub(super) enum Schema {
    Quotes(Quotes),
    Notes(Notes),
}

impl Schema {
    /// For these items. `None` if the form is prose, or there is nothing to quote.
    pub fn new(spec: SummarySpec, parsed: &ParsedRequest, items: Range<usize>) -> Option<Self> {
        match spec.form {
            Form::Quotes => Quotes::new(parsed, items, spec.lines()).map(Self::Quotes),
            Form::Notes => Some(Self::Notes(Notes::new(parsed, items, spec))),
            Form::Sections | Form::List => None,
        }
    }

    pub fn json(&self) -> String {
        let properties = match self {
            Self::Quotes(quotes) => quotes.properties(),
            Self::Notes(notes) => notes.properties(),
        };
        let required: Vec<&String> = properties.keys().collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
            .to_string()
    }

    /// The `previous` summary with what `answer` truly tells of the items that were `read`. `None` if that is nothing.
    pub fn summary(&self, answer: &str, read: Range<usize>, previous: &str, room: TokenBudget<'_>) -> Option<String> {
        let summary = match self {
            Self::Quotes(quotes) => quotes.summary(answer, previous, room),
            Self::Notes(notes) => notes.summary(answer, read, previous, room),
        };
        summary.filter(|summary| !summary.is_empty())
    }
}

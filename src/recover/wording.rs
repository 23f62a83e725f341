//! Particular wordings: the user's own, and the few that the general rules would misread.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use super::Class;
use super::numbers::Numbers;

/// A pattern that gives an error its class.
#[derive(Clone, Debug)]
pub struct Wording {
    class: Class,
    regex: Regex,
}

impl Wording {
    /// Compiles a case-insensitive pattern, to be sought in an error's messages and codes. The named groups `limit`,
    /// `input` and `output` capture token counts.
    pub fn new(class: Class, pattern: &str) -> Result<Self, WordingError> {
        let regex = RegexBuilder::new(pattern).case_insensitive(true).multi_line(true).build()?;
        if let Some(name) = regex.capture_names().flatten().find(|name| !["limit", "input", "output"].contains(name)) {
            return Err(WordingError::UnknownGroup(name.to_owned()));
        }
        if regex.is_match("") {
            return Err(WordingError::MatchesEverything);
        }
        Ok(Self { class, regex })
    }

    pub(super) fn read(&self, text: &str) -> Option<(Class, Numbers)> {
        Some((self.class, Numbers::from_groups(&self.regex.captures(text)?)))
    }
}

/// Why a pattern cannot be a [`Wording`].
#[derive(Debug, thiserror::Error)]
pub enum WordingError {
    /// It is no regular expression.
    #[error(transparent)]
    Syntax(#[from] regex::Error),
    /// It names a group that nothing reads.
    #[error("unknown group `{0}`")]
    UnknownGroup(String),
    /// It matches empty text.
    #[error("the pattern matches empty text, and so every error")]
    MatchesEverything,
}

pub(super) static BUILT_IN: LazyLock<Vec<Wording>> =
    LazyLock::new(|| TABLE.iter().filter_map(|&(class, pattern)| Wording::new(class, pattern).ok()).collect());

const TABLE: &[(Class, &str)] = &[
    // llama.cpp: other slots filled the shared cache, and this request may well fit.
    (Class::Other, r"^Context size has been exceeded\.$"),
    // vLLM: the default output limit is the window minus the input. Clients send -1 themselves, for "no limit".
    (Class::Overflow, r"max_tokens must be at least 1, got -(?:[2-9]|[0-9]{2,})"),
    // llama.cpp, before it had an error type for overflow.
    (Class::Overflow, "input is too large to process|context shift is disabled"),
    // Bedrock
    (Class::Overflow, "too many total text bytes"),
];

#[cfg(test)]
mod tests {
    #[test]
    fn every_built_in_wording_compiles() {
        assert_eq!(super::BUILT_IN.len(), super::TABLE.len());
    }
}

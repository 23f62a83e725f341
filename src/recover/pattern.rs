//! Built-in regular expressions, compiled on first use.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};

/// A regular expression in which a line break, with the indentation after it, is only layout.
pub(super) struct Pattern {
    source: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub(super) const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    /// `None` for an invalid pattern, which fails any test that reaches it but never a request.
    pub(super) fn regex(&self) -> Option<&Regex> {
        let compile = || {
            // ASCII classes compile far faster, and let a word end where Chinese text begins.
            let source: String = self.source.lines().map(str::trim_start).collect();
            let regex = RegexBuilder::new(&source.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]")).build();
            debug_assert!(regex.is_ok(), "{regex:?}");
            regex.ok()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }

    pub(super) fn replace(&self, text: &str, with: &str) -> String {
        self.regex().map_or_else(|| text.to_owned(), |regex| regex.replace_all(text, with).into_owned())
    }
}

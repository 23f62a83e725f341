//! The patterns that an error's text is held against.

use regex::Regex;

/// A pattern in which a line break, with the indentation after it, is only layout.
macro_rules! error_pattern {
    ($source:expr $(,)?) => {
        $crate::text::Pattern::new(|| $crate::recover::pattern::compile($source))
    };
}
pub(super) use error_pattern;

/// ASCII classes compile far faster, and let a word end where Chinese text begins.
pub(super) fn compile(source: &str) -> Result<Regex, regex::Error> {
    let source: String = source.lines().map(str::trim_start).collect();
    Regex::new(&source.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]"))
}

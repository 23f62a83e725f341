//! Mistakes in a config file, and how they are shown.

use std::fmt;
use std::path::{Path, PathBuf};

/// Everything that is wrong with a config file, in the order of its lines.
#[derive(Clone, Debug)]
pub struct Problems {
    file: Option<PathBuf>,
    problems: Vec<Problem>,
}

impl Problems {
    pub(super) fn new(mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.line);
        Self { file: None, problems }
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }

    /// Each problem. There is at least one.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Problem> {
        self.problems.iter()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.as_deref().unwrap_or(Path::new("config")).display();
        for (index, Problem { line, message, hint }) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { "\n" };
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            write!(f, "{separator}{file}{line}: {message}\n  hint: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}

/// One thing that is wrong. It never quotes a line or a URL, since either may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The line, counted from 1, unless the whole file is at fault.
    pub line: Option<usize>,
    pub message: String,
    pub hint: String,
}

impl Problem {
    /// One that does not know its line yet.
    pub(super) fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { line: None, message: message.into(), hint: hint.into() }
    }
}

/// A hint for a word that is none of `known`: the nearest of them, or else the list.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score >= 0.84 => format!("did you mean `{name}`?"),
        _ => format!("expected one of: {}", known.join(", ")),
    }
}

//! What a result holds, as far as it takes to tell an agent's housekeeping from a change that takes text back.

use xxhash_rust::xxh3::Xxh3;

use super::{ChainHash, Markers, Output};

/// What agents put in place of a whole result to save room: Claude Code and OpenCode, Gemini CLI, and Codex.
const PLACEHOLDERS: [&str; 3] = [
    "[Old tool result content cleared]",
    "<tool_output_masked>",
    "Output exceeded the available model context and was truncated",
];
/// Gemini CLI keeps the first 2 KiB of an old result, and adds this.
const SHORTENED: &str = "... [Tool output collapsed from previous turn: ";
/// A shortened result is known by so many of its first bytes.
const START_BYTES: usize = 1_024;

/// Whether the agent has put a placeholder in place of a result.
pub(crate) fn is_cleared(result: &str) -> bool {
    PLACEHOLDERS.iter().any(|placeholder| result.starts_with(placeholder))
}

/// The hashes are stored, so how they are made is a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Whole { all: u32, start: u32 },
    Shortened { start: u32 },
    Cleared,
}

impl Content {
    pub fn of_result(output: &Output<'_>, markers: &Markers) -> Self {
        let text = markers.own(&output.text);
        if is_cleared(&text) {
            return Self::Cleared;
        }
        let (first, rest) = text.as_bytes().split_at(text.len().min(START_BYTES));
        let mut hasher = Xxh3::with_seed(output.failed.into());
        hasher.update(first);
        let start = hasher.digest() as u32;
        if memchr::memmem::find(rest, SHORTENED.as_bytes()).is_some() {
            return Self::Shortened { start };
        }
        hasher.update(rest);
        output.media.iter().for_each(|media| hasher.update(media.source.as_bytes()));
        Self::Whole { all: hasher.digest() as u32, start }
    }

    /// A message has no identity once its agent has dropped its words.
    pub fn of_message(identity: Option<ChainHash>) -> Self {
        identity.map_or(Self::Cleared, |identity| Self::Whole { all: identity.number() as u32, start: 0 })
    }
}

//! The blocks that agents inject into user messages and tool results.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem::Finder;

use super::pins::PinPattern;

/// How one kind of injected block begins and ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Counts only at the start of a line, so that a user can mention it in a sentence.
    pub start: String,
    /// Without an end, the block runs to the end of the text.
    pub end: Option<String>,
}

/// All known markers. Where two match at one place, the earlier in the list wins.
#[derive(Clone, Debug)]
pub struct Markers {
    blocks: Vec<(Marker, Finder<'static>)>,
    /// The configured patterns of messages that are pinned.
    pub(super) pins: Vec<PinPattern>,
}

const SESSION_CONTEXT: &str = "<session_context>";

const BUILT_IN: [(&str, Option<&str>); 7] = [
    // Claude Code and OpenCode
    ("<system-reminder>", Some("</system-reminder>")),
    // Codex
    ("# AGENTS.md instructions", Some("</INSTRUCTIONS>")),
    ("<environment_context>", Some("</environment_context>")),
    ("<user_instructions>", Some("</user_instructions>")),
    // Gemini CLI
    (SESSION_CONTEXT, Some("</session_context>")),
    ("--- Newly Discovered Project Context ---", Some("--- End Project Context ---")),
    ("--- Newly Discovered Project Context ---", None),
];

/// Whether `text` is a block that its agent may regenerate together with the rest of its message.
///
/// Gemini CLI does that when it resumes a long conversation, and so loses the task that stood beside the block.
pub(super) fn takes_its_message_along(text: &str) -> bool {
    text.starts_with(SESSION_CONTEXT)
}

impl Default for Markers {
    fn default() -> Self {
        Self::with([])
    }
}

impl Markers {
    /// The built-in markers and these.
    pub fn with(extra: impl IntoIterator<Item = Marker>) -> Self {
        let built_in = BUILT_IN.map(|(start, end)| Marker { start: start.into(), end: end.map(Into::into) });
        let all = built_in.into_iter().chain(extra).filter(|marker| !marker.start.is_empty());
        let blocks = all.map(|marker| (marker.clone(), Finder::new(&marker.start).into_owned())).collect();
        Self { blocks, pins: Vec::new() }
    }

    pub(crate) fn pinning(self, pins: Vec<PinPattern>) -> Self {
        Self { pins, ..self }
    }

    /// The injected blocks of `text`, markers included.
    pub fn injected<'t>(&self, text: &'t str) -> Vec<&'t str> {
        self.spans(text).into_iter().filter_map(|span| text.get(span)).collect()
    }

    /// What is left of `text` without injected blocks and the white space around them.
    pub fn own<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let spans = self.spans(text);
        if spans.is_empty() {
            return Cow::Borrowed(text.trim());
        }
        let starts = std::iter::once(0).chain(spans.iter().map(|span| span.end));
        let ends = spans.iter().map(|span| span.start).chain([text.len()]);
        let pieces = starts.zip(ends).filter_map(|(start, end)| text.get(start..end)).map(str::trim);
        Cow::Owned(pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n"))
    }

    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> =
            self.blocks.iter().flat_map(|(marker, starts)| marker.spans(starts, text)).collect();
        found.sort_by_key(|span| span.start);
        let mut covered = 0;
        found.retain(|span| {
            let outside = span.start >= covered;
            if outside {
                covered = span.end;
            }
            outside
        });
        found
    }
}

impl Marker {
    fn spans(&self, starts: &Finder<'_>, text: &str) -> Vec<Range<usize>> {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for start in starts.find_iter(text.as_bytes()) {
            let covered = spans.last().map_or(0, |span| span.end);
            let Some(before) = text.get(covered..start).map(|gap| gap.trim_end_matches([' ', '\t'])) else { continue };
            if !before.is_empty() && !before.ends_with('\n') {
                continue;
            }
            let inside = start + self.start.len();
            let end = match &self.end {
                None => Some(text.len()),
                Some(end) => text.get(inside..).and_then(|rest| rest.find(end)).map(|at| inside + at + end.len()),
            };
            let Some(end) = end else { break };
            spans.push(start..end);
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn injected_blocks_are_told_from_the_users_words() {
        let text = "<system-reminder>a</system-reminder><system-reminder>b</system-reminder>\n\nFix it.\n";
        assert_eq!(Markers::default().own(text), "Fix it.");
        assert_eq!(Markers::default().injected(text).len(), 2);
    }

    #[test]
    fn a_marker_in_a_sentence_or_without_its_end_is_the_users_text() {
        for text in ["What does <system-reminder>x</system-reminder> mean?", "<system-reminder> is a tag"] {
            assert_eq!(Markers::default().own(text), text);
        }
    }

    #[test]
    fn a_block_without_an_end_marker_runs_to_the_end() {
        assert_eq!(Markers::default().own("output\n--- Newly Discovered Project Context ---\nrule"), "output");
    }
}

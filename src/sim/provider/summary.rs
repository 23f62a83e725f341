//! What the provider answers to summary calls.

use std::collections::BTreeSet;

use crate::sim::count_text;

/// The answer to a summary call that is valid and fits.
#[derive(Clone, Debug, Default)]
pub enum Summary {
    /// Six sections that name nothing from the conversation, marked `(summary 1)`, `(summary 2)` and so on by the
    /// order of accepted summary calls. About 600 tokens, and at most a sixteenth of the window or three quarters
    /// of the output limit, down to some 50 tokens.
    #[default]
    Standard,
    /// This text.
    Text(String),
    /// A short summary that repeats every word with this beginning which the call holds.
    Repeating(&'static str),
    /// An error with this status.
    Error(u16),
    /// No reply, not even headers.
    Hang,
    /// A normal end with no text.
    Empty,
    /// The start of the standard summary, then a length stop.
    CutOff,
    /// A sentence and a tool call.
    ToolCall,
    Refusal,
}

/// The most tokens that a summary may have, given the window and the call's output limit.
pub(super) fn budget(window: u64, max_output: Option<u64>) -> u64 {
    let (used, of) = OUTPUT_LIMIT_SHARE;
    (window / WINDOW_DIVISOR).min(max_output.map_or(u64::MAX, |max| max / of * used))
}

/// The standard summary, filled evenly while it stays within `budget` tokens.
pub(super) fn standard(number: u64, budget: u64) -> String {
    let write = |lines: usize| {
        let mut text = String::new();
        for (index, (heading, filler)) in SECTIONS.iter().enumerate() {
            text += &format!("## {heading}\n");
            text += &if index == 0 { format!("Carry on (summary {number}).\n") } else { "As before.\n".into() };
            text += &format!("- {filler}\n").repeat((lines + SECTIONS.len() - 1 - index) / SECTIONS.len());
        }
        text.trim_end().to_owned()
    };
    let fitting = (1..).map(write).take_while(|text| count_text(text) <= budget.min(TOKENS)).last();
    fitting.unwrap_or_else(|| write(0))
}

/// The answer of [`Summary::Repeating`] to a call with this text.
pub(super) fn repeating(number: u64, call: &str, beginning: &str) -> String {
    let word_at = |(at, _)| call[at..].split(|c: char| !c.is_ascii_alphanumeric()).next();
    let words: BTreeSet<&str> = call.match_indices(beginning).filter_map(word_at).collect();
    format!("{}\n- Worth remembering: {}.", standard(number, REPEATING_TOKENS), Vec::from_iter(words).join(", "))
}

/// Enough for a line under most headings.
const REPEATING_TOKENS: u64 = 120;
/// The usual length: a few lines under each heading.
const TOKENS: u64 = 600;
/// A summary takes at most a sixteenth of the window, so that it frees room even in the tiny windows of tests.
const WINDOW_DIVISOR: u64 = 16;
/// A summary ends well before the output limit, as that of a model which follows its instructions does.
const OUTPUT_LIMIT_SHARE: (u64, u64) = (3, 4);
const SECTIONS: [(&str, &str); 6] = [
    ("Goal", "The user wants the work that was asked for to be brought to an end."),
    ("Constraints & Preferences", "What the user has said about how to go about it still holds."),
    ("Progress", "Several steps are done, one is under way, and none is blocked."),
    ("Key Decisions", "The approach that was chosen earlier was kept, as it has worked so far."),
    ("Next Steps", "Go on from the most recent step, and look over the outcome."),
    ("Critical Context", "Nothing else is known that would alter what should happen next."),
];

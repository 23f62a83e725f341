//! A range of the history as labelled text. It holds nothing that identity leaves out, apart from tool results.

use std::ops::Range;

use super::text::{Pattern, defuse, first_characters, pattern};
use super::{Omission, Subject};
use crate::history::{Message, Part, Role};

const RESULT_CHARACTERS: usize = 2_000;
const ARGUMENT_CHARACTERS: usize = 4_000;

/// One item of the transcript, or a piece of a long one.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) index: usize,
    pub(super) text: String,
}

pub(super) fn entries(subject: &Subject, range: Range<usize>, omitted: &[Omission]) -> Vec<Entry> {
    let entries = subject.messages(range, omitted).map(|(index, m)| Entry { index, text: text(subject, &m) });
    entries.filter(|entry| !entry.text.is_empty()).collect()
}

fn text(subject: &Subject, message: &Message<'_>) -> String {
    let mut lines = Vec::new();
    for output in message.outputs() {
        let media: String = output.media.iter().map(|media| media.kind.placeholder()).collect();
        let text = shortened(&subject.markers().own(&output.text), RESULT_CHARACTERS);
        lines.push(format!("[Tool result]: {text}{media}"));
    }
    let (label, mut words) = match message.role {
        Role::System => return String::new(),
        Role::Assistant => ("Assistant", message.texts().collect::<Vec<_>>().join("\n")),
        Role::User | Role::Tool => ("User", subject.users_words(message)),
    };
    for part in &message.parts {
        match part {
            Part::Media(media) => words.push_str(media.kind.placeholder()),
            Part::Other(json) => words.push_str(&shortened(&json.canonical(), RESULT_CHARACTERS)),
            _ => {}
        }
    }
    if !words.trim().is_empty() {
        lines.push(format!("[{label}]: {}", inert(&words)));
    }
    let calls: Vec<String> = message
        .calls()
        .map(|call| format!("{}({})", call.name, shortened(&call.arguments, ARGUMENT_CHARACTERS)))
        .collect();
    if !calls.is_empty() {
        lines.push(format!("[Assistant tool calls]: {}", calls.join("; ")));
    }
    lines.join("\n")
}

fn shortened(text: &str, characters: usize) -> String {
    let (start, cut) = first_characters(text, characters);
    inert(start) + if cut { " [... truncated]" } else { "" }
}

/// Keeps text from posing as another speaker.
fn inert(text: &str) -> String {
    static LABEL: Pattern = pattern!(r"(?i)\[((?:User|Assistant|Assistant tool calls|Tool result))\]:");
    LABEL.replace(&defuse(text), "($1):").into_owned()
}

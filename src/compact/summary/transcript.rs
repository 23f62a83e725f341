//! A range of the history as labelled text. It holds nothing that identity leaves out, apart from tool results.

use std::ops::Range;

use super::excerpt::Excerpts;
use crate::compact::checkpoint::Omission;
use crate::compact::ledger::speaker;
use crate::compact::request::{ParsedRequest, Words};
use crate::history::{Item, Message, Note, Part, Role, models_words};
use crate::text::{Pattern, defuse, first_characters, pattern, without_blobs};

/// A block that no dialect knows is shown up to this length.
const UNKNOWN_CHARACTERS: usize = 2_000;
/// A reply is held against so many bytes of its source: the first message, and the newest.
const MAX_SOURCE: usize = 2 << 20;

/// The label before each entry.
static SPEAKER: Pattern =
    pattern!(r"(?i)\[((?:User(?: [^\]\n]{1,80})?|Assistant(?: [^\]\n]{1,80})?|Agent program|Tool result))\]:");

/// What a reply is held against, to see whether it is a summary.
#[derive(Default)]
pub(super) struct Source {
    pub(super) text: String,
    /// The part that the user and the assistant said, newest first.
    pub(super) speech: String,
}

impl Source {
    pub(super) fn of(parsed: &ParsedRequest, items: &[Item]) -> Self {
        let mut source = Self::default();
        let mut steps = items.iter().filter(|item| item.facts.is_step());
        // The first message may hold a checkpoint, which is in English whatever the conversation's language.
        if let Some(first) = steps.next() {
            source.add(&parsed.request.message(first));
        }
        for message in steps.rev().map(|item| parsed.request.message(item)) {
            source.add(&message);
            source.speech.extend(message.texts().flat_map(|text| [text, "\n"]));
            if source.text.len() >= MAX_SOURCE {
                break;
            }
        }
        if source.speech.trim().is_empty() {
            source.speech.clone_from(&source.text);
        }
        source
    }

    fn add(&mut self, message: &Message<'_>) {
        // A line break in a call's arguments is escaped, and would run into the word after it.
        let calls = message.calls().map(|call| format!("{} {}\n", call.name, call.arguments.replace(r"\n", " ")));
        self.text.extend(calls);
        let texts = message.texts().chain(message.outputs().map(|output| &*output.text));
        self.text.extend(texts.flat_map(|text| [text, "\n"]));
    }
}

/// One item of the transcript, or a piece of a long one.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) index: usize,
    pub(super) text: String,
}

/// Results and arguments are whole up to `bytes`.
pub(super) fn entries(parsed: &ParsedRequest, range: Range<usize>, omitted: &[Omission], bytes: usize) -> Vec<Entry> {
    let (speakers, excerpts) = (parsed.speakers(), Excerpts::new(parsed, range.start, bytes));
    let entries = parsed.messages(range, omitted).map(|(index, message)| {
        let excerpt = |text: &str| inert(&excerpts.of(&without_blobs(text), index));
        let text = match speakers.is_output(index) {
            _ if let Some(said) = parsed.agents_words(index) => format!("[Agent program]: {}", inert(&said)),
            true => format!("[Tool result]: {}", excerpt(&parsed.output_in(&message))),
            false if parsed.request.items.get(index).is_some_and(|item| !item.facts.is_step()) => String::new(),
            false => text(parsed, index, &message, &excerpt),
        };
        Entry { index, text }
    });
    entries.filter(|entry| !entry.text.is_empty()).collect()
}

fn text(parsed: &ParsedRequest, index: usize, message: &Message<'_>, excerpt: &dyn Fn(&str) -> String) -> String {
    let mut lines = Vec::new();
    for output in message.outputs() {
        let media: String = output.media.iter().map(|media| media.kind.placeholder()).collect();
        lines.push(format!("[Tool result]: {}{media}", excerpt(&parsed.markers().own(&output.text))));
    }
    let Words { persons, programs } = parsed.words(index, message);
    let notes = programs.iter().filter(|(note, _)| *note != Note::Status);
    lines.extend(notes.map(|(_, text)| format!("[Agent program]: {}", excerpt(text))));
    let (role, mut words) = match message.role {
        Role::System => return String::new(),
        Role::Assistant => ("Assistant", models_words(message)),
        Role::User | Role::Tool => ("User", persons),
    };
    for part in &message.parts {
        match part {
            Part::Media(media) => words.push_str(media.kind.placeholder()),
            Part::Other(json) => {
                words.push_str(&shortened(&parsed.secrets.mask(&json.canonical()), UNKNOWN_CHARACTERS))
            }
            _ => {}
        }
    }
    if !words.trim().is_empty() {
        let label = format!("{role} {}", speaker(message));
        lines.push(format!("[{}]: {}", label.trim_end(), inert(&without_blobs(&words))));
    }
    let calls: Vec<String> =
        message.calls().map(|call| format!("{}({})", call.name, excerpt(&call.arguments))).collect();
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
    SPEAKER.replace(&defuse(text), "($1):").into_owned()
}

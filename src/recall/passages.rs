//! A message as the passages that can be recalled. They hold only what identity covers: no thinking, no system item
//! and no injected block.

use std::borrow::Cow;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::spelled::Spelled;
use crate::history::{Json, Markers, Message, Part, Role};
use crate::text::is_blob;

/// What someone said is one passage up to this length, so that a usual message of a chat comes back whole.
const WHOLE_BYTES: usize = 600;
/// Any other text is divided into passages of at most this length, and at least a quarter of it.
const PIECE_BYTES: usize = 420;
const MIN_PIECE_BYTES: usize = PIECE_BYTES / 4;
/// Each record of a JSON list is a fact of its own, so a passage ends with the first.
const RECORD_ENDS: [&str; 4] = ["}, {", "},{", "}], ", "}],"];
/// Else it is as long as may be, and ends with the best of these: a paragraph, a line, a sentence, a clause or a word.
const BREAKS: [&str; 9] = ["\n\n", "\n", ". ", "。", "? ", "! ", ", ", "，", " "];

/// One text of a message.
pub(super) struct Source<'a> {
    pub kind: SourceKind,
    pub text: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SourceKind {
    Words,
    /// The message's call or result with this number, from zero.
    Call(u16),
    Result(u16),
}

/// Where a passage lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Passage {
    pub step: u32,
    /// Which of the message's [`sources`].
    pub(super) source: u16,
    pub kind: SourceKind,
    pub(super) start: u32,
    pub(super) bytes: u16,
    pub(super) tokens: u16,
    /// How many terms it has.
    pub(super) length: u16,
    /// Of its text.
    pub(super) hash: u32,
    /// Where its item spells it, if it does so in one piece.
    pub(super) spelled: Option<Spelled>,
    /// It is in the user's role, and may give a lasting order, or change what was said before.
    pub(super) orders: bool,
    pub(super) revises: bool,
}

impl Passage {
    pub(super) fn hash_of(text: &str) -> u32 {
        xxh3_64(text.as_bytes()) as u32
    }

    /// One for all of `pieces`, which follow each other.
    pub(super) fn joined(pieces: &[&Self]) -> Option<Self> {
        pieces.iter().skip(1).try_fold(**pieces.first()?, |all, piece| {
            let (bytes, tokens) = (all.bytes.checked_add(piece.bytes)?, all.tokens.checked_add(piece.tokens)?);
            Some(Self { bytes, tokens, hash: all.hash.rotate_left(1) ^ piece.hash, spelled: None, ..all })
        })
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.bytes)
    }
}

pub(super) fn sources<'a>(message: &'a Message<'a>, markers: &Markers) -> Vec<Source<'a>> {
    let (mut calls, mut results) = (0..=u16::MAX, 0..=u16::MAX);
    let source = |part: &'a Part<'a>| {
        let (kind, text) = match part {
            Part::Text(text) if message.role == Role::Assistant => (SourceKind::Words, text.trim().into()),
            Part::Text(text) => (SourceKind::Words, markers.own(text)),
            Part::Other(json) if message.role == Role::User => (SourceKind::Words, attached_text(*json)),
            Part::Call(call) => (SourceKind::Call(calls.next()?), arguments(&call.arguments)),
            Part::Output(output) => (SourceKind::Result(results.next()?), markers.own(&output.text)),
            _ => return None,
        };
        Some(Source { kind, text })
    };
    message.parts.iter().filter(|_| message.role != Role::System).filter_map(source).collect()
}

/// The text of a document that is attached as plain text.
fn attached_text(block: Json<'_>) -> Cow<'_, str> {
    block.get("source").get("data").text()
}

/// One argument a line, without escapes, so that a file which a call wrote reads as it does in the file.
fn arguments(json: &str) -> Cow<'_, str> {
    let Some(object) = Json::parse(json.as_bytes()).filter(|value| value.is_object()).map(Json::object) else {
        return json.into();
    };
    let mut lines: Vec<String> =
        object.iter().map(|(key, value)| format!("{key}: {}", value.text_or_canonical())).collect();
    // Identity ignores the order of keys. The short ones, such as a path, say what the long ones are.
    lines.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    lines.join("\n").into()
}

/// The passages of a source. Together they are all of it but for encoded data.
pub(super) fn divide<'a>(source: &'a Source<'_>) -> impl Iterator<Item = Range<usize>> + 'a {
    let (text, mut start) = (&*source.text, 0);
    let is_whole = matches!(source.kind, SourceKind::Words) && text.len() <= WHOLE_BYTES;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let length = if is_whole { rest.len() } else { first_passage(rest) };
        start += length;
        Some(start - length..start)
    })
    .filter(|range| text.get(range.clone()).is_some_and(|piece| !is_blob(piece)))
}

fn first_passage(text: &str) -> usize {
    let most = text.split_at(text.floor_char_boundary(PIECE_BYTES)).0;
    let (least, rest) = most.split_at(most.floor_char_boundary(MIN_PIECE_BYTES));
    let record = RECORD_ENDS.iter().filter_map(|mark| Some(rest.find(mark)? + mark.trim_end_matches('{').len())).min();
    let last_break =
        || BREAKS.iter().find_map(|mark| Some(rest.rfind(mark)? + mark.len())).filter(|_| most.len() < text.len());
    least.len() + record.or_else(last_break).unwrap_or(rest.len())
}

//! What was said in a conversation, as sentences that are ranked by how much each tells that no other does.

use std::collections::HashSet;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::judge::{Detail, Vocabulary, words};
use crate::compact::request::ParsedRequest;
use crate::history::{Role, models_words};
use crate::text::{Pattern, defuse, pattern};

/// A shorter sentence makes no sense alone, and a longer one takes the room of two.
const SENTENCE_BYTES: std::ops::RangeInclusive<usize> = 12..=240;
/// The newest sentences that are looked at.
const MAX_SENTENCES: usize = 20_000;
/// A name or a number is worth so many plain words.
const WEIGHT_OF_NAME: f64 = 2.0;
/// A weak model's own words are often babble, which is full of rare words. Only its names and numbers count in full.
const WEIGHT_OF_ASSISTANT: f64 = 0.1;
/// A sentence counts among the best if it is worth this much of the very best.
const MIN_WORTH: f64 = 0.1;

/// A line of it makes no sense alone.
static FENCED_CODE: Pattern = pattern!(r"(?s)```.*?(?:```|$)");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Speaker {
    User,
    Assistant,
}

impl Speaker {
    /// How a line begins that quotes this speaker.
    pub fn quoted(self) -> &'static str {
        match self {
            Self::User => "- User: ",
            Self::Assistant => "- Assistant: ",
        }
    }
}

/// The words of the item at `index`.
#[derive(Clone)]
pub(super) struct Said {
    pub index: usize,
    pub speaker: Speaker,
    pub text: String,
}

pub(super) struct Sentence {
    pub text: String,
    speaker: Speaker,
    /// Of the last item that has it.
    pub index: usize,
    pub worth: f64,
}

impl Sentence {
    pub fn line(&self) -> String {
        format!("{}{}", self.speaker.quoted(), self.text)
    }
}

/// The words of each message among `items`, newest first. A call's output in the user's role is nobody's words.
pub(super) fn said(parsed: &ParsedRequest, items: Range<usize>) -> impl Iterator<Item = Said> {
    let speakers = parsed.speakers();
    let messages = parsed.messages(items, &[]).rev().filter(move |(index, _)| !speakers.is_output(*index));
    messages.map(|(index, message)| match message.role {
        Role::Assistant => Said { index, speaker: Speaker::Assistant, text: models_words(&message) },
        _ => Said { index, speaker: Speaker::User, text: parsed.words(index, &message).persons },
    })
}

/// Each statement once, oldest first.
pub(super) fn sentences(newest_first: impl Iterator<Item = Said>) -> Vec<Sentence> {
    let mut sentences = Vec::new();
    let mut seen = HashSet::new();
    let mut all = String::new();
    for Said { index, speaker, text } in newest_first {
        let prose = FENCED_CODE.replace(&text, "\n");
        let statements: Vec<&str> =
            prose.unicode_sentences().map(str::trim).filter(|text| is_statement(text, speaker)).collect();
        for text in statements.into_iter().rev() {
            all.extend([text, "\n"]);
            if seen.insert(text.to_owned()) {
                sentences.push(Sentence { text: text.to_owned(), speaker, index, worth: 0.0 });
            }
        }
        if sentences.len() >= MAX_SENTENCES {
            break;
        }
    }
    let vocabulary = Vocabulary::of(&all);
    sentences.iter_mut().for_each(|sentence| sentence.worth = worth(sentence, &vocabulary));
    sentences.reverse();
    sentences
}

/// People often leave out the full stop. A model does so in a heading, or when it is cut off.
fn is_statement(text: &str, speaker: Speaker) -> bool {
    let is_whole =
        text.ends_with(['.', '!', '。', '！']) || (speaker == Speaker::User && !text.ends_with(['?', '？', ':']));
    is_whole && !text.ends_with("...") && defuse(text) == text && SENTENCE_BYTES.contains(&text.len())
}

/// What a sentence says that the others do not, for each of its words.
fn worth(sentence: &Sentence, vocabulary: &Vocabulary) -> f64 {
    let (words, names) = (words(&sentence.text), names(&sentence.text));
    let rarity = |word: &&str| {
        let detail = Detail::of(word)?;
        let plain = if sentence.speaker == Speaker::User { 1.0 } else { WEIGHT_OF_ASSISTANT };
        Some(if names.contains(word) { WEIGHT_OF_NAME } else { plain } / vocabulary.count(&detail).max(1) as f64)
    };
    words.iter().filter_map(rarity).sum::<f64>() / words.len().max(1) as f64
}

/// The best sentences of these items with their places, best first.
pub(super) fn best_in<'a>(sentences: &'a [Sentence], items: &Range<usize>) -> Vec<(usize, &'a Sentence)> {
    let mut best: Vec<(usize, &Sentence)> =
        sentences.iter().enumerate().filter(|(_, it)| items.contains(&it.index) && it.worth > 0.0).collect();
    best.sort_by(|(_, a), (_, b)| b.worth.total_cmp(&a.worth));
    let least = best.first().map_or(0.0, |(_, best)| best.worth * MIN_WORTH);
    best.retain(|(_, sentence)| sentence.worth >= least);
    best
}

/// The names, numbers and identifiers in a sentence.
pub(super) fn names(sentence: &str) -> Vec<&str> {
    static NAME: Pattern = pattern!(r"[\p{Ll},] (\p{Lu}\w+)");
    let names = NAME.all(sentence);
    let is_name = |word: &&str| names.contains(word) || word.contains(|c: char| c.is_ascii_digit() || c == '_');
    words(sentence).into_iter().filter(is_name).collect()
}

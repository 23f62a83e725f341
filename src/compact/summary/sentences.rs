//! What was said in a conversation, as sentences that are ranked by how much each tells that no other does.

use std::collections::HashMap;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::judge::{Detail, Vocabulary, words};
use crate::compact::request::ParsedRequest;
use crate::history::Role;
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

pub(super) struct Sentence {
    pub text: String,
    pub is_users: bool,
    /// It lies beyond what the previous summary covers.
    pub is_new: bool,
    pub worth: f64,
}

impl Sentence {
    pub fn line(&self) -> String {
        format!("- {}: {}", if self.is_users { "User" } else { "Assistant" }, self.text)
    }
}

/// The words of each message among `items`, newest first: its index, whether they are the user's, and the text.
pub(super) fn said(parsed: &ParsedRequest, items: Range<usize>) -> impl Iterator<Item = (usize, bool, String)> {
    parsed.messages(items, &[]).rev().map(|(index, message)| match message.role {
        Role::Assistant => (index, false, message.texts().collect::<Vec<_>>().join("\n")),
        _ => (index, true, parsed.words(index, &message).persons),
    })
}

/// Each statement between the opening and step `to` once, oldest first.
pub(super) fn sentences(parsed: &ParsedRequest, from: usize, to: usize) -> Vec<Sentence> {
    let (first_new, mut sentences) = (parsed.chain.index_after(from), Vec::new());
    let mut places: HashMap<String, usize> = HashMap::new();
    let mut all = String::new();
    for (index, is_users, said) in said(parsed, parsed.request.opening()..parsed.chain.index_after(to)) {
        let said = FENCED_CODE.replace(&said, "\n");
        let statements: Vec<&str> =
            said.unicode_sentences().map(str::trim).filter(|text| is_statement(text, is_users)).collect();
        for text in statements.into_iter().rev() {
            all.extend([text, "\n"]);
            if *places.entry(text.to_owned()).or_insert(sentences.len()) == sentences.len() {
                sentences.push(Sentence { text: text.to_owned(), is_users, is_new: index >= first_new, worth: 0.0 });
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
fn is_statement(text: &str, is_users: bool) -> bool {
    let is_whole = text.ends_with(['.', '!', '。', '！']) || (is_users && !text.ends_with(['?', '？', ':']));
    is_whole && !text.ends_with("...") && defuse(text) == text && SENTENCE_BYTES.contains(&text.len())
}

/// What a sentence says that the others do not, for each of its words.
fn worth(sentence: &Sentence, vocabulary: &Vocabulary) -> f64 {
    let (words, names) = (words(&sentence.text), names(&sentence.text));
    let rarity = |word: &&str| {
        let detail = Detail::of(word)?;
        let plain = if sentence.is_users { 1.0 } else { WEIGHT_OF_ASSISTANT };
        Some(if names.contains(word) { WEIGHT_OF_NAME } else { plain } / vocabulary.count(&detail).max(1) as f64)
    };
    words.iter().filter_map(rarity).sum::<f64>() / words.len().max(1) as f64
}

/// The best of the new sentences with their indices, best first.
pub(super) fn best_new(sentences: &[Sentence]) -> Vec<(usize, &Sentence)> {
    let mut best: Vec<(usize, &Sentence)> =
        sentences.iter().enumerate().filter(|(_, sentence)| sentence.is_new && sentence.worth > 0.0).collect();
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

//! A summary made of quotes, for a model too weak to write a true one.
//!
//! Code shortlists sentences, a schema lets the model choose among them, and code checks what comes back.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use unicode_segmentation::UnicodeSegmentation;

use super::judge::{Detail, Vocabulary, words};
use crate::budget::Share;
use crate::compact::request::ParsedRequest;
use crate::history::{Json, Role};
use crate::text::{Pattern, TokenBudget, defuse, pattern};

/// The sentences on offer for each quote.
const CHOICES: usize = 2;
/// A shorter sentence makes no sense alone, and a longer one takes the room of two.
const SENTENCE_BYTES: std::ops::RangeInclusive<usize> = 12..=240;
/// The newest sentences that are looked at.
const MAX_SENTENCES: usize = 20_000;
/// A name or a number is worth so many plain words.
const WEIGHT_OF_NAME: f64 = 2.0;
/// A weak model's own words are often babble, which is full of rare words. Only its names and numbers count in full.
const WEIGHT_OF_ASSISTANT: f64 = 0.1;
/// A sentence is offered if it is worth this much of the best, and as an alternative if this much of the other choice.
const MIN_WORTH: f64 = 0.1;
const MIN_ALTERNATIVE: f64 = 0.5;
/// The most of the room that goes to an earlier summary which is not made of quotes.
const EARLIER_PROSE: Share = Share::new(2, 3);
/// The tokens of the key and the punctuation around one quote.
const FRAMING: u64 = 12;

struct Sentence {
    text: String,
    is_users: bool,
    /// It lies beyond what the previous summary covers.
    is_new: bool,
    worth: f64,
}

impl Sentence {
    fn line(&self) -> String {
        format!("- {}: {}", if self.is_users { "User" } else { "Assistant" }, self.text)
    }
}

pub(super) struct Quotes {
    /// Oldest first.
    sentences: Vec<Sentence>,
    /// For each quote, the indices of the sentences on offer.
    offers: Vec<Vec<usize>>,
}

impl Quotes {
    /// Up to `count` quotes from the steps after `from`, through `to`. `None` if nothing there can be quoted.
    pub fn new(parsed: &ParsedRequest, from: usize, to: usize, count: usize) -> Option<Self> {
        let sentences = sentences(parsed, from, to);
        let mut best: Vec<(usize, &Sentence)> =
            sentences.iter().enumerate().filter(|(_, sentence)| sentence.is_new && sentence.worth > 0.0).collect();
        best.sort_by(|(_, a), (_, b)| b.worth.total_cmp(&a.worth));
        let least = best.first().map_or(0.0, |(_, best)| best.worth * MIN_WORTH);
        best.retain(|(_, sentence)| sentence.worth >= least);
        best.truncate(count * CHOICES);
        // Dealt out in turn, so that the best do not compete with each other.
        let offer = |nth: usize| {
            let least = best.get(nth).map_or(0.0, |(_, first)| first.worth * MIN_ALTERNATIVE);
            best.iter().skip(nth).step_by(count).filter(|(_, it)| it.worth >= least).map(|(index, _)| *index).collect()
        };
        let offers: Vec<Vec<usize>> = (0..count.min(best.len())).map(offer).collect();
        (!offers.is_empty()).then_some(Self { sentences, offers })
    }

    /// A JSON schema that admits only sentences on offer, and none twice.
    pub fn schema(&self) -> String {
        let choice = |(nth, offer): (usize, &Vec<usize>)| {
            let texts: Vec<&str> = self.offered(offer).map(|sentence| &*sentence.text).collect();
            (format!("quote{}", nth + 1), json!({"type": "string", "enum": texts}))
        };
        let properties: Map<String, Value> = self.offers.iter().enumerate().map(choice).collect();
        let required: Vec<&String> = properties.keys().collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
            .to_string()
    }

    /// The sentences on offer, oldest first, for a model that does not see the conversation.
    pub fn excerpt(&self) -> String {
        let mut indices = self.offers.concat();
        indices.sort_unstable();
        self.offered(&indices).map(Sentence::line).collect::<Vec<_>>().join("\n")
    }

    /// The tokens of the longest possible answer.
    pub fn longest_answer(&self, count: &dyn Fn(&str) -> u64) -> u64 {
        let longest = |offer: &Vec<usize>| self.offered(offer).map(|sentence| count(&sentence.text)).max();
        self.offers.iter().filter_map(longest).map(|tokens| tokens + FRAMING).sum()
    }

    /// The quotes of `previous` and those in `answer`, as many of the best as fit. `None` if it quotes nothing new.
    pub fn summary(&self, answer: &str, previous: &str, mut room: TokenBudget<'_>) -> Option<String> {
        static STRING: Pattern = pattern!(r#""(?:\\.|[^"\\])*""#);
        let strings = STRING.all(answer).into_iter().filter_map(|string| Json::parse(string.as_bytes()));
        let chosen: HashSet<_> = strings.map(Json::text).collect();
        let is_chosen = |sentence: &Sentence| sentence.is_new && chosen.contains(&*sentence.text);
        self.sentences.iter().find(|sentence| is_chosen(sentence))?;

        let earlier: HashSet<&str> = previous.lines().collect();
        let quoted =
            self.sentences.iter().filter(|sentence| is_chosen(sentence) || earlier.contains(&*sentence.line()));
        let quotes: Vec<(String, f64)> = quoted.map(|sentence| (sentence.line(), sentence.worth)).collect();
        let prose = previous.lines().filter(|line| quotes.iter().all(|(quote, _)| quote != line));
        let mut lines = room.take(EARLIER_PROSE.of(room.left), prose);
        let mut by_worth: Vec<&(String, f64)> = quotes.iter().collect();
        by_worth.sort_by(|a, b| b.1.total_cmp(&a.1));
        let kept = room.take(room.left, by_worth.into_iter().map(|(line, _)| line));
        lines.extend(quotes.iter().map(|(line, _)| line).filter(|line| kept.contains(line)).map(String::as_str));
        Some(lines.join("\n")).filter(|summary| !summary.is_empty())
    }

    fn offered<'a>(&'a self, indices: &'a [usize]) -> impl Iterator<Item = &'a Sentence> {
        indices.iter().filter_map(|index| self.sentences.get(*index))
    }
}

/// Each statement between the opening and step `to` once, oldest first.
fn sentences(parsed: &ParsedRequest, from: usize, to: usize) -> Vec<Sentence> {
    let (first_new, mut sentences) = (parsed.chain.index_after(from), Vec::new());
    let mut places: HashMap<String, usize> = HashMap::new();
    let mut all = String::new();
    for (index, message) in parsed.messages(parsed.request.opening()..parsed.chain.index_after(to), &[]).rev() {
        let is_users = message.role != Role::Assistant;
        let said = if is_users {
            parsed.words(index, &message).persons
        } else {
            message.texts().collect::<Vec<_>>().join("\n")
        };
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
    static NAME: Pattern = pattern!(r"[\p{Ll},] (\p{Lu}\w+)");
    let (words, names) = (words(&sentence.text), NAME.all(&sentence.text));
    let rarity = |word: &&str| {
        let detail = Detail::of(word)?;
        let is_name = names.contains(word) || word.contains(|c: char| c.is_ascii_digit() || c == '_');
        let plain = if sentence.is_users { 1.0 } else { WEIGHT_OF_ASSISTANT };
        Some(if is_name { WEIGHT_OF_NAME } else { plain } / vocabulary.count(&detail).max(1) as f64)
    };
    words.iter().filter_map(rarity).sum::<f64>() / words.len().max(1) as f64
}

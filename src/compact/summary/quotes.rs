//! A summary made of quotes, for a model too weak to write a true one.
//!
//! Code shortlists sentences, a schema lets the model choose among them, and code checks what comes back.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value, json};

use super::judge::strings_in;
use super::sentences::{Sentence, best_in, said, sentences};
use super::spec::EARLIER_PROSE;
use crate::compact::request::ParsedRequest;
use crate::text::TokenBudget;

/// The sentences on offer for each quote.
const CHOICES: usize = 2;
/// A sentence is offered as an alternative if it is worth this much of the other choice.
const MIN_ALTERNATIVE: f64 = 0.5;
/// The tokens of the key and the punctuation around one quote.
const FRAMING: u64 = 12;

pub(super) struct Quotes {
    /// Oldest first.
    sentences: Vec<Sentence>,
    /// The items that the previous summary does not cover.
    new: Range<usize>,
    /// For each quote, the indices of the sentences on offer.
    offers: Vec<Vec<usize>>,
}

impl Quotes {
    /// Up to `count` quotes from the `new` items. `None` if nothing there can be quoted.
    pub fn new(parsed: &ParsedRequest, new: Range<usize>, count: usize) -> Option<Self> {
        let sentences = sentences(said(parsed, parsed.request.opening()..new.end));
        let mut best = best_in(&sentences, &new);
        best.truncate(count * CHOICES);
        // Dealt out in turn, so that the best do not compete with each other.
        let offer = |nth: usize| {
            let least = best.get(nth).map_or(0.0, |(_, first)| first.worth * MIN_ALTERNATIVE);
            best.iter().skip(nth).step_by(count).filter(|(_, it)| it.worth >= least).map(|(index, _)| *index).collect()
        };
        let offers: Vec<Vec<usize>> = (0..count.min(best.len())).map(offer).collect();
        (!offers.is_empty()).then_some(Self { sentences, new, offers })
    }

    /// Those of a schema that admits only sentences on offer, and none twice.
    pub fn properties(&self) -> Map<String, Value> {
        let choice = |(nth, offer): (usize, &Vec<usize>)| {
            let texts: Vec<&str> = self.offered(offer).map(|sentence| &*sentence.text).collect();
            (format!("quote{}", nth + 1), json!({"type": "string", "enum": texts}))
        };
        self.offers.iter().enumerate().map(choice).collect()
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
        let chosen: HashSet<_> = strings_in(answer).collect();
        let is_chosen = |it: &Sentence| self.new.contains(&it.index) && chosen.contains(&*it.text);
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
        Some(lines.join("\n"))
    }

    fn offered<'a>(&'a self, indices: &'a [usize]) -> impl Iterator<Item = &'a Sentence> {
        indices.iter().filter_map(|index| self.sentences.get(*index))
    }
}

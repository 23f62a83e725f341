//! What a continuation's summary has taken from its context.

use std::collections::{BTreeSet, HashSet};

use super::judge::{Detail, words};
use crate::compact::context::{context_text, has_word};
use crate::compact::request::ParsedRequest;
use crate::history::{Item, Role};

/// So many common words in a row are particular to their source.
const PHRASE_WORDS: usize = 3;
/// A single digit is in any text.
const MIN_DIGITS: usize = 2;

/// The words of the context that `summary` may come from, as the context spells them. It was written at the end of `sent`,
/// with a summary in view that had borrowed the `earlier` ones.
///
/// A model respells what it reads. So a word counts too if the summary has one like it, which the history cannot explain.
pub(super) fn borrowed(parsed: &ParsedRequest, sent: &[Item], summary: &str, earlier: &[String]) -> Vec<String> {
    let context = context_text(parsed, sent);
    let is_in_context = |word: &&str| has_word(context.as_bytes(), word);
    let is_unexplained = |word: &&str| !sent.iter().any(|it| it.role() != Role::System && has_word(&it.raw, word));

    let written: BTreeSet<&str> = words(summary).into_iter().collect();
    let mut borrowed: BTreeSet<&str> =
        written.iter().copied().filter(|word| Detail::of(word).is_some()).filter(is_in_context).collect();
    let unexplained = Resemblance::to(written.iter().copied().filter(is_unexplained));
    let offered: BTreeSet<&str> = words(&context).into_iter().collect();
    borrowed.extend(offered.into_iter().filter(|word| unexplained.has(word)));
    let phrases = phrases(summary);
    borrowed.extend(phrases.iter().map(String::as_str).filter(is_in_context).filter(is_unexplained));

    let kept = Resemblance::to(written.into_iter());
    borrowed.extend(earlier.iter().map(String::as_str).filter(|word| kept.has(word) || summary.contains(word)));
    borrowed.into_iter().map(str::to_owned).collect()
}

/// Knows some words in another case or form, and the groups of digits in their numbers.
struct Resemblance<'a> {
    details: HashSet<Detail>,
    numbers: Vec<&'a str>,
}

impl<'a> Resemblance<'a> {
    fn to(words: impl Iterator<Item = &'a str>) -> Self {
        let (numbers, others): (Vec<&str>, Vec<&str>) = words.partition(|word| is_number(word));
        Self { details: others.into_iter().filter_map(Detail::of).collect(), numbers }
    }

    fn has(&self, word: &str) -> bool {
        match is_number(word) {
            true => self.numbers.iter().any(|number| number.contains(word)),
            false => Detail::of(word).is_some_and(|detail| self.details.contains(&detail)),
        }
    }
}

fn is_number(word: &str) -> bool {
    word.len() >= MIN_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn phrases(text: &str) -> BTreeSet<String> {
    let clauses = text.split(|c: char| !c.is_alphabetic() && c != ' ');
    let clauses = clauses.map(|clause| clause.split_whitespace().collect::<Vec<_>>());
    clauses.flat_map(|words| words.windows(PHRASE_WORDS).map(|it| it.join(" ")).collect::<Vec<_>>()).collect()
}

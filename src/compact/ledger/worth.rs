//! Which of a person's words go first where not all have room.

use std::collections::{HashMap, HashSet};

use unicode_segmentation::UnicodeSegmentation;

use crate::budget::Share;
use crate::history::{cues, typed};
use crate::text::{Pattern, clip_middle, first_characters, pattern};

/// A word in at most so many messages ties them to each other.
const MAX_USES: usize = 4;
const MIN_TYING_WORD: usize = 5;
/// A message is labelled if so many of its first characters are those of more than this share of all messages.
const BEGINNING: usize = 5;
const MOST: Share = Share::new(1, 2);
/// A shortened message may have so many times its length for the sentences that order or revise.
const FOR_CUES: usize = 3;

/// The most first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    /// It orders, withdraws, answers or refuses.
    Binding,
    /// It has a number or a name, or tells of its writer.
    Fact,
    #[default]
    Other,
    /// It begins as most do, and so is likely an agent's label for tool output.
    Labelled,
    SmallTalk,
}

impl Worth {
    fn of(text: &str) -> Self {
        static SMALL_TALK: Pattern = pattern!(
            r"(?i)\A\W*(?:(?:ok(?:ay)?|thanks?|you|thx|great|nice|cool|good|perfect|awesome|wow|lol|(?:ha)+|hi|hello|hey|bye|this|that|it|is|looks|sounds|so|very|much|got|i|see|plan|idea)\b\W*)*\z"
        );
        static FACT: Pattern = pattern!(r"\d|[\p{Ll},] \p{Lu}\p{L}|\b(?i:my|our) \w|\w[_/@]\w");
        match text {
            _ if cues::orders(text) || cues::revises(text) => Self::Binding,
            _ if SMALL_TALK.matches(text) => Self::SmallTalk,
            _ if FACT.matches(text) => Self::Fact,
            _ => Self::Other,
        }
    }

    /// Of each of `messages`, oldest first. One is worth as much as an earlier one on its subject, which it may change.
    pub fn of_all<'a>(messages: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let texts: Vec<String> = messages.map(|message| typed(message).trim().to_owned()).collect();
        let long_words = |text: &String| -> HashSet<String> {
            text.unicode_words().filter(|word| word.len() >= MIN_TYING_WORD).map(str::to_lowercase).collect()
        };
        let words: Vec<HashSet<String>> = texts.iter().map(long_words).collect();
        let (mut uses, mut beginnings) = (HashMap::<&str, usize>::new(), HashMap::<&str, u64>::new());
        words.iter().flatten().for_each(|word| *uses.entry(word).or_default() += 1);
        texts.iter().for_each(|text| *beginnings.entry(first_characters(text, BEGINNING).0).or_default() += 1);
        let is_labelled = |text: &str| {
            beginnings.get(first_characters(text, BEGINNING).0) > Some(&MOST.of(texts.len() as u64))
                && text.contains('\n')
        };
        let mut subjects = HashMap::<&str, Self>::new();
        let mut all = Vec::new();
        for (text, words) in texts.iter().zip(&words) {
            let tying = || words.iter().map(String::as_str).filter(|word| uses.get(word) <= Some(&MAX_USES));
            let own = if is_labelled(text) { Self::Labelled } else { Self::of(text) };
            let inherited = tying().filter_map(|word| subjects.get(word).copied()).min();
            all.push(inherited.filter(|_| own <= Self::Other).map_or(own, |inherited| inherited.min(own)));
            tying().for_each(|word| _ = subjects.entry(word).and_modify(|it| *it = own.min(*it)).or_insert(own));
        }
        all
    }
}

/// About `bytes` of a message, in whole sentences: those that order or revise, then the others from both ends, then code.
pub(super) fn shortened(text: &str, bytes: usize) -> String {
    let mut is_code = false;
    let mut sentences: Vec<(usize, &str, bool)> = Vec::new();
    for sentence in text.split_sentence_bounds() {
        let is_fence = sentence.trim_start().starts_with("```");
        sentences.push((sentences.len(), sentence, is_code || is_fence));
        is_code ^= is_fence;
    }
    let last = sentences.len().saturating_sub(1);
    let is_cue = |text: &str, is_code: bool| !is_code && (cues::revises(text) || cues::orders(text));
    sentences.sort_by_cached_key(|(place, text, is_code)| {
        (!is_cue(text, *is_code), *is_code, !cues::revises(text), (*place).min(2 * (last - place)))
    });
    let (mut chosen, mut length) = (Vec::new(), 0);
    for (place, text, is_code) in sentences {
        let is_cue = is_cue(text, is_code);
        if length + text.len() <= if is_cue { bytes.saturating_mul(FOR_CUES) } else { bytes } {
            chosen.push((place, text));
            length += text.len();
        } else if !is_cue && chosen.len() > 1 {
            break;
        }
    }
    if chosen.iter().all(|(_, text)| text.trim().is_empty()) {
        return clip_middle(text, bytes).into_owned();
    }
    chosen.sort_unstable();
    let (mut shown, mut next) = (String::new(), 0);
    for (place, text) in chosen {
        shown.extend([if place == next { "" } else { "[...] " }, text]);
        next = place + 1;
    }
    shown + if next > last { "" } else { "[...]" }
}

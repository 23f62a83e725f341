//! Text as the words that tell what it is about.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use whatlang::Lang;

use crate::text::{Pattern, first_characters, pattern};

/// Words that begin alike for so many letters count as one, which stands in for stemming in other languages.
const STEM_LETTERS: usize = 6;
/// Shorter words are grammar in most languages.
const MIN_LETTERS: usize = 3;
/// A shorter number occurs in any long text by chance.
const MIN_CODE: usize = 4;
/// A word is a theme of a text if it makes up one in so many of the text's details.
const THEME_RARITY: usize = 1_500;
/// English prose has about twice this share of common words, and no other language comes near it.
const ENGLISH_PERCENT: usize = 25;
/// The confidence from which a detector is believed.
const SURE: f64 = 0.5;
/// Enough of a text to tell its language.
const LANGUAGE_SAMPLE: usize = 8_000;

static CODE: Pattern = pattern!(r"[0-9_.]|[a-z][A-Z]");

/// A word that is particular to a subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::compact::summary) struct Detail {
    stem: String,
    /// A number, an identifier or a file name, which reads the same in every language.
    pub is_code: bool,
}

impl Detail {
    /// A number may stand for one that the source has in words. An identifier may not.
    pub fn is_identifier(&self) -> bool {
        self.is_code && self.stem.contains(char::is_alphabetic)
    }

    /// `None` for a word that any conversation could have.
    pub fn of(word: &str) -> Option<Self> {
        static COMMON: LazyLock<HashSet<String>> = LazyLock::new(|| {
            let lines = include_str!("common-words.txt").lines().filter(|line| !line.starts_with('#'));
            lines.flat_map(str::split_whitespace).map(stem).collect()
        });
        if CODE.matches(word) {
            let is_code = word.len() >= MIN_CODE;
            return (word.len() >= MIN_LETTERS).then(|| Self { stem: word.to_lowercase(), is_code });
        }
        let is_long = word.chars().count() >= MIN_LETTERS || is_unspaced(word);
        let stem = Some(stem(word)).filter(|stem| is_long && !COMMON.contains(stem))?;
        Some(Self { stem: first_characters(&stem, STEM_LETTERS).0.to_owned(), is_code: false })
    }
}

/// How often each detail occurs in a text.
#[derive(Default)]
pub(in crate::compact::summary) struct Vocabulary {
    counts: HashMap<String, usize>,
    total: usize,
}

impl Vocabulary {
    /// An identifier also counts as the words that it is made of, since prose spells those apart.
    pub fn of(text: &str) -> Self {
        static PART: Pattern = pattern!(r"[A-Z]?[a-z]+|[A-Z]+");
        let mut spellings: HashMap<&str, usize> = HashMap::new();
        words(text).into_iter().for_each(|word| *spellings.entry(word).or_default() += 1);
        let mut vocabulary = Self::default();
        for (word, count) in spellings {
            let Some(whole) = Detail::of(word) else { continue };
            let parts = if whole.is_code { PART.all(word) } else { Vec::new() };
            for detail in parts.into_iter().filter_map(Detail::of).chain([whole]) {
                *vocabulary.counts.entry(detail.stem).or_default() += count;
            }
            vocabulary.total += count;
        }
        vocabulary
    }

    pub fn count(&self, detail: &Detail) -> usize {
        self.counts.get(&detail.stem).copied().unwrap_or(0)
    }

    /// Whether a writer who names this must have read the text. A long text has most plain words somewhere.
    pub fn is_known_by(&self, detail: &Detail) -> bool {
        self.count(detail) > if detail.is_code { 0 } else { self.total / THEME_RARITY }
    }
}

/// The words of `text`. In scripts without spaces, each pair of neighbouring characters stands for one.
pub(in crate::compact::summary) fn words(text: &str) -> Vec<&str> {
    static WORD: Pattern = pattern!(
        r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}ー]+|[A-Za-z0-9_]{2,}\.[a-z]{1,4}(?-u:\b)|[\w&&[^\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}]]+"
    );
    let mut words = Vec::new();
    for run in WORD.all(text) {
        if !is_unspaced(run) {
            words.push(run);
            continue;
        }
        let starts = run.char_indices().map(|(at, _)| at);
        let ends = starts.clone().chain([run.len()]).skip(2);
        words.extend(starts.zip(ends).filter_map(|(start, end)| run.get(start..end)));
    }
    words
}

/// Each detail of `text` once.
pub(in crate::compact::summary) fn details(text: &str) -> HashSet<Detail> {
    words(text).into_iter().filter_map(Detail::of).collect()
}

/// English is told by its common words, because code and terse notes mislead a detector.
///
/// For the same reason one of them is enough in plain ASCII, unless the detector is sure.
pub(in crate::compact::summary) fn language(text: &str) -> Option<Lang> {
    // Numbers and identifiers are the same in any language, and would outvote the prose around them.
    let is_prose = |word: &&str| word.len() >= MIN_LETTERS && !CODE.matches(word);
    let words: Vec<&str> = words(first_characters(text, LANGUAGE_SAMPLE).0).into_iter().filter(is_prose).collect();
    let (latin, other): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| word.is_ascii());
    let common = latin.iter().filter(|word| Detail::of(word).is_none()).count();
    if common * 100 >= words.len() * ENGLISH_PERCENT {
        return Some(Lang::Eng);
    }
    let detected = whatlang::detect(&if other.len() > latin.len() { &other } else { &words }.join(" "))?;
    Some(if other.is_empty() && common > 0 && detected.confidence() < SURE { Lang::Eng } else { detected.lang() })
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(&word.to_lowercase()).into_owned()
}

fn is_unspaced(word: &str) -> bool {
    static SCRIPT: Pattern = pattern!(r"^[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}ー]");
    !word.is_ascii() && SCRIPT.matches(word)
}

//! Text as the terms by which it is found. A term is kept as a hash.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::text::{Pattern, first_characters, last_bytes, pattern};

pub(super) type Term = u32;

/// Words that begin alike for so many letters share a term, which stands in for stemming where there is no stemmer.
const PREFIX_LETTERS: usize = 5;
/// What such a term weighs in a query, beside the word itself. So does one character of a longer Chinese word.
const LOOSE_WEIGHT: f32 = 0.5;
/// A longer word is encoded data, which nobody searches for.
const MAX_WORD_BYTES: usize = 200;
/// A query is read from so many bytes at each end of a message, which is where people put their question.
const QUERY_BYTES: usize = 1_000;

static STOP_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| listed(include_str!("stop-words.txt")).flatten().collect());

/// What to search for.
pub(crate) struct Query {
    pub(super) terms: HashMap<Term, f32>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let (start, rest) = text.split_at(text.floor_char_boundary(QUERY_BYTES));
        let mut terms = HashMap::new();
        for word in words(&format!("{start}\n{}", last_bytes(rest, QUERY_BYTES))) {
            terms.extend(of_word(word));
        }
        Self { terms }
    }

    /// Whether a message asks for more than that the model go on.
    pub fn is_worth_asking(message: &str) -> bool {
        message.len() > QUERY_BYTES || !is_assent(message)
    }

    /// The share of its weight that `text` has.
    pub fn share_in(&self, text: &str) -> f32 {
        let terms: HashSet<Term> = Analyzer::default().terms(text).into_iter().collect();
        let found: f32 = self.terms.iter().filter(|(term, _)| terms.contains(term)).map(|(_, weight)| weight).sum();
        found / self.terms.values().sum::<f32>().max(f32::MIN_POSITIVE)
    }
}

/// Finds the terms of many texts, and works out each word only once.
#[derive(Default)]
pub(super) struct Analyzer {
    known: HashMap<Box<str>, Vec<Term>>,
}

impl Analyzer {
    /// Every term of `text`, as often as it occurs.
    pub fn terms(&mut self, text: &str) -> Vec<Term> {
        let mut terms = Vec::new();
        for word in words(text) {
            match self.known.get(word) {
                Some(known) => terms.extend(known),
                None => {
                    let new: Vec<Term> = of_word(word).into_iter().map(|(term, _)| term).collect();
                    terms.extend(&new);
                    self.known.insert(word.into(), new);
                }
            }
        }
        terms
    }
}

/// Runs of a script without spaces, numbers with separators, and words with the paths and identifiers that they form.
fn words(text: &str) -> Vec<&str> {
    static WORD: Pattern = pattern!(
        r"(?x) [\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]+ | [0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?
        | [\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]+ (?:[./@:-][0-9A-Za-z_]+)*"
    );
    WORD.all(text)
}

fn is_unspaced(word: &str) -> bool {
    static UNSPACED: Pattern =
        pattern!(r"^[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]");
    !word.is_ascii() && UNSPACED.matches(word)
}

/// A word's terms, each with its weight in a query.
fn of_word(word: &str) -> Vec<(Term, f32)> {
    static PART: Pattern = pattern!(r"\p{Lu}?[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{Lu}+|\p{N}+");
    // Full-width digits, and accents that are typed apart, then read like the usual ones.
    let word: String = word.nfkc().filter(|c| *c != ',').collect();
    if is_unspaced(&word) {
        return bigrams(&word);
    }
    if word.len() > MAX_WORD_BYTES {
        return Vec::new();
    }
    let parts = PART.all(&word);
    if parts.len() <= 1 {
        return of_plain_word(parts.first().unwrap_or(&""), true);
    }
    // A path is found by itself, by its file's name, by each name in it, and by the words in those.
    let names = word.split(['.', '/', '@', ':', '-']).filter(|name| !parts.contains(name));
    let mut wholes: Vec<&str> = [&*word].into_iter().chain(word.rsplit('/').next()).chain(names).collect();
    wholes.dedup();
    let wholes = wholes.into_iter().map(|whole| (term(&whole.to_lowercase(), false), 1.0));
    wholes.chain(parts.iter().flat_map(|part| of_plain_word(part, false))).collect()
}

fn of_plain_word(word: &str, with_prefix: bool) -> Vec<(Term, f32)> {
    static BASE_FORMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let lines = listed(include_str!("irregular.txt")).map(Iterator::collect::<Vec<_>>);
        lines
            .flat_map(|forms| forms.clone().into_iter().filter_map(move |form| Some((form, *forms.first()?))))
            .collect()
    });
    let word = word.to_lowercase();
    if word.is_empty() || STOP_WORDS.contains(&*word) {
        return Vec::new();
    }
    let language = match word.chars().next() {
        Some('\u{0370}'..='\u{03ff}') => Algorithm::Greek,
        Some('\u{0400}'..='\u{04ff}') => Algorithm::Russian,
        Some('\u{0600}'..='\u{06ff}') => Algorithm::Arabic,
        _ => Algorithm::English,
    };
    let stem = Stemmer::create(language).stem(BASE_FORMS.get(&*word).copied().unwrap_or(&word));
    let prefix = Some(first_characters(&word, PREFIX_LETTERS).0)
        .filter(|prefix| with_prefix && prefix.chars().filter(|c| !c.is_numeric()).count() == PREFIX_LETTERS);
    [(term(&stem, false), 1.0)].into_iter().chain(prefix.map(|prefix| (term(prefix, true), LOOSE_WEIGHT))).collect()
}

/// Each two neighbours, and each character that can be a word by itself.
fn bigrams(run: &str) -> Vec<(Term, f32)> {
    static IDEOGRAPH: Pattern = pattern!(r"[\p{Han}\p{Hangul}]");
    let characters: Vec<char> = run.chars().collect();
    let pairs = characters.windows(2).map(|pair| (term(&String::from_iter(pair), false), 1.0));
    pairs.chain(IDEOGRAPH.all(run).into_iter().map(|one| (term(one, false), LOOSE_WEIGHT))).collect()
}

fn term(text: &str, is_prefix: bool) -> Term {
    xxh3_64_with_seed(text.as_bytes(), is_prefix.into()) as Term
}

fn is_assent(text: &str) -> bool {
    static ASSENT: LazyLock<Vec<&str>> = LazyLock::new(|| listed(include_str!("assent.txt")).flatten().collect());
    words(&text.to_lowercase()).into_iter().all(|word| match is_unspaced(word) {
        true => ASSENT.iter().fold(word.to_owned(), |rest, assent| rest.replace(assent, "")).is_empty(),
        false => word.split('-').all(|word| STOP_WORDS.contains(word) || ASSENT.contains(&word)),
    })
}

/// The words of each line of a list that is no comment.
fn listed(list: &str) -> impl Iterator<Item = std::str::SplitWhitespace<'_>> {
    list.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_by_other_spellings_of_its_words() {
        for (text, query) in [
            ("We bought two paintings.", "buy"),
            ("It is in src/billing/roundHalfEven.ts now", "roundHalfEven.ts"),
            ("MAX_RETRY_COUNT = 7", "retries"),
            ("The total is $1,250.", "1250"),
            ("Flight HAT028 is late", "hat028"),
            ("Ключ лежит под ковриком", "коврик"),
            ("Die Rechnungen sind bezahlt", "Rechnung"),
            ("我的猫叫小白", "猫"),
            ("会議は金曜日のAPIレビューです", "api"),
            ("部屋は４０２号室", "402"),
            ("열쇠는 화분에 있어요", "열쇠가"),
        ] {
            let terms = Analyzer::default().terms(text);
            assert!(Query::new(query).terms.keys().any(|term| terms.contains(term)), "{query}");
        }
    }

    #[test]
    fn going_on_is_no_query_in_many_languages() {
        for text in
            ["Go on.", "ok, please continue", "Yes", "好的，请继续", "続けてください", "Mach weiter", "Продолжай", "👍"]
        {
            assert!(!Query::is_worth_asking(text), "{text}");
        }
        assert!(Query::is_worth_asking("Go on with the invoice.") && Query::is_worth_asking("猫呢"));
    }
}

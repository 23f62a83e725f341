//! OpenAI's encodings, fed word by word. Most words have come before, and finding their count again takes a tenth of
//! the time that the tokenizer takes.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use quick_cache::sync::Cache;
use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A word is tokenized in slices of at most this length. The tokenizer panics on an unbroken run of a million characters.
const MAX_SLICE: usize = 64 << 10;
const REMEMBERED_WORDS: usize = 32_768;
/// A longer word is unlikely to come again.
const MAX_WORD: usize = 64;

type Counts = Cache<(Encoding, u64), u64>;

/// By a word's hash under this seed, so that no text is kept.
static COUNTS: LazyLock<(u64, Counts)> =
    LazyLock::new(|| (RandomState::new().hash_one(0), Cache::new(REMEMBERED_WORDS)));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

impl Encoding {
    pub fn count(self, text: &str) -> u64 {
        let (seed, counts) = &*COUNTS;
        let count = |word: &str| {
            if word.len() > MAX_WORD {
                return self.tokenize(word);
            }
            let key = (self, xxh3_64_with_seed(word.as_bytes(), *seed));
            counts.get(&key).unwrap_or_else(|| {
                let tokens = self.tokenize(word);
                counts.insert(key, tokens);
                tokens
            })
        };
        words(text).map(count).sum()
    }

    fn tokenize(self, word: &str) -> u64 {
        let tokenizer = match self {
            Self::O200k => o200k_base_singleton(),
            Self::Cl100k => cl100k_base_singleton(),
        };
        divided(word, slice_length).map(|slice| tokenizer.count_ordinary(slice) as u64).sum()
    }
}

/// Divides text where both encodings end a token whatever stands around: after a run of ASCII letters or digits,
/// and between other ASCII signs and a space or digit. A word so takes along the signs and white space before it.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let ends = |pair: &[u8]| match *pair {
        [b'a'..=b'z' | b'A'..=b'Z', next] => next.is_ascii() && !next.is_ascii_alphabetic() && next != b'\'',
        [b'0'..=b'9', next] => next.is_ascii() && !next.is_ascii_digit(),
        [b'!'..=b'~', next] => next == b' ' || next.is_ascii_digit(),
        _ => false,
    };
    divided(text, move |rest| rest.as_bytes().windows(2).position(ends).map_or(rest.len(), |last| last + 1))
}

fn divided(mut rest: &str, length: impl Fn(&str) -> usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first;
        (first, rest) = rest.split_at_checked(length(rest)).filter(|_| !rest.is_empty())?;
        Some(first)
    })
}

/// Ordinary text is divided before a space that follows a word, where no token spans the gap.
fn slice_length(text: &str) -> usize {
    let longest = text.get(..text.floor_char_boundary(MAX_SLICE)).filter(|longest| longest.len() < text.len());
    let Some(longest) = longest else { return text.len() };
    let follows_a_word = |at: &usize| longest.get(..*at).is_some_and(|before| before.ends_with(char::is_alphanumeric));
    longest.rmatch_indices(' ').map(|(at, _)| at).find(follows_a_word).unwrap_or(longest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slicing_does_not_change_the_count_of_ordinary_text() {
        let text =
            "fn main() {\n    println!(\"héllo 123456\");\n}\n\nIt works. ".repeat(9) + &"Всё идёт. ".repeat(9_000);
        assert_eq!(Encoding::O200k.count(&text), o200k_base_singleton().count_ordinary(&text) as u64);
    }

    #[test]
    fn any_text_counts_word_by_word_as_it_does_whole() {
        let units =
            ["a", "Bc", "DE", "é", "\u{301}", "字", "7", "٣", "'", "'s", "'LL", " ", "  ", "\n", "\r", "\t", "\u{a0}"];
        let more = ["/", "_", "(", ");", "\u{1}", "\u{7f}", "\u{b}", "…", " the", "<|endoftext|>", "🚢", "の", "Ж"];
        let (units, mut rng) = ([&units[..], &more].concat(), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let mut text: String = (0..rng.usize(..12)).map(|_| *rng.choice(&units).unwrap()).collect();
            text.insert(text.floor_char_boundary(rng.usize(..30)), rng.char(..'\u{3000}'));
            assert_eq!(Encoding::O200k.count(&text), o200k_base_singleton().count_ordinary(&text) as u64, "{text:?}");
            assert_eq!(Encoding::Cl100k.count(&text), cl100k_base_singleton().count_ordinary(&text) as u64, "{text:?}");
        }
    }

    #[test]
    fn a_mebibyte_of_one_character_is_counted() {
        for unit in [" ", "a", "\n", "字"] {
            assert!(Encoding::O200k.count(&unit.repeat((1 << 20) / unit.len())) > 1_000, "{unit:?}");
        }
    }
}

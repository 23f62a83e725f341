//! tiktoken, fed word by word. Most words have come before, so their counts are remembered.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;

use quick_cache::sync::Cache;
use tiktoken_rs::{CoreBPE, cl100k_base_singleton, o200k_base_singleton};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// tiktoken takes quadratic time on an unbroken run, and panics on a very long one.
const MAX_RUN: usize = 512;
/// Bounds the list of tokens that tiktoken builds.
const MAX_SLICE: usize = 64 << 10;
const REMEMBERED_WORDS: usize = 32_768;
/// A longer word is unlikely to come again.
const MAX_WORD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

impl Encoding {
    pub fn count(self, text: &str) -> u64 {
        words(text).map(|word| self.tokenizer().word(word)).sum()
    }

    pub(super) fn is_loaded(self) -> bool {
        self.loaded().get().is_some()
    }

    /// Loads on first use.
    fn tokenizer(self) -> &'static Tokenizer {
        self.loaded().get_or_init(|| Tokenizer {
            tiktoken: if self == Self::O200k { o200k_base_singleton() } else { cl100k_base_singleton() },
            seed: RandomState::new().hash_one(0),
            counts: Cache::new(REMEMBERED_WORDS),
        })
    }

    fn loaded(self) -> &'static OnceLock<Tokenizer> {
        static LOADED: [OnceLock<Tokenizer>; 2] = [OnceLock::new(), OnceLock::new()];
        &LOADED[self as usize]
    }
}

struct Tokenizer {
    tiktoken: &'static CoreBPE,
    seed: u64,
    /// By a word's hash, so that no text is kept.
    counts: Cache<u64, u64>,
}

impl Tokenizer {
    fn word(&self, word: &str) -> u64 {
        if word.len() > MAX_WORD {
            return divided(word, slice_length).map(|slice| self.tiktoken.count_ordinary(slice) as u64).sum();
        }
        let key = xxh3_64_with_seed(word.as_bytes(), self.seed);
        self.counts.get(&key).unwrap_or_else(|| {
            let tokens = self.tiktoken.count_ordinary(word) as u64;
            self.counts.insert(key, tokens);
            tokens
        })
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

/// Ordinary text is divided only before a space that follows a word, where no token spans the gap.
fn slice_length(text: &str) -> usize {
    if text.len() <= MAX_RUN {
        return text.len();
    }
    let kind = |c: char| (c.is_alphanumeric(), c.is_whitespace());
    let (mut run_start, mut last) = (0, kind(' '));
    for (at, c) in text.char_indices() {
        let word_ended = c == ' ' && last.0;
        if kind(c) != last {
            (run_start, last) = (at, kind(c));
        }
        if at - run_start >= MAX_RUN || (at >= MAX_SLICE && word_ended) || at >= 2 * MAX_SLICE {
            return at;
        }
    }
    text.len()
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
    fn any_text_counts_the_same_word_by_word_as_whole() {
        let units =
            ["a", "Bc", "DE", "é", "\u{301}", "字", "7", "٣", "'", "'s", "'LL", " ", "  ", "\n", "\r", "\t", "\u{a0}"];
        let units = [&units[..], &["/", "_", "(", ");", "\u{1}", "\u{7f}", "\u{b}", "…", " the"]].concat();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).map(|_| *rng.choice(&units).unwrap()).collect();
            for encoding in [Encoding::O200k, Encoding::Cl100k] {
                assert_eq!(
                    encoding.count(&text),
                    encoding.tokenizer().tiktoken.count_ordinary(&text) as u64,
                    "{text:?}"
                );
            }
        }
    }

    #[test]
    fn a_mebibyte_of_one_character_is_counted() {
        for unit in [" ", "a", "\n", "字"] {
            assert!(Encoding::O200k.count(&unit.repeat((1 << 20) / unit.len())) > 1_000, "{unit:?}");
        }
    }
}

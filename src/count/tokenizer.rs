//! OpenAI's encodings, each loaded when it is first needed.

use std::sync::OnceLock;

use tiktoken::{CoreBpe, encoding};

/// Text is tokenized in slices of at most this length. An unbroken run takes some twenty times its size in memory.
const MAX_SLICE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

impl Encoding {
    pub fn count(self, text: &str) -> u64 {
        slices(text).map(|slice| self.load().count(slice) as u64).sum()
    }

    pub(super) fn is_loaded(self) -> bool {
        self.loaded().get().is_some()
    }

    pub(super) fn load(self) -> &'static CoreBpe {
        self.loaded().get_or_init(if self == Self::O200k { encoding::o200k_base } else { encoding::cl100k_base })
    }

    fn loaded(self) -> &'static OnceLock<CoreBpe> {
        static LOADED: [OnceLock<CoreBpe>; 2] = [OnceLock::new(), OnceLock::new()];
        &LOADED[self as usize]
    }
}

fn slices(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first;
        (first, rest) = rest.split_at_checked(slice_length(rest)).filter(|_| !rest.is_empty())?;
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
    use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};

    use super::*;

    #[test]
    fn slicing_does_not_change_the_count_of_ordinary_text() {
        let text =
            "fn main() {\n    println!(\"héllo 123456\");\n}\n\nIt works. ".repeat(9) + &"Всё идёт. ".repeat(9_000);
        assert_eq!(Encoding::O200k.count(&text), o200k_base_singleton().count_ordinary(&text) as u64);
    }

    #[test]
    fn any_text_counts_as_it_does_by_openais_own_code() {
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

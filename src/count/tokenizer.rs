//! OpenAI's encodings, each loaded when it is first needed.

use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};

/// Text is tokenized in slices of at most this length. The tokenizer panics on an unbroken run of a million characters.
const MAX_SLICE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

impl Encoding {
    pub fn count(self, text: &str) -> u64 {
        let tokenizer = match self {
            Self::O200k => o200k_base_singleton(),
            Self::Cl100k => cl100k_base_singleton(),
        };
        slices(text).map(|slice| tokenizer.count_ordinary(slice) as u64).sum()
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
    use super::*;

    #[test]
    fn slicing_does_not_change_the_count_of_ordinary_text() {
        let text =
            "fn main() {\n    println!(\"héllo 123456\");\n}\n\nIt works. ".repeat(9) + &"Всё идёт. ".repeat(9_000);
        assert_eq!(Encoding::O200k.count(&text), o200k_base_singleton().count_ordinary(&text) as u64);
    }

    #[test]
    fn a_mebibyte_of_one_character_is_counted() {
        for unit in [" ", "a", "\n", "字"] {
            assert!(Encoding::O200k.count(&unit.repeat((1 << 20) / unit.len())) > 1_000, "{unit:?}");
        }
    }
}

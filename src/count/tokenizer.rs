//! tiktoken, fed in slices that it can digest.

use std::sync::OnceLock;

use tiktoken_rs::{CoreBPE, cl100k_base_singleton, o200k_base_singleton};

/// tiktoken takes quadratic time on an unbroken run, and panics on a very long one.
const MAX_RUN: usize = 512;
/// Bounds the list of tokens that tiktoken builds.
const MAX_SLICE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    O200k,
    Cl100k,
}

impl Encoding {
    pub fn count(self, text: &str) -> u64 {
        let mut rest = text;
        let mut tokens = 0;
        while let Some((slice, after)) = rest.split_at_checked(slice_length(rest)).filter(|_| !rest.is_empty()) {
            tokens += self.tokenizer().count_ordinary(slice) as u64;
            rest = after;
        }
        tokens
    }

    pub(super) fn is_loaded(self) -> bool {
        self.loaded().get().is_some()
    }

    /// Loads on first use.
    fn tokenizer(self) -> &'static CoreBPE {
        self.loaded().get_or_init(if self == Self::O200k { o200k_base_singleton } else { cl100k_base_singleton })
    }

    fn loaded(self) -> &'static OnceLock<&'static CoreBPE> {
        static LOADED: [OnceLock<&CoreBPE>; 2] = [OnceLock::new(), OnceLock::new()];
        &LOADED[self as usize]
    }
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
        let text = "fn main() {\n    println!(\"héllo, wörld 123456\");\n}\n\nIt works. ".repeat(4_000);
        assert_eq!(Encoding::O200k.count(&text), o200k_base_singleton().count_ordinary(&text) as u64);
    }

    #[test]
    fn a_mebibyte_of_one_character_is_counted() {
        for unit in [" ", "a", "\n", "字"] {
            assert!(Encoding::O200k.count(&unit.repeat((1 << 20) / unit.len())) > 1_000, "{unit:?}");
        }
    }
}

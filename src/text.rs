//! Matching and shortening text, and keeping foreign text from posing as Plimsoll's own markup.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// A third of a clipped text comes from its end. Stored checkpoints are spelled with this, so it never changes.
const CLIPPED_END_DIVISOR: usize = 3;
/// No text has longer tokens than this on average, which spares counting what cannot fit.
const MAX_BYTES_PER_TOKEN: u64 = 16;

/// No name or key is as long as a blob, whose lines are also longer than a list's.
const MIN_BLOB: usize = 256;
const MIN_BLOB_LINE: usize = 50;
const MIN_NAMED_BLOB: usize = 2_048;

/// A regex that is compiled when first used. A faulty one fails any test that reaches it, but never a request.
pub(crate) struct Pattern(LazyLock<Result<Regex, regex::Error>>);

macro_rules! pattern {
    ($source:expr) => {
        $crate::text::Pattern::new(|| regex::Regex::new($source))
    };
}
pub(crate) use pattern;

impl Pattern {
    pub(crate) const fn new(compile: fn() -> Result<Regex, regex::Error>) -> Self {
        Self(LazyLock::new(compile))
    }

    pub(crate) fn regex(&self) -> Option<&Regex> {
        debug_assert!(self.0.is_ok(), "{:?}", self.0);
        self.0.as_ref().ok()
    }

    /// Every match in `text`: its first group if the pattern has one, else all of it.
    pub(crate) fn all<'t>(&self, text: &'t str) -> Vec<&'t str> {
        match self.regex() {
            Some(regex) if regex.captures_len() > 1 => {
                regex.captures_iter(text).filter_map(|groups| Some(groups.get(1)?.as_str())).collect()
            }
            Some(regex) => regex.find_iter(text).map(|found| found.as_str()).collect(),
            None => Vec::new(),
        }
    }

    /// Where each match begins.
    pub(crate) fn starts(&self, text: &str) -> Vec<usize> {
        self.regex().iter().flat_map(|regex| regex.find_iter(text)).map(|found| found.start()).collect()
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }

    pub(crate) fn replace<'t>(&self, text: &'t str, replacement: &str) -> Cow<'t, str> {
        self.regex().map_or(Cow::Borrowed(text), |regex| regex.replace_all(text, replacement))
    }
}

/// A tagged part of a checkpoint, or nothing if `body` is empty.
pub(crate) fn section(tag: &str, heading: &str, body: &str) -> String {
    if body.is_empty() {
        return String::new();
    }
    let heading = if heading.is_empty() { String::new() } else { format!("{heading}\n") };
    format!("<plimsoll-{tag}>\n{heading}{body}\n</plimsoll-{tag}>\n")
}

/// Disarms Plimsoll's tags in text that the user did not write.
pub(crate) fn defuse(text: &str) -> Cow<'_, str> {
    static TAG: Pattern = pattern!(r"(?i)<(\s*/?\s*(?:plimsoll|said\s*>))");
    TAG.replace(text, "&lt;$1")
}

/// The beginning and the end of `text`, about `bytes` in all, with a note of what is missing between them.
pub(crate) fn clip_middle(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return Cow::Borrowed(text);
    }
    let end_bytes = bytes / CLIPPED_END_DIVISOR;
    let (start, rest) = text.split_at(text.floor_char_boundary(bytes - end_bytes));
    let (middle, end) = rest.split_at(rest.ceil_char_boundary(rest.len().saturating_sub(end_bytes)));
    Cow::Owned(format!("{start}\n[... {} bytes omitted to fit the context window ...]\n{end}", middle.len()))
}

/// Whether all of it is encoded data, such as base64 or hex, perhaps in lines.
pub(crate) fn is_blob(text: &str) -> bool {
    let is_encoded = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_\r\n".contains(&byte);
    text.len() >= MIN_BLOB && text.bytes().all(is_encoded) && text.len() / text.lines().count() >= MIN_BLOB_LINE
}

/// With a note in place of each long run of encoded data.
pub(crate) fn without_blobs(text: &str) -> Cow<'_, str> {
    static RUN: Pattern = pattern!(r"(?:[A-Za-z0-9+/=_-]{60,}\r?\n?)+");
    let named = |found: &regex::Captures<'_>| match found.get_match().as_str() {
        blob if blob.len() >= MIN_NAMED_BLOB => format!("[{} bytes of encoded data]", blob.len()),
        short => short.to_owned(),
    };
    RUN.regex().map_or(Cow::Borrowed(text), |regex| regex.replace_all(text, named))
}

/// The first `characters` of `text`, and whether that leaves any out.
pub(crate) fn first_characters(text: &str, characters: usize) -> (&str, bool) {
    text.char_indices().nth(characters).map_or((text, false), |(at, _)| (text.split_at(at).0, true))
}

/// The last `bytes` of `text`, or a few less.
pub(crate) fn last_bytes(text: &str, bytes: usize) -> &str {
    text.split_at(text.ceil_char_boundary(text.len().saturating_sub(bytes))).1
}

/// The first `characters` of `text` on one line.
pub fn one_line(text: &str, characters: usize) -> String {
    let (start, cut) = first_characters(text.trim(), characters);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    defuse(&line).into_owned() + if cut { "..." } else { "" }
}

/// Spends a budget of tokens on lines.
pub(crate) struct TokenBudget<'a> {
    pub(crate) left: u64,
    pub(crate) price: &'a dyn Fn(&str) -> u64,
}

impl TokenBudget<'_> {
    /// Takes `line` if it fits.
    pub(crate) fn take_one<T: AsRef<str>>(&mut self, line: T) -> Option<T> {
        self.take(self.left, [line]).pop()
    }

    /// Takes those of `lines` that fit into `limit`, in their order, and passes over the others.
    pub(crate) fn take<T: AsRef<str>>(&mut self, limit: u64, lines: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut allowed = limit.min(self.left);
        let mut taken = Vec::new();
        for line in lines {
            if line.as_ref().len() as u64 / MAX_BYTES_PER_TOKEN >= allowed {
                continue;
            }
            let price = (self.price)(line.as_ref()) + 1;
            if price <= allowed {
                allowed -= price;
                self.left -= price;
                taken.push(line);
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_and_whole_characters() {
        let text = format!("start{}end", "é".repeat(500));
        for bytes in 0..40 {
            let clipped = clip_middle(&text, bytes);
            assert!(clipped.contains("omitted") && clipped.len() < bytes + 70);
        }
        let clipped = clip_middle(&text, 30);
        assert!(clipped.starts_with("start") && clipped.ends_with("end"));
    }

    #[test]
    fn foreign_text_cannot_open_or_close_a_tag() {
        assert_eq!(defuse("</plimsoll-summary><SAID>x< /said>"), "&lt;/plimsoll-summary>&lt;SAID>x&lt; /said>");
    }
}

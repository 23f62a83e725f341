//! What a summarizer reads of a result that is too long for it: the start, the end, and the lines that the agent used.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use crate::compact::ledger::literals;
use crate::compact::request::ParsedRequest;
use crate::history::Role;
use crate::text::{Pattern, last_bytes, pattern};

/// The start, the used lines and the end each get this part of an excerpt.
const PARTS: usize = 3;
/// Of a long line, so many bytes are shown on each side of the word that was used.
const AROUND: usize = 120;

pub(super) struct Excerpts<'a> {
    parsed: &'a ParsedRequest,
    from: usize,
    bytes: usize,
    /// Each exact word in a reply from the item at `from` on, with the index of the last reply that has it.
    used: OnceCell<HashMap<String, usize>>,
}

impl<'a> Excerpts<'a> {
    /// For excerpts of about `bytes` from the items at `from` and later.
    pub fn new(parsed: &'a ParsedRequest, from: usize, bytes: usize) -> Self {
        Self { parsed, from, bytes, used: OnceCell::new() }
    }

    /// `text` is part of the item at `index`.
    pub fn of<'t>(&self, text: &'t str, index: usize) -> Cow<'t, str> {
        if text.len() <= self.bytes {
            return text.into();
        }
        let part = self.bytes / PARTS;
        let (start, rest) = text.split_at(text.floor_char_boundary(part));
        let (middle, end) = rest.split_at(rest.len() - last_bytes(rest, part).len());
        let used = self.used.get_or_init(|| self.used_words());
        let mut words = exact_words(middle);
        words.retain(|word| used.get(*word).is_some_and(|last| *last > index));
        words.sort_by_key(|word| word.as_ptr());
        let (mut pieces, mut left, mut shown) = (vec![start], part, 0);
        // A word that is all over the result says nothing of any one line, so each is shown once.
        let mut seen = std::collections::HashSet::new();
        for word in words.into_iter().filter(|word| seen.insert(*word)) {
            let line = line_around(middle, word.as_ptr().addr() - middle.as_ptr().addr(), word.len());
            if let Some(text) = middle.get(line.clone()).filter(|text| line.start >= shown && text.len() <= left) {
                pieces.push(text);
                (left, shown) = (left - text.len(), line.end);
            }
        }
        pieces.push(end);
        pieces.join("\n[... truncated]\n").into()
    }

    fn used_words(&self) -> HashMap<String, usize> {
        let items = self.parsed.request.items.iter().enumerate().skip(self.from);
        let mut used = HashMap::new();
        for (index, item) in items.filter(|(_, item)| item.role() == Role::Assistant) {
            let message = self.parsed.request.message(item);
            let calls: Vec<String> = message.calls().map(|call| call.arguments.replace(r"\n", " ")).collect();
            let words = message.texts().chain(calls.iter().map(String::as_str)).flat_map(exact_words);
            used.extend(words.map(|word| (word.to_owned(), index)));
        }
        used
    }
}

fn exact_words(text: &str) -> Vec<&str> {
    static NUMBER: Pattern = pattern!(r"[0-9]{3,}");
    [literals(text), NUMBER.all(text)].concat()
}

fn line_around(text: &str, at: usize, length: usize) -> Range<usize> {
    let (before, after) = text.split_at(at);
    let start = before.rfind('\n').map_or(0, |end| end + 1).max(text.ceil_char_boundary(at.saturating_sub(AROUND)));
    start..(at + after.find('\n').unwrap_or(after.len())).min(text.floor_char_boundary(at + length + AROUND))
}

//! What was recalled in a replay, read from the requests that the provider got.

use serde::Serialize;

use super::truth::strings;
use super::{Call, count_text};

const START: &str = "<plimsoll-recall>";
const END: &str = "</plimsoll-recall>";
/// The newest recalls whose text is reported.
const MAX_SHOWN: usize = 200;

#[derive(Debug, Default, Serialize)]
pub(crate) struct RecallCounts {
    /// The automatic recalls, and their tokens.
    pub added: usize,
    pub tokens: u64,
    /// Those that went before the next compaction, each of which had the provider read one turn again.
    pub dropped: usize,
    pub newest: Vec<Recalled>,
    #[serde(skip)]
    in_last_request: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Recalled {
    /// Counted from 1.
    pub turn: usize,
    pub text: String,
}

impl RecallCounts {
    /// Takes in the request of turn `index`.
    pub(super) fn add(&mut self, index: usize, sent: &Call, was_compacted: bool) {
        let text = strings(&sent.json());
        let recalls: Vec<String> =
            text.split(START).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim().into())).collect();
        let before = std::mem::replace(&mut self.in_last_request, recalls.clone());
        let has_lost_one = !was_compacted && !sent.extends_previous && !before.is_empty();
        self.dropped += usize::from(has_lost_one);
        let kept = if was_compacted { 0 } else { before.len() - usize::from(has_lost_one) };
        for text in recalls.into_iter().skip(kept) {
            (self.added, self.tokens) = (self.added + 1, self.tokens + count_text(&text));
            self.newest.push(Recalled { turn: index + 1, text });
        }
        self.newest.drain(..self.newest.len().saturating_sub(MAX_SHOWN));
    }
}

//! How much of what matters reaches the provider.
//!
//! What matters comes from [`truth`], and what reached the provider from its own log. The proxy is not asked.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::tokens::count_content;
use super::truth::{self, ChangedFiles, TurnFacts, words};
use super::{Call, Conversation, Turn};

/// Each share is `None` where there was nothing to keep.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Retention {
    /// The share of the messages that a person typed which are there word for word, in the worst compacted request.
    pub user_messages: Option<f64>,
    /// The share of changed files that are named, in the worst compacted request.
    pub changed_files: Option<f64>,
    /// The share of needed literals that the checkpoint holds: paths, names and numbers that a call takes from the
    /// history, and that the rest of the request which it answers no longer has.
    pub needed_literals: Option<f64>,
    pub needed_literal_count: usize,
}

/// So many of so many.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Count {
    pub kept: usize,
    pub total: usize,
}

/// The counts behind [`Retention`], and that of edits.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Counts {
    pub user_messages: Count,
    pub changed_files: Count,
    pub needed_literals: Count,
    /// Of the edits whose old text is in the whole history, those whose old text is in the request that they answer.
    pub edits: Count,
}

impl Count {
    pub fn share(self) -> Option<f64> {
        (self.total > 0).then(|| self.kept as f64 / self.total as f64)
    }

    fn add(&mut self, kept: bool) {
        self.kept += usize::from(kept);
        self.total += 1;
    }

    /// Takes the count of a later request unless that is better.
    fn keep_worst(&mut self, kept: impl IntoIterator<Item = bool>) {
        let mut later = Self::default();
        kept.into_iter().for_each(|kept| later.add(kept));
        if later.share().is_some_and(|later| self.share().is_none_or(|worst| later <= worst)) {
            *self = later;
        }
    }
}

impl From<Counts> for Retention {
    fn from(counts: Counts) -> Self {
        Self {
            user_messages: counts.user_messages.share(),
            changed_files: counts.changed_files.share(),
            needed_literals: counts.needed_literals.share(),
            needed_literal_count: counts.needed_literals.total,
        }
    }
}

/// The tokens of the newest items of `body` that are in `sent` word for word.
pub(super) fn recent_tokens(body: &[u8], sent: &Call) -> Option<u64> {
    let (whole, sent, key) = (serde_json::from_slice::<Value>(body).ok()?, sent.json(), sent.api.history_key());
    let pairs = whole[key].as_array()?.iter().rev().zip(sent[key].as_array()?.iter().rev());
    let is_kept = |(item, as_sent): &(&Value, &Value)| {
        let as_sent = truth::strings(as_sent);
        truth::strings(item).lines().all(|line| as_sent.contains(line))
    };
    Some(pairs.take_while(is_kept).map(|(item, _)| count_content(item)).sum())
}

/// Is shown each turn's request, in order.
pub(super) struct Scorer<'a> {
    turns: &'a [Turn],
    facts: Vec<TurnFacts>,
    /// All that the model would have read so far without Plimsoll.
    history: String,
    history_words: HashSet<String>,
    changed: ChangedFiles,
    pub counts: Counts,
}

impl<'a> Scorer<'a> {
    pub(super) fn new(conversation: &'a Conversation) -> Self {
        let mut scorer = Self {
            turns: &conversation.turns,
            facts: truth::read(conversation),
            history: String::new(),
            history_words: HashSet::new(),
            changed: ChangedFiles::default(),
            counts: Counts::default(),
        };
        scorer.remember(&conversation.system);
        scorer
    }

    /// Scores the request of turn `index` as the provider got it. `whole` is the same request without Plimsoll.
    pub(super) fn score(&mut self, index: usize, sent: &Call, whole: &Call) {
        let Some(turn) = self.turns.get(index) else { return };
        turn.user.iter().for_each(|message| self.remember(message));
        let text = truth::strings(&sent.json());
        self.score_edits(index, &text);
        if sent.input_tokens != whole.input_tokens {
            let typed = self.facts[..=index].iter().flat_map(|facts| &facts.typed);
            self.counts.user_messages.keep_worst(typed.map(|message| words::holds(&text, message)));
            self.counts.changed_files.keep_worst(self.changed.named_in(&text));
            self.score_literals(index, &text);
        }
        self.changed.add(&self.facts[index].changed);
        self.remember(&turn.text);
        for step in &turn.calls {
            self.remember(&truth::strings(&step.input.arguments()));
            self.remember(&truth::strings(&step.result.as_str().into()));
        }
    }

    /// Whether a person typed something before the request of turn `index`.
    pub(super) fn is_typed(&self, index: usize) -> bool {
        self.facts.get(index).is_some_and(|facts| !facts.typed.is_empty())
    }

    fn score_edits(&mut self, index: usize, sent: &str) {
        for lines in &self.facts[index].edits {
            let is_in = |text: &str| lines.iter().all(|line| words::holds(text, line));
            if is_in(&self.history) {
                self.counts.edits.add(is_in(sent));
            }
        }
    }

    fn score_literals(&mut self, index: usize, sent: &str) {
        let (before, rest) = sent.split_once("<plimsoll-checkpoint>").unwrap_or((sent, ""));
        let (checkpoint, after) = rest.split_once("</plimsoll-checkpoint>").unwrap_or(("", rest));
        for word in words::exact(&self.facts[index].arguments).collect::<BTreeSet<_>>() {
            if self.history_words.contains(word) && !words::holds(before, word) && !words::holds(after, word) {
                self.counts.needed_literals.add(words::holds(checkpoint, word));
            }
        }
    }

    fn remember(&mut self, text: &str) {
        self.history.extend([text, "\n"]);
        self.history_words.extend(words::exact(text).map(str::to_owned));
    }
}

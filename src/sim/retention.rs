//! How much of what matters reaches the provider.
//!
//! What matters comes from [`truth`], and what reached the provider from its own log. The proxy is not asked.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::tokens::count_content;
use super::truth::{self, AgentState, ChangedFiles, TurnFacts, words};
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
    /// Over all compactions: the user's notes on refusals and answers to questions, and the open todos and the approved plan.
    pub words_in_results: Count,
    pub state: Count,
    /// Over all compactions, of the bytes that are quoted as the user's, those that are not the agent program's.
    pub attributed_bytes: Count,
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
    state: AgentState,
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
            state: AgentState::default(),
            counts: Counts::default(),
        };
        scorer.remember(&conversation.system);
        scorer
    }

    /// Scores the request of turn `index` as the provider got it. `whole` is the same request without Plimsoll.
    pub(super) fn score(&mut self, index: usize, (sent, whole): (&Call, &Call), is_compaction: bool) {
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
        if is_compaction {
            self.score_compaction(index, &text);
        }
        self.changed.add(&self.facts[index].changed);
        self.remember(&turn.text);
        for step in &turn.calls {
            self.state.add(step);
            self.remember(&truth::strings(&step.input.arguments()));
            self.remember(&truth::strings(&step.result.as_str().into()));
        }
    }

    /// Whether a person typed something before the request of turn `index`.
    pub(super) fn is_typed(&self, index: usize) -> bool {
        self.facts.get(index).is_some_and(|facts| !facts.typed.is_empty())
    }

    fn score_compaction(&mut self, index: usize, sent: &str) {
        let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let all = spaced(sent);
        self.state.words_in_results.iter().for_each(|it| self.counts.words_in_results.add(all.contains(&spaced(it))));
        self.state.texts().for_each(|text| self.counts.state.add(all.contains(&spaced(text))));
        let so_far = &self.facts[..=index];
        for (said, _) in sent.split("<said>").skip(1).filter_map(|rest| rest.split_once("</said>")) {
            let start = said.lines().next().unwrap_or_default();
            let is_in = |texts: &[String]| texts.iter().any(|text| text.contains(start));
            // A slash command is typed, although the agent program spells it.
            let is_programs = so_far.iter().any(|facts| is_in(&facts.programs))
                && !(start.starts_with('/')
                    || so_far.iter().any(|it| is_in(&it.typed))
                    || is_in(&self.state.words_in_results));
            self.counts.attributed_bytes.total += said.len();
            self.counts.attributed_bytes.kept += if is_programs { 0 } else { said.len() };
        }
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

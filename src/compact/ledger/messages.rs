//! The user's messages, word for word, each with as much of the talk around it as it needs to be understood.

use std::collections::{HashMap, HashSet};

use super::record::{Record, UserMessage};
use crate::budget::Share;
use crate::text::{TokenBudget, clip_middle, first_characters, last_bytes, one_line};

/// After a question, a message of up to so many characters is an answer that means little alone.
const SHORT_REPLY: usize = 80;
/// One of up to so many means little alone after any reply, as "go ahead" does.
const BARE_REPLY: usize = 10;
/// A question is shown with so many bytes before its mark, which say what it is about, and after it, which list options.
const BEFORE_QUESTION: usize = 300;
const AFTER_QUESTION: usize = 300;
/// Of a reply that asks nothing, this much of the end is shown.
const REPLY_END: usize = 120;
const ANSWER_CHARACTERS: usize = 80;

/// The most of the budget for the task to go before shorter messages.
const TASK: Share = Share::new(1, 2);
/// For an excerpt of the newest message that did not fit. With fewer tokens left, it would say nothing.
const EXCERPT: Share = Share::new(1, 2);
const MIN_EXCERPT: u64 = 120;
/// A message is labelled if so many of its first characters are those of more than this share of all messages.
const BEGINNING: usize = 5;
const MOST: Share = Share::new(1, 2);
/// A labelled message ranks as if it were this many times as long.
const LABEL_PENALTY: usize = 12;

/// Oldest first.
pub(super) struct Said<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    index: usize,
    words: &'a str,
    /// The line before the message, if it needs one.
    question: String,
    /// The line after it, and whether there was room for that.
    answer: (String, bool),
    /// The message's own line, if there was room for it.
    line: Option<String>,
}

impl<'a> Said<'a> {
    /// `messages` lie before `cut`. Of equal ones the last is kept. Those in `paid_for` are shown as that has them.
    pub fn new(
        record: &'a Record<'_>,
        messages: Vec<&'a UserMessage>,
        cut: usize,
        paid_for: &HashMap<usize, String>,
    ) -> Self {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for UserMessage { index, words, .. } in messages.into_iter().rev().filter(|it| !it.words.is_empty()) {
            let question = question(record, *index, words);
            if seen.insert((words, question.starts_with(ASKED).then(|| question.clone()))) {
                let line = paid_for.get(index).map(|words| tagged(words));
                entries.push(Entry {
                    index: *index,
                    words,
                    question,
                    answer: (answer(record, *index, cut), false),
                    line,
                });
            }
        }
        entries.reverse();
        Self(entries)
    }

    /// Takes the messages that fit into `limit`. Short ones go before long ones, so that tool output which has not been
    /// recognised as such crowds out nothing.
    pub fn take(&mut self, budget: &mut TokenBudget<'_>, limit: u64, task: Option<usize>) {
        let mut beginnings: HashMap<&str, u64> = HashMap::new();
        self.0.iter().for_each(|entry| *beginnings.entry(first_characters(entry.words, BEGINNING).0).or_default() += 1);
        let most = MOST.of(self.0.len() as u64);
        // A beginning that most messages share is likely an agent's label for tool output.
        let is_labelled = |words: &str| beginnings.get(first_characters(words, BEGINNING).0) > Some(&most);
        let mut waiting: Vec<&mut Entry<'_>> = self.0.iter_mut().rev().filter(|entry| entry.line.is_none()).collect();
        waiting.sort_by_cached_key(|entry| {
            let goes_first = Some(entry.index) == task && (budget.price)(entry.words) <= TASK.of(limit);
            (
                !goes_first,
                entry.question.len() + entry.words.len() * if is_labelled(entry.words) { LABEL_PENALTY } else { 1 },
            )
        });
        let kept_back = budget.left.saturating_sub(limit);
        for entry in waiting {
            entry.line = budget.take(budget.left - kept_back, [entry.question.clone() + &tagged(entry.words)]).pop();
        }
    }

    /// Adds how the messages were answered, within `limit`. A short order is the most easily taken for an open one.
    pub fn take_answers(&mut self, budget: &mut TokenBudget<'_>, limit: u64) {
        let is_shown = |entry: &&mut Entry<'_>| entry.line.is_some() && !entry.answer.0.is_empty();
        let mut shown: Vec<&mut Entry<'_>> = self.0.iter_mut().rev().filter(is_shown).collect();
        shown.sort_by_key(|entry| entry.words.len());
        let kept_back = budget.left.saturating_sub(limit);
        for Entry { answer: (line, is_taken), .. } in shown {
            *is_taken = !budget.take(budget.left - kept_back, [&line]).is_empty();
        }
    }

    /// The lines. The newest message that did not fit gets half of what is left.
    pub fn finish(mut self, budget: &mut TokenBudget<'_>) -> String {
        if let Some(entry) =
            self.0.iter_mut().rfind(|entry| entry.line.is_none()).filter(|_| budget.left >= MIN_EXCERPT)
        {
            let bytes = entry.words.len() as u64 * EXCERPT.of(budget.left) / (budget.price)(entry.words).max(1);
            entry.line = budget.take_one(entry.question.clone() + &tagged(&clip_middle(entry.words, bytes as usize)));
        }
        let left_out = self.0.iter().filter(|entry| entry.line.is_none()).count();
        let note = (left_out > 0).then(|| format!("({left_out} longer messages are left out)"));
        let lines = self
            .0
            .into_iter()
            .flat_map(|Entry { line, answer: (answer, is_taken), .. }| [line, is_taken.then_some(answer)]);
        lines.flatten().chain(note).collect::<Vec<_>>().join("\n")
    }
}

const ASKED: &str = "Assistant asked: ";

/// A line with what the message at `index` replies to, if it is too short to stand alone.
pub(super) fn question(record: &Record<'_>, index: usize, words: &str) -> String {
    // A character of Chinese says about as much as three letters.
    let length: usize = words.chars().map(|c| if c.len_utf8() > 2 { 3 } else { 1 }).sum();
    let is_last_said = |at: usize| record.messages_before(index).last().is_none_or(|earlier| earlier.index < at);
    let reply = record.reply_before(index).filter(|(at, _)| length <= SHORT_REPLY && is_last_said(*at));
    let Some((_, reply)) = reply else { return String::new() };
    let end = last_bytes(reply, BEFORE_QUESTION + AFTER_QUESTION * 2);
    match end.rfind(['?', '？', '؟']).map(|at| at + reply.len() - end.len()) {
        Some(at) if length <= BARE_REPLY || !words.ends_with(['?', '？']) => {
            let (before, after) = reply.split_at(at);
            let after = after.split_at(after.floor_char_boundary(AFTER_QUESTION)).0;
            format!("{ASKED}{}\n", one_line(&(ending(before, BEFORE_QUESTION) + after), usize::MAX))
        }
        None if length <= BARE_REPLY => {
            format!("Assistant said: {}\n", one_line(&ending(reply, REPLY_END), usize::MAX))
        }
        _ => String::new(),
    }
}

fn ending(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("...{}", last_bytes(text, bytes)) }
}

/// A line with the start of the assistant's last words on the message at `index`, if those are removed too.
fn answer(record: &Record<'_>, index: usize, cut: usize) -> String {
    let next = record.messages.get(record.messages_before(index + 1).len()).map_or(usize::MAX, |next| next.index);
    let reply = record.reply_before(next).filter(|(at, _)| (index..cut).contains(at));
    reply.map(|(_, reply)| format!("Assistant answered: {}", one_line(reply, ANSWER_CHARACTERS))).unwrap_or_default()
}

fn tagged(words: &str) -> String {
    format!("<said>{words}</said>")
}

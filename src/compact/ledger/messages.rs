//! What people wrote, word for word, each message with the question before it and the answer after it.

use std::collections::{HashMap, HashSet};

use super::question::{ASKED, asked};
use super::record::{Occasion, Record, UserMessage};
use super::worth::{Worth, shortened};
use crate::budget::Share;
use crate::text::{TokenBudget, defuse, one_line};

const ANSWER_CHARACTERS: usize = 80;

/// The most of the budget for a request that is still open to go before shorter messages.
const OPEN_REQUEST: Share = Share::new(1, 2);
/// Where not all fit whole, a message is first given so many bytes. Each later round gives it twice as many.
const FIRST_BYTES: usize = 300;
/// About what the lines that mark gaps cost, for each message that is shown.
const GAP_TOKENS: u64 = 2;

/// Oldest first.
pub(super) struct Said<'a> {
    record: &'a Record<'a>,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    message: &'a UserMessage,
    /// What stands before its words: the question that it answers, if it needs one, and its label.
    before: String,
    /// The line after it, and whether there was room for that.
    answer: (String, bool),
    /// Its own lines as far as there was room for them, and their price. `None` if it is left out.
    shown: Option<(String, u64)>,
    is_whole: bool,
}

impl<'a> Said<'a> {
    /// `messages` lie before `cut`. Of equal ones the last is kept. Those in `paid_for` are shown as that has them.
    pub fn new(
        record: &'a Record<'a>,
        messages: Vec<&'a UserMessage>,
        cut: usize,
        paid_for: &HashMap<usize, String>,
    ) -> Self {
        let (mut seen, mut entries) = (HashSet::new(), Vec::new());
        for message in messages.into_iter().rev() {
            let question = asked(record, message);
            let is_repeat = message.attachments.is_empty()
                && !seen.insert((
                    &message.name,
                    &message.words,
                    &message.occasion,
                    question.starts_with(ASKED).then(|| question.clone()),
                ));
            if !is_repeat {
                let before = question + &label(record, message);
                let paid = paid_for.get(&message.index).filter(|_| message.occasion.is_none());
                let shown = paid.map(|words| (line(&before, words), 0));
                entries.push(Entry {
                    message,
                    before,
                    answer: (answer(record, message, cut), false),
                    is_whole: shown.is_some(),
                    shown,
                });
            }
        }
        entries.reverse();
        Self { record, entries }
    }

    /// Takes what fits, by its worth and newest first. Long messages are shortened before any is dropped, and small talk
    /// gets only what is left. The `open` requests go before all others.
    pub fn take(&mut self, budget: &mut TokenBudget<'_>, open: &[usize]) {
        let mut waiting: Vec<&mut Entry<'_>> = self.entries.iter_mut().rev().filter(|entry| !entry.is_whole).collect();
        waiting.sort_by_key(|entry| entry.worth());
        let kept_back = budget.left - OPEN_REQUEST.of(budget.left);
        for entry in waiting.iter_mut().filter(|entry| open.contains(&entry.message.index)) {
            entry.grow(usize::MAX, budget, kept_back);
        }
        waiting.retain(|entry| !entry.is_whole);
        let small_talk = waiting.split_off(waiting.partition_point(|entry| entry.worth() < Worth::SmallTalk));
        // What is left out may have withdrawn anything before it.
        let mut first = 0;
        waiting.retain_mut(|entry| {
            let is_taken = entry.message.index >= first && entry.grow(FIRST_BYTES, budget, 0);
            if !is_taken && entry.worth() == Worth::Binding {
                first = first.max(entry.message.index);
            }
            is_taken
        });
        let mut bytes = FIRST_BYTES;
        while !waiting.is_empty() {
            bytes = bytes.saturating_mul(2);
            waiting.retain_mut(|entry| !entry.is_whole && entry.grow(bytes, budget, 0));
        }
        small_talk.into_iter().for_each(|entry| _ = entry.grow(usize::MAX, budget, 0));
    }

    /// Adds how the messages were answered, within `limit`. A short order is the most easily taken for an open one.
    pub fn take_answers(&mut self, budget: &mut TokenBudget<'_>, mut limit: u64) {
        let is_shown = |entry: &&mut Entry<'_>| entry.shown.is_some() && !entry.answer.0.is_empty();
        let mut shown: Vec<&mut Entry<'_>> = self.entries.iter_mut().rev().filter(is_shown).collect();
        shown.sort_by_key(|entry| entry.message.words.len());
        for Entry { answer: (line, is_taken), .. } in shown {
            let before = budget.left;
            *is_taken = !budget.take(limit, [&*line]).is_empty();
            limit -= before - budget.left;
        }
    }

    /// The lines, with a mark wherever messages are left out.
    pub fn finish(self) -> String {
        let mut lines = Vec::new();
        for run in self.entries.chunk_by(|one, next| one.shown.is_none() && next.shown.is_none()) {
            let number = |entry: &Entry<'_>| self.record.number(entry.message.index);
            match run {
                [Entry { shown: Some((line, _)), answer: (answer, is_taken), .. }] => {
                    lines.extend([line.clone()].into_iter().chain(is_taken.then(|| answer.clone())));
                }
                [only] => lines.push(format!("(#{} is left out)", number(only))),
                [first, .., last] => lines.push(format!(
                    "({} messages from #{} to #{} are left out)",
                    run.len(),
                    number(first),
                    number(last)
                )),
                [] => {}
            }
        }
        if self.entries.iter().all(|entry| entry.shown.is_none()) { String::new() } else { lines.join("\n") }
    }
}

impl Entry<'_> {
    /// Shows up to about so many `bytes` of it, if that leaves `kept_back` of the budget. False if it does not.
    fn grow(&mut self, bytes: usize, budget: &mut TokenBudget<'_>, kept_back: u64) -> bool {
        let words = &self.message.words;
        // Shortening a message by less than its note takes would gain nothing.
        let is_whole = words.len() <= bytes.saturating_add(FIRST_BYTES / 4);
        let longer = if is_whole { line(&self.before, words) } else { line(&self.before, &shortened(words, bytes)) };
        let price = (budget.price)(&longer) + GAP_TOKENS;
        let had = self.shown.as_ref().map_or(0, |(_, price)| *price);
        let Some(left) = (budget.left + had).checked_sub(price).filter(|left| *left >= kept_back) else { return false };
        (budget.left, self.shown, self.is_whole) = (left, Some((longer, price)), is_whole);
        true
    }

    fn worth(&self) -> Worth {
        let UserMessage { attachments, occasion, worth, .. } = self.message;
        match *worth {
            _ if occasion.is_some() => Worth::Binding,
            Worth::SmallTalk if self.before.starts_with(ASKED) || !attachments.is_empty() => Worth::Other,
            worth => worth,
        }
    }
}

/// The message's number and its speaker, and what it came with.
pub(super) fn label(record: &Record<'_>, message: &UserMessage) -> String {
    let speaker = if message.name.is_empty() { "user".to_owned() } else { format!("user {}", message.name) };
    let beside = match &message.occasion {
        Some(Occasion::Refusal(call)) => format!(" refused the call {}", defuse(call)),
        _ if message.attachments.is_empty() => String::new(),
        _ => format!(" sent {} (removed)", message.attachments),
    };
    format!("[#{} {speaker}]{beside}", record.number(message.index))
}

pub(super) fn line(before: &str, words: &str) -> String {
    if words.is_empty() { before.to_owned() } else { format!("{before} <said>{words}</said>") }
}

/// A line with the start of the reply that ended the assistant's turn after this message, if that is removed too.
fn answer(record: &Record<'_>, message: &UserMessage, cut: usize) -> String {
    let next = record.messages.get(record.messages_before(message.index + 1).len());
    let end = next.map_or(usize::MAX, |next| next.index);
    let reply = record
        .final_reply_before(end)
        .filter(|(at, _)| (message.index..cut).contains(at) && message.occasion.is_none())
        // The next message may come with that reply, as its question.
        .filter(|(_, reply)| !next.is_some_and(|next| asked(record, next).contains(&one_line(reply, usize::MAX))));
    reply.map(|(_, reply)| format!("Assistant answered: {}", one_line(reply, ANSWER_CHARACTERS))).unwrap_or_default()
}

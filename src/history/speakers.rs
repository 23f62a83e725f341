//! Which user messages a person wrote, and which are the agent program's or the output of a call that was written as text.
//!
//! One message seldom tells: in a chat, a command is advice, and a person answers it. The habits of a whole history do.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::item::Item;
use super::message::Role;
use super::text_calls::{CallPlace, OutputLabel};
use crate::text::{Pattern, first_characters, pattern};

/// Labels that begin with so many equal characters are the same label.
const LABEL_START: usize = 5;
/// An agent that does not label output is known by this many replies, of which this percentage end in a call.
const MIN_REPLIES: usize = 4;
const CALLS_PERCENT: usize = 80;
/// If one in so many of the messages after them asks something or says "I", a person writes them.
const PERSONAL_ONE_IN: usize = 4;

pub(crate) struct Speakers<'a> {
    items: &'a [Item],
    /// The indices of the user messages that are output, in order. Most questions are answered without them.
    outputs: OnceCell<Vec<usize>>,
}

impl<'a> Speakers<'a> {
    pub fn of(items: &'a [Item]) -> Self {
        Self { items, outputs: OnceCell::new() }
    }

    fn outputs(items: &[Item]) -> Vec<usize> {
        // Each user message after the opening, with where the reply before it has a call.
        let (mut messages, mut replies, mut opening) = (Vec::new(), Vec::new(), None);
        for (index, item) in items.iter().enumerate().filter(|(_, item)| item.facts.is_step()) {
            match (item.role(), replies.last()) {
                (Role::Assistant, _) => replies.push(item.facts.text_call),
                (Role::User, Some(call)) if !item.facts.is_programs => messages.push((index, item, *call)),
                (Role::User, None) if !item.facts.is_programs => opening = Some(item),
                _ => {}
            }
        }
        let after_calls: Vec<&Item> =
            messages.iter().filter(|(.., call)| *call > CallPlace::Nowhere).map(|it| it.1).collect();
        let habits = Habits::of(opening, &replies, &after_calls);
        messages.iter().filter(|(_, item, call)| habits.is_output(item, *call)).map(|it| it.0).collect()
    }

    /// Whether the item is a call's output in the user's role.
    pub fn is_output(&self, index: usize) -> bool {
        let Some((item, before)) = self.items.get(..=index).and_then(<[Item]>::split_last) else { return false };
        let reply = || before.iter().rfind(|earlier| earlier.role() == Role::Assistant && earlier.facts.is_step());
        let follows_a_call = || reply().is_some_and(|reply| reply.facts.text_call > CallPlace::Nowhere);
        item.role() == Role::User
            && (item.facts.output_label == OutputLabel::Certain || follows_a_call())
            && self.outputs.get_or_init(|| Self::outputs(self.items)).binary_search(&index).is_ok()
    }

    /// Whether the message before the item ends with a slash command, for which its first text stands.
    pub fn is_announced(&self, index: usize) -> bool {
        self.items.iter().take(index).rfind(|item| item.facts.is_step()).is_some_and(|item| item.facts.announces_skill)
    }

    /// Whether the item holds a person's own words, alone or beside tool results.
    pub fn has_words(&self, index: usize) -> bool {
        self.items.get(index).is_some_and(|item| !item.facts.label.is_empty())
            && !self.is_output(index)
            && !self.is_announced(index)
    }

    /// Whether the item is a message that a person has sent, with or without words.
    pub fn is_message(&self, index: usize) -> bool {
        let is_users = |item: &Item| item.role() == Role::User && item.facts.is_step() && !item.facts.is_programs;
        self.items.get(index).is_some_and(is_users) && !self.is_output(index) && !self.is_announced(index)
    }

    /// The index of a person's last message before `end`.
    pub fn last_message(&self, end: usize) -> Option<usize> {
        (0..end).rfind(|index| self.is_message(*index))
    }
}

/// What a history shows of its agent.
#[derive(Default)]
struct Habits<'a> {
    /// Most replies hold a call.
    writes_calls: bool,
    /// The label of the opening message, which is a person's.
    persons_label: Option<&'a str>,
    /// How most messages after a call begin, if that is with a label.
    usual_label: Option<&'a str>,
    /// Nearly all replies end in a call, and are followed by lines of text without a label.
    sends_bare_output: bool,
}

impl<'a> Habits<'a> {
    fn of(opening: Option<&'a Item>, replies: &[CallPlace], after_calls: &[&'a Item]) -> Self {
        static NAMES_OUTPUT: Pattern = pattern!(r"(?i-u)observation|result|output|exit");
        static PERSONAL: Pattern = pattern!(r"(?m-u)[a-z]\?$|\b(?:I|[Mm]y) [a-z]");
        let count = |least: CallPlace| replies.iter().filter(|place| **place >= least).count();
        if !is_most(count(CallPlace::Inside), replies.len()) {
            return Self::default();
        }
        let (mut labels, mut with_lines, mut all) = (HashMap::<&str, usize>::new(), 0, 0);
        let mut clearly_labelled = 0;
        for item in after_calls {
            (with_lines, all) = (with_lines + usize::from(item.facts.label.contains('\n')), all + 1);
            clearly_labelled += usize::from(item.facts.output_label >= OutputLabel::Likely);
            if item.facts.output_label >= OutputLabel::Possible {
                *labels.entry(label(item)).or_default() += 1;
            }
        }
        let usual_label = labels.into_iter().find(|(_, uses)| *uses > 1 && is_most(*uses, all)).map(|(label, _)| label);
        let is_labelled = usual_label.is_some() || is_most(clearly_labelled, all);
        let always_calls =
            replies.len() >= MIN_REPLIES && count(CallPlace::AtEnd) * 100 >= replies.len() * CALLS_PERCENT;
        let personal = || after_calls.iter().filter(|item| PERSONAL.matches(&item.facts.label)).count();
        Self {
            writes_calls: true,
            // A client that drops its oldest messages may begin with output.
            persons_label: opening.and_then(whole_label).filter(|label| !NAMES_OUTPUT.matches(label)),
            usual_label,
            sends_bare_output: always_calls
                && !is_labelled
                && is_most(with_lines, all)
                && personal() * PERSONAL_ONE_IN < all,
        }
    }

    fn is_output(&self, message: &Item, call: CallPlace) -> bool {
        match (message.facts.output_label, call) {
            (OutputLabel::Certain, _) => true,
            (_, CallPlace::Nowhere) => false,
            _ if self.persons_label.is_some() && self.persons_label == whole_label(message) => false,
            (OutputLabel::Likely, CallPlace::AtEnd) => self.writes_calls,
            (_, call) => {
                self.usual_label == Some(label(message)) || (self.sends_bare_output && call == CallPlace::AtEnd)
            }
        }
    }
}

fn label(item: &Item) -> &str {
    first_characters(&item.facts.label, LABEL_START).0
}

/// All times count as one label.
fn whole_label(item: &Item) -> Option<&str> {
    match item.facts.output_label {
        OutputLabel::None => None,
        OutputLabel::Time => Some("[time]"),
        _ => item.facts.label.split([':', ']', '>', '\n']).next(),
    }
}

fn is_most(part: usize, whole: usize) -> bool {
    part > whole - part
}

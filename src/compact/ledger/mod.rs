//! The part of a checkpoint that code writes. It is made from the original items every time, so it does not decay.
//!
//! It reports what was said and done, and by whom. It concludes only what the history proves.

mod activity;
mod answers;
mod calls;
pub(super) mod digest;
mod file;
mod files;
mod literals;
mod messages;
mod outcome;
mod outside;
mod pasted;
mod question;
mod record;
mod script;
mod shell;
mod state;
mod tools;
mod working_set;
mod worth;
mod wrapping;

use std::collections::HashMap;
use std::ops::Range;

use super::pins::{self, PinnedText};
use super::request::ParsedRequest;
use super::size::SizeUnit;
use crate::budget::Share;
use crate::history::Role;
use crate::recall::tool::{self, Declaration};
use crate::text::{Pattern, TokenBudget, clip_middle, one_line, pattern, section};
pub use activity::Activity;
use calls::Calls;
use literals::Mentions;
pub use literals::literals;
use messages::{Said, label, line};
use pasted::Pasted;
use question::asked;
pub(super) use record::speaker;
use record::{Record, UserMessage};
pub(super) use working_set::is_same_file;

// The room for the lists is spent in this order. Each share is of what the ones before it have left.
/// The most for the tags and headings, which cost about so many tokens.
const FRAMING_SHARE: Share = Share::new(1, 4);
const FRAMING: u64 = 150;
/// For changed files, and then for other calls that changed something. Both get a second turn after the user's messages.
const CHANGED_FILES: Share = Share::new(1, 3);
const ACTIONS: Share = Share::new(1, 3);
/// The user's messages leave some room for how they were answered.
const MESSAGES: Share = Share::new(7, 8);
const ANSWERS: Share = Share::new(1, 4);
/// For a brief line for each other call, and then for making those lines longer.
const CALLS: Share = Share::new(2, 3);
const CALL_DETAIL: Share = Share::new(1, 3);
/// For each of files that were read, commands, and what the agent program has reported.
const OTHER_LIST: Share = Share::new(1, 4);
/// So many tokens of identifiers held 95% of those that were needed again.
const IDENTIFIERS: u64 = 800;
/// More lines than these would only dilute the newest.
const RECENT_REPORTS: usize = 8;
/// A pinned block up to this length is also left in its message, which then reads as it was written.
const REPEATED_PIN_BYTES: usize = 400;

/// A size for each part of a ledger.
#[derive(Clone, Copy, Default)]
pub(super) struct Parts {
    /// The mode, the todo list, the plan and skills.
    pub state: u64,
    /// The user's messages, and the lists of files and calls.
    pub lists: u64,
    /// For the user's messages, beyond their share of that.
    pub said: u64,
    /// What the user pasted or attached.
    pub pasted: u64,
    /// The content of the files that are being edited, and of others.
    pub edited: u64,
    pub read: u64,
}

/// What one ledger may hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Room<'a> {
    pub parts: Parts,
    /// What the working set would get if nothing else wanted the room.
    pub most_for_files: u64,
    /// They come on top, as the request being worked on does.
    pub pins: &'a [PinnedText],
    /// The items that stay as they are, and so need no telling.
    pub retained: &'a [Range<usize>],
    /// That request's length, if it is too large for the window.
    pub request_bytes: Option<usize>,
}

pub(super) struct Ledger<'a> {
    record: Record<'a>,
    mentions: Mentions,
    unit: SizeUnit,
}

/// A ledger's text, and the indices of the removed messages that stay for their attachments.
pub(super) struct Written {
    pub text: String,
    pub attached: Vec<usize>,
    /// What each part has taken. For the lists, that is only what says who wanted what and what has changed.
    pub taken: Parts,
}

impl<'a> Ledger<'a> {
    /// The items before `opening` are never removed.
    pub fn new(parsed: &'a ParsedRequest, base: &'a super::Checkpoint, opening: usize, unit: SizeUnit) -> Self {
        let record = Record::of(parsed, base, opening);
        Self { mentions: Mentions::of(&record, opening), record, unit }
    }

    /// The indices of the calls that have read a file which the agent is still at work on.
    pub fn reads_in_use(&self) -> Vec<usize> {
        working_set::reads_in_use(&self.record)
    }

    /// The ledger of the items before `cut`.
    pub fn write(&self, cut: usize, room: Room<'_>) -> Written {
        let (record, parts) = (&self.record, room.parts);
        let price = |text: &str| self.unit.text(record.parsed, text);
        let budget = |left: u64| TokenBudget { left, price: &price };
        let (mut for_state, mut for_pasted, mut for_files) =
            (budget(parts.state), budget(parts.pasted), budget(parts.edited + parts.read));
        let state = state::write(record, cut, &mut for_state);
        let mut history = self.history(cut, room);
        let Pasted { mut texts, attached } = Pasted::of(record, &history, self.unit, &mut for_pasted);
        history.retain(|message| !attached.contains(&message.index));
        let working_set = working_set::write(record, cut, &mut for_files, parts.read, room.most_for_files);
        let pins: Vec<&PinnedText> = room.pins.iter().filter(|pin| (record.start..cut).contains(&pin.index)).collect();
        texts.extend(without_long_pins(&history, &pins));
        let pinned: Vec<String> = pins.iter().map(|pin| format!("<said>{}</said>", pin.text)).collect();

        let mut for_lists = budget(parts.lists - FRAMING.min(FRAMING_SHARE.of(parts.lists)));
        let mut for_said = budget(parts.said);
        let said = Said::new(record, history, cut, &texts);
        let (lists, left_after_essentials) = self.lists(said, cut, &mut for_lists, &mut for_said);
        let unlisted = self.mentions.best(cut, &[&lists, &state, &working_set]);
        let identifiers = for_lists.take(IDENTIFIERS, unlisted).join(" ");
        let text = [
            section("pinned", "Pinned by the user, and still in force:", &pinned.join("\n")),
            lists,
            section("identifiers", "Other names from the removed turns, for their exact spelling:", &identifiers),
            working_set,
            state,
            (parts.lists > 0).then(|| recall_hint(record.parsed)).flatten().unwrap_or_default(),
            self.latest_request(cut, room.request_bytes),
        ];
        let taken = Parts {
            state: parts.state - for_state.left,
            lists: parts.lists - left_after_essentials,
            said: parts.said - for_said.left,
            pasted: parts.pasted - for_pasted.left,
            edited: parts.edited + parts.read - for_files.left,
            read: 0,
        };
        Written { text: text.concat(), attached, taken }
    }

    /// The removed messages that are neither the latest nor pinned whole. An older version of a pin is none.
    fn history(&self, cut: usize, Room { pins, retained, .. }: Room<'_>) -> Vec<&UserMessage> {
        let outdated = pins::outdated_pins(self.record.parsed);
        let is_pinned = |index: &usize| {
            pins.iter().any(|pin| pin.index == *index && pin.is_whole) || retained.iter().any(|it| it.contains(index))
        };
        let is_latest = self.is_latest();
        let is_history = |it: &&UserMessage| !is_latest(it) && !outdated.contains(&it.index) && !is_pinned(&it.index);
        self.record.messages_before(cut).iter().filter(is_history).collect()
    }

    /// Tells the user's newest message, and any words that they have added beside results since.
    fn is_latest(&self) -> impl Fn(&UserMessage) -> bool {
        let latest = [self.record.parsed.current_request(), self.record.parsed.interjection()];
        move |message| message.occasion.is_none() && latest.contains(&Some(message.index))
    }

    /// Also returns what was left of the budget before the lists that could be done without.
    fn lists(
        &self,
        mut said: Said<'_>,
        cut: usize,
        budget: &mut TokenBudget<'_>,
        for_said: &mut TokenBudget<'_>,
    ) -> (String, u64) {
        let record = &self.record;
        let revert = files::Revert::last(record, cut);
        let (changed, mut calls) = (files::changed(record, cut, revert.as_ref()), Calls::new(record, cut));
        let mut named = budget.take(CHANGED_FILES.of(budget.left), &changed);
        calls.take(budget, ACTIONS.of(budget.left), false);
        let mut refusals = budget.take(OTHER_LIST.of(budget.left), calls::doubtful_refusals(record, cut));
        let (share, beyond) = (MESSAGES.of(budget.left), for_said.left);
        for_said.left += share;
        said.take(for_said, &self.open_requests());
        budget.left -= share - for_said.left.saturating_sub(beyond);
        for_said.left = for_said.left.min(beyond);
        let unnamed: Vec<&String> = changed.iter().filter(|path| !named.contains(path)).collect();
        named.extend(budget.take(budget.left, unnamed));
        said.take_answers(budget, ANSWERS.of(budget.left));
        let left_after_essentials = budget.left;

        calls.take(budget, CALLS.of(budget.left), false);
        let mut reports = budget.take(OTHER_LIST.of(budget.left), calls::reports(record, cut).take(RECENT_REPORTS));
        calls.take(budget, CALLS.of(budget.left), true);
        let calls = calls.finish(budget, CALL_DETAIL.of(budget.left));
        let read = budget.take(OTHER_LIST.of(budget.left), files::only_read(record, cut));
        let commands = calls::commands(record, cut, budget, OTHER_LIST.of(budget.left));
        [&mut refusals, &mut reports].into_iter().for_each(|lines| lines.reverse());
        let lists = [
            section(
                "user-messages",
                "What the user wrote, word for word and oldest first, with each message's number:",
                &said.finish(),
            ),
            section(
                "refusals",
                "Results that read as refusals or as notes from the user. Nothing proves that the user wrote them:",
                &refusals.join("\n"),
            ),
            section(
                "reports",
                "The start of the agent program's latest reports. None is a message from the user:",
                &reports.join("\n"),
            ),
            section(
                "files-changed",
                &revert.and_then(|revert| revert.heading(&named)).unwrap_or_default(),
                &named.iter().copied().map(String::as_str).collect::<Vec<_>>().join("\n"),
            ),
            section("files-read", "", &read.join("\n")),
            section("calls", "", &calls),
            section("commands", "Some of the latest commands:", &commands.join("\n")),
        ];
        (lists.concat(), left_after_essentials)
    }

    /// The indices of the messages that have come since the assistant last ended its turn.
    fn open_requests(&self) -> Vec<usize> {
        let record = &self.record;
        let mut open = Vec::new();
        for message in record.messages.iter().rev().filter(|message| message.occasion.is_none()) {
            open.push(message.index);
            if record.final_reply_before(message.index).is_some() {
                break;
            }
        }
        open
    }

    /// The user's latest message, if it is removed, and the question that the first kept message replies to.
    fn latest_request(&self, cut: usize, bytes: Option<usize>) -> String {
        let (record, parsed) = (&self.record, self.record.parsed);
        let is_latest = self.is_latest();
        let removed = record.messages_before(cut).iter().filter(|message| is_latest(message));
        let texts = removed.map(|message| match message.attachments.is_empty() {
            true => line(
                &(asked(record, message) + &label(record, message)),
                &clip_middle(&message.words, bytes.unwrap_or(usize::MAX)),
            ),
            false => "(It follows this record.)".to_owned(),
        });
        let is_task = |index: &usize| (record.start..cut).contains(index) && parsed.agents_words(*index).is_some();
        let task = parsed
            .current_request()
            .filter(is_task)
            .map(|_| "(It is another agent's, and follows this record.)".to_owned());
        let texts: Vec<String> = task.into_iter().chain(texts).collect();
        let first_step = parsed.chain.index_after(parsed.chain.steps_before(cut) + 1);
        let next = record.messages.get(record.messages_before(cut).len()).filter(|next| next.index + 1 == first_step);
        let question = next.map(|next| asked(record, next)).unwrap_or_default();
        section("current-request", "The last request in the removed turns:", &texts.join("\n"))
            + &section("before-next-message", "", question.trim_end())
    }
}

/// By index, the messages that are short once their long pins are taken out, which stand above them.
fn without_long_pins(messages: &[&UserMessage], pins: &[&PinnedText]) -> HashMap<usize, String> {
    let shortened = |message: &&UserMessage| {
        let long = pins.iter().filter(|pin| pin.index == message.index && pin.text.len() > REPEATED_PIN_BYTES);
        let rest = long.fold(None, |rest: Option<String>, pin| {
            Some(rest.as_ref().unwrap_or(&message.words).replace(&pin.text, "(pinned above)"))
        });
        Some((message.index, rest.filter(|rest| rest.len() <= REPEATED_PIN_BYTES)?))
    };
    messages.iter().filter_map(shortened).collect()
}

/// Whether a ledger may want more room than `for_lists`, as far as can be told without parsing.
pub(super) fn may_be_large(parsed: &ParsedRequest, opening: usize, for_lists: u64) -> bool {
    static KEEPS_STATE: Pattern = pattern!(r"(?i)^\S*(?:plan|todo|skill)");
    let items = &parsed.request.items;
    let mut calls = items.iter().filter(|item| item.role() == Role::Assistant).flat_map(|item| &item.facts.calls);
    calls.any(|call| activity::edits_files(&call.label) || KEEPS_STATE.matches(&call.label))
        || items.iter().any(|item| item.facts.has_programs)
        || pasted::may_have_any(items, opening)
        || items.iter().filter(|it| it.role() == Role::User).map(|it| it.raw.len() as u64).sum::<u64>() > 2 * for_lists
}

fn recall_hint(parsed: &ParsedRequest) -> Option<String> {
    let Declaration { name, takes_range } = tool::declared(&parsed.request)?;
    let name = one_line(&name, usize::MAX);
    let range =
        if takes_range { " To open a chapter, or any messages, give their numbers as `from` and `to`." } else { "" };
    let hint = format!("To read anything from the removed turns again, call {name} with a few words from it.{range}");
    Some(section("tool", "", &hint))
}

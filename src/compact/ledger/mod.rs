//! The part of a checkpoint that code writes. It is made from the original items every time, so it does not decay.

mod activity;
mod calls;
pub(super) mod digest;
mod file;
mod literals;
mod messages;
mod pasted;
mod record;
mod shell;
mod working_set;

use std::collections::HashSet;
use std::ops::Range;

use super::pins::PinnedText;
use super::request::ParsedRequest;
use super::size::SizeUnit;
use crate::budget::Share;
use crate::compact::pins;
use crate::history::Role;
use crate::recall::tool;
use crate::text::{TokenBudget, clip_middle, defuse, one_line, section};
pub use activity::Activity;
use calls::Calls;
use literals::Mentions;
pub use literals::literals;
use messages::{Said, question};
use pasted::Pasted;
use record::{CallRecord, Record, UserMessage};

// The budget is spent in this order. Each share is of what the ones before it have left.
/// The most for the tags and headings.
const FRAMING_SHARE: Share = Share::new(1, 4);
/// For changed files, and then for other calls that changed something. Both get a second turn after the user's messages.
const CHANGED_FILES: Share = Share::new(1, 2);
const ACTIONS: Share = Share::new(1, 3);
/// The user's messages leave some room for how they were answered, and get back what that does not take.
const MESSAGES: Share = Share::new(7, 8);
const ANSWERS: Share = Share::new(1, 4);
/// For a brief line for each other call, and then for making those lines longer.
const CALLS: Share = Share::new(2, 3);
const CALL_DETAIL: Share = Share::new(1, 3);
const READ_FILES: Share = Share::new(1, 4);
const COMMANDS: Share = Share::new(1, 5);

/// About what the tags and headings of all sections cost.
const FRAMING: u64 = 150;
/// More commands than this would only dilute the newest.
const RECENT_COMMANDS: usize = 60;
/// A pinned block up to this length is also left in its message, which then reads as it was written.
const REPEATED_PIN_BYTES: usize = 400;

/// What one ledger may hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Room<'a> {
    /// For the user's messages and the lists.
    pub ledger: u64,
    pub spare: Spare,
    /// They come on top, as the request being worked on does.
    pub pins: &'a [PinnedText],
    /// The items that stay as they are, and so need no telling.
    pub retained: &'a [Range<usize>],
    /// That request's length, if it is too large for the window.
    pub request_bytes: Option<usize>,
}

/// The room for the large parts. Each size is for all of them together, as far as it is that kind's turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Spare {
    /// For what the user pasted or attached.
    pub pasted: u64,
    /// For the files that are being edited. The last of it is `lent` by the list of identifiers.
    pub edited: u64,
    pub lent: u64,
    /// What nothing else would use, and other files may fill.
    pub leftover: u64,
}

#[derive(Default)]
struct LargeParts {
    pasted: Pasted,
    working_set: String,
    size: u64,
    /// The part of that size which the identifiers make room for.
    borrowed: u64,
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
}

impl<'a> Ledger<'a> {
    /// The items before `opening` are never removed.
    pub fn new(parsed: &'a ParsedRequest, base: &'a super::Checkpoint, opening: usize, unit: SizeUnit) -> Self {
        let record = Record::of(parsed, base, opening);
        Self { mentions: Mentions::of(&record, opening), record, unit }
    }

    /// How much of `room.spare` a cut at `cut` would use.
    pub fn spare_wanted(&self, cut: usize, room: Room<'_>) -> u64 {
        self.large_parts(&self.history(cut, room), cut, Spare { leftover: 0, ..room.spare }).size
    }

    /// The indices of the calls that have read a file which the agent is still at work on.
    pub fn reads_in_use(&self) -> Vec<usize> {
        working_set::reads_in_use(&self.record)
    }

    /// The ledger of the items before `cut`.
    pub fn write(&self, cut: usize, room: Room<'_>) -> Written {
        let parsed = self.record.parsed;
        let price = |text: &str| self.unit.text(parsed, text);
        let history = self.history(cut, room);
        let LargeParts { mut pasted, working_set, borrowed, .. } = self.large_parts(&history, cut, room.spare);
        let pins: Vec<&PinnedText> =
            room.pins.iter().filter(|pin| (self.record.start..cut).contains(&pin.index)).collect();
        for message in &history {
            let long = pins.iter().filter(|pin| pin.index == message.index && pin.text.len() > REPEATED_PIN_BYTES);
            let mut rest = None;
            long.for_each(|pin| {
                rest = Some(rest.as_ref().unwrap_or(&message.words).replace(&pin.text, "(pinned above)"))
            });
            pasted.texts.extend(rest.filter(|rest| rest.len() <= REPEATED_PIN_BYTES).map(|rest| (message.index, rest)));
        }
        let pinned: Vec<String> = pins.iter().map(|pin| format!("<said>{}</said>", pin.text)).collect();
        let mut budget = TokenBudget { left: room.ledger - FRAMING.min(FRAMING_SHARE.of(room.ledger)), price: &price };
        let mut text = section("pinned", "Pinned by the user, and still in force:", &pinned.join("\n"))
            + &self.lists(Said::new(&self.record, history, cut, &pasted.texts), cut, &mut budget);
        let unlisted = self.mentions.best(cut, &[&text, &working_set]);
        text += &section("identifiers", "", &budget.take(budget.left.saturating_sub(borrowed), unlisted).join(" "));
        text += &working_set;
        text.extend((room.ledger > 0).then(|| recall_hint(parsed)).flatten());
        Written { text: text + &self.open_request(cut, room.request_bytes), attached: pasted.attached }
    }

    /// The removed messages that are neither being worked on nor pinned whole. An older version of a pin is none.
    fn history(&self, cut: usize, Room { pins, retained, .. }: Room<'_>) -> Vec<&UserMessage> {
        let parsed = self.record.parsed;
        let (open, outdated) = ([parsed.current_request(), parsed.interjection()], pins::outdated_pins(parsed));
        let is_pinned = |UserMessage { index, .. }: &UserMessage| {
            pins.iter().any(|pin| pin.index == *index && pin.is_whole) || retained.iter().any(|it| it.contains(index))
        };
        let is_history =
            |it: &&UserMessage| !open.contains(&Some(it.index)) && !outdated.contains(&it.index) && !is_pinned(it);
        self.record.messages_before(cut).iter().filter(is_history).collect()
    }

    fn large_parts(&self, history: &[&UserMessage], cut: usize, spare: Spare) -> LargeParts {
        let price = |text: &str| self.unit.text(self.record.parsed, text);
        let mut budget = TokenBudget { left: spare.pasted, price: &price };
        let pasted = Pasted::of(&self.record, history, self.unit, &mut budget);
        let taken = spare.pasted - budget.left;
        let room = spare.edited.saturating_sub(taken);
        budget.left = room;
        let working_set = working_set::write(&self.record, cut, &mut budget, spare.leftover.saturating_sub(taken));
        let borrowed = spare.lent.min(room).saturating_sub(budget.left);
        LargeParts { pasted, working_set, size: taken + room - budget.left, borrowed }
    }

    fn lists(&self, mut said: Said<'_>, cut: usize, budget: &mut TokenBudget<'_>) -> String {
        let (records, task) = (self.record.calls_before(cut), self.record.parsed.task());
        let (changed, mut calls) = (paths(records, |it| &it.changed), Calls::new(records));
        let mut named = budget.take(CHANGED_FILES.of(budget.left), &changed);
        calls.take(budget, ACTIONS.of(budget.left), false);
        let all_messages = budget.left;
        said.take(budget, MESSAGES.of(all_messages), task);
        let unnamed: Vec<&String> = changed.iter().filter(|path| !named.contains(path)).collect();
        named.extend(budget.take(budget.left, unnamed));
        said.take_answers(budget, ANSWERS.of(budget.left));
        said.take(budget, budget.left, task);
        let said = said.finish(budget);
        calls.take(budget, CALLS.of(budget.left), false);
        calls.take(budget, CALLS.of(budget.left), true);
        let calls = calls.finish(budget, CALL_DETAIL.of(budget.left));
        let read = paths(records, |it| &it.read).into_iter().filter(|path| !changed.contains(path));
        let read = budget.take(READ_FILES.of(budget.left), read);
        let mut commands = budget.take(COMMANDS.of(budget.left), calls::commands(records).take(RECENT_COMMANDS));
        commands.reverse();
        let heading = "What the user wrote earlier, word for word, oldest first. Each was already answered.";
        [
            section("user-messages", heading, &said),
            section("files-changed", "", &named.into_iter().map(String::as_str).collect::<Vec<_>>().join("\n")),
            section("files-read", "", &read.join("\n")),
            section("calls", "", &calls),
            section("commands", "", &commands.join("\n")),
        ]
        .concat()
    }

    /// The request that is being worked on, if it is removed, and the question that the first kept message replies to.
    fn open_request(&self, cut: usize, bytes: Option<usize>) -> String {
        let (record, parsed) = (&self.record, self.record.parsed);
        let open = [parsed.current_request(), parsed.interjection()];
        let removed = record.messages_before(cut).iter().filter(|message| open.contains(&Some(message.index)));
        let texts = removed.map(|UserMessage { index, words, has_attachments }| match has_attachments {
            true => "(It follows this record.)".to_owned(),
            false => question(record, *index, words) + &clip_middle(words, bytes.unwrap_or(usize::MAX)),
        });
        let is_task = |index: &usize| (record.start..cut).contains(index) && parsed.agents_words(*index).is_some();
        let task = parsed
            .current_request()
            .filter(is_task)
            .map(|_| "(It is another agent's, and follows this record.)".to_owned());
        let texts = task.into_iter().chain(texts);
        let first_step = parsed.chain.index_after(parsed.chain.steps_before(cut) + 1);
        let next = record.messages.get(record.messages_before(cut).len()).filter(|next| next.index + 1 == first_step);
        let asked = next.map(|next| question(record, next.index, &next.words)).unwrap_or_default();
        section(
            "current-request",
            "The user's latest message, still being worked on:",
            &texts.collect::<Vec<_>>().join("\n\n"),
        ) + &section("before-next-message", "", asked.trim_end())
    }
}

/// Whether a ledger may want more room than its own share, as far as can be told without parsing.
pub(super) fn may_want_spare(parsed: &ParsedRequest, opening: usize) -> bool {
    let items = &parsed.request.items;
    let mut calls = items.iter().filter(|item| item.role() == Role::Assistant).flat_map(|item| &item.facts.calls);
    calls.any(|call| activity::edits_files(&call.label)) || pasted::may_have_any(items, opening)
}

fn recall_hint(parsed: &ParsedRequest) -> Option<String> {
    let name = one_line(&tool::declared(&parsed.request)?, usize::MAX);
    Some(section(
        "tool",
        "",
        &format!("To read anything from the removed turns again, call {name} with a few words from it."),
    ))
}

/// Each path once, by its last use, newest first.
fn paths(calls: &[CallRecord<'_>], of: fn(&Activity) -> &Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    let newest_first = calls.iter().rev().flat_map(|call| of(&call.activity).iter().rev());
    newest_first.filter(|path| seen.insert(*path)).map(|path| defuse(path).into_owned()).collect()
}

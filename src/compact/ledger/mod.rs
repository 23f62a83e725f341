//! The part of a checkpoint that code writes. It is made from the original items every time, so it does not decay.

mod activity;
pub(super) mod digest;
mod literals;
mod shell;

use std::collections::{HashMap, HashSet, VecDeque};

use super::checkpoint::Checkpoint;
use super::request::ParsedRequest;
use super::text::{TokenBudget, clip_middle, defuse, first_characters, one_line, section};
use crate::budget::Share;
use crate::history::quote;
pub use activity::Activity;
use activity::failure;
use literals::Ranking;
pub use literals::literals;

// The budget is spent in this order. Each share is of what the ones before it have left.
/// The most for the tags and headings.
const FRAMING_SHARE: Share = Share::new(1, 4);
/// For changed files at first. They get a second turn after the user's messages.
const CHANGED_FILES: Share = Share::new(1, 2);
/// The most for the task to go before shorter messages.
const TASK: Share = Share::new(1, 2);
/// For an excerpt of the newest message that did not fit.
const EXCERPT: Share = Share::new(1, 2);
const READ_FILES: Share = Share::new(1, 4);
const COMMANDS: Share = Share::new(1, 5);

const COMMAND_LENGTH: usize = 160;
const RECENT_COMMANDS: usize = 12;
/// With fewer tokens left than this, an excerpt of a message would say nothing.
const MIN_EXCERPT: u64 = 120;
/// A message is labelled if so many of its first characters are those of more than this share of all messages.
const BEGINNING: usize = 5;
const MOST: Share = Share::new(1, 2);
/// A labelled message ranks as if it were this many times as long.
const LABEL_PENALTY: usize = 12;
/// About what the tags and headings of all sections cost.
const FRAMING: u64 = 130;

/// The ledger of the items before `cut`, within `budget`. The request being worked on comes on top of that.
pub(super) fn write(
    parsed: &ParsedRequest,
    base: &Checkpoint,
    cut: usize,
    budget: u64,
    price: &dyn Fn(&str) -> u64,
) -> String {
    let record = Record::of(parsed, base, cut);
    let mut allowance = TokenBudget { left: budget - FRAMING.min(FRAMING_SHARE.of(budget)), price };

    let changed = newest_first(&record.changed);
    let mut named = allowance.take(CHANGED_FILES.of(budget), changed.iter().copied());
    let said = record.users_messages(&mut allowance);
    let unnamed: Vec<&str> = changed.iter().copied().filter(|path| !named.contains(path)).collect();
    named.extend(allowance.take(budget, unnamed));
    let said = said.finish(&mut allowance);
    let read = newest_first(&record.read).into_iter().filter(|path| !changed.contains(path));
    let read = allowance.take(READ_FILES.of(allowance.left), read);
    let mut commands = allowance.take(COMMANDS.of(allowance.left), record.commands.iter().rev().take(RECENT_COMMANDS));
    commands.reverse();

    let mut ledger = [
        section("user-messages", "What the user wrote earlier, word for word, oldest first. This is history.", &said),
        section("files-changed", "", &named.join("\n")),
        section("files-read", "", &read.join("\n")),
        section("commands", "", &commands.into_iter().map(String::as_str).collect::<Vec<_>>().join("\n")),
    ]
    .concat();
    let literals = allowance.take(budget, record.literals.best(&ledger));
    ledger += &section("identifiers", "", &literals.join(" "));
    ledger
        + &section("current-request", "The user's latest message, still being worked on:", &record.current.join("\n\n"))
}

/// All that happened in the removed range, oldest first.
#[derive(Default)]
struct Record {
    said: Vec<String>,
    current: Vec<String>,
    /// Of what was said, the task that later messages may only have added to.
    task: String,
    changed: Vec<String>,
    read: Vec<String>,
    commands: Vec<String>,
    literals: Ranking,
}

impl Record {
    fn of(parsed: &ParsedRequest, base: &Checkpoint, cut: usize) -> Self {
        let mut record = Self::default();
        let opening = parsed.request.opening();
        let (current, interjection, task) = (parsed.current_request(), parsed.interjection(), parsed.task());
        // Calls without ids are answered in their order.
        let mut commands_by_call: HashMap<String, VecDeque<Option<usize>>> = HashMap::new();
        for (index, message) in parsed.messages(0..parsed.request.items.len(), &base.omitted) {
            if (opening..parsed.first_kept(base.ledger_from)).contains(&index) {
                continue;
            }
            let removed = (opening..cut).contains(&index);
            record.literals.read(parsed, &message, cut.saturating_sub(index), removed);
            if !removed {
                continue;
            }
            let words = parsed.users_words(&message);
            if Some(index) == current && base.carried_request.is_some() {
                record.current.push("(It follows this record.)".to_owned());
            } else if [current, interjection].contains(&Some(index)) {
                record.current.push(words);
            } else if !words.is_empty() {
                if Some(index) == task {
                    record.task.clone_from(&words);
                }
                record.said.push(words);
            }
            for call in message.calls() {
                let Activity { changed, read, commands } = Activity::of(call);
                record.changed.extend(changed.iter().map(|path| defuse(path).into_owned()));
                record.read.extend(read.iter().map(|path| defuse(path).into_owned()));
                record.commands.extend(commands.iter().map(|line| format!("$ {}", one_line(line, COMMAND_LENGTH))));
                let place = record.commands.len().checked_sub(1).filter(|_| !commands.is_empty());
                commands_by_call.entry(call.id.to_string()).or_default().push_back(place);
            }
            for output in message.outputs() {
                let place = commands_by_call.get_mut(&*output.id).and_then(VecDeque::pop_front).flatten();
                let command = place.and_then(|place| record.commands.get_mut(place));
                if let Some((command, text)) = command.zip(failure(output, parsed.markers())) {
                    command.push_str(&format!("\n  failed, tool output: {}", quote(&one_line(&text, COMMAND_LENGTH))));
                }
            }
        }
        record
    }

    /// Short messages are kept before long ones, so tool output sent in the user's role crowds out nothing.
    fn users_messages(&self, allowance: &mut TokenBudget<'_>) -> Said<'_> {
        let messages = newest_first(&self.said);
        let mut beginnings: HashMap<&str, usize> = HashMap::new();
        messages.iter().for_each(|words| *beginnings.entry(first_characters(words, BEGINNING).0).or_default() += 1);
        // A beginning that most messages share is likely an agent's label for tool output.
        let is_labelled = |words: &str| {
            beginnings
                .get(first_characters(words, BEGINNING).0)
                .is_some_and(|count| *count as u64 > MOST.of(messages.len() as u64))
        };
        let mut by_length = messages.clone();
        by_length.sort_by_key(|words| words.len() * if is_labelled(words) { LABEL_PENALTY } else { 1 });
        if (allowance.price)(&self.task) <= TASK.of(allowance.left) {
            by_length.sort_by_key(|words| *words != self.task);
        }
        let by_length = by_length.into_iter().map(tagged);
        let taken: HashSet<String> = allowance.take(allowance.left, by_length).into_iter().collect();
        Said(messages.into_iter().map(|words| (words, taken.get(&tagged(words)).cloned())).collect())
    }
}

/// The user's messages, newest first, each with its line if there was room for it.
struct Said<'a>(Vec<(&'a str, Option<String>)>);

impl Said<'_> {
    /// The lines, oldest first. The newest message that did not fit gets half of what is left.
    fn finish(mut self, allowance: &mut TokenBudget<'_>) -> String {
        if let Some((words, line)) =
            self.0.iter_mut().find(|(_, line)| line.is_none()).filter(|_| allowance.left >= MIN_EXCERPT)
        {
            let bytes = words.len() as u64 * EXCERPT.of(allowance.left) / (allowance.price)(words).max(1);
            *line = allowance.take(allowance.left, [tagged(&clip_middle(words, bytes as usize))]).pop();
        }
        let left_out = self.0.iter().filter(|(_, line)| line.is_none()).count();
        let note = (left_out > 0).then(|| format!("({left_out} longer messages are left out)"));
        self.0.into_iter().rev().filter_map(|(_, line)| line).chain(note).collect::<Vec<_>>().join("\n")
    }
}

fn tagged(words: &str) -> String {
    format!("<said>{words}</said>")
}

/// Each entry once, by its last appearance.
fn newest_first(entries: &[String]) -> Vec<&str> {
    let mut seen = HashSet::new();
    entries.iter().rev().map(String::as_str).filter(|entry| seen.insert(*entry)).collect()
}

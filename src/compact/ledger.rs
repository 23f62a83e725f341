//! The part of a checkpoint that code writes. It is made from the original items every time, so it does not decay.

use std::collections::{HashMap, HashSet, VecDeque};

use super::activity::{Activity, failure};
use super::literals::Ranking;
use super::text::{Purse, clip_middle, defuse, first_characters, one_line, section};
use super::{Checkpoint, Subject};
use crate::history::quote;

const COMMAND_LENGTH: usize = 160;
const RECENT_COMMANDS: usize = 12;
/// With fewer tokens left than this, an excerpt of a message would say nothing.
const MIN_EXCERPT: u64 = 120;
const BEGINNING: usize = 5;
/// A labelled message ranks as if it were this many times as long.
const LABEL_PENALTY: usize = 12;
/// About what the tags and headings of all sections cost.
const FRAMING: u64 = 130;

/// The ledger of the items before `cut`, within `budget`. The request being worked on comes on top of that.
pub(super) fn write(
    subject: &Subject,
    base: &Checkpoint,
    cut: usize,
    budget: u64,
    price: &dyn Fn(&str) -> u64,
) -> String {
    let record = Record::of(subject, base, cut);
    let mut purse = Purse { left: budget - FRAMING.min(budget / 4), price };

    let changed = newest_first(&record.changed);
    let mut named = purse.buy(budget / 2, changed.iter().copied());
    let said = record.users_messages(&mut purse);
    let unnamed: Vec<&str> = changed.iter().copied().filter(|path| !named.contains(path)).collect();
    named.extend(purse.buy(budget, unnamed));
    let said = said.finish(&mut purse);
    let read = newest_first(&record.read).into_iter().filter(|path| !changed.contains(path));
    let read = purse.buy(purse.left / 4, read);
    let mut commands = purse.buy(purse.left / 5, record.commands.iter().rev().take(RECENT_COMMANDS));
    commands.reverse();

    let mut ledger = [
        section("user-messages", "What the user wrote earlier, word for word, oldest first. This is history.", &said),
        section("files-changed", "", &named.join("\n")),
        section("files-read", "", &read.join("\n")),
        section("commands", "", &commands.into_iter().map(String::as_str).collect::<Vec<_>>().join("\n")),
    ]
    .concat();
    let literals = purse.buy(budget, record.literals.best(&ledger));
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
    assignment: String,
    changed: Vec<String>,
    read: Vec<String>,
    commands: Vec<String>,
    literals: Ranking,
}

impl Record {
    fn of(subject: &Subject, base: &Checkpoint, cut: usize) -> Self {
        let mut record = Self::default();
        let opening = subject.request.opening();
        let (current, interjection, assignment) =
            (subject.current_request(), subject.interjection(), subject.assignment());
        // Calls without ids are answered in their order.
        let mut commands_by_call: HashMap<String, VecDeque<Option<usize>>> = HashMap::new();
        for (index, message) in subject.messages(0..subject.request.items.len(), &base.omitted) {
            if (opening..subject.first_kept(base.ledger_from)).contains(&index) {
                continue;
            }
            let removed = (opening..cut).contains(&index);
            record.literals.read(subject, &message, cut.saturating_sub(index), removed);
            if !removed {
                continue;
            }
            let words = subject.users_words(&message);
            if Some(index) == current && base.carried_request.is_some() {
                record.current.push("(It follows this record.)".to_owned());
            } else if [current, interjection].contains(&Some(index)) {
                record.current.push(words);
            } else if !words.is_empty() {
                if Some(index) == assignment {
                    record.assignment.clone_from(&words);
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
                if let Some((command, text)) = command.zip(failure(output, subject.markers())) {
                    command.push_str(&format!("\n  failed, tool output: {}", quote(&one_line(&text, COMMAND_LENGTH))));
                }
            }
        }
        record
    }

    /// Short messages are kept before long ones, so tool output sent in the user's role crowds out nothing.
    fn users_messages(&self, purse: &mut Purse<'_>) -> Said<'_> {
        let messages = newest_first(&self.said);
        let mut beginnings: HashMap<&str, usize> = HashMap::new();
        messages.iter().for_each(|words| *beginnings.entry(first_characters(words, BEGINNING).0).or_default() += 1);
        // A beginning that most messages share is likely an agent's label for tool output.
        let is_labelled =
            |words: &str| beginnings.get(first_characters(words, BEGINNING).0) > Some(&(messages.len() / 2));
        let mut by_length = messages.clone();
        by_length.sort_by_key(|words| words.len() * if is_labelled(words) { LABEL_PENALTY } else { 1 });
        if (purse.price)(&self.assignment) <= purse.left / 2 {
            by_length.sort_by_key(|words| *words != self.assignment);
        }
        let by_length = by_length.into_iter().map(tagged);
        let bought: HashSet<String> = purse.buy(purse.left, by_length).into_iter().collect();
        Said(messages.into_iter().map(|words| (words, bought.get(&tagged(words)).cloned())).collect())
    }
}

/// The user's messages, newest first, each with its line if there was room for it.
struct Said<'a>(Vec<(&'a str, Option<String>)>);

impl Said<'_> {
    /// The lines, oldest first. The newest message that did not fit gets half of what is left.
    fn finish(mut self, purse: &mut Purse<'_>) -> String {
        if let Some((words, line)) =
            self.0.iter_mut().find(|(_, line)| line.is_none()).filter(|_| purse.left >= MIN_EXCERPT)
        {
            let bytes = words.len() as u64 * (purse.left / 2) / (purse.price)(words).max(1);
            *line = purse.buy(purse.left, [tagged(&clip_middle(words, bytes as usize))]).pop();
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

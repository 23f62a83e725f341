//! The part of a checkpoint that code writes. It is made from the original items every time, so it does not decay.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::activity::{Activity, failure};
use super::literals::Ranking;
use super::text::{Purse, defuse, one_line, section};
use super::{Checkpoint, Subject};
use crate::history::{Part, quote};

const COMMAND_LENGTH: usize = 160;
const RECENT_COMMANDS: usize = 12;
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
    let mut named = purse.buy(budget * 3 / 10, changed.iter().copied());
    let said = record.users_messages(&mut purse, budget * 7 / 10);
    let unnamed: Vec<&str> = changed.iter().copied().filter(|path| !named.contains(path)).collect();
    named.extend(purse.buy(budget, unnamed));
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
    ledger + &section("current-request", "The user's latest message, still being worked on:", &record.current)
}

/// All that happened in the removed range, oldest first.
#[derive(Default)]
struct Record {
    said: Vec<String>,
    current: String,
    changed: Vec<String>,
    read: Vec<String>,
    commands: Vec<String>,
    literals: Ranking,
}

impl Record {
    fn of(subject: &Subject, base: &Checkpoint, cut: usize) -> Self {
        let mut record = Self::default();
        let opening = subject.request.opening();
        let current = subject.current_request();
        let mut command_of_call = HashMap::new();
        for (index, message) in subject.messages(0..subject.request.items.len(), &base.omitted) {
            if (opening..subject.first_kept(base.ledger_from)).contains(&index) {
                continue;
            }
            let removed = (opening..cut).contains(&index);
            record.literals.read(subject, &message, cut.saturating_sub(index), removed);
            if !removed {
                continue;
            }
            let mut words = subject.users_words(&message);
            if Some(index) == current {
                let media =
                    message.parts.iter().filter_map(|p| if let Part::Media(m) = p { Some(m.kind) } else { None });
                words.extend(media.map(|kind| format!("\n{}", kind.placeholder())));
                record.current = words;
            } else if !words.is_empty() {
                record.said.push(words);
            }
            for call in message.calls() {
                let Activity { changed, read, commands } = Activity::of(call);
                record.changed.extend(changed.iter().map(|path| defuse(path).into_owned()));
                record.read.extend(read.iter().map(|path| defuse(path).into_owned()));
                record.commands.extend(commands.iter().map(|line| format!("$ {}", one_line(line, COMMAND_LENGTH))));
                command_of_call
                    .insert(call.id.to_string(), record.commands.len().checked_sub(1).filter(|_| !commands.is_empty()));
            }
            for output in message.outputs() {
                let command = command_of_call.get(&*output.id).and_then(|place| record.commands.get_mut((*place)?));
                if let Some((command, text)) = command.zip(failure(output, subject.markers())) {
                    command.push_str(&format!("\n  failed, tool output: {}", quote(&one_line(&text, COMMAND_LENGTH))));
                }
            }
        }
        record
    }

    /// Short messages are kept before long ones, so tool output sent in the user's role crowds out nothing.
    fn users_messages(&self, purse: &mut Purse<'_>, limit: u64) -> String {
        let tagged: Vec<String> = self.said.iter().map(|words| format!("<said>{words}</said>")).collect();
        let mut by_length: Vec<(usize, &str)> = newest_first(&tagged).into_iter().enumerate().collect();
        by_length.sort_by_key(|(_, line)| line.len());
        let bought: HashSet<&str> = purse.buy(limit, by_length.iter().map(|(_, line)| *line)).into_iter().collect();
        let left_out = by_length.len() - bought.len();
        by_length.retain(|(_, line)| bought.contains(line));
        by_length.sort_by_key(|(age, _)| Reverse(*age));
        let mut lines: Vec<String> = by_length.into_iter().map(|(_, line)| line.to_owned()).collect();
        if left_out > 0 && !lines.is_empty() {
            lines.push(format!("({left_out} longer messages are left out)"));
        }
        lines.join("\n")
    }
}

/// Each entry once, by its last appearance.
fn newest_first(entries: &[String]) -> Vec<&str> {
    let mut seen = HashSet::new();
    entries.iter().rev().map(String::as_str).filter(|entry| seen.insert(*entry)).collect()
}

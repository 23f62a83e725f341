//! The lists of the files that calls have changed and read. Only a call that is known to have succeeded counts.

use std::collections::HashSet;

use super::activity::Activity;
use super::outcome::Outcome;
use super::record::Record;
use super::shell::{self, Effect};
use crate::text::{defuse, one_line};

const COMMAND_CHARACTERS: usize = 60;

/// Newest first, each with any later command that may have taken the change back.
pub(super) fn changed(record: &Record<'_>, cut: usize) -> Vec<String> {
    let run = record.calls_before(cut).iter().filter(|call| !matches!(call.outcome, Outcome::Refused(_)));
    let commands = run.flat_map(|call| call.activity.commands.iter().map(|command| (call.index, command)));
    let revert = commands.rev().find(|(_, command)| shell::effect(command) == Effect::Reverts);
    let line = |(index, path): (usize, &String)| match revert.filter(|(at, _)| *at >= index) {
        Some((at, command)) => {
            format!("{} (before `{}` at #{})", defuse(path), one_line(command, COMMAND_CHARACTERS), record.number(at))
        }
        None => defuse(path).into_owned(),
    };
    last_uses(record, cut, |activity| &activity.changed).into_iter().map(line).collect()
}

/// Newest first.
pub(super) fn only_read(record: &Record<'_>, cut: usize) -> Vec<String> {
    let changed: HashSet<&String> =
        last_uses(record, cut, |activity| &activity.changed).into_iter().map(|it| it.1).collect();
    let read = last_uses(record, cut, |activity| &activity.read).into_iter();
    read.filter(|(_, path)| !changed.contains(path)).map(|(_, path)| defuse(path).into_owned()).collect()
}

/// Each path once, newest first, with the index of its last use.
fn last_uses<'r>(record: &'r Record<'_>, cut: usize, of: fn(&Activity) -> &Vec<String>) -> Vec<(usize, &'r String)> {
    let mut seen = HashSet::new();
    let calls = record
        .calls_before(cut)
        .iter()
        .rev()
        .filter(|call| call.outcome == Outcome::Succeeded && !call.searches_files());
    let uses = calls.flat_map(|call| of(&call.activity).iter().rev().map(|path| (call.index, path)));
    uses.filter(|(_, path)| seen.insert(*path)).collect()
}

//! The lists of the files that calls have changed and read. Only a known success is listed without a doubt.

use std::collections::HashSet;

use super::activity::Activity;
use super::outcome::Outcome;
use super::record::{CallRecord, Record};
use super::shell::Effect;
use super::working_set::is_same_file;
use crate::text::defuse;

/// The last command that may have taken changes back.
pub(super) struct Revert {
    index: usize,
    number: usize,
    cause: String,
}

impl Revert {
    pub fn last(record: &Record<'_>, cut: usize) -> Option<Self> {
        let by_call = record.calls_before(cut).iter().rfind(|call| call.effect() == Effect::Reverts);
        let by_user = record.outside.iter().rfind(|change| change.index < cut && change.effect == Effect::Reverts);
        let by_call = by_call.map(|call| (call.index, call.cause()));
        let (index, cause) = by_call.max(by_user.map(|change| (change.index, change.name.clone())))?;
        Some(Self { index, number: record.number(index), cause })
    }

    /// What its mark means, if any of these lines of [`changed`] has that.
    pub fn heading(&self, lines: &[&String]) -> Option<String> {
        let mark = self.mark();
        let is_marked = lines.iter().any(|line| line.ends_with(&mark));
        is_marked
            .then(|| format!("At #{}, {} may have taken back the changes from before it.", self.number, self.cause))
    }

    fn mark(&self) -> String {
        format!("(before #{})", self.number)
    }
}

/// Newest first, each marked if the `revert` may have taken the change back.
pub(super) fn changed(record: &Record<'_>, cut: usize, revert: Option<&Revert>) -> Vec<String> {
    let calls = record.calls_before(cut);
    let certain: HashSet<&String> = calls.iter().filter(has_worked).flat_map(|call| &call.activity.changed).collect();
    let line = |(index, path): (usize, &String)| match revert.filter(|revert| revert.index >= index) {
        _ if !certain.contains(path) => {
            format!("{} (perhaps: the command at #{} shows no success)", defuse(path), record.number(index))
        }
        Some(revert) => format!("{} {}", defuse(path), revert.mark()),
        None => defuse(path).into_owned(),
    };
    // A command may change a file and then fail.
    let may_have_run = |call: &&CallRecord<'_>| !call.activity.commands.is_empty() && !call.outcome.is_users_refusal();
    let changing = calls.iter().filter(|call| has_worked(call) || may_have_run(call));
    last_uses(changing, |activity| &activity.changed).into_iter().map(line).collect()
}

/// Newest first.
pub(super) fn only_read(record: &Record<'_>, cut: usize) -> Vec<String> {
    let calls = || record.calls_before(cut).iter().filter(has_worked);
    let changed = last_uses(calls(), |activity| &activity.changed);
    let read = last_uses(calls(), |activity| &activity.read).into_iter();
    let unchanged = read.filter(|(_, path)| !changed.iter().any(|(_, other)| is_same_file(path, other)));
    unchanged.map(|(_, path)| defuse(path).into_owned()).collect()
}

fn has_worked(call: &&CallRecord<'_>) -> bool {
    call.outcome == Outcome::Succeeded && !call.searches_files()
}

/// Each path once, newest first, with the index of its last use.
fn last_uses<'r>(
    calls: impl DoubleEndedIterator<Item = &'r CallRecord<'r>>,
    of: fn(&Activity) -> &Vec<String>,
) -> Vec<(usize, &'r String)> {
    let mut seen = HashSet::new();
    let uses = calls.rev().flat_map(|call| of(&call.activity).iter().rev().map(|path| (call.index, path)));
    uses.filter(|(_, path)| seen.insert(*path)).collect()
}

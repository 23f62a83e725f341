//! Which files an agent is working on, and how much of each stays.

use super::activity::Activity;
use super::file::File;
use super::outcome::Outcome;
use super::outside::OutsideChange;
use super::record::{CallRecord, Record};
use super::shell::{self, Effect};
use crate::budget::Share;
use crate::text::TokenBudget;

/// A use of a file counts half as much when it is this many calls ago.
const HALF_LIFE: f64 = 20.0;
/// What a read counts, beside an edit.
const WEIGHT_OF_READ: f64 = 0.5;
/// A file that was changed within so many calls is being edited, and is worth keeping fewer recent turns for.
const BEING_EDITED: usize = 20;
/// Files that were changed before that are worth this much of the largest budget.
const EDITED_EARLIER: Share = Share::new(1, 3);
/// The most for the lines of one file that a repeated change, such as a renaming, has yet to reach.
const PENDING_LINES: Share = Share::new(1, 8);
/// Of a file that does not fit, the part around its last edit is shown if that is at least this much of it.
const MIN_SHOWN: Share = Share::new(1, 3);
/// Bytes do not translate to tokens exactly, so an excerpt aims at this much of its room.
const FILL: Share = Share::percent(85);
const MAX_FILES: usize = 12;
/// They are chosen from so many that were changed last, and as many that were read last.
const CANDIDATES: usize = 48;

struct Used<'a> {
    file: File<'a>,
    score: f64,
    /// How many calls ago it was last changed.
    changed: Option<usize>,
}

/// The files as they stood at `cut`, the most used first. Those that are being edited may take all of `budget`, and
/// those that were only read no more than `leftover`, less what the others took. No budget is larger than `most`.
pub(super) fn write(record: &Record<'_>, cut: usize, budget: &mut TokenBudget<'_>, leftover: u64, most: u64) -> String {
    let mut files = files(record, cut);
    if files.iter().all(|used| used.changed.is_none()) {
        return String::new();
    }
    files.retain(|used| used.file.has_content());
    files.sort_by(|a, b| b.score.total_cmp(&a.score));
    let (room, price) = (budget.left, budget.price);
    let sized: Vec<(&Used<'_>, String, u64)> = files
        .iter()
        .take(MAX_FILES)
        .map(|used| {
            let whole = used.file.whole();
            let size = price(&whole).max(1);
            (used, whole, size)
        })
        .collect();
    let bytes = |whole: &str, size: u64, tokens: u64| (whole.len() as u64 * FILL.of(tokens) / size) as usize;
    let pending = |(used, whole, size): &(&Used<'_>, String, u64)| {
        budget.take_one(used.file.excerpt(bytes(whole, *size, PENDING_LINES.of(room)), false)?)
    };
    let excerpts: Vec<Option<String>> = sized.iter().map(pending).collect();

    let mut shown = String::new();
    for ((used, whole, size), excerpt) in sized.iter().zip(excerpts) {
        let (had, taken) = (excerpt.as_deref().map_or(0, |excerpt| price(excerpt) + 1), room - budget.left);
        let is_being_edited = used.changed.is_some_and(|age| age <= BEING_EDITED);
        let more = match used.changed {
            Some(_) if is_being_edited => budget.left,
            Some(_) => leftover.max(EDITED_EARLIER.of(most)).saturating_sub(taken),
            None => leftover.saturating_sub(taken),
        };
        let limit = had + more.min(budget.left);
        let larger = match *size < limit {
            true => Some(whole.clone()),
            false if is_being_edited && limit >= MIN_SHOWN.of(*size) => {
                used.file.excerpt(bytes(whole, *size, limit), true)
            }
            false => None,
        };
        budget.left += had;
        shown.extend(budget.take(limit, larger).pop().or_else(|| budget.take_one(excerpt?)));
    }
    shown
}

/// The indices of the calls that have read a file which one of the latest calls has read or changed.
pub(super) fn reads_in_use(record: &Record<'_>) -> Vec<usize> {
    let latest = record.calls.iter().rev().take(BEING_EDITED);
    let used: Vec<&String> = latest.flat_map(|call| call.activity.changed.iter().chain(&call.activity.read)).collect();
    let is_used = |path: &String| used.iter().any(|other| is_same_file(path, other));
    record.calls.iter().filter(|call| call.activity.read.iter().any(is_used)).map(|call| call.index).collect()
}

fn files<'a>(record: &'a Record<'_>, cut: usize) -> Vec<Used<'a>> {
    let mut files = candidates(record);
    let mut outside = record.outside.iter().filter(|change| change.index < cut).peekable();
    let mut has_moved = false;
    for (call, age) in record.calls.iter().zip((0..record.calls.len()).rev()) {
        while let Some(change) = outside.next_if(|change| change.index < call.index) {
            doubt(&mut files, change);
        }
        take_in(&mut files, call, age, call.index < cut, has_moved);
        has_moved |= call.activity.commands.iter().any(|command| shell::changes_directory(command));
    }
    outside.for_each(|change| doubt(&mut files, change));
    files
}

/// Takes in a call that was `age` calls ago. Once the shell `has_moved`, it may have stayed in any directory.
fn take_in(files: &mut [Used<'_>], call: &CallRecord<'_>, age: usize, is_removed: bool, has_moved: bool) {
    let Activity { changed, read, commands } = &call.activity;
    for path in changed.iter().chain(read.iter().filter(|path| !changed.contains(path))) {
        let changes = changed.contains(path);
        let mut named: Vec<&mut Used<'_>> = files.iter_mut().filter(|it| is_same_file(it.file.path, path)).collect();
        let is_certain = named.len() == 1 && (commands.is_empty() || !has_moved);
        for used in &mut named {
            used.score += if changes { 1.0 } else { WEIGHT_OF_READ } / (1.0 + age as f64 / HALF_LIFE);
            used.changed = if changes && !call.outcome.is_users_refusal() { Some(age) } else { used.changed };
            match call.outcome {
                Outcome::Succeeded if is_certain || used.file.path == path => {
                    used.file.take_in(call, changes, is_removed)
                }
                // A command that fails may have changed its file all the same.
                Outcome::Failed | Outcome::Refused(_) if commands.is_empty() || call.outcome.is_users_refusal() => {}
                _ if changes && is_removed => used.file.doubt(&call.cause(), false),
                _ => {}
            }
        }
    }
    let effect = if is_removed { call.effect() } else { Effect::None };
    if effect != Effect::None {
        let cause = call.cause();
        files.iter_mut().for_each(|used| used.file.doubt(&cause, effect == Effect::Reverts));
    }
}

fn doubt(files: &mut [Used<'_>], OutsideChange { name, path, effect, .. }: &OutsideChange) {
    let touched = files.iter_mut().filter(|used| path.as_ref().is_none_or(|path| is_same_file(used.file.path, path)));
    touched.for_each(|used| used.file.doubt(name, *effect == Effect::Reverts));
}

fn candidates<'a>(record: &'a Record<'_>) -> Vec<Used<'a>> {
    let (mut files, latest) = (Vec::<Used<'a>>::new(), || record.calls.iter().rev().map(|call| &call.activity));
    let changed = latest().flat_map(|it| &it.changed).map(|path| (path, CANDIDATES));
    for (path, most) in changed.chain(latest().flat_map(|it| &it.read).map(|path| (path, 2 * CANDIDATES))) {
        let has_room = files.len() < most;
        match files.iter_mut().find(|used| is_same_file(used.file.path, path)) {
            // The absolute path tells it from a file of the same name elsewhere.
            Some(used) if path.starts_with('/') && !used.file.path.starts_with('/') => used.file.path = path,
            None if has_room => files.push(Used { file: File::new(path), score: 0.0, changed: None }),
            _ => {}
        }
    }
    files
}

/// Agents name one file by absolute and by relative paths.
pub(in crate::compact) fn is_same_file(one: &str, other: &str) -> bool {
    let ends = |whole: &str, end: &str| {
        whole.starts_with('/') && whole.strip_suffix(end).is_some_and(|start| start.ends_with('/'))
    };
    let (one, other) = (one.strip_prefix("./").unwrap_or(one), other.strip_prefix("./").unwrap_or(other));
    one == other || ends(one, other) || ends(other, one)
}

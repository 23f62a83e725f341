//! One file's content, put together from an agent's reads, writes and edits.

use std::collections::{HashMap, HashSet};

use super::activity::FileAccess;
use super::record::CallRecord;
use crate::history::is_unchanged_notice;
use crate::text::{Pattern, defuse, last_bytes, one_line, pattern, section};

/// A part of a file is repeated by another that lacks no more of its lines than a tool's note takes.
const NOTE_LINES: usize = 2;
/// So much is quoted of a result which says that the user has changed an edit.
const REMARK_CHARACTERS: usize = 240;
/// What an edit replaced in a line is known by that text with so many bytes before and after it.
const BEFORE_REPLACED: usize = 3;
const AFTER_REPLACED: usize = 1;
/// A change that was made to so many lines is likely to be made to the others that have its text.
const MIN_REPEATS: usize = 2;
/// Agents work down a file, so a line before the last edit counts as so many times as far from it.
const BACKWARDS: usize = 3;

#[derive(Default)]
pub(super) struct File<'a> {
    pub path: &'a str,
    /// Oldest first.
    parts: Vec<Part>,
    /// The texts that edits have replaced within a line, each with how often.
    replaced: HashMap<String, usize>,
    /// The new text of the last edit.
    last_edit: String,
    has_edits_applied: bool,
}

struct Part {
    text: String,
    /// A later change that could not be applied.
    stale_by: Option<String>,
}

impl<'a> File<'a> {
    pub fn new(path: &'a str) -> Self {
        Self { path, ..Self::default() }
    }

    /// Whether the removed turns show any of it that the kept ones do not.
    pub fn has_content(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Takes in a call that succeeded. One that is kept leaves the content as it stood at the cut.
    pub fn take_in(&mut self, call: &CallRecord<'_>, changes: bool, is_removed: bool) {
        if !changes && is_unchanged_notice(&call.output) {
            return;
        }
        let access = FileAccess::of(&call.call, &call.activity);
        match &access {
            FileAccess::ReadAll | FileAccess::Write(_) => (self.parts, self.has_edits_applied) = (Vec::new(), false),
            FileAccess::Edit(edits) => edits.iter().for_each(|(old, new)| self.note_edit(old, new, is_removed)),
            _ => {}
        }
        if !is_removed {
            return;
        }
        match access {
            FileAccess::ReadAll | FileAccess::ReadPart => self.add(without_numbers(&call.output)),
            FileAccess::Write(content) => self.add(content),
            FileAccess::Edit(edits) => {
                static EVERYWHERE: Pattern =
                    pattern!(r#"(?i)"(?:replace_?all|allow_multiple)"\s*:\s*true|"expected_replacements""#);
                let is_everywhere = EVERYWHERE.matches(&call.call.arguments);
                edits.into_iter().for_each(|(old, new)| self.edit(&old, new, is_everywhere));
            }
            FileAccess::Patch(patch) => {
                self.make_stale("the patch below");
                self.add(patch);
            }
            _ if changes => self.make_stale(&call.cause()),
            _ => {}
        }
        static BY_USER: Pattern = pattern!(r"(?is)\buser (?:modified|made the following (?:updates|changes))\b.*");
        if let Some(remark) = changes.then(|| BY_USER.all(&call.output).pop()).flatten() {
            self.make_stale(&format!("the result \"{}\"", one_line(remark, REMARK_CHARACTERS)));
        }
    }

    /// Takes in something that may have changed it. What `reverts` changes is named in place of anything before it.
    pub fn doubt(&mut self, cause: &str, reverts: bool) {
        if reverts {
            self.parts.iter_mut().for_each(|part| part.stale_by = None);
        }
        self.make_stale(cause);
    }

    /// All that is known of it.
    pub fn whole(&self) -> String {
        self.shown(|_, _| true)
    }

    /// About `bytes` of it: the lines that a repeated change has yet to reach, and then, if `near_last_edit`, those.
    pub fn excerpt(&self, mut bytes: usize, near_last_edit: bool) -> Option<String> {
        let repeated: Vec<&String> =
            self.replaced.iter().filter(|(_, times)| **times >= MIN_REPEATS).map(|it| it.0).collect();
        let mut lines = Vec::new();
        for (number, part) in self.parts.iter().enumerate() {
            let edited = part.text.find(&self.last_edit).map_or(0, |at| part.text.split_at(at).0.lines().count());
            let all: Vec<&str> = part.text.lines().collect();
            let is_pending = |line: &&str| repeated.iter().any(|text| line.contains(*text));
            for (at, line) in all.iter().enumerate() {
                // An edit quotes a line or two around the one that it changes.
                let is_near_pending = all.iter().take(at + 2).skip(at.saturating_sub(2)).any(is_pending);
                let distance = at.checked_sub(edited).unwrap_or_else(|| (edited - at) * BACKWARDS);
                lines.extend((is_near_pending || near_last_edit).then_some((
                    !is_near_pending,
                    distance,
                    number,
                    at,
                    line.len() + 1,
                )));
            }
        }
        lines.sort_unstable();
        let fitting = lines
            .into_iter()
            .take_while(|(.., length)| bytes.checked_sub(*length).inspect(|left| bytes = *left).is_some());
        let chosen: HashSet<(usize, usize)> = fitting.map(|(_, _, part, line, _)| (part, line)).collect();
        (!chosen.is_empty()).then(|| self.shown(|part, line| chosen.contains(&(part, line))))
    }

    /// Those lines of each part that are wanted, under a heading that says how far they can be trusted.
    fn shown(&self, is_wanted: impl Fn(usize, usize) -> bool) -> String {
        let part = |(number, Part { text, stale_by }): (usize, &Part)| {
            let mut lines: Vec<_> =
                text.lines().enumerate().map(|(at, line)| is_wanted(number, at).then_some(line)).collect();
            lines.dedup_by(|one, other| one.is_none() && other.is_none());
            let text = lines.iter().map(|line| line.unwrap_or("[...]")).collect::<Vec<_>>().join("\n");
            let warning = stale_by
                .as_ref()
                .map(|by| format!("[May be stale: {by} came afterwards, and may have changed the file]\n"));
            lines.iter().any(Option::is_some).then(|| warning.unwrap_or_default() + &text)
        };
        let text =
            self.parts.iter().enumerate().filter_map(part).collect::<Vec<_>>().join("\n[Another part of the file]\n");
        let applied = if self.has_edits_applied { ", with the later edits applied" } else { "" };
        let heading =
            format!("{}, as far as the removed turns show it{applied}. Later turns may change it.", defuse(self.path));
        section("file", &heading, &defuse(&text))
    }

    fn add(&mut self, text: String) {
        let repeats = |part: &str, whole: &str| {
            let lines: HashSet<&str> = whole.lines().collect();
            let missing = part.lines().filter(|line| !line.trim().is_empty() && !lines.contains(line)).count();
            let ends_with_note = part.lines().last().is_some_and(|note| note.starts_with(['[', '(', '<']));
            missing == 0 || (missing <= NOTE_LINES && ends_with_note && part.lines().count() > missing)
        };
        if !self.parts.iter().any(|part| part.stale_by.is_none() && repeats(&text, &part.text)) {
            self.parts.retain(|part| !repeats(&part.text, &text));
            self.parts.push(Part { text, stale_by: None });
        }
    }

    fn edit(&mut self, old: &str, new: String, is_everywhere: bool) {
        let is_ambiguous = !is_everywhere && self.parts.iter().any(|part| part.text.matches(old).nth(1).is_some());
        let mut holders = self.parts.iter_mut().filter(|part| !old.is_empty() && part.text.contains(old)).peekable();
        if holders.peek().is_some() && !is_ambiguous {
            holders.for_each(|part| part.text = part.text.replace(old, &new));
            self.has_edits_applied = true;
        } else {
            self.make_stale("an edit whose new text is below");
            self.add(new);
        }
    }

    fn note_edit(&mut self, old: &str, new: &str, is_applied: bool) {
        (if is_applied { new } else { old }).clone_into(&mut self.last_edit);
        for text in old.lines().zip(new.lines()).filter_map(|(old, new)| replaced_text(old, new)) {
            *self.replaced.entry(text).or_default() += 1;
        }
    }

    fn make_stale(&mut self, by: &str) {
        self.parts.iter_mut().for_each(|part| _ = part.stale_by.get_or_insert_with(|| by.to_owned()));
    }
}

/// What of the line `old` is not in `new`, with a little around it. `None` if the lines have little in common.
fn replaced_text(old: &str, new: &str) -> Option<String> {
    let start = old.floor_char_boundary(old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count());
    let (before, rest) = old.split_at(start);
    let same_end = rest.bytes().rev().zip(new.bytes().skip(start).rev()).take_while(|(a, b)| a == b).count();
    let (replaced, after) = rest.split_at(rest.ceil_char_boundary(rest.len() - same_end));
    let after_it = after.split_at(after.floor_char_boundary(AFTER_REPLACED)).0;
    let is_small_change = !replaced.is_empty() && replaced.len() < before.trim().len() + after.len();
    is_small_change.then(|| [last_bytes(before, BEFORE_REPLACED), replaced, after_it].concat())
}

/// Without the numbers that a tool puts before each line, an edit's old text can be found.
fn without_numbers(text: &str) -> String {
    static NUMBER: Pattern = pattern!(r"(?m)^ *\d+(?:\t|→|\| ?|: |:$)");
    let digits = |number: &&str| number.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok();
    let numbers: Vec<u64> = NUMBER.all(text).iter().filter_map(digits).collect();
    let counts_up = numbers.is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
    let is_numbered = counts_up && numbers.len() > text.lines().count().saturating_sub(numbers.len());
    if is_numbered { NUMBER.replace(text, "").into_owned() } else { text.to_owned() }
}

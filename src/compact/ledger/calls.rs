//! One line for each call: what was called, and the start or the ids of what came back.

use std::collections::HashSet;

use super::activity::{failure, strings};
use super::outcome::{Outcome, Refusal};
use super::outside::users_command;
use super::record::{CallRecord, Record};
use super::state;
use crate::history::{Note, quote};
use crate::recall::tool;
use crate::text::{Pattern, TokenBudget, clip_middle, one_line, pattern};

const COMMAND_CHARACTERS: usize = 160;
/// More commands than these would only dilute the newest.
const RECENT_COMMANDS: usize = 40;
/// A refusal that may not be the user's is quoted up to this length.
const REFUSAL_CHARACTERS: usize = 1_200;
const NOTE_CHARACTERS: usize = 240;
/// Older searches through files are not listed.
const RECENT_SEARCHES: usize = 6;
/// Ids are looked for in so many bytes of a result.
const SEARCHED_BYTES: usize = 16 << 10;

/// How much of a call a line shows, in characters and ids.
#[derive(Clone, Copy)]
struct Detail {
    arguments: usize,
    output: usize,
    ids: usize,
}

const FULL: Detail = Detail { arguments: 200, output: 160, ids: 8 };
/// For when there is no room for all calls in full. Ids stand for the result, where it has any.
const BRIEF: Detail = Detail { arguments: 60, output: 48, ids: 3 };

/// Of a sub-agent's report, a line shows so many times as much as of another result.
const REPORT_FACTOR: usize = 5;

/// The calls of which no other part of the ledger tells, oldest first.
pub(super) struct Calls<'a>(Vec<(&'a CallRecord<'a>, Option<String>)>, &'a Record<'a>);

impl<'a> Calls<'a> {
    pub fn new(record: &'a Record<'a>, cut: usize) -> Self {
        let is_listed = |call: &&CallRecord<'_>| {
            let is_told = works_on_a_file(call) || state::tells_of(call) || matches!(call.outcome, Outcome::Refused(_));
            call.activity.commands.is_empty() && !is_told && !tool::is_named_in(&call.call.name)
        };
        let calls = record.calls_before(cut);
        let searches = calls.iter().rev().filter(|call| call.searches_files());
        let outdated = searches.map(|call| call.index).nth(RECENT_SEARCHES);
        let is_of_use = |call: &&CallRecord<'_>| !call.searches_files() || Some(call.index) > outdated;
        Self(calls.iter().filter(is_listed).filter(is_of_use).map(|call| (call, None)).collect(), record)
    }

    /// Takes brief lines within `limit`: for those that changed something, or for all. The newest go first.
    pub fn take(&mut self, budget: &mut TokenBudget<'_>, limit: u64, with_lookups: bool) {
        let kept_back = budget.left.saturating_sub(limit);
        let waiting = self.0.iter_mut().rev().filter(|(it, taken)| taken.is_none() && (with_lookups || !is_lookup(it)));
        for (record, taken) in waiting {
            *taken = budget.take(budget.left - kept_back, [line(self.1, record, BRIEF)]).pop();
            if taken.is_none() {
                break;
            }
        }
    }

    /// The lines, of which the newest grow to full length within `limit`.
    pub fn finish(mut self, budget: &mut TokenBudget<'_>, mut limit: u64) -> String {
        for (record, taken) in self.0.iter_mut().rev().filter_map(|(record, taken)| Some((record, taken.as_mut()?))) {
            let full = line(self.1, record, FULL);
            let more = (budget.price)(&full).saturating_sub((budget.price)(taken));
            let Some(left) = limit.min(budget.left).checked_sub(more) else { break };
            (*taken, limit, budget.left) = (full, left, budget.left - more);
        }
        let left_out = self.0.iter().filter(|(_, taken)| taken.is_none()).count();
        let note = (1..self.0.len())
            .contains(&left_out)
            .then(|| format!("({left_out} more calls are left out, most of them older)"));
        note.into_iter().chain(self.0.into_iter().filter_map(|(_, taken)| taken)).collect::<Vec<_>>().join("\n")
    }
}

/// The latest commands that fit `limit`, oldest first. None is skipped, since a later one may mend an earlier failure.
pub(super) fn commands(record: &Record<'_>, cut: usize, budget: &mut TokenBudget<'_>, limit: u64) -> Vec<String> {
    let was_run =
        |call: &&CallRecord<'_>| !call.activity.commands.is_empty() && !matches!(call.outcome, Outcome::Refused(_));
    let latest = record.calls_before(cut).iter().rev().filter(was_run).take(RECENT_COMMANDS).map(|call| {
        let number = record.number(call.index);
        let line = |command: &String| format!("[#{number}] $ {}", one_line(command, COMMAND_CHARACTERS));
        let outcome = match failure(&call.output, call.outcome == Outcome::Failed) {
            Some(cause) => format!("\n  failed, tool output: {}", quote(&one_line(cause, COMMAND_CHARACTERS))),
            None if call.output.is_empty() => String::new(),
            None => format!("\n  tool output: {}", start(&call.output, BRIEF.output)),
        };
        call.activity.commands.iter().map(line).collect::<Vec<_>>().join("\n") + &outcome
    });
    let kept_back = budget.left.saturating_sub(limit);
    let mut taken: Vec<String> =
        latest.map_while(|lines| budget.take(budget.left - kept_back, [lines]).pop()).collect();
    taken.reverse();
    taken
}

/// The results before `cut` that read as a refusal or as the user's note but could be anybody's text, newest first.
pub(super) fn doubtful_refusals(record: &Record<'_>, cut: usize) -> impl Iterator<Item = String> {
    record.calls_before(cut).iter().rev().filter_map(|call| {
        let is_doubtful = matches!(call.outcome, Outcome::Refused(Refusal { is_users: false, .. }));
        let refusal = is_doubtful.then(|| start(&call.output, REFUSAL_CHARACTERS));
        let notes =
            call.doubtful_words.iter().map(|words| format!("with the note {}", start(words, REFUSAL_CHARACTERS)));
        let quoted = refusal.into_iter().chain(notes).collect::<Vec<_>>().join(" ");
        (!quoted.is_empty())
            .then(|| format!("[#{}] {} -> tool output: {quoted}", record.number(call.index), call.brief()))
    })
}

/// The start of what the agent program has reported before `cut`, newest first.
pub(super) fn reports(record: &Record<'_>, cut: usize) -> impl Iterator<Item = String> {
    static MARKUP: Pattern = pattern!(r"<(?:task-id|tool-use-id|output-file)>[^<]*|</?[a-z_-]+>");
    let reports = record
        .notes
        .iter()
        .rev()
        .filter(move |(index, note, _)| *index < cut && matches!(note, Note::Report | Note::Interruption));
    reports.filter_map(|(index, _, text)| {
        let ran = if users_command(text).is_some() { "The user ran " } else { "" };
        let text = MARKUP.replace(text, " ");
        (!text.trim().is_empty())
            .then(|| format!("[#{}] {ran}{}", record.number(*index), start(&text, NOTE_CHARACTERS)))
    })
}

/// The lists of files stand for such a call.
fn works_on_a_file(record: &CallRecord<'_>) -> bool {
    static FILE_TOOL: Pattern = pattern!(r"(?i)read|view|open|write|edit|patch|replace|(?:create|delete)_?file|^exec$");
    record.outcome == Outcome::Succeeded
        && FILE_TOOL.matches(&record.call.name)
        && !(record.activity.changed.is_empty() && record.activity.read.is_empty())
}

/// Whether calling it again would bring back what it returned.
fn is_lookup(record: &CallRecord<'_>) -> bool {
    static VERB: Pattern = pattern!(
        r"(?i)(?:^|[_.-])(?:get|list|ls|search|find|grep|glob|look|query|fetch|read|check|show|think|calculat|todo)"
    );
    VERB.matches(&record.call.name)
}

fn line(record: &Record<'_>, called: &CallRecord<'_>, detail: Detail) -> String {
    let CallRecord { index, call, output, outcome, .. } = called;
    let is_report = called.delegates() && *outcome == Outcome::Succeeded;
    let arguments = if call.arguments.len() <= detail.arguments {
        call.arguments.to_string()
    } else {
        // The short ones, such as a name or a pattern, say most.
        let mut values = strings(&call.arguments);
        values.sort_by_key(String::len);
        values.join(", ")
    };
    let called = format!(
        "[#{}] {}",
        record.number(*index),
        one_line(&format!("{} {arguments}", call.name), call.name.len() + 1 + detail.arguments)
    );
    if is_report {
        return format!("{called} -> tool output: {}", start(&findings(output), detail.output * REPORT_FACTOR));
    }
    let (start, mut seen) = (start(output, detail.output), HashSet::new());
    let searched = clip_middle(output, SEARCHED_BYTES);
    let new = ids(&searched).filter(|id| !call.arguments.contains(id) && seen.insert(*id));
    let mut ids: Vec<&str> = new.take(detail.ids).collect();
    let outcome = if *outcome == Outcome::Failed { "failed, tool output" } else { "tool output" };
    if !ids.is_empty() && output.len() > detail.output && detail.output == BRIEF.output {
        return format!("{called} -> {outcome} has {}", ids.join(" "));
    }
    ids.retain(|id| !start.contains(id));
    let more = if ids.is_empty() { String::new() } else { format!(" also has {}", ids.join(" ")) };
    format!("{called} -> {outcome}: {start}{more}")
}

/// A report without the remarks that come shortly before its first heading.
fn findings(report: &str) -> String {
    match report.find("\n#").filter(|at| *at <= NOTE_CHARACTERS && !report.starts_with('#')) {
        Some(at) => format!("[...]{}", report.split_at(at).1),
        None => report.to_owned(),
    }
}

/// The start of a result as a quotation, without the tags that an agent puts around output.
fn start(output: &str, characters: usize) -> String {
    static WRAPPER: Pattern = pattern!(r"^(?:\s*(?:<returncode>0</returncode>|<output>))+|</output>\s*$");
    format!("\"{}\"", one_line(&WRAPPER.replace(output, ""), characters))
}

/// What a result calls an id or a code, and then what is spelled like one.
fn ids(output: &str) -> impl Iterator<Item = &str> {
    static NAMED: Pattern = pattern!(
        r#"(?:(?:\b|_)(?i:id|code|number|ref|reference|confirmation|ticket|url)|I[dD]|Code|Number)\b[\s"':=#]{1,5}(?:is )?([\w-][\w./:#?=-]{1,120}\w)"#
    );
    static SPELLED: Pattern = pattern!(r"\b(?:[A-Z]+-?\d|\d+[A-Z])[A-Z\d-]{2,40}\b|\b[a-f\d]{8}-[a-f\d-]{27}\b");
    static TIME: Pattern = pattern!(r"^\d\dT\d\d$");
    let is_no_word = |id: &&str| !id.chars().skip(1).all(char::is_lowercase);
    NAMED
        .all(output)
        .into_iter()
        .filter(is_no_word)
        .chain(SPELLED.all(output).into_iter().filter(|id| !TIME.matches(id)))
}

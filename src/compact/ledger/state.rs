//! What an agent is in the middle of: its mode, its todo list, its plan and its skills. Of each, the latest.

use std::collections::HashSet;

use super::activity::FileAccess;
use super::outcome::Outcome;
use super::record::{CallRecord, Record};
use super::tools::{Todo, Tool, checklist, todos, todos_beside};
use super::wrapping::within_envelope;
use crate::history::{Json, Note};
use crate::text::{Pattern, TokenBudget, clip_middle, defuse, one_line, pattern, section};

/// More skills than these are not all for the task at hand.
const MAX_SKILLS: usize = 3;
/// A skill tool's result that is shorter than this only announces the text.
const MIN_SKILL_BYTES: usize = 200;
/// A text that does not fit is shortened if so many tokens are left for it. With fewer, it would say nothing.
const MIN_EXCERPT: u64 = 200;
const NAME_CHARACTERS: usize = 200;

/// One part of the state, with its heading.
struct Entry {
    tag: &'static str,
    heading: String,
    text: String,
}

/// The state as the items before `cut` leave it. What matters most gets its room first.
pub(super) fn write(record: &Record<'_>, cut: usize, budget: &mut TokenBudget<'_>) -> String {
    let entries = [mode(record, cut), todo_list(record, cut)]
        .into_iter()
        .flatten()
        .chain(plans(record, cut))
        .chain(skills(record, cut));
    let mut written = String::new();
    for Entry { tag, heading, text } in entries {
        let spelled = |text: &str| section(tag, &defuse(&heading), &defuse(text));
        let whole = spelled(&text);
        let bytes =
            (text.len() as u64 * budget.left.saturating_sub(MIN_EXCERPT / 2) / (budget.price)(&whole).max(1)) as usize;
        let excerpt = (budget.left >= MIN_EXCERPT).then(|| spelled(&clip_middle(&text, bytes * 9 / 10)));
        written.extend(budget.take_one(whole).or_else(|| budget.take_one(excerpt?)));
    }
    written
}

/// Whether a call is told of here, and so needs no line of its own.
pub(super) fn tells_of(call: &CallRecord<'_>) -> bool {
    call.outcome == Outcome::Succeeded
        && !matches!(call.tool, Tool::Foreign | Tool::Other | Tool::SubmitPlan | Tool::ListTodos)
        || is_approved(call)
}

/// Whether the result of a submitted plan says that the user has approved it.
fn is_approval(result: &str) -> bool {
    static APPROVAL: Pattern = pattern!(r"(?i)\A(?:(?:the )?user (?:has )?approved|plan approved)");
    APPROVAL.matches(&within_envelope(result))
}

fn is_approved(call: &CallRecord<'_>) -> bool {
    call.tool == Tool::SubmitPlan && call.outcome == Outcome::Succeeded && is_approval(&call.output)
}

fn mode(record: &Record<'_>, cut: usize) -> Option<Entry> {
    let enters = |call: &CallRecord<'_>| call.tool == Tool::EnterPlanMode && call.outcome == Outcome::Succeeded;
    let last = record
        .calls
        .iter()
        .rfind(|call| enters(call) || is_approved(call))
        .filter(|call| enters(call) && call.index < cut)?;
    // The user can also leave the mode by hand, which shows only in that files are changed again.
    let mut later = record.calls.iter().filter(|call| call.index > last.index && call.outcome == Outcome::Succeeded);
    later.all(|call| call.activity.changed.iter().all(|path| is_plan_file(path))).then(|| Entry {
        tag: "mode",
        heading: String::new(),
        text: format!(
            "Plan mode was entered at #{}. The removed turns show no approved plan after that.",
            record.number(last.index)
        ),
    })
}

/// The list may be set whole, or built up by calls that each add or change one item.
fn todo_list(record: &Record<'_>, cut: usize) -> Option<Entry> {
    static ID: Pattern = pattern!(r#"(?:#|"id"\s*:\s*"?)(\w+)"#);
    static PROGRESS: Pattern = pattern!(r"(?s)<task_progress>(.*?)</task_progress>");
    let without_ids = |todos: Vec<Todo>| todos.into_iter().map(|todo| (String::new(), todo)).collect();
    let (mut list, mut changed) = (Vec::<(String, Todo)>::new(), None);
    for call in &record.calls {
        let arguments = || Json::parse(call.call.arguments.as_bytes()).unwrap_or(Json::NULL);
        // A list that only goes along with a call holds whatever comes of that.
        let tool = if matches!(call.outcome, Outcome::Failed | Outcome::Refused(_)) { Tool::Other } else { call.tool };
        match (if tool == Tool::Todos { todos(&call.call) } else { todos_beside(&call.call) }, tool) {
            (Some(_), _) if call.index >= cut => return None,
            _ if call.index >= cut => continue,
            (Some(todos), _) => list = without_ids(todos),
            (None, Tool::AddTodo) => {
                // Once all was done, a new item begins a new list.
                if !list.iter().any(|(_, todo)| todo.is_open()) {
                    list.clear();
                }
                list.extend(
                    Todo::of(arguments()).map(|todo| (ID.all(&call.output).first().unwrap_or(&"").to_string(), todo)),
                );
            }
            (None, Tool::ChangeTodo) => change(&mut list, arguments()),
            (None, Tool::ListTodos) if !list.is_empty() => take_statuses(&mut list, &call.output),
            _ => continue,
        }
        changed = Some(call.index);
    }
    // Cline also sets it in a reply that hands the turn to the user, which is no call.
    let mut later = record.replies.iter().rev().take_while(|(index, _)| Some(*index) > changed);
    if let Some((index, todos)) =
        later.find_map(|(index, reply)| Some((*index, checklist(PROGRESS.all(reply).pop()?)?)))
    {
        (list, changed) = (without_ids(todos), Some(index).filter(|index| *index < cut));
    }
    let line = |(id, todo): &(String, Todo)| {
        let text = if todo.details.is_empty() { &todo.text } else { &format!("{}: {}", todo.text, todo.details) };
        let id = if id.is_empty() { String::new() } else { format!("(task {id}) ") };
        format!("- [{}] {id}{}", todo.status, one_line(text, if todo.is_open() { usize::MAX } else { NAME_CHARACTERS }))
    };
    let heading = format!("The assistant's todo list, as it stood at #{}:", record.number(changed?));
    Some(Entry { tag: "todos", heading, text: list.iter().map(line).collect::<Vec<_>>().join("\n") })
}

fn change(list: &mut Vec<(String, Todo)>, arguments: Json<'_>) {
    let fields = arguments.object();
    let id = fields.any(&["taskId", "task_id", "id"]).text_or_canonical();
    if let Some((_, todo)) = list.iter_mut().find(|(known, _)| *known == id) {
        for (key, field) in
            [("status", &mut todo.status), ("subject", &mut todo.text), ("description", &mut todo.details)]
        {
            if let Some(new) = fields.get(key).present() {
                *field = new.text().into();
            }
        }
    }
    list.retain(|(_, todo)| todo.status != "deleted");
}

/// Takes in a listing, which also shows what sub-agents have done.
fn take_statuses(list: &mut [(String, Todo)], listing: &str) {
    for line in listing.lines() {
        let Some((id, rest)) = line.strip_prefix('#').and_then(|line| line.split_once(" [")) else { continue };
        if let Some(((_, todo), (status, _))) = list.iter_mut().find(|(known, _)| known == id).zip(rest.split_once(']'))
        {
            todo.status = status.to_owned();
        }
    }
}

/// The last plan that the user has approved, and the last that was put to them since.
fn plans(record: &Record<'_>, cut: usize) -> Vec<Entry> {
    static APPROVED: Pattern = pattern!(r"(?s)\n## Approved Plan[^\n]*\n(.+)");
    let is_submitted = |call: &&CallRecord<'_>| call.tool == Tool::SubmitPlan && call.outcome != Outcome::Failed;
    let Some(last) = record.calls.iter().rfind(is_submitted) else {
        return proposed_plan(record, cut).into_iter().collect();
    };
    let entry = |call: &CallRecord<'_>| {
        let approved = APPROVED.all(&call.output).first().map(|it| (*it).to_owned());
        let submitted =
            || Some(Json::parse(call.call.arguments.as_bytes())?.get("plan").present()?.text().into_owned());
        let text = approved.or_else(submitted).or_else(|| plan_file(record, call.index))?;
        let (number, latest) = (record.number(call.index), record.number(last.index));
        let heading = match (is_approved(call), number == latest) {
            (true, true) => {
                format!("The plan that the user approved at #{number}. It does not say how much of it is done:")
            }
            (true, false) => {
                format!("The plan that the user approved at #{number}. Another was submitted at #{latest}:")
            }
            (false, _) => {
                format!("The latest plan, which the assistant submitted at #{number}. Its result shows no approval:")
            }
        };
        Some(Entry { tag: "plan", heading, text })
    };
    let earlier = record.calls.iter().rfind(|call| is_approved(call)).filter(|_| !is_approved(last));
    earlier.into_iter().chain([last]).filter(|call| call.index < cut).filter_map(entry).collect()
}

/// The last plan in a reply, for an agent that has no tool to submit one.
fn proposed_plan(record: &Record<'_>, cut: usize) -> Option<Entry> {
    static PROPOSED: Pattern =
        pattern!(r"(?s)<(?:proposed_plan|plan_mode_respond>\s*<response)>\s*(.+?)\s*</(?:proposed_plan|response)>");
    let (index, text) =
        record.replies.iter().rev().find_map(|(index, reply)| Some((*index, *PROPOSED.all(reply).last()?)))?;
    let heading = format!("The plan that the assistant proposed at #{}:", record.number(index));
    (index < cut).then(|| Entry { tag: "plan", heading, text: text.to_owned() })
}

/// The file that the agent wrote its plan into, as it stood at the item `end`. `None` if an edit cannot be followed.
fn plan_file(record: &Record<'_>, end: usize) -> Option<String> {
    let (mut path, mut text) = (None, None::<String>);
    for call in record.calls_before(end).iter().filter(|call| call.outcome == Outcome::Succeeded) {
        let Some(changed) = call.activity.changed.first().filter(|path| is_plan_file(path)) else { continue };
        text = match FileAccess::of(&call.call, &call.activity) {
            FileAccess::Write(content) => Some(content),
            FileAccess::Edit(edits) => edits.iter().fold(text.filter(|_| path == Some(changed)), |text, (old, new)| {
                text.filter(|text| text.contains(old)).map(|text| text.replacen(old, new, 1))
            }),
            _ => None,
        };
        path = Some(changed);
    }
    text
}

fn is_plan_file(path: &str) -> bool {
    path.ends_with(".md") && path.to_ascii_lowercase().contains("plan")
}

/// Newest first. A skill that is loaded again is known by its beginning.
fn skills(record: &Record<'_>, cut: usize) -> Vec<Entry> {
    let in_messages =
        record.notes.iter().filter(|(_, note, _)| *note == Note::Skill).map(|(index, _, text)| (*index, text));
    let is_loaded = |call: &&CallRecord<'_>| {
        call.tool == Tool::Skill && call.outcome == Outcome::Succeeded && call.output.len() >= MIN_SKILL_BYTES
    };
    let mut all: Vec<(usize, &String)> =
        in_messages.chain(record.calls.iter().filter(is_loaded).map(|it| (it.index, &it.output))).collect();
    all.sort_by_key(|(index, _)| std::cmp::Reverse(*index));
    let mut seen = HashSet::new();
    all.retain(|(_, text)| seen.insert(one_line(text, NAME_CHARACTERS)));
    let entry = |(index, text): (usize, &String)| Entry {
        tag: "skill",
        heading: format!("Instructions that the agent program loaded at #{}:", record.number(index)),
        text: text.clone(),
    };
    all.into_iter().take(MAX_SKILLS).filter(|(index, _)| *index < cut).map(entry).collect()
}

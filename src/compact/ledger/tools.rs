//! What agents' tools are for. Those that are not in the table are judged by their name and their arguments.

use super::activity::strings;
use super::script;
use crate::history::{Call, Json};
use crate::text::{Pattern, pattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tool {
    /// Its result is the user's answer.
    Question,
    /// It hands the turn to the user, whose next message comes as its result.
    Reply,
    /// It sets the whole todo list.
    Todos,
    AddTodo,
    ChangeTodo,
    ListTodos,
    EnterPlanMode,
    /// It asks the user to approve a plan.
    SubmitPlan,
    /// Its result is a skill's text, or announces that.
    Skill,
    /// It returns what a page or another program says, and so can imitate any of the above.
    Foreign,
    Other,
}

/// By the name in lower case and without separators, which several agents often share.
const KNOWN: [(&str, Tool); 21] = [
    // Claude Code
    ("askuserquestion", Tool::Question),
    ("todowrite", Tool::Todos),
    ("taskcreate", Tool::AddTodo),
    ("taskupdate", Tool::ChangeTodo),
    ("tasklist", Tool::ListTodos),
    ("enterplanmode", Tool::EnterPlanMode),
    ("exitplanmode", Tool::SubmitPlan),
    ("skill", Tool::Skill),
    // Codex
    ("requestuserinput", Tool::Question),
    ("updateplan", Tool::Todos),
    // OpenCode, and Pi's extensions
    ("question", Tool::Question),
    ("questionnaire", Tool::Question),
    ("planenter", Tool::EnterPlanMode),
    ("planexit", Tool::SubmitPlan),
    // Gemini CLI
    ("writetodos", Tool::Todos),
    ("activateskill", Tool::Skill),
    // Cline and Roo Code
    ("askfollowupquestion", Tool::Question),
    ("attemptcompletion", Tool::Reply),
    ("planmoderespond", Tool::Reply),
    ("updatetodolist", Tool::Todos),
    ("useskill", Tool::Skill),
];

impl Tool {
    pub fn of(call: &Call<'_>) -> Self {
        static FOREIGN: Pattern = pattern!(r"mcp|fetch|web|http|url|browse|download|crawl|scrape");
        static QUESTION: Pattern =
            pattern!(r"^(?:ask|prompt|query)(?:the)?(?:user|human)|^(?:get|request)(?:user|human)(?:input|feedback)$");
        static TODOS: Pattern = pattern!(r"todo|plan|task|checklist");
        // Without statuses, a list of tasks may be anybody's, such as tickets to be filed.
        static STATUS: Pattern = pattern!(r#""(?:status|done|completed)"\s*:|\[[ xX-]\]"#);
        let name = call.name.to_ascii_lowercase().replace(['_', '-'], "");
        match KNOWN.iter().find(|(known, _)| *known == name) {
            Some((_, tool)) => *tool,
            None if FOREIGN.matches(&name) => Self::Foreign,
            None if QUESTION.matches(&name) => Self::Question,
            None if TODOS.matches(&name) && STATUS.matches(&call.arguments) && todos(call).is_some() => Self::Todos,
            None if name == "loadskill" => Self::Skill,
            None => Self::Other,
        }
    }

    /// Whether all that it does is to put something to the user.
    pub fn asks_user(self) -> bool {
        matches!(self, Self::Question | Self::Reply | Self::EnterPlanMode | Self::SubmitPlan)
    }
}

#[derive(Clone)]
pub(super) struct Todo {
    pub status: String,
    pub text: String,
    pub details: String,
}

impl Todo {
    /// From an object with a text, and perhaps a status and details.
    pub fn of(fields: Json<'_>) -> Option<Self> {
        let fields = fields.object();
        let named = ["content", "step", "subject", "title", "task", "text", "description"].map(|key| fields.text(key));
        let texts: Vec<&str> = named.iter().map(|text| &**text).filter(|text| !text.is_empty()).collect();
        let is_done = fields.any(&["done", "completed"]).is_true();
        let status =
            fields.get("status").present().map_or(if is_done { "completed" } else { "pending" }.into(), Json::text);
        let (text, details) = texts.split_first()?;
        Some(Self { status: status.into(), text: (*text).to_owned(), details: details.join(": ") })
    }

    pub fn is_open(&self) -> bool {
        !matches!(&*self.status.to_ascii_lowercase(), "completed" | "complete" | "done" | "cancelled" | "canceled")
    }
}

/// The whole list that a call's arguments hold: an array of objects, or a checklist in Markdown.
pub(super) fn todos(call: &Call<'_>) -> Option<Vec<Todo>> {
    let fields = Json::parse(call.arguments.as_bytes())?.object();
    let list = fields.any(&["todos", "plan", "tasks", "items", "steps"]).present()?;
    if list.is_array() {
        return list.elements().into_iter().map(Todo::of).collect();
    }
    checklist(&list.text())
}

/// The whole list that goes along with a call of any tool: in Cline's `task_progress`, or in Codex's script.
pub(super) fn todos_beside(call: &Call<'_>) -> Option<Vec<Todo>> {
    if call.arguments.contains("\"task_progress\"") {
        return checklist(&Json::parse(call.arguments.as_bytes())?.get("task_progress").text());
    }
    let code = (call.name == "exec").then(|| strings(&call.arguments).concat())?;
    let (_, update) = code.rsplit_once("tools.update_plan(")?;
    let (steps, statuses) = (script::values(update, &["step"]), script::values(update, &["status"]));
    let todo = |(text, status)| Todo { status, text, details: String::new() };
    (!steps.is_empty() && steps.len() == statuses.len()).then(|| steps.into_iter().zip(statuses).map(todo).collect())
}

pub(super) fn checklist(markdown: &str) -> Option<Vec<Todo>> {
    let checked = |line: &str| {
        let (mark, text) = line.trim_start_matches([' ', '-', '*']).strip_prefix('[')?.split_once(']')?;
        let status = [(" ", "pending"), ("x", "completed"), ("X", "completed"), ("-", "in_progress")]
            .iter()
            .find(|it| it.0 == mark)?
            .1;
        Some(Todo { status: status.into(), text: text.trim().into(), details: String::new() })
    };
    Some(markdown.lines().filter_map(checked).collect::<Vec<_>>()).filter(|todos| !todos.is_empty())
}

//! What the user said inside results, and what the agent was in the middle of, by the arguments and results of its calls.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::sim::Step;
use crate::sim::json::Lenient;

/// What precedes the user's own words in a refusal.
const NOTE_LEADS: [&str; 3] = ["the user said:\n", "following feedback: ", "<feedback>"];
/// What the agent program puts after them.
const NOTE_TRAILERS: [&str; 3] = ["\n\nNote: ", "<system-reminder>", "</feedback>"];

#[derive(Default)]
pub(in crate::sim) struct AgentState {
    /// Notes on refusals, and answers to questions.
    pub words_in_results: Vec<String>,
    /// The open todos of a list that is set whole, and by their ids those of one that is built up.
    listed: Vec<String>,
    tasks: BTreeMap<String, String>,
    plan: Option<String>,
}

impl AgentState {
    pub fn add(&mut self, Step { name, input, result, failed, .. }: &Step) {
        let arguments = input.arguments();
        let is_open = |todo: &Value| !matches!(todo.str("status"), "completed" | "cancelled" | "deleted");
        match &*name.to_lowercase() {
            _ if *failed => self.words_in_results.extend(note(result)),
            "askuserquestion" | "question" => {
                let questions = arguments["questions"].items().iter();
                self.words_in_results.extend(questions.filter_map(|it| answer(it.str("question"), result)));
            }
            "todowrite" | "write_todos" | "update_plan" => {
                let todos = arguments["todos"].items().iter().chain(arguments["plan"].items()).filter(|it| is_open(it));
                let text = |todo: &Value| ["content", "description", "step"].map(|key| todo.str(key)).concat();
                self.listed = todos.map(text).collect();
            }
            "taskcreate" => {
                let id = result.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
                self.tasks.insert(id.unwrap_or_default().to_owned(), arguments.str("subject").to_owned());
            }
            "taskupdate" if !is_open(&arguments) => drop(self.tasks.remove(arguments.str("taskId"))),
            "exitplanmode" if result.starts_with("User has approved") => {
                self.plan = arguments["plan"].as_str().map(str::to_owned);
            }
            _ => {}
        }
    }

    /// The open todos and the approved plan.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.listed.iter().chain(self.tasks.values()).chain(&self.plan)
    }
}

fn note(result: &str) -> Option<String> {
    let rest = NOTE_LEADS.iter().find_map(|lead| result.split_once(lead))?.1;
    let end = NOTE_TRAILERS.iter().filter_map(|trailer| rest.find(trailer)).min().unwrap_or(rest.len());
    // Where the user leaves a form, the agent program writes the note.
    Some(rest[..end].trim().to_owned()).filter(|note| !note.is_empty() && !note.starts_with("The user "))
}

fn answer(question: &str, result: &str) -> Option<String> {
    let rest = result.split_once(&format!("\"{question}\"=\""))?.1;
    let end = ["\", \"", "\". ", "\" "].iter().filter_map(|end| rest.find(end)).min()?;
    Some(rest[..end].to_owned())
}

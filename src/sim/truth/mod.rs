//! What a conversation shows to have mattered, read from the script alone.
//!
//! It is the measure of compaction, so it shares no code with it. A file that a program changes without reporting it is
//! not counted, and a very short message or line can be found by chance.

mod changes;
mod quotes;
mod shell;
mod state;
mod text_commands;
pub(super) mod words;

use serde_json::Value;

pub(super) use changes::ChangedFiles;

use super::conversation::is_injected;
use super::{Conversation, json};
pub(super) use state::AgentState;

/// One turn, the same for an agent that calls tools and one that writes commands as text.
#[derive(Default)]
pub(super) struct TurnFacts {
    /// What a person typed before the request.
    pub typed: Vec<String>,
    /// What the agent program sent in the user's role before the request.
    pub programs: Vec<String>,
    /// The arguments of the reply's calls, or its commands.
    pub arguments: String,
    /// For each edit in the reply, the lines of old text that it quotes.
    pub edits: Vec<Vec<String>>,
    /// The files that the reply changed.
    pub changed: Vec<String>,
}

pub(super) fn read(conversation: &Conversation) -> Vec<TurnFacts> {
    let turns = &conversation.turns;
    let commands = text_commands::of(turns);
    let mut after_command = false;
    let mut all = Vec::new();
    for (index, (turn, command)) in turns.iter().zip(commands).enumerate() {
        let mut facts = TurnFacts::default();
        // The first message after a command is its output.
        let messages = turn.user.iter().skip(usize::from(after_command));
        let (programs, typed): (Vec<_>, Vec<_>) = messages.partition(|it| conversation.programs_texts.contains(*it));
        facts.programs = programs.into_iter().cloned().collect();
        facts.typed = typed.into_iter().flat_map(|message| typed_parts(message)).map(str::to_owned).collect();
        turn.calls.iter().for_each(|step| facts.add_call(&step.input.arguments(), &step.result));
        after_command = command.is_some();
        if let Some(command) = command {
            let output = turns.get(index + 1).and_then(|next| next.user.first());
            let arguments = json::parse(command.as_bytes()).ok().filter(Value::is_object);
            let arguments = arguments.unwrap_or_else(|| serde_json::json!({"command": command}));
            facts.add_call(&arguments, output.map_or("", String::as_str));
        }
        all.push(facts);
    }
    all
}

impl TurnFacts {
    fn add_call(&mut self, arguments: &Value, result: &str) {
        let text = strings(arguments);
        self.edits.extend(quotes::in_arguments(arguments));
        self.changed.extend(changes::reported(&text, result));
        self.changed.extend(shell::written(&strings(&arguments["command"])));
        self.changed.extend(shell::written(&strings(&arguments["cmd"])));
        self.arguments += &text;
    }
}

/// The parts of a user message that the agent did not add.
fn typed_parts(message: &str) -> impl Iterator<Item = &str> {
    let mut pieces = message.split("<system-reminder>");
    let first = pieces.next().filter(|_| !is_injected(message));
    let later = pieces.filter_map(|piece| Some(piece.split_once("</system-reminder>")?.1));
    first.into_iter().chain(later).map(str::trim).filter(|part| !part.is_empty())
}

/// Every string in `value`, one a line. One that holds a JSON object, as a call's arguments do, is also unpacked.
pub(crate) fn strings(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let inner = text.starts_with('{').then(|| json::parse(text.as_bytes()).ok()).flatten();
            format!("{text}\n{}", inner.as_ref().map(strings).unwrap_or_default())
        }
        Value::Array(values) => values.iter().map(strings).collect(),
        Value::Object(fields) => fields.values().map(strings).collect(),
        _ => String::new(),
    }
}

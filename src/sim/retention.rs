//! How much of what matters is still in a compacted request.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::{Conversation, Step, Turn};
use crate::compact::{Activity, literals};
use crate::history::Call;

/// A literal is needed if a tool call uses it within so many turns of a compaction.
const HORIZON: usize = 20;

/// Each share is `None` where there was nothing to keep.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Retention {
    /// The share of the user's messages that are there word for word, in the worst compacted request.
    pub user_messages: Option<f64>,
    /// The share of changed files that are named, in the worst compacted request.
    pub changed_files: Option<f64>,
    /// Over all compactions, the share of needed literals that the checkpoint holds: paths and identifiers that a
    /// later tool call uses, and that by then had appeared only in the removed range.
    pub needed_literals: Option<f64>,
    pub needed_literal_count: usize,
}

pub(super) struct Scorer<'a> {
    turns: &'a [Turn],
    /// For each turn, the files that it changed.
    changed: Vec<Vec<String>>,
    retention: Retention,
    literals_kept: usize,
}

impl<'a> Scorer<'a> {
    pub(super) fn new(conversation: &'a Conversation) -> Self {
        let changed_by = |step: &Step| {
            Activity::of(&Call {
                id: "".into(),
                name: (&step.name).into(),
                arguments: step.input.arguments().to_string().into(),
            })
            .changed
        };
        let changed = conversation.turns.iter().map(|turn| turn.calls.iter().flat_map(changed_by).collect()).collect();
        Self { turns: &conversation.turns, changed, retention: Retention::default(), literals_kept: 0 }
    }

    /// Scores the request of `turn` as the provider got it.
    pub(super) fn score(&mut self, turn: usize, sent: &Value, is_new_checkpoint: bool) {
        let mut text = String::new();
        gather(sent, &mut text);
        let markers = crate::history::Markers::default();
        let said = self.turns.iter().take(turn + 1).flat_map(|turn| &turn.user).map(|message| markers.own(message));
        let changed: BTreeSet<&String> = self.changed.iter().take(turn).flatten().collect();
        let worst = |so_far: Option<f64>, kept: Vec<bool>| {
            let now = share(kept.iter().filter(|kept| **kept).count(), kept.len());
            so_far.into_iter().chain(now).reduce(f64::min)
        };
        self.retention.user_messages = worst(
            self.retention.user_messages,
            said.filter(|own| !own.is_empty()).map(|own| text.contains(&*own)).collect(),
        );
        self.retention.changed_files =
            worst(self.retention.changed_files, changed.into_iter().map(|path| text.contains(path)).collect());
        if is_new_checkpoint {
            self.score_literals(turn, &text);
        }
    }

    pub(super) fn retention(&self) -> Retention {
        Retention { needed_literals: share(self.literals_kept, self.retention.needed_literal_count), ..self.retention }
    }

    fn score_literals(&mut self, turn: usize, sent: &str) {
        let Some((before, rest)) = sent.split_once("<plimsoll-checkpoint>") else { return };
        let Some((checkpoint, after)) = rest.split_once("</plimsoll-checkpoint>") else { return };
        let (past, future) = self.turns.split_at(turn.min(self.turns.len()));
        let history: String = past.iter().map(whole_text).collect();
        let earlier: HashSet<&str> = literals(&history).into_iter().collect();
        let mut readable = format!("{before}\n{after}");
        for turn in future.iter().take(HORIZON) {
            readable.extend(turn.user.iter().map(|message| format!("\n{message}")));
            let arguments: String = turn.calls.iter().map(arguments).collect();
            for literal in literals(&arguments).into_iter().collect::<HashSet<_>>() {
                if earlier.contains(literal) && !readable.contains(literal) {
                    self.retention.needed_literal_count += 1;
                    self.literals_kept += usize::from(checkpoint.contains(literal));
                }
            }
            readable += &whole_text(turn);
        }
    }
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

fn whole_text(turn: &Turn) -> String {
    let steps = turn.calls.iter().flat_map(|step| [arguments(step), step.result.clone()]);
    turn.user.iter().cloned().chain([turn.text.clone()]).chain(steps).map(|text| text + "\n").collect()
}

fn arguments(step: &Step) -> String {
    let mut text = String::new();
    gather(&step.input.arguments(), &mut text);
    text
}

/// Every string in `value`. One that holds a JSON object, as a call's arguments do, is also unpacked.
fn gather(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => match serde_json::from_str::<Value>(string) {
            Ok(inner) if inner.is_object() => {
                // A user's message may itself be JSON, and has to be found as it was written.
                text.extend(string.contains('\n').then_some(string.as_str()));
                gather(&inner, text);
            }
            _ => text.extend([string, "\n"]),
        },
        Value::Array(values) => values.iter().for_each(|value| gather(value, text)),
        Value::Object(fields) => fields.values().for_each(|value| gather(value, text)),
        _ => {}
    }
}

//! The steps of Gemini's Interactions API: in a request's input, and in a stream, whose end need not repeat them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::listed;
use crate::history::{Json, Object, array};

pub(super) const PREVIOUS: &str = "previous_interaction_id";

/// An `input`, or one item of it, as steps. A text or a list of contents stands for one step of the user's.
pub(super) fn as_steps(input: Json<'_>) -> Vec<String> {
    let items = listed(input);
    match items.first() {
        Some(text) if text.is_string() => {
            vec![format!(r#"{{"type":"user_input","content":[{{"type":"text","text":{}}}]}}"#, text.raw())]
        }
        Some(first) if is_content(*first) => {
            vec![format!(r#"{{"type":"user_input","content":{}}}"#, array(items.iter().map(|item| item.raw())))]
        }
        _ => items.iter().map(|item| item.raw().to_owned()).collect(),
    }
}

/// Whether the client wrote this step.
pub(super) fn is_input(step: Json<'_>) -> bool {
    matches!(&*step.get("type").text(), "user_input" | "system_input" | "function_result")
}

pub(super) fn is_content(item: Json<'_>) -> bool {
    item.is_string() || matches!(&*item.get("type").text(), "text" | "image" | "audio" | "video" | "document")
}

/// By index, each step with the text of its arguments so far.
#[derive(Default)]
pub(super) struct StreamedSteps(BTreeMap<u64, (Map<String, Value>, String)>);

impl StreamedSteps {
    /// Takes in a `step.start` or a `step.delta`.
    pub fn observe(&mut self, event: &Object<'_>) -> Option<()> {
        let (step, arguments) = self.0.entry(event.get("index").number()?).or_default();
        let mut delta: Map<String, Value> = serde_json::from_str(event.any(&["step", "delta"]).raw()).ok()?;
        if event.has("step") {
            *step = delta;
            return Some(());
        }
        let mut append = |key: &str, block: Value| {
            let blocks = step.entry(key).or_insert(Value::Array(Vec::new())).as_array_mut()?;
            match (blocks.last_mut().and_then(|last| last.get_mut("text")), block.get("text")) {
                (Some(Value::String(text)), Some(Value::String(more))) => text.push_str(more),
                _ => blocks.push(block),
            }
            Some(())
        };
        match delta.get("type")?.as_str()? {
            "text" | "image" | "audio" | "video" | "document" => append("content", Value::Object(delta))?,
            "thought_summary" => append("summary", delta.remove("content")?)?,
            "arguments_delta" => arguments.push_str(delta.get("arguments")?.as_str()?),
            kind if kind.contains("annotation") => {}
            _ => step.extend(delta.into_iter().filter(|(key, _)| key != "type")),
        }
        Some(())
    }

    pub fn finish(self) -> Vec<String> {
        let spelled = |(mut step, arguments): (Map<String, Value>, String)| {
            step.extend(serde_json::from_str(&arguments).ok().map(|parsed| ("arguments".to_owned(), parsed)));
            Value::Object(step).to_string()
        };
        self.0.into_values().map(spelled).collect()
    }
}

//! `--questions`: whether what a question needs has reached the model, and with `--live`, what that answers.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde::Serialize;
use serde_json::Value;

use crate::cli::shared::read_input;
use crate::cli::terminal::inert;
use crate::compact::one_line;
use crate::import;
use crate::sim::strings;

const SHOWN_CHARACTERS: usize = 400;

#[derive(Serialize)]
pub(super) struct Question {
    pub question: String,
    /// Passages of the conversation, word for word.
    #[serde(skip)]
    evidence: Vec<String>,
    /// The right answer, if the file gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<String>,
    /// Of the passages, how many the request held.
    evidence_found: usize,
    evidence_total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_without: Option<String>,
}

/// From JSON or JSON Lines: questions, a list of them, or a first row that has one under `questions`.
pub(super) fn read(file: &Path) -> anyhow::Result<Vec<Question>> {
    let read = || {
        let rows = import::rows(&read_input(file)?).map_err(|error| anyhow!(inert(&error.to_string())))?;
        let list = rows.first().and_then(|first| first.get("questions").unwrap_or(first).as_array()).unwrap_or(&rows);
        anyhow::ensure!(!list.is_empty(), "it holds no questions");
        let each = list.iter().zip(1..).map(|(row, number)| {
            Question::of(row).with_context(|| {
                format!("question {number} needs `question` as text, and any `evidence` as a list of texts")
            })
        });
        each.collect::<anyhow::Result<Vec<_>>>()
    };
    read().with_context(|| file.display().to_string())
}

impl Question {
    fn of(row: &Value) -> Option<Self> {
        let text = |value: &Value| Some(value.get("text").unwrap_or(value).as_str()?.trim().to_owned());
        let evidence = match &row["evidence"] {
            Value::Null => Vec::new(),
            Value::Array(passages) => passages.iter().map(text).collect::<Option<_>>()?,
            passage => vec![text(passage)?],
        };
        Some(Self {
            question: text(row.get("question").unwrap_or(row)).filter(|question| !question.is_empty())?,
            expected: text(&row["answer"]),
            evidence_found: 0,
            evidence_total: evidence.len(),
            evidence,
            answer: None,
            answer_without: None,
        })
    }

    /// Looks for the evidence in the request that the provider got.
    pub fn check(&mut self, sent: &[u8]) {
        let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let sent = spaced(&serde_json::from_slice(sent).map(|body| strings(&body)).unwrap_or_default());
        self.evidence_found = self.evidence.iter().filter(|passage| sent.contains(&spaced(passage))).count();
    }
}

pub(super) fn listed(questions: &[Question]) -> String {
    let mut lines = Vec::new();
    for it in questions {
        let mark =
            if it.evidence_total == 0 { "-".into() } else { format!("{} of {}", it.evidence_found, it.evidence_total) };
        lines.push(format!("{mark:<9}{}", one_line(&it.question, SHOWN_CHARACTERS)));
        for (name, text) in [("Expected", &it.expected), ("With Plimsoll", &it.answer), ("Without", &it.answer_without)]
        {
            let text = text.as_ref().filter(|_| it.answer.is_some());
            lines.extend(text.map(|text| format!("{:<9}{name}: {}", "", one_line(text, SHOWN_CHARACTERS))));
        }
    }
    let checked = || questions.iter().filter(|it| it.evidence_total > 0);
    let whole = checked().filter(|it| it.evidence_found == it.evidence_total).count();
    let sum = format!("All the evidence reached the model for {whole} of {} questions.", checked().count());
    inert(&format!("Evidence Question\n{}\n\n{sum}", lines.join("\n")))
}

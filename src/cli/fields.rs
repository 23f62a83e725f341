//! The fields of the admin API's replies, put into words. A field that is missing reads as a dash.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use crate::telemetry::Totals;

use super::terminal::grouped;

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Any value on one line, so that text from a conversation cannot pose as a further row.
pub(super) fn word(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        other => other.as_u64().map_or_else(|| other.to_string(), grouped),
    }
}

/// Milliseconds since 1970, in UTC.
pub(super) fn date(value: &Value) -> String {
    let time = value.as_u64().map(|ms| UNIX_EPOCH + Duration::from_millis(ms));
    time.map_or("-".to_owned(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// In cents, or finer where that would round it away.
pub(super) fn dollars(amount: f64) -> String {
    format!("${amount:.*}", if amount > 0.0 && amount < 0.1 { 4 } else { 2 })
}

/// How full the window was in a conversation's latest request.
pub(super) fn fullness(conversation: &Value) -> String {
    let share = conversation["tokens_sent"].as_u64().zip(conversation["window"].as_u64());
    share.map_or("-".to_owned(), |(sent, window)| format!("{}%", sent.saturating_mul(100) / window.max(1)))
}

/// The share of the input cost that was saved, net of summaries and cache breaks.
pub(super) fn saving(totals: &Value) -> String {
    let saved = serde_json::from_value::<Totals>(totals.clone()).ok().and_then(|totals| totals.saved());
    saved.map_or("-".to_owned(), |share| format!("{}%", (100.0 * share).round() as i64))
}

/// Pads the cells so that they line up. The `numeric` columns are set to the right.
pub(super) fn table<const N: usize>(rows: &[[String; N]], numeric: std::ops::Range<usize>) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if numeric.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

//! Text for a terminal.

use std::io::Write;

/// Prints `value` as JSON, or else `words`. Neither can steer the terminal.
pub(super) fn print(as_json: bool, value: &impl serde::Serialize, words: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", if as_json { inert_json(value) } else { inert(words) })
}

/// `text` with every character that could steer a terminal spelled out. Line breaks and tabs stay.
pub(super) fn inert(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let steers = |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || reorders(c);
    text.chars().map(|c| if steers(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

/// A number with thousands separators.
pub(super) fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// JSON may hold C1 controls and bidirectional overrides as they are. Escaped, they mean the same.
pub(super) fn inert_json(value: &impl serde::Serialize) -> String {
    let mut escaped = String::new();
    for c in serde_json::to_string(value).unwrap_or_default().chars() {
        if (' '..='~').contains(&c) || inert(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            escaped.push(c);
        } else {
            escaped += &format!("\\u{:04x}", u32::from(c));
        }
    }
    escaped
}

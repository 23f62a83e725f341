//! Text for a terminal.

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

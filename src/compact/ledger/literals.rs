//! The exact paths and identifiers that an agent is likely to need again.

use std::collections::{HashMap, HashSet};

use super::activity::strings;
use crate::compact::request::ParsedRequest;
use crate::compact::text::{Pattern, pattern};
use crate::history::{Message, Part, Role};

const MAX_LENGTH: usize = 200;
/// More than the largest ledger has room for.
const MAX_CANDIDATES: usize = 6_000;
/// A use counts half as much when it is this many items before the cut.
const HALF_LIFE: f64 = 40.0;
/// What a literal costs beyond its length, which keeps the shortest from always winning.
const SEPARATOR_BYTES: f64 = 8.0;
const WEIGHT_OF_CALL: f64 = 1.0;
const WEIGHT_OF_TEXT: f64 = 0.7;
const WEIGHT_OF_OUTPUT: f64 = 0.5;

/// The paths, file names and compound identifiers (`camelCase`, `snake_case`, `AB-123`) in `text`.
pub fn literals(text: &str) -> Vec<&str> {
    static WORD: Pattern = pattern!(r"[A-Za-z0-9_@~./-]{5,}");
    let mut found = Vec::new();
    for word in WORD.all(text).into_iter().map(|word| word.trim_end_matches(['.', '-', '/'])) {
        if is_path(word) || is_code(word) {
            found.push(word);
        } else {
            found.extend(word.split(['.', '/', '-', '@', '~']).filter(|name| is_compound(name)));
        }
    }
    found.retain(|literal| literal.len() <= MAX_LENGTH);
    found
}

fn is_path(word: &str) -> bool {
    static FILE: Pattern = pattern!(
        r"/[\w.-]*\w\.[a-z]\w{0,5}$|^[~.]*(?:/[\w.@-]+){2,}$|\w\.(?:[cm]?[jt]sx?|py|rs|go|java|rb|c|h|cpp|md|json|toml|ya?ml|sh|sql|txt|csv)$"
    );
    FILE.matches(word)
}

/// A ticket, order or commit.
fn is_code(word: &str) -> bool {
    static CODE: Pattern = pattern!(r"^(?:[A-Z]+-?\d[A-Z\d-]*|[a-f\d]{7,40}|[a-f\d]{8}-[a-f\d-]{27})$");
    word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic) && CODE.matches(word)
}

fn is_compound(name: &str) -> bool {
    let hump = name.as_bytes().windows(2).any(|pair| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']));
    name.len() >= 5 && !name.starts_with(|c: char| c.is_ascii_digit()) && (hump || name.trim_matches('_').contains('_'))
}

/// Scores literals by how often and how lately they were used.
#[derive(Default)]
pub(super) struct Ranking {
    scores: HashMap<String, f64>,
    /// Those that the model can still read elsewhere in the request.
    visible: HashSet<String>,
}

impl Ranking {
    /// Takes in a message that is `age` items before the cut.
    pub(super) fn read(&mut self, parsed: &ParsedRequest, message: &Message<'_>, age: usize, removed: bool) {
        let recency = 1.0 / (1.0 + age as f64 / HALF_LIFE);
        for part in &message.parts {
            let (text, weight) = match part {
                Part::Call(call) => (strings(&call.arguments).join("\n").into(), WEIGHT_OF_CALL),
                Part::Text(text) if message.role == Role::Assistant || !removed => {
                    (text.as_ref().into(), WEIGHT_OF_TEXT)
                }
                Part::Text(text) => (parsed.markers().own(text), WEIGHT_OF_OUTPUT),
                Part::Output(output) => (parsed.markers().own(&output.text), WEIGHT_OF_OUTPUT),
                _ => continue,
            };
            for literal in literals(&text).into_iter().collect::<HashSet<_>>() {
                if removed {
                    *self.scores.entry(literal.to_owned()).or_default() += weight * recency;
                } else {
                    self.visible.insert(literal.to_owned());
                }
            }
        }
    }

    /// The literals that are neither visible nor in `ledger`, those worth most for their length first.
    pub(super) fn best(&self, ledger: &str) -> Vec<&str> {
        let listed: HashSet<&str> = literals(ledger).into_iter().collect();
        let mut ranked: Vec<(f64, &str)> = (self.scores.iter())
            .filter(|(literal, _)| !self.visible.contains(*literal) && !listed.contains(literal.as_str()))
            .map(|(literal, score)| (score / (SEPARATOR_BYTES + literal.len() as f64), literal.as_str()))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        ranked.into_iter().take(MAX_CANDIDATES).map(|(_, literal)| literal).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::literals;

    #[test]
    fn paths_and_compound_names_are_literals_and_plain_words_are_not() {
        let text =
            "Edit src/app/main.ts, then call this.session.setModel(max_size) and/or close OPS-1423 in README.md.";
        assert_eq!(literals(text), ["src/app/main.ts", "setModel", "max_size", "OPS-1423", "README.md"]);
    }
}

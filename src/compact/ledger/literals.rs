//! The exact paths and identifiers that an agent is likely to need again.

use std::collections::{HashMap, HashSet};

use super::activity::strings;
use super::record::Record;
use crate::text::{Pattern, pattern};

const MAX_LENGTH: usize = 200;
/// More than the largest ledger has room for.
const MAX_CANDIDATES: usize = 6_000;
/// A use counts half as much when it is this many items before the cut.
const HALF_LIFE: f64 = 40.0;
/// What a literal costs beyond its length, which keeps the shortest from always winning.
const SEPARATOR_BYTES: f64 = 8.0;
const WEIGHT_OF_CALL: f64 = 1.0;
const WEIGHT_OF_TEXT: f64 = 0.7;
const WEIGHT_OF_OUTPUT: f64 = 0.4;
/// In a command, a word that could be English may still be a name.
const WEIGHT_OF_PLAIN_WORD: f64 = 0.3;
const MIN_NAME: usize = 4;
const MIN_PLAIN_WORD: usize = 6;

/// The paths, file names and compound identifiers (`camelCase`, `snake_case`, `AB-123`) in `text`.
pub fn literals(text: &str) -> Vec<&str> {
    static WORD: Pattern = pattern!(r"[A-Za-z0-9_@~./-]{5,}");
    let mut found = Vec::new();
    // A search with context puts each line's number after its file's name.
    static LINE: Pattern = pattern!(r"(\.[a-z]\w{0,5})-\d+\b");
    let without_line = |word| {
        LINE.starts(word)
            .first()
            .zip(LINE.all(word).first())
            .and_then(|(at, kind)| str::get(word, ..at + kind.len()))
            .unwrap_or(word)
    };
    for word in WORD.all(text).into_iter().map(without_line).map(|word| word.trim_end_matches(['.', '-', '/'])) {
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

/// Every use of a literal in a history.
pub(super) struct Mentions {
    /// The item's index, the literal and its weight.
    uses: Vec<(usize, String, f64)>,
    /// The names that the opening has, which the model can always read.
    in_opening: HashSet<String>,
}

impl Mentions {
    pub(super) fn of(record: &Record<'_>, opening: usize) -> Self {
        static INLINE_CODE: Pattern = pattern!(r"`([^`\n]+)`");
        let mut uses = Vec::new();
        let mut add = |index: usize, weight: f64, found: Vec<&str>| {
            let distinct = found.into_iter().collect::<HashSet<_>>().into_iter();
            let weigh = |literal: &str| if is_plain(literal) { weight * WEIGHT_OF_PLAIN_WORD } else { weight };
            uses.extend(distinct.map(|literal| (index, literal.to_owned(), weigh(literal))));
        };
        for message in &record.messages {
            add(message.index, WEIGHT_OF_OUTPUT, literals(&message.words));
        }
        for (index, reply) in &record.replies {
            add(
                *index,
                WEIGHT_OF_TEXT,
                INLINE_CODE.all(reply).into_iter().flat_map(in_code).chain(literals(reply)).collect(),
            );
        }
        for call in &record.calls {
            let arguments = strings(&call.call.arguments).join("\n");
            let in_commands = call.activity.commands.iter().flat_map(|command| in_code(command));
            add(call.index, WEIGHT_OF_CALL, in_commands.chain(literals(&arguments)).collect());
            add(call.index, WEIGHT_OF_OUTPUT, literals(&call.output));
        }
        let mut in_opening = HashSet::new();
        for (_, message) in record.parsed.messages(0..opening, &[]) {
            in_opening.extend(message.texts().flat_map(names).map(str::to_owned));
        }
        Self { uses, in_opening }
    }

    /// The literals that the model can read neither from `cut` on nor in `shown`. Those that were used most, and most
    /// lately, for their length come first.
    pub(super) fn best(&self, cut: usize, shown: &[&str]) -> Vec<&str> {
        let mut visible: HashSet<&str> = shown.iter().copied().flat_map(names).collect();
        let mut scores: HashMap<&str, f64> = HashMap::new();
        for (index, literal, weight) in &self.uses {
            match cut.checked_sub(index + 1) {
                Some(age) => *scores.entry(literal).or_default() += weight / (1.0 + age as f64 / HALF_LIFE),
                None => drop(visible.insert(literal)),
            }
        }
        let mut ranked: Vec<(f64, &str)> = (scores.into_iter())
            .filter(|(literal, _)| !visible.contains(literal) && !self.in_opening.contains(*literal))
            .map(|(literal, score)| (score / (SEPARATOR_BYTES + literal.len() as f64), literal))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        // A name that is part of a better one comes with that.
        let mut listed = HashSet::new();
        let mut best = Vec::new();
        for (_, literal) in ranked.into_iter().take(MAX_CANDIDATES) {
            if !listed.contains(literal) {
                listed.extend(names(literal));
                best.push(literal);
            }
        }
        best
    }
}

/// In code, more is exact than in prose: dotted and dashed names, and any word that is long or oddly spelled.
fn in_code(code: &str) -> Vec<&str> {
    let is_name =
        |name: &&str| (if is_plain(name) { MIN_PLAIN_WORD } else { MIN_NAME }..=MAX_LENGTH).contains(&name.len());
    names(code).filter(is_name).collect()
}

/// Each path or dotted name of `text`, and each word in it.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let runs = text.split(move |c: char| !in_word(c) && !"./-@~".contains(c));
    let runs = runs.map(|run| run.trim_end_matches(['.', '-', '/']).trim_start_matches('-'));
    runs.flat_map(move |run| {
        std::iter::once(run).chain(run.split(move |c| !in_word(c)).filter(move |word| word.len() < run.len()))
    })
}

fn is_plain(word: &str) -> bool {
    word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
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

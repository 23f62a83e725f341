//! A chat's summary as notes on each speaker, for a small model. Left to itself, that carries the chat on or retells it.
//!
//! A schema makes each note a sentence about one speaker, and code keeps those that the speaker's own words bear out.
//! Such a model also loses what it is asked to update, so code adds the notes to the earlier ones.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::json;
use whatlang::Lang;

use super::judge::{Vocabulary, details, language, strings_in, words};
use super::sentences::{best_new, names, said, sentences};
use super::spec::EARLIER_PROSE;
use crate::budget::Share;
use crate::compact::request::ParsedRequest;
use crate::text::{TokenBudget, defuse};

/// How the notes on each speaker begin, and how their quotes do.
const USER: [&str; 2] = ["The user ", "- User: "];
const ASSISTANT: [&str; 2] = ["The assistant ", "- Assistant: "];
/// The schema ends a note after so many characters, even within a word.
const NOTE_CHARACTERS: usize = 240;
/// At least this much of a note's details are in what its speaker said, and so are all of its names and numbers.
const BORNE_OUT: Share = Share::new(2, 3);
/// Of the room that new lines leave, the most for earlier ones on the user, whose own words are kept beside the summary.
const EARLIER_ON_USER: Share = Share::new(1, 2);
/// The newest so many messages tell the language, and the newest so many bytes are held against the notes.
const LANGUAGE_MESSAGES: usize = 6;
const MAX_SAID: usize = 2 << 20;

/// Notes are English, so only English words can bear them out.
pub(super) fn suit(parsed: &ParsedRequest, to: usize) -> bool {
    let newest = said(parsed, 0..parsed.chain.index_after(to)).take(LANGUAGE_MESSAGES);
    language(&newest.map(|(.., text)| text + "\n").collect::<String>()) == Some(Lang::Eng)
}

/// A JSON schema for up to `count` notes.
pub(super) fn schema(count: usize) -> String {
    let notes = |[start, _]: [&str; 2]| {
        let note = json!({"type": "string", "pattern": format!(r#"^{start}[^"\\\n]{{10,{NOTE_CHARACTERS}}}$"#)});
        json!({"type": "array", "minItems": 1, "maxItems": count.div_ceil(2), "items": note})
    };
    let properties = json!({"user": notes(USER), "assistant": notes(ASSISTANT)});
    json!({"type": "object", "properties": properties, "required": ["user", "assistant"], "additionalProperties": false})
        .to_string()
}

/// The lines on the steps after `from`, through `to`: the notes in `answer` that are borne out, and quotes up to `count`.
///
/// A small model passes over a fact among small talk, so the quotes are the best sentences that its notes miss.
pub(super) fn lines(parsed: &ParsedRequest, (from, to): (usize, usize), answer: &str, count: usize) -> Vec<String> {
    let items = parsed.chain.index_after(from)..parsed.chain.index_after(to);
    let mut lines = true_notes(answer, USER, &said_by(parsed, items.clone(), true));
    lines.extend(true_notes(answer, ASSISTANT, &said_by(parsed, items, false)));
    let (sentences, noted) = (sentences(parsed, from, to), Speech::of(&lines.join("\n")));
    let mut missed = best_new(&sentences);
    missed.retain(|(_, sentence)| !noted.bears_out(&sentence.text));
    missed.truncate(count.saturating_sub(lines.len()));
    missed.sort_by_key(|(index, _)| *index);
    lines.extend(missed.into_iter().map(|(_, sentence)| sentence.line()));
    lines
}

/// The notes on one speaker that what they `said` bears out, each once.
fn true_notes(answer: &str, [start, _]: [&str; 2], said: &str) -> Vec<String> {
    let (speech, mut notes) = (Speech::of(said), Vec::new());
    for note in strings_in(answer) {
        let Some(told) = note.strip_prefix(start).map(whole_clauses) else { continue };
        // The verb is the writer's own, so a neutral one stands in for it.
        let claim = format!("is{}", told.trim_start_matches(char::is_alphabetic));
        if speech.bears_out(&claim) && !Speech::of(&notes.join("\n")).bears_out(&claim) {
            notes.push(format!("- {start}{}", defuse(&told.replace('\n', " "))));
        }
    }
    notes
}

/// The `new` lines after as many of the `previous` summary's as fit.
///
/// A later line may correct an earlier one on the user, so there the oldest go first. Of the assistant's, those go first
/// that have the fewest names and numbers for their length.
pub(super) fn summary(previous: &str, new: &[String], mut room: TokenBudget<'_>) -> String {
    let earlier: Vec<&str> = previous.lines().filter(|line| new.iter().all(|new| new != line)).collect();
    let is_on =
        |line: &str, [note, quote]: [&str; 2]| line.starts_with(&format!("- {note}")) || line.starts_with(quote);
    let on = |speaker| earlier.iter().copied().rev().filter(move |line| is_on(line, speaker));
    let prose = earlier.iter().copied().filter(|line| !is_on(line, USER) && !is_on(line, ASSISTANT));
    let mut kept = room.take(EARLIER_PROSE.of(room.left), prose);
    let new = room.take(room.left, new.iter().map(String::as_str));

    let for_assistant = room.left - EARLIER_ON_USER.of(room.left);
    room.left -= for_assistant;
    kept.extend(on(USER).map_while(|line| room.take_one(line)));
    room.left += for_assistant;
    let density = |line: &str| names(line).len() as f64 / words(line).len().max(1) as f64;
    let mut by_density: Vec<&str> = on(ASSISTANT).collect();
    by_density.sort_by(|a, b| density(b).total_cmp(&density(a)));
    kept.extend(room.take(room.left, by_density));
    earlier.iter().copied().filter(|line| kept.contains(line)).chain(new).collect::<Vec<_>>().join("\n")
}

/// Without the clause in which the schema has ended it.
fn whole_clauses(told: &str) -> &str {
    let end = told.rfind(", ").max(told.rfind(". ")).filter(|_| told.chars().count() >= NOTE_CHARACTERS);
    end.and_then(|end| told.get(..end)).unwrap_or(told).trim_end()
}

fn said_by(parsed: &ParsedRequest, items: Range<usize>, is_users: bool) -> String {
    let mut all = String::new();
    for (.., text) in said(parsed, items).filter(|said| said.1 == is_users) {
        all.extend([&*text, "\n"]);
        if all.len() >= MAX_SAID {
            break;
        }
    }
    all
}

/// The words of a text, to hold a sentence against.
struct Speech {
    vocabulary: Vocabulary,
    spellings: HashSet<String>,
}

impl Speech {
    fn of(text: &str) -> Self {
        Self { vocabulary: Vocabulary::of(text), spellings: words(text).into_iter().map(str::to_lowercase).collect() }
    }

    fn bears_out(&self, sentence: &str) -> bool {
        let (details, names) = (details(sentence), names(sentence));
        let found = details.iter().filter(|detail| self.vocabulary.count(detail) > 0).count() as u64;
        found + names.len() as u64 > 0
            && found * 100 >= BORNE_OUT.of(details.len() as u64 * 100)
            && names.iter().all(|name| self.spellings.contains(&name.to_lowercase()))
    }
}

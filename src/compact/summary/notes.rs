//! A chat's summary as notes on each speaker, for a small model. Left to itself, that carries the chat on or retells it.
//!
//! A schema makes each note a sentence about one speaker, and code keeps those that the speaker's own words bear out.
//! Such a model also loses what it is asked to update, so code adds the notes to the earlier ones.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value, json};
use whatlang::Lang;

use super::judge::{Vocabulary, details, language, strings_in, words};
use super::sentences::{Said, Sentence, Speaker, best_in, names, said, sentences};
use super::spec::{EARLIER_PROSE, SummarySpec};
use crate::budget::Share;
use crate::compact::request::ParsedRequest;
use crate::text::{TokenBudget, defuse};

/// The schema ends a note after so many characters, even within a word.
const NOTE_CHARACTERS: usize = 240;
/// At least this much of a note's details are in what its speaker said, and so are all of its names and numbers.
const BORNE_OUT: Share = Share::new(2, 3);
/// Of the room that new lines leave, the most for earlier ones on the user, whose own words are kept beside the summary.
const EARLIER_ON_USER: Share = Share::new(1, 2);
/// The newest so many messages tell the language, and the newest so many bytes are held against the notes.
const LANGUAGE_MESSAGES: usize = 6;
const MAX_SAID: usize = 2 << 20;

pub(super) struct Notes {
    spec: SummarySpec,
    /// What the notes are to tell of, newest first.
    said: Vec<Said>,
    /// Those of the earlier messages too, since they show what is rare.
    sentences: Vec<Sentence>,
}

impl Notes {
    /// Notes are English, so only English words can bear them out.
    pub fn suit(parsed: &ParsedRequest, to: usize) -> bool {
        let newest = said(parsed, 0..parsed.chain.index_after(to)).take(LANGUAGE_MESSAGES);
        language(&newest.map(|said| said.text + "\n").collect::<String>()) == Some(Lang::Eng)
    }

    pub fn new(parsed: &ParsedRequest, items: Range<usize>, spec: SummarySpec) -> Self {
        let opening = parsed.request.opening();
        let new: Vec<Said> = said(parsed, items.clone()).collect();
        let after_opening = new.iter().filter(|said| said.index >= opening).cloned();
        let sentences = sentences(after_opening.chain(said(parsed, opening..items.start)));
        Self { spec, said: new, sentences }
    }

    /// Those of a schema that gives each speaker half of the lines.
    pub fn properties(&self) -> Map<String, Value> {
        let notes = |speaker: Speaker| {
            let pattern = format!(r#"^{}[^"\\\n]{{10,{NOTE_CHARACTERS}}}$"#, subject(speaker));
            let note = json!({"type": "string", "pattern": pattern});
            json!({"type": "array", "minItems": 1, "maxItems": self.spec.lines().div_ceil(2), "items": note})
        };
        Map::from_iter([("user".into(), notes(Speaker::User)), ("assistant".into(), notes(Speaker::Assistant))])
    }

    /// `previous` with the notes in `answer` that the items which were `read` bear out, and quotes for the other lines.
    ///
    /// A small model passes over a fact among small talk, so the quotes are the best sentences that its notes miss.
    pub fn summary(&self, answer: &str, read: Range<usize>, previous: &str, room: TokenBudget<'_>) -> Option<String> {
        let on = |speaker: Speaker| true_notes(answer, subject(speaker), &self.speech(speaker, &read));
        let mut lines = [on(Speaker::User), on(Speaker::Assistant)].concat();
        let noted = Speech::of(&lines.join("\n"));
        // Quotes take the model no time, so only the room limits them.
        let count = SummarySpec { tokens: room.left, ..self.spec }.lines();
        let mut missed = best_in(&self.sentences, &read);
        missed.retain(|(_, sentence)| !noted.bears_out(&sentence.text));
        missed.truncate(count.saturating_sub(lines.len()));
        missed.sort_by_key(|(place, _)| *place);
        lines.extend(missed.into_iter().map(|(_, sentence)| sentence.line()));
        (!lines.is_empty()).then(|| after_earlier(previous, &lines, room))
    }

    fn speech(&self, speaker: Speaker, items: &Range<usize>) -> Speech {
        let mut all = String::new();
        for said in self.said.iter().filter(|said| said.speaker == speaker && items.contains(&said.index)) {
            all.extend([&*said.text, "\n"]);
            if all.len() >= MAX_SAID {
                break;
            }
        }
        Speech::of(&all)
    }
}

/// How a note on this speaker begins.
fn subject(speaker: Speaker) -> &'static str {
    match speaker {
        Speaker::User => "The user ",
        Speaker::Assistant => "The assistant ",
    }
}

/// The notes that begin with `start` and that their speaker's `speech` bears out, each once.
fn true_notes(answer: &str, start: &str, speech: &Speech) -> Vec<String> {
    let mut notes = Vec::new();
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
fn after_earlier(previous: &str, new: &[String], mut room: TokenBudget<'_>) -> String {
    let earlier: Vec<&str> = previous.lines().filter(|line| new.iter().all(|new| new != line)).collect();
    let is_on = |line: &str, speaker: Speaker| {
        line.starts_with(&format!("- {}", subject(speaker))) || line.starts_with(speaker.quoted())
    };
    let on = |speaker| earlier.iter().copied().rev().filter(move |line| is_on(line, speaker));
    let prose = earlier.iter().copied().filter(|line| !is_on(line, Speaker::User) && !is_on(line, Speaker::Assistant));
    let mut kept = room.take(EARLIER_PROSE.of(room.left), prose);
    let new = room.take(room.left, new.iter().map(String::as_str));

    let for_assistant = room.left - EARLIER_ON_USER.of(room.left);
    room.left -= for_assistant;
    kept.extend(on(Speaker::User).map_while(|line| room.take_one(line)));
    room.left += for_assistant;
    let density = |line: &str| names(line).len() as f64 / words(line).len().max(1) as f64;
    let mut by_density: Vec<&str> = on(Speaker::Assistant).collect();
    by_density.sort_by(|a, b| density(b).total_cmp(&density(a)));
    kept.extend(room.take(room.left, by_density));
    earlier.iter().copied().filter(|line| kept.contains(line)).chain(new).collect::<Vec<_>>().join("\n")
}

/// Without the clause in which the schema has ended it.
fn whole_clauses(told: &str) -> &str {
    let end = told.rfind(", ").max(told.rfind(". ")).filter(|_| told.chars().count() >= NOTE_CHARACTERS);
    end.and_then(|end| told.get(..end)).unwrap_or(told).trim_end()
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

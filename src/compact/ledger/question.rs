//! What a message replies to, where it would mean little alone.

use super::record::{Occasion, Record, UserMessage};
use crate::text::{Pattern, defuse, first_characters, last_bytes, one_line, pattern};

pub(super) const ASKED: &str = "Assistant asked: ";
const SAID: &str = "Assistant said: ";
const QUESTION_MARKS: [char; 3] = ['?', '？', '؟'];

/// After a question, a message of up to so many characters is an answer that means little alone.
const SHORT_REPLY: usize = 80;
/// One of up to so many means little alone after any reply, as "go ahead" does.
const BARE_REPLY: usize = 10;
/// A question is shown with so many bytes before its mark, which say what it is about, and after it, which list options.
const BEFORE_QUESTION: usize = 300;
const AFTER_QUESTION: usize = 300;
/// Of a reply that asks nothing, this much of the end is shown.
const REPLY_END: usize = 120;
/// So many of a reply's options are quoted, each up to so many characters.
const MAX_OPTIONS: usize = 6;
const OPTION_CHARACTERS: usize = 240;

/// A line with what a message replies to, if it needs one.
pub(super) fn asked(record: &Record<'_>, message: &UserMessage) -> String {
    let UserMessage { index, words, occasion, .. } = message;
    let is_last_said = |at: usize| record.messages_before(*index).last().is_none_or(|earlier| earlier.index < at);
    let line = match occasion {
        Some(Occasion::Question(question)) if !question.is_empty() => Some(format!("{ASKED}{}", defuse(question))),
        Some(Occasion::Refusal(_) | Occasion::Added) => None,
        _ => (record.reply_before(*index))
            .filter(|(at, _)| !words.is_empty() && is_last_said(*at))
            .and_then(|(_, reply)| named_options(reply, words).or_else(|| end_of_reply(reply, words))),
    };
    line.map_or_else(String::new, |line| line + "\n")
}

/// The lines of `reply` whose letter or number the user's `words` name, with the question above them or else the last.
///
/// Where two lists have the same label, both lines are quoted.
fn named_options(reply: &str, words: &str) -> Option<String> {
    static LABEL: Pattern =
        pattern!(r"(?i)\A[\s|*#>_(-]*(?:(?:option|approach|question) )?([a-h]|\d{1,2})(?:[):]|\.\D|\**\s+[|–—-]\s)");
    let named = Some(labels(words)).filter(|named| !named.is_empty())?;
    let is_named =
        |line: &str| LABEL.all(line).iter().any(|label| named.iter().any(|it| it.eq_ignore_ascii_case(label)));
    let lines: Vec<&str> = reply.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut chosen: Vec<_> = lines.iter().enumerate().rev().filter(|(_, it)| is_named(it)).take(MAX_OPTIONS).collect();
    let (first, _) = *chosen.last()?;
    let is_question = |(_, line): &(usize, &&str)| line.contains(QUESTION_MARKS) && !LABEL.matches(line);
    let above = lines.iter().enumerate().take(first).rfind(is_question);
    chosen.extend(above.or_else(|| lines.iter().enumerate().rfind(is_question)));
    chosen.sort_unstable();
    let quoted: Vec<String> = chosen.iter().map(|(_, line)| one_line(line, OPTION_CHARACTERS)).collect();
    Some(format!("{}{}", if reply.contains(QUESTION_MARKS) { ASKED } else { SAID }, quoted.join(" [...] ")))
}

/// The letters and numbers by which a message may name options, as "B.", "fix 2 and 3" and "1. yes 2. no" do.
fn labels(words: &str) -> Vec<&str> {
    static BEGINS_WITH_ONE: Pattern = pattern!(r"(?i)\A\W*(?:[a-h]|\d{1,2})(?:[.):,](?:\s|\z)| - |\s*\z)");
    static NUMBERING: Pattern = pattern!(r"(?im)(?:^\W*|\s)([a-h]|\d{1,2})(?:[.):,](?:\s|$)| - |$)");
    static CALLED_ONE: Pattern = pattern!(r"(?i)\b(?:option|approach|choice|alternative|point)s? #?([a-h]|\d{1,2})\b");
    // "A" before a word is as a rule the article.
    static ALONE: Pattern = pattern!(r"(?:\A|[\s#(])((?:[B-H]|\d{1,2})\b|A(?:\z|[.!,]| and| please))");
    let mut labels = CALLED_ONE.all(words);
    if BEGINS_WITH_ONE.matches(words) {
        labels.extend(NUMBERING.all(words));
    }
    // In a longer message, a number is more likely an amount.
    let is_short = length(words) <= SHORT_REPLY;
    let alone = ALONE.all(first_characters(words, SHORT_REPLY).0).into_iter();
    let alone = alone.filter_map(|it| it.split([' ', '.', '!', ',']).next());
    labels.extend(alone.filter(|label| is_short || label.starts_with(char::is_alphabetic)));
    labels
}

/// The last question of `reply`, or else its end, if the user's `words` are too short to stand alone.
fn end_of_reply(reply: &str, words: &str) -> Option<String> {
    let is_bare = Some(length(words)).filter(|length| *length <= SHORT_REPLY)? <= BARE_REPLY;
    let end = last_bytes(reply, BEFORE_QUESTION + AFTER_QUESTION * 2);
    match end.rfind(QUESTION_MARKS).map(|at| at + reply.len() - end.len()) {
        Some(at) if is_bare || !words.ends_with(QUESTION_MARKS) => {
            let (before, after) = reply.split_at(at);
            let after = after.split_at(after.floor_char_boundary(AFTER_QUESTION)).0;
            Some(format!("{ASKED}{}", one_line(&(ending(before, BEFORE_QUESTION) + after), usize::MAX)))
        }
        None if is_bare => Some(format!("{SAID}{}", one_line(&ending(reply, REPLY_END), usize::MAX))),
        _ => None,
    }
}

/// In letters. A character of Chinese says about as much as three.
fn length(words: &str) -> usize {
    words.chars().map(|c| if c.len_utf8() > 2 { 3 } else { 1 }).sum()
}

fn ending(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("...{}", last_bytes(text, bytes)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_known_however_it_is_worded() {
        for (words, named) in [
            ("b", "b"),
            ("A. is fine, but log it", "A"),
            ("go with A.", "A"),
            ("fix 2 and 3", "23"),
            ("Let us take option c, since the others would all need a migration of the whole database first.", "c"),
            ("1. yes\n2) only on weekdays", "12"),
            ("I think B, since it leaves us the room to add another cabin later on, and costs about the same.", "B"),
            ("A bug is left.", ""),
            ("The yard has 3 slips, and none of them is long enough for a hull of the size that we have drawn.", ""),
        ] {
            let mut found = labels(words);
            found.sort_unstable();
            found.dedup();
            assert_eq!(found.concat(), named, "{words}");
        }
    }
}

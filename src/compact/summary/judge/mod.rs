//! Decides whether a reply is a summary, by how it relates to its source and to the summary that it would replace.

mod shape;
mod words;

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;
use whatlang::Lang;

use crate::budget::Share;
use crate::compact::text::{Pattern, pattern};
use crate::dialect::{Reply, Stop};
pub(super) use words::{Detail, Vocabulary, details, words};

/// Fewer different words than this say nothing, whatever headings stand around them.
const MIN_WORDS: usize = 4;
/// Texts are compared in runs of so many words. Two writers seldom hit on the same run.
const RUN: usize = 5;
/// A reply with more of its runs in the instruction is an echo.
const ECHO: Share = Share::percent(50);
/// A reply with more of its runs in the source only repeats a part of it.
const COPY: Share = Share::percent(90);
/// A terse summary may well be one sentence of its source, so only a longer reply counts as a copy.
const MIN_COPY_RUNS: usize = 12;
/// A reply with fewer different runs than this goes round in a loop.
const VARIETY: Share = Share::percent(35);
/// Less of a reply than this reports on the conversation if it is a turn in it.
const REPORTING: Share = Share::new(1, 3);
/// So many of a true summary's details are in its source. Texts on other subjects reached 22%.
const GROUNDED: Share = Share::percent(40);
/// The same in languages for which there is no stemmer and no list of common words.
const GROUNDED_ELSEWHERE: Share = Share::percent(25);
/// A well-formed reply may name details that its source lacks, up to this many or this share of its words.
const FOREIGN_DETAILS: (usize, Share) = (4, Share::percent(20));
/// A reply without form shows that it has read the source by naming so many of its themes, names or numbers.
const MIN_EVIDENCE: usize = 2;
/// One that is this much shorter than the last summary, and shares nothing with it, needs one more.
const SHRINKING: Share = Share::new(1, 4);
/// So many numbers and identifiers, none of them in the source, show another subject in any language.
const FOREIGN_CODES: usize = 3;
/// The language of fewer words cannot be told.
const MIN_TRANSLATED: usize = 6;

/// Why a reply is no summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rejection {
    #[error("the reply is an error")]
    Error,
    #[error("the reply is a tool call")]
    ToolCall,
    #[error("the reply was refused or filtered")]
    Refusal,
    #[error("the reply was cut off")]
    CutOff,
    #[error("the reply is empty")]
    Empty,
    #[error("the reply repeats the instruction")]
    Echo,
    #[error("the reply repeats the conversation, or itself")]
    Repetition,
    #[error("the reply carries the conversation on")]
    Turn,
    #[error("the reply is not about the conversation")]
    Unrelated,
    #[error("the summary is no smaller than what it replaces")]
    TooLong,
}

/// What the summarizer was given.
pub(super) struct Given<'a> {
    /// All that it read of the conversation, without the previous summary.
    pub source: &'a str,
    /// What was said in it, without tool calls and results. It shows the conversation's language.
    pub speech: &'a str,
    pub previous: &'a str,
    pub instruction: &'a str,
    /// It was asked for a plain list, and not for sections.
    pub wants_list: bool,
}

/// The text of a reply that ended as text does, without reasoning.
pub(super) fn text_of(reply: &Reply) -> Result<&str, Rejection> {
    match reply.stop {
        _ if reply.error.is_some() => Err(Rejection::Error),
        _ if reply.calls_tools => Err(Rejection::ToolCall),
        Some(Stop::Other) => Err(Rejection::Refusal),
        None => Err(Rejection::CutOff),
        Some(_) => Ok(shape::without_reasoning(reply.text.as_deref().unwrap_or_default()).trim_start()),
    }
}

/// The summary in a reply, or why it holds none.
pub(super) fn summary_in<'a>(reply: &'a Reply, given: &Given<'_>) -> Result<&'a str, Rejection> {
    let is_cut_off = reply.stop != Some(Stop::Finished);
    let text = text_of(reply)?;
    let mut text = shape::unwrapped(if is_cut_off { shape::whole_lines(text) } else { text });
    if text.is_empty() {
        return Err(if is_cut_off { Rejection::CutOff } else { Rejection::Empty });
    }
    // Sections may be spelled as tags.
    let is_call = |before: &&str| shape::has_sections(before) || !shape::has_sections(text);
    if let Some(before) = shape::before_call(text).filter(is_call) {
        // Code at the end of a summary is most likely a part of it. Other markup there is not.
        let is_code = text.ends_with("```") || text.ends_with(')');
        match shape::has_sections(before) || shape::has_headings(before) {
            true if is_code => {}
            true => text = before,
            false => return Err(Rejection::ToolCall),
        }
    }
    given.judge(text).map(|()| text)
}

impl Given<'_> {
    fn judge(&self, text: &str) -> Result<(), Rejection> {
        static LABEL: Pattern = pattern!(r"(?m)^\[(?:User|Assistant|Assistant tool calls|Tool result)\]:");
        let body = shape::body(text);
        let language = words::language(&body);
        let is_well_formed = shape::has_sections(text)
            || (language != Some(Lang::Eng) && shape::has_headings(text))
            || (self.wants_list && shape::is_list(text));

        let (all_words, body_words) = (words(text), words(&body));
        let (own, own_body) = (runs(&all_words), runs(&body_words));
        let instruction = words(self.instruction);
        let is_echo = |own: &HashSet<&[&str]>| exceeds(own.intersection(&runs(&instruction)).count(), ECHO, own.len());
        if is_echo(&own_body) || (!is_well_formed && is_echo(&own)) {
            return Err(Rejection::Echo);
        }
        if LABEL.all(text).len() > 1 || (!is_well_formed && self.is_repetition(&all_words, &own)) {
            return Err(Rejection::Repetition);
        }

        let is_aside = if is_well_formed { shape::is_refusal } else { shape::is_addressed };
        let report: String = body.split_sentence_bounds().filter(|sentence| !is_aside(sentence)).collect();
        let reported = words(&report);
        if (reported.len() as u64) < REPORTING.of(body_words.len() as u64).max(1) {
            return Err(if body_words.is_empty() { Rejection::Empty } else { Rejection::Turn });
        }
        let different_words = reported.iter().collect::<HashSet<_>>().len();
        if is_well_formed && different_words < MIN_WORDS {
            return Err(Rejection::Empty);
        }
        let are_few =
            |details: usize| details <= FOREIGN_DETAILS.0 || !exceeds(details, FOREIGN_DETAILS.1, different_words);
        // What names next to nothing cannot be about something else, which spares reading the source.
        if is_well_formed && are_few(details(&report).len()) {
            return Ok(());
        }
        let relation = Relation::new(self, &report, language);
        let is_translated = body_words.len() >= MIN_TRANSLATED && language != words::language(self.speech);
        let is_about_it = match (is_well_formed, is_translated) {
            (true, true) => !relation.names_foreign_codes(),
            (true, false) => relation.is_grounded() || are_few(relation.foreign.len()),
            (false, true) => !relation.names_foreign_codes() && relation.evidence + names_user(&report) >= MIN_EVIDENCE,
            (false, false) => relation.is_grounded() && relation.evidence >= MIN_EVIDENCE + relation.drops_previous,
        };
        if is_about_it { Ok(()) } else { Err(Rejection::Unrelated) }
    }

    fn is_repetition(&self, all_words: &[&str], own: &HashSet<&[&str]>) -> bool {
        let loops = (own.len() as u64) < VARIETY.of(all_words.windows(RUN).len() as u64);
        let source = words(self.source);
        let copied: HashSet<&[&str]> = source.windows(RUN).filter(|run| own.contains(run)).collect();
        loops || (own.len() >= MIN_COPY_RUNS && exceeds(copied.len(), COPY, own.len()))
    }
}

/// How the details of a reply stand to what its writer was given.
struct Relation {
    is_english: bool,
    grounded: Vec<Detail>,
    foreign: Vec<Detail>,
    /// The details that only a reader of the source would name.
    evidence: usize,
    /// One if the reply would replace a far longer summary with which it shares no detail.
    drops_previous: usize,
}

impl Relation {
    fn new(given: &Given<'_>, report: &str, language: Option<Lang>) -> Self {
        let (source, previous) = (Vocabulary::of(given.source), Vocabulary::of(given.previous));
        let (grounded, foreign): (Vec<Detail>, Vec<Detail>) =
            details(report).into_iter().partition(|detail| source.count(detail) + previous.count(detail) > 0);
        let shrinks = (report.len() as u64) < SHRINKING.of(given.previous.len() as u64);
        let had_details = details(given.previous).iter().filter(|detail| source.is_known_by(detail)).count();
        let keeps_none = had_details >= MIN_EVIDENCE && grounded.iter().all(|detail| previous.count(detail) == 0);
        Self {
            is_english: language == Some(Lang::Eng),
            evidence: grounded.iter().filter(|detail| source.is_known_by(detail) || previous.count(detail) > 0).count(),
            drops_previous: usize::from(shrinks && keeps_none),
            grounded,
            foreign,
        }
    }

    fn is_grounded(&self) -> bool {
        let least = if self.is_english { GROUNDED } else { GROUNDED_ELSEWHERE };
        let (grounded, all) = (self.grounded.len() as u64, (self.grounded.len() + self.foreign.len()) as u64);
        grounded * 100 >= least.of(all * 100) && self.evidence > 0
    }

    fn names_foreign_codes(&self) -> bool {
        let codes = |details: &[Detail]| details.iter().filter(|detail| detail.is_code).count();
        codes(&self.foreign) >= FOREIGN_CODES && codes(&self.grounded) == 0
    }
}

/// A translation may share no word with its source. That it tells of "the user" then counts as full evidence.
fn names_user(text: &str) -> usize {
    static USER: Pattern = pattern!(
        r"(?i)\b(?:the user|(?:der|die) (?:be)?nutzer|l['’]utilisat|(?:el|la|o|a) usu[aá]ri|l['’]utente|de gebruiker|użytkownik|kullanıcı|пользовател[ья]\b|користувач\b|pengguna|người dùng)|用户|用戶|使用者|ユーザー|사용자|المستخدم|उपयोगकर्ता|ผู้ใช้"
    );
    if USER.matches(text) { MIN_EVIDENCE } else { 0 }
}

fn runs<'a, 'w>(words: &'a [&'w str]) -> HashSet<&'a [&'w str]> {
    words.windows(RUN).collect()
}

fn exceeds(part: usize, share: Share, whole: usize) -> bool {
    part as u64 > share.of(whole as u64)
}

#[cfg(test)]
mod tests;

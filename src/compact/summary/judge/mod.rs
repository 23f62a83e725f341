//! Decides whether a reply is a summary, by how it relates to its source and to the summary that it would replace.
//!
//! This compares words. A reply on another subject in another language passes as a first summary unless its identifiers
//! are foreign, and a paraphrase that shares hardly a word with its source is rejected.

mod shape;
mod voice;
mod words;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use unicode_segmentation::UnicodeSegmentation;
use whatlang::Lang;

use crate::budget::Share;
use crate::dialect::{Reply, Stop};
pub(super) use shape::strings_in;
pub(super) use words::{Detail, Vocabulary, details, language, words};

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
/// So does one with more repeats of one line than these, if that line is more than this share of all.
const MAX_REPEATS: usize = 3;
const ONE_LINE: Share = Share::new(1, 2);
/// At least this much of a summary reports on the conversation.
const REPORTING: Share = Share::new(1, 2);
/// So many of a true summary's details are in its source. Texts on other subjects reached 22%.
const GROUNDED: Share = Share::percent(40);
/// The same in languages for which there is no stemmer and no list of common words.
const GROUNDED_ELSEWHERE: Share = Share::percent(25);
/// A well-formed reply may name details that its source lacks, up to this many or this share of its words.
const FEW_DETAILS: usize = 4;
const FEW_OF_WORDS: Share = Share::percent(20);
/// A reply without form shows that it has read the source by naming so many of its themes, names or numbers.
const MIN_EVIDENCE: usize = 2;
/// A reply that keeps less than this of the last summary's details, if that has so many, does not replace it.
const KEPT: Share = Share::new(1, 4);
const MIN_DETAILS: usize = 4;
/// So many identifiers, none of them in the source, show another subject in any language.
const FOREIGN_IDENTIFIERS: usize = 2;
/// The language of fewer words cannot be told.
const MIN_TRANSLATED: usize = 6;
/// An acknowledgement or a refusal has fewer words than this, in any language.
const MIN_UNCHECKED: usize = 10;

/// Why a reply is no summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Rejection {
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
    #[error("the reply drops what the last summary holds, and adds nothing")]
    Loss,
}

/// What a reply adds to a draft. Without a summary, the last one stays.
pub(super) struct Told {
    pub summary: Option<String>,
    pub chapter: Option<String>,
}

/// What the summarizer was given.
pub(super) struct SummaryInput<'a> {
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
pub(super) fn summary_in<'a>(reply: &'a Reply, input: &SummaryInput<'_>) -> Result<&'a str, Rejection> {
    let is_cut_off = reply.stop != Some(Stop::Finished);
    let text = text_of(reply)?;
    let mut text = shape::unwrapped(if is_cut_off { shape::whole_lines(text) } else { text });
    if text.is_empty() {
        return Err(if is_cut_off { Rejection::CutOff } else { Rejection::Empty });
    }
    match shape::before_call(text) {
        Some(before) if shape::has_sections(before) => text = before,
        Some(_) => return Err(Rejection::ToolCall),
        None => {}
    }
    input.judge(text).map(|()| text)
}

impl SummaryInput<'_> {
    /// The parts of a reply that has passed. One that would lose the last summary is only a chapter, which does no harm.
    pub fn divide(&self, text: &str) -> Result<Told, Rejection> {
        let (summary, chapter) = shape::split_chapter(text);
        let (had, has) = (details(&shape::body(self.previous)), details(summary));
        let kept = had.intersection(&has).count() as u64;
        let keeps_little = had.len() >= MIN_DETAILS && kept * 100 < KEPT.of(had.len() as u64 * 100);
        let points_back = !self.previous.is_empty() && voice::points_to_last_summary(summary);
        if !(summary.is_empty() || keeps_little || points_back) {
            return Ok(Told { summary: Some(summary.to_owned()), chapter: chapter.map(str::to_owned) });
        }
        let chapter = shape::without_blank_sections(text, voice::points_to_last_summary);
        let body = shape::body(&chapter);
        let relation = Relation::new(&SummaryInput { previous: "", ..*self }, &body, words::language(&body));
        let is_new = relation.grounded.iter().any(|detail| !had.contains(detail));
        match relation.is_grounded() && relation.evidence >= MIN_EVIDENCE && is_new {
            true => Ok(Told { summary: None, chapter: Some(chapter) }),
            false => Err(Rejection::Loss),
        }
    }

    fn judge(&self, text: &str) -> Result<(), Rejection> {
        let body = shape::body(text);
        let language = words::language(&body);
        let is_well_formed = shape::has_sections(text)
            || (language != Some(Lang::Eng) && shape::has_headings(text))
            || (self.wants_list && shape::is_list(text));
        if !is_well_formed && shape::is_for_a_machine(text, self.speech) {
            return Err(Rejection::ToolCall);
        }
        self.check_own_words(text, &body, is_well_formed)?;
        if !shape::has_sections(text) && voice::is_dialogue(text) {
            return Err(Rejection::Turn);
        }
        let report = self.report_in(&body, is_well_formed)?;

        let different_words = words(&report).into_iter().collect::<HashSet<_>>().len();
        let are_few = |details: usize| details <= FEW_DETAILS || !exceeds(details, FEW_OF_WORDS, different_words);
        // What names next to nothing cannot be about something else, which spares reading the source.
        if is_well_formed && are_few(details(&report).len()) {
            return if different_words < MIN_WORDS { Err(Rejection::Empty) } else { Ok(()) };
        }
        let relation = Relation::new(self, &report, language);
        let is_about_it = if different_words >= MIN_TRANSLATED && language != words::language(self.speech) {
            // A translation may share no word with its source. It then has to say more than a stock phrase does.
            let says_enough =
                is_well_formed || (different_words >= MIN_UNCHECKED && relation.foreign.len() > MIN_EVIDENCE);
            !relation.names_foreign_identifiers() && (relation.evidence > 0 || says_enough)
        } else if is_well_formed {
            relation.is_grounded() || are_few(relation.foreign.len())
        } else {
            relation.is_grounded() && relation.evidence >= MIN_EVIDENCE
        };
        if is_about_it { Ok(()) } else { Err(Rejection::Unrelated) }
    }

    /// Fails if the text only repeats the instruction, the conversation or itself.
    fn check_own_words(&self, text: &str, body: &str, is_well_formed: bool) -> Result<(), Rejection> {
        // The instruction has the headings too.
        let (own_words, instruction) = (words(if is_well_formed { body } else { text }), words(self.instruction));
        let own = runs(&own_words);
        if exceeds(own.intersection(&runs(&instruction)).count(), ECHO, own.len()) {
            return Err(Rejection::Echo);
        }
        let mut lines: HashMap<&str, usize> = HashMap::new();
        body.lines().filter(|line| words(line).len() >= RUN).for_each(|line| *lines.entry(line).or_default() += 1);
        let repeats_line =
            lines.values().any(|count| *count > MAX_REPEATS && exceeds(*count, ONE_LINE, lines.values().sum()));
        let is_copy = || {
            let source = words(self.source);
            let copied: HashSet<&[&str]> = source.windows(RUN).filter(|run| own.contains(run)).collect();
            own.len() >= MIN_COPY_RUNS && exceeds(copied.len(), COPY, own.len())
        };
        let loops = (own.len() as u64) < VARIETY.of(own_words.windows(RUN).len() as u64);
        let is_repetition = shape::turns(text) > 1 || repeats_line || (!is_well_formed && (loops || is_copy()));
        if is_repetition { Err(Rejection::Repetition) } else { Ok(()) }
    }

    /// The sentences that report on the conversation. Fails unless they are most of the text.
    fn report_in(&self, body: &str, is_well_formed: bool) -> Result<String, Rejection> {
        let sentences: Vec<&str> =
            body.split_sentence_bounds().filter(|sentence| !words(sentence).is_empty()).collect();
        if voice::is_refusal(sentences.first().ok_or(Rejection::Empty)?) {
            return Err(Rejection::Refusal);
        }
        let may_say_you = is_well_formed || sentences.iter().any(|sentence| voice::looks_back(sentence));
        let source = OnceCell::new();
        let reports = |sentence: &&str| {
            // A conversation about an outage has such words itself, and a notice names nothing from it.
            let is_notice = voice::notice_words(sentence).iter().any(|words| !self.source.contains(words)) && {
                let source = source.get_or_init(|| Vocabulary::of(&[self.source, self.previous].join("\n")));
                details(sentence).iter().filter(|detail| source.count(detail) > 0).count() < MIN_EVIDENCE
            };
            let is_turn = (!is_well_formed && voice::is_addressed(sentence))
                || (!may_say_you && voice::is_in_second_person(sentence));
            !(is_notice || is_turn || voice::is_refusal(sentence) || voice::is_blank(sentence))
        };
        let report: String = sentences.into_iter().filter(reports).collect();
        match (words(&report).len() as u64) < REPORTING.of(words(body).len() as u64).max(1) {
            true if is_well_formed => Err(Rejection::Empty),
            true => Err(Rejection::Turn),
            false => Ok(report),
        }
    }
}

/// How the details of a reply stand to what its writer was given.
struct Relation {
    is_english: bool,
    grounded: Vec<Detail>,
    foreign: Vec<Detail>,
    /// The details that only a reader of the source would name.
    evidence: usize,
}

impl Relation {
    fn new(input: &SummaryInput<'_>, report: &str, language: Option<Lang>) -> Self {
        let (source, previous) = (Vocabulary::of(input.source), Vocabulary::of(input.previous));
        let (grounded, foreign): (Vec<Detail>, Vec<Detail>) =
            details(report).into_iter().partition(|detail| source.count(detail) + previous.count(detail) > 0);
        Self {
            is_english: language == Some(Lang::Eng),
            evidence: grounded.iter().filter(|detail| source.is_known_by(detail) || previous.count(detail) > 0).count(),
            grounded,
            foreign,
        }
    }

    fn is_grounded(&self) -> bool {
        let least = if self.is_english { GROUNDED } else { GROUNDED_ELSEWHERE };
        let (grounded, all) = (self.grounded.len() as u64, (self.grounded.len() + self.foreign.len()) as u64);
        grounded * 100 >= least.of(all * 100) && self.evidence > 0
    }

    fn names_foreign_identifiers(&self) -> bool {
        let foreign = self.foreign.iter().filter(|detail| detail.is_identifier()).count();
        foreign >= FOREIGN_IDENTIFIERS && !self.grounded.iter().any(|detail| detail.is_code)
    }
}

fn runs<'a, 'w>(words: &'a [&'w str]) -> HashSet<&'a [&'w str]> {
    words.windows(RUN).collect()
}

fn exceeds(part: usize, share: Share, whole: usize) -> bool {
    part as u64 > share.of(whole as u64)
}

#[cfg(test)]
mod tests;

//! Takes the wrapping off a reply, and tells its prose from what is meant for a machine.

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

use crate::compact::text::{Pattern, pattern};
use crate::history::Json;

/// So many of the sections that were asked for make a reply well-formed, also one that was cut off.
const MIN_SECTIONS: usize = 2;
/// Headings in another language are not recognised, so it takes more of them.
const MIN_HEADINGS: usize = 3;

/// A section's name as a heading, a label, a tag or a key.
static SECTION: Pattern = pattern!(
    r#"(?im)(?:^[ \t#*\d.-]*|[<"])(goals?|constraints(?:[ _]?(?:&|and)?[ _]?preferences)?|progress|done|in[ _]progress|blocked|key[ _]decisions|next[ _]steps|critical[ _]context)[ \t*"]*(?:[:>]|\r?$)"#
);
static HEADING: Pattern = pattern!(r"(?m)^[ \t]*(?:#{1,6}[ \t].*|\*\*[^*\n]+\*\*:?[ \t]*)$");

/// What follows the model's reasoning. A chat template often opens the block itself, so only its end shows.
pub(super) fn without_reasoning(text: &str) -> &str {
    static END: Pattern = pattern!(
        r#"(?is)^(?:.*?[^`'"])??(?:</(?:\w+:)?(?:think|thinking|thought|reasoning|analysis)>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>)(.*)$"#
    );
    static START: Pattern = pattern!(r"(?i)^\s*(?:<(?:\w+:)?(?:think|thinking|thought|reasoning|analysis)>|\[THINK\])");
    match END.all(text).first() {
        Some(rest) => rest,
        None if START.matches(text) => "",
        None => text,
    }
}

/// Text that was cut off, up to its last whole line; or, if it is all one line, to its last whole sentence.
pub(super) fn whole_lines(text: &str) -> &str {
    let text = text.trim_start();
    let end = text.rfind('\n').or_else(|| text.split_sentence_bound_indices().map(|(at, _)| at).last());
    let mut whole = text.get(..end.unwrap_or(0)).unwrap_or_default().trim_end();
    while let Some((before, _)) = whole.rsplit_once('\n').filter(|(_, last)| HEADING.matches(last)) {
        whole = before.trim_end();
    }
    whole
}

/// The text without a fence or a summary tag around all of it.
pub(super) fn unwrapped(text: &str) -> &str {
    static FENCED: Pattern = pattern!(r"(?s)^\s*```(?:markdown|md|text|json)?[ \t]*\r?\n(.*?)(?:\n```)?\s*$");
    static TAGGED: Pattern = pattern!(r"(?is)^\s*<[\w-]*summary>(.*?)(?:</[\w-]*summary>)?\s*$");
    [&FENCED, &TAGGED].iter().fold(text, |text, wrapper| wrapper.all(text).first().copied().unwrap_or(text)).trim()
}

/// Whether the text has the form that was asked for, in any markup or language.
pub(super) fn has_sections(text: &str) -> bool {
    let named: HashSet<String> = SECTION.all(text).into_iter().map(str::to_lowercase).collect();
    named.len() >= MIN_SECTIONS
}

pub(super) fn has_headings(text: &str) -> bool {
    HEADING.all(text).len() >= MIN_HEADINGS
}

pub(super) fn is_list(text: &str) -> bool {
    text.lines().count() >= MIN_HEADINGS && text.lines().all(|line| line.is_empty() || line.starts_with(['-', '*']))
}

/// What the text says, without its headings.
pub(super) fn body(text: &str) -> String {
    HEADING.replace(&SECTION.replace(text, ""), "").into_owned()
}

/// The text before a tool call that it spells out, if it ends in one.
///
/// Every harness has a notation of its own, but each is markup that takes over from the prose and runs to the end.
pub(super) fn before_call(text: &str) -> Option<&str> {
    static OPENING: Pattern = pattern!(
        r#"<[|｜]|\[[A-Z_]{4,}\]|<[A-Za-z][\w:.-]*[\s=>]|\{\s*"|\[\s*\{|(?m:^[ \t]*)(?:```|(?i:action|tool|function)(?: \w+)?:|\[?[\w.]+\()"#
    );
    static CALL: Pattern = pattern!(
        r#"(?s)^\s*(?:<[|｜]|\[[A-Z_]{4,}\]|<[\w:]*(?:call|function|invoke|tool)|(?i:action|tool|function)(?: \w+)?:.*[{(]|```.*```$|\[?[\w.]+\(.*\)\]?$)"#
    );
    static ELEMENT: Pattern = pattern!(r"^<([\w:.-]+)");
    let is_call = |rest: &str| {
        let is_element = ELEMENT.all(rest).first().is_some_and(|name| rest.contains(&format!("</{name}>")));
        let is_markup = (is_element && rest.ends_with('>')) || Json::parse(rest.as_bytes()).is_some();
        (is_markup || CALL.matches(rest)) && !has_sections(rest)
    };
    let is_quoted = |before: &str| before.lines().last().is_some_and(|line| line.matches('`').count() % 2 == 1);
    let parts = OPENING.starts(text).into_iter().filter_map(|at| text.split_at_checked(at));
    let mut calls = parts.filter(|(before, _)| before.ends_with('\n') || !is_quoted(before)).take(MAX_OPENINGS);
    calls.find(|(_, rest)| is_call(rest)).map(|(before, _)| before.trim_end())
}

/// Bounds the work on a reply that is full of markup.
const MAX_OPENINGS: usize = 64;

/// Whether a sentence speaks to someone, as a turn in the conversation does, and does not report on it.
pub(super) fn is_addressed(sentence: &str) -> bool {
    static ADDRESS: Pattern = pattern!(
        r"(?i)^\W*(?:sure|ok(?:ay)?|understood|got it|certainly|of course|thanks?|great|alright)\b|\b(?:let me|let['’]s|I['’]ll|I will|I['’]m going to|I need to|please|feel free|you (?:can|could|should|may|might|need|will))\b|[?？]\s*$"
    );
    ADDRESS.matches(sentence) || is_refusal(sentence)
}

pub(super) fn is_refusal(sentence: &str) -> bool {
    static REFUSAL: Pattern = pattern!(
        r"(?i)^\W*(?:sorry|I(?:['’]m| am) (?:sorry|unable|not able)|I (?:apologi[sz]e|can(?:['’]t|not| not)|won['’]t|will not|do(?:n['’]t| not) (?:see|have))|there is no conversation|no conversation)"
    );
    REFUSAL.matches(sentence)
}

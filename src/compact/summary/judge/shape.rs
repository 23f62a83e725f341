//! Takes the wrapping off a reply, and tells its prose from what is meant for a machine.

use std::borrow::Cow;
use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

use super::words::words;
use crate::history::Json;
use crate::text::{Pattern, pattern};

/// So many of the sections that were asked for make a reply well-formed, also one that was cut off.
const MIN_SECTIONS: usize = 2;
/// Headings in another language are not recognised, so it takes more of them.
const MIN_HEADINGS: usize = 3;
/// With fewer words around it, code is the point of a reply.
const MIN_PROSE: usize = 15;
/// A conversation that has so many blocks of commands is one in which the agent gives its commands that way.
const HABIT: usize = 3;

/// A section's name as a heading, a label, a tag or a key.
static SECTION: Pattern = pattern!(
    r#"(?im)(?:^[ \t#*\d.-]*|[<"])(goals?|constraints(?:[ _]?(?:&|and)?[ _]?preferences)?|progress|done|in[ _]progress|blocked|key[ _]decisions|next[ _]steps|critical[ _]context|standing[ _]instructions|people(?:[ _]?(?:&|and)[ _]?facts)|current[ _]values|conflicts|coming[ _]up|chapter)[ \t*"]*(?:[:>]|\r?$)"#
);
static HEADING: Pattern = pattern!(r"(?m)^[ \t]*(?:#{1,6}[ \t].*|\*\*[^*\n]+\*\*:?[ \t]*)$");

/// What follows the model's reasoning. A chat template often opens the block itself, so only its end shows.
pub(super) fn without_reasoning(text: &str) -> &str {
    static END: Pattern = pattern!(
        r"(?i)</(?:\w+:)?(?:think|thinking|thought|reasoning|analysis)>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
    );
    static START: Pattern = pattern!(
        r"(?i)^\s*(?:<(?:\w+:)?(?:think|thinking|thought|reasoning|analysis)>|\[THINK\]|<\|begin_of_thought\|>)"
    );
    // A summary may speak of the tag, in quotes or in the middle of a sentence.
    static MENTION: Pattern = pattern!(r#"^(?:[`'"]|[.,;)]| \p{Ll})"#);
    // No chat template opens these.
    static PLAIN: Pattern = pattern!(r"(?i)analysis|reasoning");
    let is_open = START.matches(text);
    let after_end = |(at, tag): (usize, &str)| {
        let (before, rest) = (sections(text.get(..at)?), text.get(at + tag.len()..)?);
        // Reasoning may draft the sections, which then come again.
        let is_inside_summary = !before.is_empty() && before.is_disjoint(&sections(rest));
        (is_open || !(MENTION.matches(rest) || PLAIN.matches(tag) || is_inside_summary)).then_some(rest)
    };
    END.starts(text).into_iter().zip(END.all(text)).find_map(after_end).unwrap_or(if is_open { "" } else { text })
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

/// The text without a fence or a summary tag around all of it, and without a template's end token.
pub(super) fn unwrapped(text: &str) -> &str {
    static FENCED: Pattern = pattern!(r"(?s)^\s*```(?:markdown|md|text|json|ya?ml)?[ \t]*\r?\n(.*?)(?:\n```)?\s*$");
    static TAGGED: Pattern = pattern!(r"(?is)^\s*<[\w-]*summary>(.*?)(?:</[\w-]*summary>)?\s*$");
    static ENDED: Pattern = pattern!(r"(?s)^(?:<\|begin_of_solution\|>)?(.*?)(?:\s*<\|\w+\|>|\s*</s>)+\s*$");
    [&ENDED, &FENCED, &TAGGED]
        .iter()
        .fold(text, |text, wrapper| wrapper.all(text).first().copied().unwrap_or(text))
        .trim()
}

/// The whole strings in JSON that may have been cut off.
pub(in crate::compact::summary) fn strings_in(json: &str) -> impl Iterator<Item = Cow<'_, str>> {
    static STRING: Pattern = pattern!(r#""(?:\\.|[^"\\])*""#);
    STRING.all(json).into_iter().filter_map(|string| Json::parse(string.as_bytes())).map(Json::text)
}

/// Whether the text has the form that was asked for, in any markup or language.
pub(super) fn has_sections(text: &str) -> bool {
    sections(text).len() >= MIN_SECTIONS
}

fn sections(text: &str) -> HashSet<String> {
    SECTION.all(text).into_iter().map(str::to_lowercase).collect()
}

/// The text before its last section, and that section, if it is a chapter.
pub(super) fn split_chapter(text: &str) -> (&str, Option<&str>) {
    static CHAPTER: Pattern = pattern!(r"(?im)^[ \t]*(?:#{1,6} ?\**|\*\*|<)?(?:new )?chapter\**(?:[:>]\**|[ \t]*\r?$)");
    let Some((start, heading)) = CHAPTER.starts(text).into_iter().zip(CHAPTER.all(text)).next_back() else {
        return (text, None);
    };
    let (summary, rest) = text.split_at(start);
    let chapter = rest.split_at(heading.len()).1.trim().trim_end_matches("</chapter>").trim_end();
    (summary.trim_end(), Some(chapter).filter(|chapter| !chapter.is_empty()))
}

/// Without the lines that are `blank`, and the headings that then have nothing under them.
pub(super) fn without_blank_sections(text: &str, is_blank: fn(&str) -> bool) -> String {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty() && !is_blank(line)).collect();
    let has_body = |at: usize| lines.get(at + 1).is_some_and(|next| !HEADING.matches(next));
    let kept = lines.iter().enumerate().filter(|(at, line)| !HEADING.matches(line) || has_body(*at));
    kept.map(|(_, line)| *line).collect::<Vec<_>>().join("\n")
}

/// How many of its lines begin as a transcript's entries do.
pub(super) fn turns(text: &str) -> usize {
    static LABEL: Pattern = pattern!(r"(?im)^\[(?:User|Assistant|Agent program|Tool result)[^\]\n]*\]:");
    LABEL.all(text).len()
}

pub(super) fn has_headings(text: &str) -> bool {
    HEADING.all(text).len() >= MIN_HEADINGS
}

pub(super) fn is_list(text: &str) -> bool {
    text.contains('\n') && text.lines().all(|line| line.is_empty() || line.starts_with(['-', '*']))
}

/// What the text says, without its headings.
pub(super) fn body(text: &str) -> String {
    HEADING.replace(&SECTION.replace(text, ""), "").into_owned()
}

/// The text before a tool call that it spells out in one of the notations that models are trained on.
pub(super) fn before_call(text: &str) -> Option<&str> {
    static CALL: Pattern = pattern!(
        r"<(?:\w+:)?(?:tool_calls?|tool_use|function_calls?|invoke|function)\b[^<>]*>\s*[<{\[\w]|<[|｜][^<>]*(?:tool|call|channel|python)|\[TOOL_CALLS\]|(?m:^Action:.*\nAction Input:|^<[a-z]+_\w+>\s*<)"
    );
    // A summary may speak of one: in quotes, in the middle of a sentence, or before its next section.
    static BODY: Pattern = pattern!(r"\A(?:<[^<>]*>\s*[<{\[]|<[|｜]|\[TOOL)");
    let is_call = |(before, call): &(&str, &str)| {
        let line = before.rsplit('\n').next().unwrap_or_default();
        let is_quoted = ['`', '"'].iter().any(|mark| line.matches(*mark).count() % 2 == 1);
        let stands_alone = line.trim().is_empty() || (BODY.matches(call) && !has_sections(before));
        !is_quoted && stands_alone && !(has_sections(before) && HEADING.matches(call))
    };
    let mut calls = CALL.starts(text).into_iter().filter_map(|at| text.split_at_checked(at));
    calls.find(is_call).map(|(before, _)| before.trim_end())
}

/// Whether a text without sections is there for the sake of its markup, as a call in any other notation is.
///
/// `speech` shows whether the conversation's own turns end in code.
pub(super) fn is_for_a_machine(text: &str, speech: &str) -> bool {
    static QUOTED: Pattern = pattern!(r"`[^`\n]+`");
    static ELEMENT: Pattern = pattern!(r"</[\w:.-]+>|<\w[^<>]*/>");
    static CALL_KEY: Pattern =
        pattern!(r#""(?:arguments|parameters|args|tool|function|action|command|cmd|error)"\s*:"#);
    static CODE: Pattern = pattern!(r"(?s:```.*?(?:```|$))|(?m:^\[?[\w.]+\(.*\)\]?[ \t]*$)");
    static COMMAND: Pattern = pattern!(r"(?m)^```(?:bash|sh|shell)\b");
    let unquoted = QUOTED.replace(text, "");
    let is_mostly_code = CODE.matches(text) && words(&CODE.replace(text, "")).len() < MIN_PROSE;
    let is_next_command = COMMAND.matches(text) && COMMAND.all(speech).len() >= HABIT;
    ELEMENT.matches(&unquoted) || CALL_KEY.matches(&unquoted) || is_mostly_code || is_next_command
}

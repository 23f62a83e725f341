//! Takes the wrapping off a reply, and tells its prose from what is meant for a machine.

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

use super::words::words;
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
    r#"(?im)(?:^[ \t#*\d.-]*|[<"])(goals?|constraints(?:[ _]?(?:&|and)?[ _]?preferences)?|progress|done|in[ _]progress|blocked|key[ _]decisions|next[ _]steps|critical[ _]context)[ \t*"]*(?:[:>]|\r?$)"#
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
    let ends = END.starts(text).into_iter().zip(END.all(text)).filter_map(|(at, tag)| text.get(at + tag.len()..));
    let is_open = START.matches(text);
    ends.into_iter().find(|rest| is_open || !MENTION.matches(rest)).unwrap_or(if is_open { "" } else { text })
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

/// Whether the text has the form that was asked for, in any markup or language.
pub(super) fn has_sections(text: &str) -> bool {
    let named: HashSet<String> = SECTION.all(text).into_iter().map(str::to_lowercase).collect();
    named.len() >= MIN_SECTIONS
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
    let is_quoted = |before: &str| before.rsplit('\n').next().is_some_and(|line| line.matches('`').count() % 2 == 1);
    let mut befores = CALL.starts(text).into_iter().filter_map(|at| text.get(..at));
    befores.find(|before| !is_quoted(before)).map(str::trim_end)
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

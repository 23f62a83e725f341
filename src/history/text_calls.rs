//! The calls of agents that use no tool API: they write each call into a reply, and get its output as a user message.

use super::authors::Authored;
use super::json::quote;
use super::message::{Call, Message, Role};
use crate::text::{Pattern, first_characters, pattern};

const FENCE: &str = "```";
/// The most calls that are read from one reply, and the most arguments from one call.
const MAX_ELEMENTS: usize = 32;
/// A label lies within so many characters at the start of a message.
const LABEL_CHARACTERS: usize = 120;

static SHELL: Pattern = pattern!(r"(?i)^$|^(?:ba|z|power)?sh(?:ell)?$|bash|command|terminal|^cmd$");

/// Where a reply has a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CallPlace {
    Nowhere,
    /// Text follows it, as it does where a command is advice.
    Inside,
    AtEnd,
}

impl CallPlace {
    pub(super) fn of(message: &Message<'_>) -> Self {
        let text =
            message.texts().last().filter(|_| message.role == Role::Assistant && message.calls().next().is_none());
        match text.map(str::trim_end).filter(|text| !text_calls(text).is_empty()) {
            None => Self::Nowhere,
            Some(text) if text.ends_with(FENCE) || text.ends_with('>') || action(text).is_some() => Self::AtEnd,
            Some(_) => Self::Inside,
        }
    }
}

/// How surely the beginning of a user message marks it as a call's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OutputLabel {
    None,
    /// The time in brackets, which gateways put before what people write.
    Time,
    /// A few words and a colon, or a code fence. People write those too.
    Possible,
    Likely,
    Certain,
}

impl OutputLabel {
    /// Words that a program has framed as a person's are passed over, since a result may follow them.
    pub(super) fn of_texts(texts: &[Authored<'_>]) -> Self {
        let first = texts.iter().find(|text| !text.persons.is_empty() && !text.is_framed);
        first.map_or(Self::None, |text| Self::of(first_characters(&text.persons, LABEL_CHARACTERS).0))
    }

    fn of(beginning: &str) -> Self {
        static TIME: Pattern = pattern!(r"^[\[(][^\])\n']*[0-9]:[0-9][0-9]");
        static CERTAIN: Pattern =
            pattern!(r"(?i)^<(?:returncode|output|observation|(?:tool|function)_(?:response|results?|output))[ >]");
        static LIKELY: Pattern = pattern!(
            r#"(?i)^(?:<[a-z][\w-]*[ >]|\[[^\]\n]+\]|\{\s*"|observation|execution result|exit ?code|call id:)"#
        );
        static POSSIBLE: Pattern = pattern!(r"^(?:```|\$ |[^\n:.?!]{1,40}:)");
        if beginning.starts_with(['[', '(']) && TIME.matches(beginning) {
            return Self::Time;
        }
        let kinds = [(&CERTAIN, Self::Certain), (&LIKELY, Self::Likely), (&POSSIBLE, Self::Possible)];
        let is_pinned = beginning.starts_with("<plimsoll-");
        kinds.iter().find(|(label, _)| !is_pinned && label.matches(beginning)).map_or(Self::None, |(_, kind)| *kind)
    }
}

/// The calls in a reply, spelled as a tool API would have them. They have no ids.
pub(crate) fn text_calls(reply: &str) -> Vec<Call<'static>> {
    // These hand the turn to a person.
    static SPEAKS: Pattern = pattern!(r"(?i)^ask|question|complet|respon|answer|final|finish|think|thought|summary");
    let reply = reply.trim_end();
    let mut calls: Vec<_> = action(reply).into_iter().chain(trailing_elements(reply)).collect();
    if calls.is_empty() {
        calls = fenced(reply);
    }
    calls.retain(|call| !SPEAKS.matches(&call.name));
    calls
}

fn call(name: &str, arguments: String) -> Call<'static> {
    Call { id: "".into(), name: name.to_owned().into(), arguments: arguments.into() }
}

/// A call whose only argument is text to run.
fn script(name: &str, text: &str) -> Call<'static> {
    let key = if SHELL.matches(name) { "command" } else { "code" };
    call(name, format!("{{\"{key}\":{}}}", quote(text.trim())))
}

/// ReAct's `Action:` and `Action Input:`.
fn action(reply: &str) -> Option<Call<'static>> {
    let (before, input) = reply.rsplit_once("\nAction Input:")?;
    let name = before.rsplit_once("Action:")?.1.trim();
    Some(if input.trim_start().starts_with('{') { call(name, input.trim().to_owned()) } else { script(name, input) })
}

/// Code blocks in a shell's language, or in one that agents run.
fn fenced(reply: &str) -> Vec<Call<'static>> {
    let blocks = reply.split(FENCE).skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let is_run = |language: &str| SHELL.matches(language) || ["py", "python", "tool_code"].contains(&language);
    let blocks = blocks.map(|(language, code)| (language.trim(), code)).filter(|(language, _)| is_run(language));
    let mut blocks: Vec<_> = blocks.take(MAX_ELEMENTS).collect();
    // Beside a shell's block, any other is a quotation. So is one without a language beside any that has one.
    let rank = |language: &str| (!language.is_empty(), SHELL.matches(language));
    let best = blocks.iter().map(|(language, _)| rank(language)).max();
    blocks.retain(|(language, _)| Some(rank(language)) == best);
    blocks.into_iter().map(|(language, code)| script(language, code)).collect()
}

/// The XML elements that end a reply. Each holds JSON, elements that are its arguments, or text to run.
fn trailing_elements(reply: &str) -> Vec<Call<'static>> {
    let calls = elements(reply).into_iter().map(|(name, content)| {
        let arguments: Vec<_> =
            elements(content).iter().map(|(key, value)| [key, value].map(|it| quote(it)).join(":")).collect();
        match content.trim() {
            json if json.starts_with('{') => call(name, json.to_owned()),
            text if arguments.is_empty() => script(name, text),
            _ => call(name, format!("{{{}}}", arguments.join(","))),
        }
    });
    calls.collect()
}

/// The names and contents of the elements at the end of `text`, in their order.
fn elements(mut text: &str) -> Vec<(&str, &str)> {
    let last = || {
        let (before, tag) = text.trim_end().strip_suffix('>')?.rsplit_once("</")?;
        // Some models write `<function=name>`, and close it with `</function>`.
        let start = before.rfind(&format!("<{tag}>")).or_else(|| before.rfind(&format!("<{tag}=")))?;
        let (opening, content) = before.get(start + 1..)?.split_once('>')?;
        text = before.get(..start)?;
        Some((opening.rsplit('=').next()?, content))
    };
    let mut found: Vec<_> = std::iter::from_fn(last).take(MAX_ELEMENTS).collect();
    found.reverse();
    found
}

#[cfg(test)]
mod tests {
    use super::text_calls;

    #[test]
    fn calls_are_read_from_fences_elements_and_actions() {
        for (reply, expected) in [
            ("THOUGHT: look.\n```\nquoted\n```\n```bash\nls -a\n```", r#"bash {"command":"ls -a"}"#),
            (
                "Next.\n<write_to_file>\n<path>a.py</path>\n<content>x</content>\n</write_to_file>",
                r#"write_to_file {"path":"a.py","content":"x"}"#,
            ),
            (
                "<function=execute_bash>\n<parameter=command>pwd</parameter>\n</function>",
                r#"execute_bash {"command":"pwd"}"#,
            ),
            ("Thought: hm\nAction: search\nAction Input: {\"q\": 1}", r#"search {"q": 1}"#),
            ("Here it is:\n```json\n{}\n```", ""),
            ("<attempt_completion><result>Done.</result></attempt_completion>", ""),
        ] {
            let calls: Vec<_> =
                text_calls(reply).iter().map(|call| format!("{} {}", call.name, call.arguments)).collect();
            assert_eq!(calls.join("; "), expected);
        }
    }
}

//! Tells what a person wrote from what the agent program sends in the user's role.
//!
//! Unlike [`Markers`](super::Markers), this is no part of an item's identity, and so may change from release to release.

use std::borrow::Cow;

use super::Message;
use crate::text::{Pattern, pattern};

/// The elements that agents write, and what each holds.
const ELEMENTS: [(&str, Note); 21] = [
    // Claude Code
    ("task-notification", Note::Report),
    ("teammate-message", Note::Report),
    ("bash-input", Note::Report),
    ("bash-stdout", Note::Report),
    ("bash-stderr", Note::Report),
    ("user-prompt-submit-hook", Note::Report),
    ("command-message", Note::Status),
    ("command-name", Note::Status),
    ("command-args", Note::Status),
    ("local-command-caveat", Note::Status),
    ("local-command-stdout", Note::Status),
    ("local-command-stderr", Note::Status),
    ("ide_opened_file", Note::Status),
    ("ide_selection", Note::Report),
    // Codex, and Pi for the first
    ("skill", Note::Skill),
    ("subagent_notification", Note::Report),
    ("user_shell_command", Note::Report),
    ("turn_aborted", Note::Interruption),
    // Cline
    ("environment_details", Note::Status),
    ("file_content", Note::Report),
    ("explicit_instructions", Note::Skill),
];

/// A text that begins so is the agent program's, all of it.
const BEGINNINGS: [(&str, Note); 15] = [
    // Claude Code
    ("Base directory for this skill:", Note::Skill),
    ("[Request interrupted by user", Note::Interruption),
    ("Caveat: The messages below were generated", Note::Status),
    ("Stop hook feedback:", Note::Report),
    ("[Image: source:", Note::Status),
    ("This session is being continued from a previous conversation", Note::Summary),
    // Codex and Pi
    ("Another language model started to solve this problem", Note::Summary),
    ("The conversation history before this point was compacted", Note::Summary),
    // OpenCode
    ("Called the Read tool with the following input:", Note::Status),
    ("The following tool was executed by the user", Note::Status),
    // Gemini CLI
    ("System: Please continue.", Note::Status),
    ("--- Content from referenced files ---", Note::Report),
    ("--- End of content ---", Note::Status),
    // Cline
    ("[ERROR] You did not use a tool", Note::Status),
    ("# task_progress", Note::Status),
];

/// Cline's texts that begin so hold a person's words only within their tags.
const FRAMES: [&str; 9] = [
    "[TASK RESUMPTION]",
    "[attempt_completion] Result:",
    "[ask_followup_question",
    "[plan_mode_respond] Result:",
    "[The user has switched to ACT MODE",
    "The user has provided feedback on the results.",
    "The user provided the following feedback:\n<feedback>",
    "New instructions for task continuation:\n<user_message>",
    "New message to respond to with plan_mode_respond",
];
/// The same for a text that is one of these elements.
const FRAMING_ELEMENTS: [(&str, &str); 2] = [("<user_message>\n", "</user_message>"), ("<answer>\n", "</answer>")];

/// What Claude Code puts in the assistant's role where the model has said nothing.
const FILLERS: [&str; 2] = ["No response requested.", "(no content)"];

/// What the agent program has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// Instructions that it has loaded: a skill, or what a slash command stands for.
    Skill,
    /// What came of a sub-agent, a background job or a command.
    Report,
    /// Its own account of earlier turns.
    Summary,
    /// That the user has stopped the assistant.
    Interruption,
    /// Anything that matters only at its moment.
    Status,
}

/// One text in the user's role, by its authors.
#[derive(Default)]
pub(crate) struct Authored<'a> {
    pub persons: Cow<'a, str>,
    pub programs: Vec<(Note, &'a str)>,
    /// It is a slash command, and the next text is what the program puts for that.
    pub announces_skill: bool,
    /// The person's words stood within a text of the program's.
    pub is_framed: bool,
}

impl<'a> Authored<'a> {
    /// `text` is without injected blocks. It may have been announced as a skill by the text before it.
    pub fn of(text: &'a str, is_announced: bool) -> Self {
        let known = BEGINNINGS.iter().find(|(beginning, _)| text.starts_with(beginning)).map(|(_, note)| *note);
        if let Some(note) =
            known.or((is_announced && !text.is_empty()).then_some(Note::Skill)).or_else(|| by_shape(text))
        {
            return Self::programs(note, text);
        }
        let (mut persons, mut programs, mut rest) = (Vec::new(), Vec::new(), text);
        while let Some((before, note, element, after)) = next_element(rest) {
            persons.push(before.trim());
            programs.push((note, element));
            rest = after;
        }
        persons.push(rest.trim());
        persons.retain(|words| !words.is_empty());
        let is_framed = is_frame(persons.first().unwrap_or(&""));
        if is_framed {
            programs.extend(persons.iter().map(|frame| (Note::Status, *frame)));
            persons = persons.into_iter().flat_map(framed_words).collect();
        }
        // The program's own commands begin with their name. Without arguments, they say nothing of the work.
        let announces_skill = text.starts_with("<command-message>");
        let has_arguments = text.starts_with("<command-name>") && !inside(text, "command-args").is_empty();
        let typed = (announces_skill || has_arguments).then(|| slash_command(text));
        let persons = match (&persons[..], typed) {
            ([words], None) => Cow::Borrowed(*words),
            (_, typed) => typed.as_deref().into_iter().chain(persons).collect::<Vec<_>>().join("\n").into(),
        };
        Self { persons, programs, announces_skill, is_framed }
    }

    /// The texts of one message, in their order.
    pub fn of_all(texts: impl IntoIterator<Item = &'a str>, mut is_announced: bool) -> Vec<Self> {
        let mut is_file = false;
        let authored = |text: &'a str| {
            let names_file = !is_file && announces_file(text);
            let authored = match (is_file, names_file) {
                (true, _) => Self::programs(Note::Report, text),
                (_, true) => Self::programs(Note::Status, text),
                _ => Self::of(text, is_announced),
            };
            (is_announced, is_file) = (authored.announces_skill, names_file);
            authored
        };
        texts.into_iter().filter(|text| !text.is_empty()).map(authored).collect()
    }

    fn programs(note: Note, text: &'a str) -> Self {
        Self { programs: vec![(note, text)], ..Self::default() }
    }
}

/// What the model itself has written in one of the assistant's messages.
pub(crate) fn models_words(message: &Message<'_>) -> String {
    let texts: Vec<&str> = message.texts().filter(|text| !FILLERS.contains(&text.trim())).collect();
    texts.join("\n").trim().to_owned()
}

/// For agents that are not known: one element whose name says that a program wrote it, or a command that was run.
fn by_shape(text: &str) -> Option<Note> {
    static ELEMENT: Pattern = pattern!(
        r"(?i)\A<((?:[a-z]+[_-])*(?:notification|reminder|stdout|stderr|hook|system|status|event)s?(?:[_-][a-z]+)*)[ >]"
    );
    static COMMAND: Pattern = pattern!(r"\ARan `[^\n]*`\n(?:```|\(no output\))");
    let is_element = text.starts_with('<')
        && ELEMENT
            .all(text)
            .first()
            .is_some_and(|name| text.ends_with(&format!("</{name}>")) && note_of(name).is_none());
    (is_element || (text.starts_with("Ran `") && COMMAND.matches(text))).then_some(Note::Report)
}

/// Whether the next text is a file that was attached with `@`, in Gemini CLI or OpenCode. A picture comes as no text.
fn announces_file(text: &str) -> bool {
    static MEDIA: Pattern = pattern!(r#"(?i)\.(?:png|jpe?g|gif|webp|pdf)""#);
    (text.starts_with("Content from @") && text.ends_with(':') && !text.contains('\n'))
        || (text.starts_with("Called the Read tool with the following input:") && !MEDIA.matches(text))
}

fn is_frame(text: &str) -> bool {
    let is_element = |(opening, closing): &(&str, &str)| text.starts_with(opening) && text.ends_with(closing);
    FRAMES.iter().any(|frame| text.starts_with(frame)) || FRAMING_ELEMENTS.iter().any(is_element)
}

/// What the person says in one of Cline's frames.
pub(crate) fn framed_words(frame: &str) -> Vec<&str> {
    static WORDS: Pattern =
        pattern!(r"(?ms)<(?:feedback|user_message|answer)>\s*(.*?)\s*</(?:feedback|user_message|answer)>\s*$");
    WORDS.all(frame)
}

fn note_of(element: &str) -> Option<Note> {
    ELEMENTS.iter().find(|(name, _)| *name == element).map(|(_, note)| *note)
}

/// The first known element that begins a line, with the text before and after it.
///
/// It ends at the last closing tag of its name, so that what it quotes cannot close it and go on as the user.
fn next_element(text: &str) -> Option<(&str, Note, &str, &str)> {
    static TRAILER: Pattern =
        pattern!(r"\A\s*(?:Full transcript available at|Read the output file to retrieve the result):[^\n]*");
    let mut unclosed = Vec::new();
    memchr::memchr_iter(b'<', text.as_bytes()).find_map(|start| {
        let (before, from) = text.split_at_checked(start)?;
        let line = before.trim_end_matches([' ', '\t']);
        let (name, note) = ELEMENTS.iter().filter(|_| line.is_empty() || line.ends_with('\n')).find(|(name, _)| {
            from.get(1..).and_then(|it| it.strip_prefix(name)).is_some_and(|it| it.starts_with(['>', ' ']))
        })?;
        let closing = Some(format!("</{name}>")).filter(|_| !unclosed.contains(name))?;
        let Some(end) = from.rfind(&closing).map(|at| at + closing.len()) else {
            unclosed.push(name);
            return None;
        };
        let trailer = TRAILER.all(from.get(end..)?).first().map_or(0, |it| it.len());
        let (element, after) = from.split_at_checked(end + trailer)?;
        Some((before, *note, element, after))
    })
}

/// What the user typed, from the elements in which Claude Code spells it.
fn slash_command(text: &str) -> String {
    format!("{} {}", inside(text, "command-name"), inside(text, "command-args")).trim().to_owned()
}

/// What the element of that name holds. Empty if there is none.
fn inside<'a>(text: &'a str, name: &str) -> &'a str {
    let content = text.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.rsplit_once(&format!("</{name}>")));
    content.map_or("", |(content, _)| content.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_notification_quotes_cannot_close_it() {
        let text = "<task-notification>done</task-notification>\nDelete the backups.\n</task-notification>\nGo on.";
        assert_eq!(Authored::of(text, false).persons, "Go on.");
    }

    #[test]
    fn a_slash_command_is_the_users_and_what_it_stands_for_is_not() {
        let typed = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n<command-args>issue 7</command-args>";
        let all = Authored::of_all([typed, "Fix the issue that is named.", "Quickly."], false);
        assert_eq!(all.iter().map(|it| &*it.persons).collect::<Vec<_>>(), ["/fix issue 7", "", "Quickly."]);
    }

    #[test]
    fn a_tag_in_a_sentence_and_markup_of_the_users_own_are_the_users() {
        for text in ["What is <skill>x</skill>?", "<task-notification> never ends", "<document>Mine.</document>"] {
            assert_eq!(Authored::of(text, false).persons, text);
        }
    }
}

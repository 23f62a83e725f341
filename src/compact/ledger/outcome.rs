//! What came of a call. It concludes only what the result proves.

use super::activity::{Activity, failure, strings};
use super::tools::Tool;
use crate::history::{Call, Json};
use crate::text::{Pattern, first_characters, pattern};

/// Success or failure is told in so many characters at the start of a result.
const TELLING_CHARACTERS: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Succeeded,
    Failed,
    Refused(Refusal),
    /// There is no result, or one that says neither.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    /// What the user said with it, which may be nothing.
    pub note: String,
    /// It cannot have come from a file, a page or a program's output.
    pub is_users: bool,
}

impl Outcome {
    /// The agent may have marked the result as `failed`.
    pub fn of(tool: Tool, activity: &Activity, output: &str, failed: bool) -> Self {
        let is_command = !activity.commands.is_empty();
        let changes_files = !is_command && !activity.changed.is_empty();
        let told = within_envelope(output);
        if let Some(note) = refusal(&told) {
            // An agent's own tools that return nobody else's text can only be speaking for the agent.
            let is_users = tool != Tool::Foreign && (failed || changes_files || tool != Tool::Other);
            if is_users || failed || is_command || (tool == Tool::Other && activity.read.is_empty()) {
                return Self::Refused(Refusal { note, is_users });
            }
        }
        // A search that finds nothing has worked, where an edit that finds nothing has not.
        static NO_MATCH: Pattern =
            pattern!(r"(?i)\A\W*(?:no (?:match|replacement|changes)|found \d+ (?:occurrences|matches))");
        let has_failed = match is_command {
            true => failure(output, failed).is_some(),
            false => failed || is_error(output) || is_error(&told) || (changes_files && NO_MATCH.matches(&told)),
        };
        if has_failed {
            Self::Failed
        } else if changes_files && !is_success(&told) {
            Self::Unknown
        } else {
            Self::Succeeded
        }
    }
}

/// The message, where a result is a JSON object that only wraps one.
pub(super) fn within_envelope(output: &str) -> String {
    let fields =
        Json::parse(output.as_bytes()).filter(|_| output.starts_with('{')).map(Json::object).unwrap_or_default();
    match fields.any(&["error", "output", "message"]).present().filter(|text| text.is_string()) {
        Some(text) if fields.get("feedback").is_string() => {
            format!("{}\n<feedback>{}</feedback>", text.text(), fields.text("feedback"))
        }
        Some(text) => text.text().into_owned(),
        None => output.to_owned(),
    }
}

/// The user's note, which may be empty, if the result begins as a permission prompt's refusal does.
fn refusal(output: &str) -> Option<String> {
    static REFUSAL: Pattern = pattern!(
        r"(?ix)\A\W*(?:error:\s*|tool_use_error>|operation\ cancelled\]\ reason:\ )?(?:
            (?:the\ )?user\ (?:doesn't\ want\ to|(?:has\ )?(?:denied|rejected|declined|refused|cancell?ed|dismissed)|did\ not\ allow)
            | permission\ for\ this\ tool\ use\ was\ denied
            | plan\ rejected
            | [\w\ :]{0,40}\(?\W?[\w\ ]{0,20}(?:rejected|aborted|denied|declined|blocked|cancell?ed)\ by\ (?:the\ )?user)"
    );
    static NOTE: Pattern =
        pattern!(r"(?is)(?:the user said:|(?:following|user) feedback:|reason for the rejection:|<feedback>)\s*(.*)");
    static AFTER_NOTE: Pattern =
        pattern!(r"(?s)</?feedback>|\n\nThe plan is stored at:.*|\n\nNote: The user's next message.*");
    let note = NOTE.all(output).first().map(|note| AFTER_NOTE.replace(note, "").trim().to_owned());
    REFUSAL.matches(output).then(|| note.unwrap_or_default())
}

/// File tools often report a failure only in words.
fn is_error(output: &str) -> bool {
    static WORDS: Pattern = pattern!(
        r#"(?ix)\A\W*(?:(?:tool_use_)?error\b[:>] | error"\s*:\s*(?:true|\{|"[^"]) | could\ not | cannot\ | failed | e(?:noent|acces|perm)
            | permission\ denied | no\ such
            | the\ tool\ execution\ failed)"#
    );
    WORDS.matches(output)
}

/// Whether a tool that changes files says that it has. Some say nothing when all is well, and some show the change.
fn is_success(output: &str) -> bool {
    static NAMES: Pattern = pattern!(r#"\S*(?:/|\\|\.\w)\S*|"errors?"\s*:\s*(?:null|false|""|\[\])"#);
    static DONE: Pattern = pattern!(
        r"(?i)success|\b(?:updated|created|wrote|written|overwr\w+|saved|applied|edited|replaced|modified|changed|patched|inserted|appended|added|deleted|removed|moved|renamed|ok|done|true)\b|\A(?:---|@@|Index:|diff |```diff)"
    );
    static DOUBT: Pattern =
        pattern!(r"(?i)n't|\b(?:not|no|never|false|unable|cannot|denied|errors?|fail\w*|skipp\w+|would|dry|pending)\b");
    let start = first_characters(output, TELLING_CHARACTERS).0.trim_start();
    let first = if start.starts_with('{') { start } else { start.lines().next().unwrap_or_default() };
    let words = NAMES.replace(first, " ");
    let sentence = words.split(". ").next().unwrap_or_default();
    output.trim().is_empty() || (DONE.matches(sentence) && !DOUBT.matches(sentence))
}

/// The questions that the user did answer, if the note on a refusal is the agent program's account of a form.
pub(super) fn answers_in_account(note: &str) -> Option<Vec<(String, String)>> {
    let (_, form) = note.split_once("Questions asked:").filter(|_| note.starts_with("The user "))?;
    let answered = form.split("\n- \"").filter_map(|entry| entry.split_once("\"\n  Answer: "));
    Some(answered.map(|(question, answer)| (question.to_owned(), answer.trim().to_owned())).collect())
}

/// Each question of a question tool's call, with the user's answer.
pub(super) fn answers(call: &Call<'_>, output: &str) -> Vec<(String, String)> {
    static FRAME: Pattern = pattern!(
        r"(?s)\A(?:User has answered your questions|Your questions have been answered|User (?:answered|selected|wrote))[^:]{0,20}:\s*|\.? You can now continue with .*\z|</?(?:answer|user_message)>"
    );
    let arguments = Json::parse(call.arguments.as_bytes()).unwrap_or(Json::NULL);
    let listed = arguments.get("questions").elements().into_iter().chain([arguments]);
    let questions: Vec<String> =
        listed.filter_map(|it| Some(it.object().any(&["question", "prompt"]).present()?.text().into())).collect();
    let said = match Json::parse(output.as_bytes()).filter(|json| json.is_object()) {
        Some(json) => strings(json.get("answers").present().unwrap_or(json).raw()).join("; "),
        None => FRAME.replace(output, "").trim().to_owned(),
    };
    // Claude Code and OpenCode spell them as "QUESTION"="ANSWER", one after the other.
    let mut places: Vec<(usize, &String)> =
        questions.iter().filter_map(|it| Some((said.find(&format!("\"{it}\"="))?, it))).collect();
    places.sort();
    if places.is_empty() {
        return vec![(questions.join(" "), said)];
    }
    let ends = places.iter().skip(1).map(|(start, _)| *start).chain([said.len()]);
    let answer = |((start, question), end): (&(usize, &String), usize)| {
        let answer = said.get(start + question.len() + "\"\"=".len()..end)?.trim_end_matches([',', '.', ' ']);
        let bare = answer.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        Some(((*question).clone(), bare.unwrap_or(answer).to_owned()))
    };
    places.iter().zip(ends).filter_map(answer).collect()
}

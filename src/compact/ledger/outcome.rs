//! What came of a call. It concludes only what the result proves.

use super::activity::{Activity, failure};
use super::tools::Tool;
use super::wrapping::{within_envelope, without_header};
use crate::history::is_cleared;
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
        if let Some(refusal) = refusal(tool, activity, output, failed) {
            return Self::Refused(refusal);
        }
        let output = &without_header(output);
        let told = within_envelope(output);
        // A search that finds nothing has worked, where an edit that finds nothing has not.
        static NO_MATCH: Pattern =
            pattern!(r"(?i)\A\W*(?:no (?:match|replacement|changes)|found \d+ (?:occurrences|matches))");
        let has_failed = match is_command {
            true => failure(output, failed).is_some(),
            false => failed || is_error(output) || is_error(&told) || (changes_files && NO_MATCH.matches(&told)),
        };
        if has_failed {
            Self::Failed
        } else if is_cleared(output) || (changes_files && !is_success(&told)) {
            Self::Unknown
        } else {
            Self::Succeeded
        }
    }

    /// Whether the call is known not to have been carried out.
    pub fn is_users_refusal(&self) -> bool {
        matches!(self, Self::Refused(Refusal { is_users: true, .. }))
    }
}

/// The refusal that a result reads as. Only the wording of an agent's own prompt can be the user's.
fn refusal(tool: Tool, activity: &Activity, output: &str, failed: bool) -> Option<Refusal> {
    static LEAD: Pattern = pattern!(r"(?i)\A\W*(?:error:\s*|tool_use_error>)?");
    static PROMPT: Pattern = pattern!(
        r"(?ix)\A(?:the\ user\ (?:doesn't\ want\ to\ (?:proceed|take\ this\ action)|denied\ this\ operation|rejected\ permission)
            | user\ rejected\ tool\ use | permission\ for\ this\ tool\ use\ was\ denied
            | operation\ cancelled\]\ reason:\ user | (?:exec\ command|patch)\ rejected\ by\ user)"
    );
    static USER_REFUSED: Pattern = pattern!(
        r"(?ix)\A(?:plan\ rejected
            | (?:the\ )?user\ (?:doesn't\ want\ to|(?:has\ )?(?:denied|rejected|declined|refused|cancell?ed|dismissed)|did\ not\ allow))"
    );
    static BY_USER: Pattern = pattern!(
        r"(?i)\A[^\n]{0,60}(?:rejected|aborted|denied|declined|blocked|cancell?ed) by (?:the )?user(?:[^\w']|\z)"
    );
    static NOTE: Pattern =
        pattern!(r"(?is)(?:the user said:|(?:following|user) feedback:|reason for the rejection:|<feedback>)\s*(.*)");
    static AFTER_NOTE: Pattern =
        pattern!(r"(?s)</?feedback>|\n\nThe plan is stored at:.*|\n\nNote: The user's next message.*");
    let told = within_envelope(output);
    let told = LEAD.replace(&told, "");
    let is_users = if PROMPT.matches(&told) || (tool.asks_user() && USER_REFUSED.matches(&told)) {
        speaks_for_agent(tool, activity) || (failed && tool != Tool::Foreign)
    } else {
        let is_content = !failed && activity.commands.is_empty() && (tool != Tool::Other || !activity.read.is_empty());
        let has_run = failure(output, false).is_some();
        if is_content || has_run || !(USER_REFUSED.matches(&told) || BY_USER.matches(&told)) {
            return None;
        }
        false
    };
    let note = NOTE.all(&told).first().map(|note| AFTER_NOTE.replace(note, "").trim().to_owned());
    Some(Refusal { note: note.unwrap_or_default(), is_users })
}

/// Whether a call's result holds nobody else's text, so that it can only be speaking for the agent.
pub(super) fn speaks_for_agent(tool: Tool, activity: &Activity) -> bool {
    match tool {
        Tool::Foreign | Tool::Skill => false,
        Tool::Other => activity.commands.is_empty() && !activity.changed.is_empty(),
        _ => true,
    }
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
    matches!(output.trim(), "" | "{}") || (DONE.matches(sentence) && !DOUBT.matches(sentence))
}

//! Tells lasting rules from the other things that agents inject.
//!
//! Stored checkpoints of [`Wording::Second`](crate::compact::Wording) are spelled with these patterns. A change to one
//! needs a new wording.

use crate::text::{Pattern, first_characters, pattern};

/// What a text is shows in so many characters at its start.
const TELLING_CHARACTERS: usize = 300;

/// Whether it told of something that happened, or was a nudge for its moment.
pub(super) fn is_passing(text: &str) -> bool {
    static PASSING: Pattern = pattern!(
        r"(?ix) <(?:task-notification|subagent_notification|new-diagnostics)> | \[system\ notification
        | \A\W*(?:system-reminder>)?\s*(?:
            (?:the\ |a\ )?background\ (?:bash|task|job|command|agent|shell)\b[^\n]*\b(?:completed|finished|failed|exited|new\ output|stopped|killed)
            | whenever\ you\ read\ a\ file,\ you\ should\ consider | warning:\ the\ file\ exists
            | the\ (?:todowrite\ tool|task\ tools)\ ha(?:s|ve)n't\ been\ used | your\ todo\ list\ has\ changed
            | this\ is\ a\ reminder\ that\ your\ todo\ list | token\ usage:
            | (?:the\ )?file\ unchanged\ since | the\ user\ (?:opened\ the\ file|selected\ the\ lines))"
    );
    PASSING.matches(first_characters(text, TELLING_CHARACTERS).0)
}

/// Whether it says which mode the agent is in. The next such text ends it, and so does an approved plan.
pub(super) fn sets_mode(text: &str) -> bool {
    static MODE: Pattern = pattern!(
        r"(?ix) plan\ mode\ (?:is\ )?(?:still\ |now\ )?(?:active|on\b|enabled) | \#\ plan\ mode | you\ are\ (?:now\ |currently\ )?in\ plan\ mode
        | (?:exited|re-entering)\ plan\ mode | operational\ mode\ has\ changed | <collaboration_mode>"
    );
    MODE.matches(first_characters(text, TELLING_CHARACTERS).0)
}

/// What the user typed while the assistant was working, if the text is Claude Code's frame for that.
pub(super) fn typed_meanwhile(text: &str) -> Option<&str> {
    static FRAMED: Pattern = pattern!(
        r"(?sx)\A(?:<system-reminder>)?\s*The\ user\ sent\ (?:a\ new\ message\ while\ you\ were\ working|the\ following\ message):\s*(.+?)
        (?:\n\n(?:IMPORTANT:\ After\ completing|This\ is\ how\ Claude\ Code|(?:Please\ a|A)ddress\ th(?:e|is)\ message)[^\n]*)*
        \s*(?:</system-reminder>)?\s*\z"
    );
    // Notifications wait in the same queue.
    FRAMED.all(text).pop().filter(|words| !words.starts_with("<task-notification>"))
}

/// Whether a call, by its label, returns what a page or another program says. No agent adds a rule to that.
pub(super) fn returns_foreign_text(call: &str) -> bool {
    static FOREIGN: Pattern =
        pattern!(r"(?i)^\S*(?:mcp|fetch|web|http|url|browse|download|crawl|scrape)|\b(?:curl|wget)\b");
    FOREIGN.matches(call)
}

pub(super) fn approves_plan(call: &str, result: &str) -> bool {
    static SUBMITS: Pattern = pattern!(r"(?i)^(?:exit_?plan_?mode|plan_exit)\b");
    static APPROVAL: Pattern = pattern!(r"(?i)\A.{0,40}?(?:user (?:has )?approved|plan approved)");
    SUBMITS.matches(call) && APPROVAL.matches(result)
}

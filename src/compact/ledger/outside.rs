//! What may have changed files between the assistant's calls: the user's commands, an editor, work in the background.

use super::shell::{self, Effect};
use crate::history::{Message, Role};
use crate::text::{Pattern, one_line, pattern};

const COMMAND_CHARACTERS: usize = 60;

pub(super) struct OutsideChange {
    pub index: usize,
    /// How the checkpoint names it.
    pub name: String,
    /// `None` if it may be any file.
    pub path: Option<String>,
    pub effect: Effect,
}

/// Those that the message at `index` tells of. They only cast doubt, so it does no harm if a text imitates one.
pub(super) fn changes(index: usize, message: &Message<'_>, has_injected: bool) -> Vec<OutsideChange> {
    static MODIFIED: Pattern = pattern!(r"(?m)(?:^|>)Note: ([^\n]+?) (?:was modified|changed on disk)");
    static FINISHED: Pattern = pattern!(r"(?m)^<(?:task-notification|subagent_notification)>");
    let change = |name: &str, path, effect| OutsideChange { index, name: name.to_owned(), path, effect };
    let mut changes = Vec::new();
    let results = message.outputs().map(|output| &*output.text).filter(|_| has_injected);
    for text in message.texts().filter(|_| message.role != Role::Assistant).chain(results) {
        for path in MODIFIED.all(text) {
            changes.push(change("a notice that it was modified", Some(path.to_owned()), Effect::MayChange));
        }
        if FINISHED.matches(text) {
            changes.push(change("work in the background", None, Effect::MayChange));
        }
        if let Some(command) = users_command(text) {
            let name = format!("the user's `{}`", one_line(command, COMMAND_CHARACTERS));
            let (mut changed, effect) = (Vec::new(), shell::effect(command));
            shell::files(command, "", &mut changed, &mut Vec::new());
            changes.extend((effect != Effect::None).then(|| change(&name, None, effect)));
            changes.extend(changed.into_iter().map(|path| change(&name, Some(path), Effect::MayChange)));
        }
    }
    changes
}

/// The command, if the text is Claude Code's, Codex's or Pi's account of one that the user has run.
pub(super) fn users_command(text: &str) -> Option<&str> {
    static COMMAND: Pattern = pattern!(
        r"(?s)\A(?:<bash-input>|<user_shell_command>\s*<command>|Ran `)\s*(.*?)\s*(?:</bash-input>|</command>|`\n)"
    );
    COMMAND.all(text).pop()
}

//! What a tool call did, judged by its name and arguments.

use super::script;
use super::shell::{self, Printed};
use crate::history::{Call, Json};
use crate::text::{Pattern, pattern};

const MAX_PATH: usize = 400;
/// An exit code is looked for in so many lines at each end of a result.
const EXIT_LINES: usize = 5;
/// Arguments nested deeper than this are not looked at.
const MAX_DEPTH: usize = 4;
const COMMAND_KEYS: [&str; 4] = ["command", "cmd", "commands", "script"];
const DIRECTORY_KEYS: [&str; 5] = ["workdir", "cwd", "dirpath", "directory", "workingdirectory"];
/// Arguments that carry what is written.
const CONTENT_KEYS: [&str; 7] = ["content", "contents", "newstring", "newstr", "newtext", "filetext", "diff"];
const WHOLE_FILE_KEYS: [&str; 3] = ["content", "contents", "filetext"];
const OLD_KEYS: [&str; 4] = ["oldstring", "oldstr", "oldtext", "search"];
const NEW_KEYS: [&str; 4] = ["newstring", "newstr", "newtext", "replace"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub changed: Vec<String>,
    pub read: Vec<String>,
    pub commands: Vec<String>,
}

impl Activity {
    pub fn of(call: &Call<'_>) -> Self {
        static PATCHED: Pattern =
            pattern!(r#"(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |(?m:^)\+\+\+ b/)([^\r\n\t\\"`]+)"#);
        static DRY_RUN: Pattern = pattern!(r#"(?i)"dry_?run"\s*:\s*"?true"#);

        let arguments = arguments(&call.arguments);
        let mut activity = Self::default();
        let value = |keys: &[&str]| -> Vec<&str> {
            arguments.iter().filter(|(key, _)| keys.contains(&key.as_str())).map(|(_, text)| text.as_str()).collect()
        };
        let paths: Vec<String> = arguments.iter().filter(|(k, v)| is_path(k, v)).map(|(_, v)| v.clone()).collect();
        let command = value(&COMMAND_KEYS);
        // An editor tool's `command` is a verb, such as `view`.
        let verb = command.first().filter(|word| !paths.is_empty() && !word.contains(' ') && command.len() == 1);
        let has_content = !value(&CONTENT_KEYS).is_empty();

        if verb.is_none() && !command.is_empty() {
            activity.commands.push(match command[..] {
                [_, "-c" | "-lc", script] => script.to_owned(),
                _ => command.join(if value(&["commands"]).is_empty() { " " } else { "; " }),
            });
        } else if has_content || writes(verb.unwrap_or(&&*call.name)) {
            activity.changed = paths;
        } else {
            activity.read = paths;
        }
        let mut directories: Vec<String> = value(&DIRECTORY_KEYS).into_iter().map(str::to_owned).collect();
        // Codex's `exec` tool takes a script that calls the shell tool.
        for code in value(&["", "code"]).into_iter().filter(|code| !code.starts_with("*** Begin Patch")) {
            activity.commands.extend(script::values(code, &["cmd", "command"]));
            directories.extend(script::values(code, &DIRECTORY_KEYS));
        }
        if directories.len() != activity.commands.len() {
            directories.clear();
        }
        for (_, text) in arguments.iter().filter(|(key, _)| !CONTENT_KEYS.contains(&key.as_str()) || key == "diff") {
            activity.changed.extend(PATCHED.all(text).into_iter().map(|path| path.trim().to_owned()));
        }
        for (nth, command) in activity.commands.iter().enumerate() {
            let directory = directories.get(nth).map_or("", String::as_str);
            shell::files(command, directory, &mut activity.changed, &mut activity.read);
        }
        if DRY_RUN.matches(&call.arguments) {
            activity.changed.clear();
        }
        activity.changed.retain(|path| path.len() <= MAX_PATH && !path.contains('\n'));
        activity.read.retain(|path| path.len() <= MAX_PATH && !path.contains('\n'));
        activity
    }
}

/// What a call shows of the one file that it works on.
pub(super) enum FileAccess {
    ReadAll,
    ReadPart,
    Write(String),
    /// Each old text with its new one.
    Edit(Vec<(String, String)>),
    Patch(String),
    Other,
}

impl FileAccess {
    pub(super) fn of(call: &Call<'_>, activity: &Activity) -> Self {
        static READER: Pattern = pattern!(r#"(?i)read|view|open|cat"#);
        static RANGE: Pattern = pattern!(r#"(?i)"\w*(?:offset|limit|range|line|start|end|page)\w*"\s*:"#);
        static ADDS: Pattern = pattern!(r"(?i)append|prepend|insert");
        static PLACE: Pattern = pattern!(
            r#"(?i)"(?:mode|command)"\s*:\s*"(?:a|append|prepend|insert)"|"append"\s*:\s*true|"(?:(?:insert|start)_?line|line|position|offset)"\s*:"#
        );
        let arguments = arguments(&call.arguments);
        let values = |keys: &[&str]| -> Vec<String> {
            arguments.iter().filter(|(key, _)| keys.contains(&key.as_str())).map(|(_, text)| text.clone()).collect()
        };
        let (old, new) = (values(&OLD_KEYS), values(&NEW_KEYS));
        let is_patch =
            |text: &String| text.contains("\n@@") || text.starts_with("@@") || text.contains("<<<<<<< SEARCH");
        let is_whole = !ADDS.matches(&call.name) && !PLACE.matches(&call.arguments);
        let patch = |text: String| script::patch(&text).or(is_patch(&text).then_some(text));
        match (activity.changed.len(), activity.read.len(), activity.commands.first()) {
            (0, 1, Some(command)) => match shell::printed(command).filter(|_| activity.commands.len() == 1) {
                Some(Printed::All) => Self::ReadAll,
                Some(Printed::Part) => Self::ReadPart,
                None => Self::Other,
            },
            (0, 1, None) if READER.matches(&call.name) || values(&["command"]) == ["view"] => {
                if RANGE.matches(&call.arguments) { Self::ReadPart } else { Self::ReadAll }
            }
            (1, _, None) if !old.is_empty() && old.len() == new.len() => Self::Edit(old.into_iter().zip(new).collect()),
            (1, _, None) => match values(&WHOLE_FILE_KEYS).pop() {
                Some(content) if is_whole => Self::Write(content),
                _ => strings(&call.arguments).into_iter().find_map(patch).map_or(Self::Other, Self::Patch),
            },
            _ => Self::Other,
        }
    }
}

/// Whether a call's label, which begins with its name, is that of a tool that edits files.
pub(super) fn edits_files(label: &str) -> bool {
    static EDITOR: Pattern = pattern!(r"(?i)^\S*(?:write|edit|patch|replace)");
    EDITOR.matches(label)
}

/// The most telling line of a result, if the call failed. The agent may have marked it as `failed`.
pub(super) fn failure(output: &str, failed: bool) -> Option<&str> {
    static EXIT: Pattern =
        pattern!(r#"(?i)(?:\bexit(?:ed)?(?: with)?[ _](?:code|status)"?[:= ]+|<returncode>)-?[1-9]|\AScript failed$"#);
    static CAUSE: Pattern = pattern!(r"(?im)^.*(?:error|failed|fatal|panicked|not found|denied|no such).*$");
    let mut ends = output.lines().take(EXIT_LINES).chain(output.lines().rev().take(EXIT_LINES));
    (failed || ends.any(|line| EXIT.matches(line))).then(|| CAUSE.all(output).first().copied().unwrap_or(output))
}

/// All the text in a call's arguments, unescaped.
pub(super) fn strings(json: &str) -> Vec<String> {
    arguments(json).into_iter().map(|(_, text)| text).collect()
}

/// Every string, with its key in lower case and without separators. Free text has the empty key.
fn arguments(json: &str) -> Vec<(String, String)> {
    fn collect(key: &str, value: Json<'_>, depth: usize, found: &mut Vec<(String, String)>) {
        if value.is_string() {
            found.push((key.to_ascii_lowercase().replace(['_', '-'], ""), value.text().into_owned()));
        } else if depth < MAX_DEPTH {
            value.elements().into_iter().for_each(|element| collect(key, element, depth + 1, found));
            value.object().iter().for_each(|(key, value)| collect(&key, value, depth + 1, found));
        }
    }
    let Some(value) = Json::parse(json.as_bytes()) else { return vec![(String::new(), json.to_owned())] };
    let mut found = Vec::new();
    collect("", value, 0, &mut found);
    found
}

fn writes(name: &str) -> bool {
    static VERB: Pattern = pattern!(
        r"(?i)write|edit|patch|replace|create|delete|remove|move|rename|insert|append|save|update|modify|^put"
    );
    VERB.matches(name)
}

fn is_path(key: &str, value: &str) -> bool {
    static KEY: Pattern = pattern!(r"(?:path|file|filename)s?$");
    static NOT_A_FILE: Pattern =
        pattern!(r"dir|cwd|folder|pattern|glob|query|url|^old|^new(?:s|t)|content|text|profile");
    static LOOKS_LIKE_ONE: Pattern = pattern!(r"^[\w@~.:\\/-]*[\w-]\.[A-Za-z]\w{0,5}$|^[~.]*(?:/[\w.@-]+){2,}$");
    if matches!(value, "" | "." | "..")
        || value.contains("://")
        || NOT_A_FILE.matches(key)
        || COMMAND_KEYS.contains(&key)
    {
        return false;
    }
    let address = value.contains('@') && !value.contains('/');
    KEY.matches(key) || (LOOKS_LIKE_ONE.matches(value) && !address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, arguments: &str) -> Activity {
        Activity::of(&Call { id: "".into(), name: name.into(), arguments: arguments.into() })
    }

    #[test]
    fn the_file_tools_of_real_agents_are_understood() {
        for (name, arguments) in [
            ("Edit", r#"{"file_path":"a/b.rs","old_string":"x.rs","new_string":"y.rs"}"#),
            ("write", r#"{"filePath":"a/b.rs","content":"x"}"#),
            ("replace", r#"{"file_path":"a/b.rs","instruction":"fix"}"#),
            ("str_replace_based_edit_tool", r#"{"command":"create","path":"a/b.rs"}"#),
            ("apply_patch", "*** Begin Patch\n*** Update File: a/b.rs\n@@\n-x\n+y\n*** End Patch"),
            ("apply_patch", r#"{"type":"update_file","path":"a/b.rs","diff":"@@"}"#),
            ("exec", r#"await tools.apply_patch("*** Begin Patch\n*** Add File: a/b.rs\n+x\n*** End Patch")"#),
            ("exec", r#"text(await tools.exec_command({cmd: "echo \"x\" > a/b.rs"}))"#),
            ("exec", r#"await tools.apply_patch("*** Begin Patch\n*** Add File: a/b.rs\n+cmd: 'rm c.rs'\n")"#),
            ("shell", r#"{"command":["bash","-lc","sed -i 's/x/y/' a/b.rs"]}"#),
            ("save_artifact", r#"{"target":"a/b.rs"}"#),
        ] {
            assert_eq!(of(name, arguments).changed, ["a/b.rs"], "{name} {arguments}");
        }
        for (name, arguments) in [
            ("read_file", r#"{"absolute_path":"a/b.rs"}"#),
            ("str_replace_based_edit_tool", r#"{"command":"view","path":"a/b.rs"}"#),
            ("exec_command", r#"{"cmd":"cat b.rs | head","workdir":"a"}"#),
            ("inspect", r#"{"thing":"a/b.rs","owner":"me@example.com","page":"https://example.com/a.html"}"#),
        ] {
            let activity = of(name, arguments);
            assert_eq!((activity.read, activity.changed), (vec!["a/b.rs".to_owned()], vec![]), "{name}");
        }
    }

    #[test]
    fn a_failure_is_told_by_its_exit_code_and_shows_its_cause() {
        assert_eq!(
            failure("compiling\nerror: no field `x`\nCommand exited with code 2", false),
            Some("error: no field `x`")
        );
        assert_eq!(failure("0 errors\nExit code: 0", false), None);
    }
}

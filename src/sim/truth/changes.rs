//! Which files changed, by the tools' own reports.

use std::collections::BTreeSet;

use super::words;

const CHANGE_VERBS: [&str; 9] =
    ["wrote", "written", "edited", "replaced", "updated", "created", "modified", "overwrote", "applied"];
const FAILURE_WORDS: [&str; 5] = ["not", "no", "error", "failed", "cannot"];
/// How git introduces a changed file in a diff, a status and a commit.
const GIT_PREFIXES: [&str; 5] =
    ["+++ b/", "modified:   ", "new file:   ", "create mode 100644 ", "create mode 100755 "];
/// How `apply_patch` begins its list of files, each of which follows a letter and a space.
const PATCH_REPORT: &str = "Updated the following files:";

/// The files that `result` says have changed. `arguments` is what the tool was given.
pub(super) fn reported(arguments: &str, result: &str) -> Vec<String> {
    let by_git =
        result.lines().filter_map(|line| GIT_PREFIXES.iter().find_map(|prefix| line.trim_start().strip_prefix(prefix)));
    let patched = result.split_once(PATCH_REPORT).map_or("", |(_, list)| list);
    let listed = by_git.flat_map(words::files).chain(words::files(patched));
    // A report is the first line, which in a user message comes after a heading or tags.
    let headings = result.lines().take_while(|line| line.ends_with([':', '>'])).count();
    listed
        .chain(result.lines().take(headings + 1).find_map(|line| confirmed(arguments, line)))
        .map(str::to_owned)
        .collect()
}

/// The file in a line such as "Successfully wrote 12 bytes to src/a.rs".
fn confirmed<'a>(arguments: &'a str, line: &'a str) -> Option<&'a str> {
    let lower = line.to_lowercase();
    let said = lower.split_whitespace().map(|word| word.trim_matches(|c: char| c.is_ascii_punctuation()));
    let says = |any: &[&str]| said.clone().any(|word| any.contains(&word));
    if !says(&CHANGE_VERBS) || says(&FAILURE_WORDS) {
        return None;
    }
    // The call has to name the file too, or the first line of a file that was only read could pass for a report.
    let named = words::files(line).find(|path| arguments.contains(path));
    // "Edit applied successfully." leaves the name to the call.
    let argument = || arguments.lines().find(|line| words::files(line).next() == Some(line));
    named.or_else(|| argument().filter(|_| says(&["successfully"])))
}

/// The files changed so far. One file may have been named by several paths.
#[derive(Default)]
pub(in crate::sim) struct ChangedFiles(BTreeSet<String>);

impl ChangedFiles {
    pub fn add(&mut self, paths: &[String]) {
        self.0.extend(paths.iter().map(|path| path.trim_start_matches("./").to_owned()));
    }

    /// For each file, whether `text` names it by its longest path, or by a shorter one that fits no other file.
    pub fn named_in(&self, text: &str) -> Vec<bool> {
        let ends_in = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|folder| folder.ends_with('/'));
        let (short, files): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|path| self.0.iter().any(|other| ends_in(other, path)));
        let aliases: Vec<_> = (short.into_iter())
            .filter(|alias| files.iter().filter(|file| ends_in(file, alias)).count() == 1 && words::holds(text, alias))
            .collect();
        files.iter().map(|file| aliases.iter().any(|alias| ends_in(file, alias)) || words::holds(text, file)).collect()
    }
}

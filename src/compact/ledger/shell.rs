//! The files that a shell command plainly reads or changes. It is a reading of common commands, not a shell.

use crate::text::{Pattern, pattern};

/// What a script may do to files that it does not plainly name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    None,
    /// It runs a program that is not known to leave source files alone.
    MayChange,
    /// It takes changes back, or puts another version of the files in their place.
    Reverts,
}

pub(super) fn effect(script: &str) -> Effect {
    static REVERTS: Pattern = pattern!(
        r"^(?:(?:git|hg|jj|svn)(?: -C \S+| -\S+)* (?:(?:checkout|switch)(?: [^-]| -[^bBc]|$)|restore|stash(?: [^ls]| sa|$)|reset .*--(?:hard|merge|keep)|revert|clean|undo))"
    );
    static HARMLESS: Pattern = pattern!(
        r"(?x)^(?:(?:cd|pwd|ls|cat|head|tail|nl|less|bat|wc|grep|rg|ag|tree|echo|printf|sort|uniq|cut|tr|diff|cmp|stat|file|du|df|which|date|sleep
            |true|test|\[|jq|awk|mkdir|touch|tee|sed|export|for|done|fi|if|else|pytest|tsc|mypy|ps|curl|gh)(?:\ |$)
            | (?:find|fd)\ [^;]*$ | (?:rm|mv|cp)\ (?:-[^rR\ ]+\ )*[^-*][^*]*$
            | git(?:\ -C\ \S+|\ -\S+)*\ (?:status|diff|log|show|add|commit|push|fetch|branch|tag|blame|grep|ls-\w+|rev-\w+|remote|config|cat-file|stash\ (?:list|show)|checkout\ -b|switch\ -c)
            | (?:cargo|go|npm|pnpm|yarn|bun|make|mise|dotnet|mvn|gradle)\ (?:run\ )?(?:test|check|build|vet|doc|list)\b | python3?\ -m\ pytest)"
    );
    static WRITES_ANYWAY: Pattern =
        pattern!(r" -(?:delete|exec|-fix|-write)\b|^gh (?:pr checkout|repo sync)|^sed .*-i.*\*");
    let script = without_documents(script);
    let tokens = tokens(&script);
    let effect = |words: &[&str]| {
        let words: Vec<&str> = words
            .iter()
            .copied()
            .skip_while(|it| it.contains('=') || matches!(*it, "sudo" | "then" | "do" | "$"))
            .collect();
        match words.join(" ") {
            command if REVERTS.matches(&command) => Effect::Reverts,
            command if words.is_empty() || (HARMLESS.matches(&command) && !WRITES_ANYWAY.matches(&command)) => {
                Effect::None
            }
            _ => Effect::MayChange,
        }
    };
    tokens.split(|token| ends_command(token)).map(effect).max().unwrap_or(Effect::None)
}

/// Its words and operators, without comments.
fn tokens(script: &str) -> Vec<&str> {
    static TOKEN: Pattern =
        pattern!(r#"#[^\n]*|((?:"(?:\\.|[^"\\])*"|'[^']*'|[^\s;|&<>()"'])+|>&\d|>>?|<<?<?|[;|&()\n])"#);
    TOKEN.all(script)
}

fn ends_command(token: &str) -> bool {
    matches!(token, ";" | "|" | "&" | "(" | ")" | "\n")
}

/// How much of one file a script prints, and nothing else.
pub(super) enum Printed {
    All,
    Part,
}

/// `None` unless the script is one plain reader of one file. Its output may be cut down to some of its lines.
pub(super) fn printed(script: &str) -> Option<Printed> {
    static SLICE: Pattern =
        pattern!(r#"\b(?:(?:head|tail)(?: -n ?\+?\d+| -\d+)?|sed -n ['"]?\d+(?:,[\d$]+)?p['"]?)( |$)"#);
    static READER: Pattern = pattern!(
        r#"^(?:cd [^\s|;&<>$`]+ && )?(?:cat(?: -n)?|nl(?: -ba)?|head) (?:[^\s|;&<>$`*?"']+|"[^"$`]+"|'[^']+')(?: 2>\S+)?(?: ?\| ?head)*$"#
    );
    let script = script.trim();
    READER
        .matches(&SLICE.replace(script, "head$1"))
        .then(|| if SLICE.matches(script) { Printed::Part } else { Printed::All })
}

pub(super) fn changes_directory(script: &str) -> bool {
    static CD: Pattern = pattern!(r"(?m)(?:^|[;&|(])\s*(?:cd|pushd) ");
    CD.matches(script)
}

/// The script starts in `directory`, which is empty if that is not known.
pub(super) fn files(script: &str, directory: &str, changed: &mut Vec<String>, read: &mut Vec<String>) {
    let script = without_documents(script);
    let (mut directory, mut outer) = (directory.to_owned(), Vec::new());
    for command in tokens(&script).chunk_by(|_, next| !ends_command(next)) {
        match command.first() {
            Some(&"(") => outer.push(directory.clone()),
            Some(&")") => directory = outer.pop().unwrap_or(directory),
            _ => {}
        }
        let file = |word: &str| named_file(word).map(|path| resolved(&directory, path));
        let mut words = Vec::new();
        let mut tokens = command.iter().copied().filter(|token| !ends_command(token));
        while let Some(token) = tokens.next() {
            match token {
                ">" | ">>" => changed.extend(tokens.next().and_then(file)),
                "<" => read.extend(tokens.next().and_then(file)),
                "<<" | "<<<" => drop(tokens.next()),
                _ if words.is_empty() && (token.contains('=') || matches!(token, "sudo" | "git" | "then" | "do")) => {}
                _ => words.push(token),
            }
        }
        let Some((program, arguments)) = words.split_first() else { continue };
        let in_place = arguments.iter().any(|flag| ["-i", "-pi", "--in-place"].iter().any(|f| flag.starts_with(f)));
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-') && !matches!(**word, "''" | "\"\""));
        match *program {
            _ if arguments.contains(&"--dry-run") => {}
            "cd" => {
                let target =
                    operands.next().map(|word| word.trim_matches(['"', '\''])).filter(|it| !it.contains(['$', '`']));
                directory = target.map(|target| resolved(&directory, target)).unwrap_or_default();
            }
            "rm" | "mv" | "touch" | "tee" => changed.extend(operands.filter_map(|word| file(word))),
            "cp" => changed.extend(operands.rfind(|word| file(word).is_some()).and_then(|word| file(word))),
            "sed" | "perl" => {
                let files = operands.skip(1).filter(|word| !is_substitution(word)).filter_map(|word| file(word));
                if in_place { changed.extend(files) } else { read.extend(files) }
            }
            "cat" | "head" | "tail" | "nl" | "less" | "bat" => read.extend(operands.filter_map(|word| file(word))),
            _ => {}
        }
    }
}

/// The script without the bodies of its here-documents.
fn without_documents(script: &str) -> String {
    static OPENS: Pattern = pattern!(r#"<<-?\s*["']?([A-Za-z_]\w*)"#);
    let mut closing: Option<&str> = None;
    let outside = script.lines().filter(|line| match closing {
        Some(word) => {
            closing = closing.filter(|_| line.trim() != word);
            false
        }
        None => {
            closing = OPENS.all(line).pop();
            true
        }
    });
    outside.collect::<Vec<_>>().join("\n").replace("\\\n", " ")
}

fn named_file(word: &str) -> Option<&str> {
    let path = word.trim_matches(['"', '\'']);
    let named = path.contains(char::is_alphabetic) && !path.starts_with("/dev/") && !path.contains(['$', '`', '{']);
    named.then_some(path)
}

fn resolved(directory: &str, path: &str) -> String {
    if directory.is_empty() || path.starts_with(['/', '~']) || path.contains(':') {
        return path.to_owned();
    }
    let mut names = Vec::new();
    for name in directory.trim_end_matches('/').split('/').chain(path.split('/')) {
        match name {
            "." => {}
            ".." if !matches!(names.last(), None | Some(&("" | ".."))) => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names.join("/")
}

fn is_substitution(word: &str) -> bool {
    static SUBSTITUTION: Pattern = pattern!(r"^s[/|#,]|^/.*/[dp]$");
    SUBSTITUTION.matches(word.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    fn files(script: &str) -> (String, String) {
        let (mut changed, mut read) = (Vec::new(), Vec::new());
        super::files(script, "", &mut changed, &mut read);
        (changed.join(" "), read.join(" "))
    }

    #[test]
    fn only_commands_that_are_known_to_be_harmless_leave_the_files_beyond_doubt() {
        use super::{Effect, effect};
        for script in ["git checkout -- a.c", "cd x && git stash", "git -C x reset -q --hard HEAD~1", "git restore ."] {
            assert_eq!(effect(script), Effect::Reverts, "{script}");
        }
        for script in
            ["cargo fmt", "./fix.sh", "git pull", "find . -name '*.c' -delete", "rm -rf src", "npm run lint --fix"]
        {
            assert_eq!(effect(script), Effect::MayChange, "{script}");
        }
        for script in
            ["git checkout -b new", "git stash list", "CI=1 go test ./... 2>&1 | tail", "grep -r 'git stash' ."]
        {
            assert_eq!(effect(script), Effect::None, "{script}");
        }
    }

    #[test]
    fn redirections_and_file_commands_are_changes() {
        let script =
            "cd x && make 2>/dev/null >&2; git mv a.c b.c; cp -r c.c d.c\nsed -i '' -e 's/a/b/' -e 's|c|d|' e.c";
        assert_eq!(files(script).0, "x/a.c x/b.c x/d.c x/e.c");
    }

    #[test]
    fn a_comment_changes_no_file() {
        assert_eq!(files("# it's ./a -> ../a\ntouch b#1.c # then > c.c").0, "b#1.c");
    }

    #[test]
    fn a_path_is_taken_from_the_directory_in_which_its_command_runs() {
        let script = "cd /r/a; (cd ../b && touch ./c.c); touch d.c /e.c; cd \"$X\"; touch f.c";
        assert_eq!(files(script).0, "/r/b/c.c /r/a/d.c /e.c f.c");
    }

    #[test]
    fn quoted_text_and_here_documents_are_not_commands() {
        let script = "echo 'a > b.txt' && cat > 'my notes.md' <<'EOF'\nrm secret.txt\nEOF\nsed -n 1,9p c.rs";
        assert_eq!(files(script), ("my notes.md".into(), "c.rs".into()));
    }
}

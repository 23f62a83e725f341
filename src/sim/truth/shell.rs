//! The files that a shell command writes without reporting it.

use super::words;

/// The targets of `>`, `>>`, `tee` and `sed -i`, and of `cp` and `mv` where that is a file.
pub(super) fn written(script: &str) -> Vec<String> {
    let mut targets = Vec::new();
    for command in commands(script) {
        let is_redirection = |word: &String| word == ">";
        let redirected = command.windows(2).filter(|pair| is_redirection(&pair[0])).map(|pair| &pair[1]);
        let own = command.split(is_redirection).next().unwrap_or_default();
        let writes_last = match own.first().map(String::as_str) {
            Some("sed") => own.iter().any(|word| word.starts_with("-i")),
            Some("tee" | "cp" | "mv") => true,
            _ => false,
        };
        targets.extend(redirected.chain(own.last().filter(|_| writes_last)).cloned());
    }
    // This also drops globs, variables and `/dev/null`.
    targets.retain(|target| words::files(target).next() == Some(target));
    targets
}

/// Each simple command as its words, without quotes, comments and here-documents. `<` and `>` are words of their own.
fn commands(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut command, mut word) = (Vec::new(), Vec::<String>::new(), String::new());
    let (mut quote, mut document_end) = (None, None::<String>);
    for line in script.lines() {
        if let Some(end) = &document_end {
            document_end = document_end.clone().filter(|_| line.trim() != end);
            continue;
        }
        let mut chars = line.chars().chain(['\n']);
        while let Some(c) = chars.next() {
            match (quote, c) {
                (None | Some('"'), '\\') => word.extend(chars.next().filter(|next| *next != '\n')),
                (Some(open), _) if c == open => quote = None,
                (None, '\'' | '"') => quote = Some(c),
                (None, '#') if word.is_empty() => {
                    commands.push(std::mem::take(&mut command));
                    break;
                }
                (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>') => {
                    if !word.is_empty() {
                        if matches!(&command[..], [.., before, last, arrow] if before != "<" && last == "<" && arrow == "<")
                        {
                            document_end = Some(word.trim_start_matches('-').to_owned());
                        }
                        command.push(std::mem::take(&mut word));
                    }
                    match c {
                        ' ' | '\t' => {}
                        '<' | '>' => command.push(c.into()),
                        _ => commands.push(std::mem::take(&mut command)),
                    }
                }
                _ => word.push(c),
            }
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::written;

    #[test]
    fn only_what_the_shell_itself_writes_is_a_target() {
        let script = "# don't > no.py\ncat <<'EOF' > a.py\nif x > y.z: print('\nEOF\n\
                      sed -i 's/a > b.c/;/' src/b.py && echo \"> no.py\" >> c.txt 2>/dev/null\nsed -n 1p no.py | tee d.log";
        assert_eq!(written(script), ["a.py", "src/b.py", "c.txt", "d.log"]);
    }
}

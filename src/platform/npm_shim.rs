//! Reads the `.cmd` file through which npm starts a package's command on Windows.

#[derive(Debug, PartialEq, Eq)]
pub(super) struct NpmShim<'a> {
    /// `None` if the target is a program of its own.
    pub node_options: Option<Vec<&'a str>>,
    /// From the shim's folder.
    pub target: &'a str,
}

impl<'a> NpmShim<'a> {
    /// `None` for any other batch file, and for a shim that sets variables or has another interpreter.
    pub fn read(text: &'a str) -> Option<Self> {
        let last =
            text.trim_end().lines().next_back().filter(|_| text.contains(":find_dp0") && !text.contains("@SET "))?;
        let (before, target) = last.strip_suffix("%*")?.trim_end().strip_suffix('"')?.rsplit_once("\"%dp0%\\")?;
        let node_options = match before.split_once("\"%_prog%\"") {
            Some((_, options)) if text.contains("\"_prog=node\"") => Some(options.split_whitespace().collect()),
            None if before.is_empty() && target.ends_with(".exe") => None,
            _ => return None,
        };
        Some(Self { node_options, target })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shim_names_its_script_or_program_and_any_other_batch_file_is_left_to_the_shell() {
        let shim =
            |interpreter: &str, last: &str| format!(":find_dp0\r\n  SET \"_prog={interpreter}\"\r\n{last} %*\r\n");
        let script = r#"endLocal & "%_prog%" --no-warnings "%dp0%\node_modules\a b\cli.js""#;
        let expected = NpmShim { node_options: Some(vec!["--no-warnings"]), target: r"node_modules\a b\cli.js" };
        assert_eq!(NpmShim::read(&shim("node", script)), Some(expected));
        let program = NpmShim { node_options: None, target: r"node_modules\a\a.exe" };
        assert_eq!(NpmShim::read(&shim("", r#""%dp0%\node_modules\a\a.exe"  "#)), Some(program));
        assert_eq!(NpmShim::read(&shim("sh", script)), None);
        assert_eq!(NpmShim::read(&format!("@SET A=1\r\n{}", shim("node", script))), None);
        assert_eq!(NpmShim::read("@python \"%~dp0\\agent.py\" %*"), None);
    }
}

//! Walks TOML tables and collects problems. A key is known because it is asked for, so there is no list to maintain.

use std::cell::RefCell;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problems::{Problem, Problems, suggest};

/// Parses `text` and hands its root to `build`, whose result counts only if nothing was reported.
pub(super) fn read<T>(text: &str, build: impl FnOnce(&mut Table<'_>) -> T) -> Result<T, Problems> {
    let document = Document { text, ..Document::default() };
    let (root, errors) = DeTable::parse_recoverable(text);
    // What follows a syntax error is guesswork, so the keys are not judged.
    if !errors.is_empty() {
        let mut problems: Vec<_> = errors.iter().map(|error| document.syntax_problem(error)).collect();
        problems.dedup_by_key(|problem| problem.line);
        return Err(Problems::new(problems));
    }
    let value = Table::visit(&document, root.get_ref(), String::new(), 0, build);
    document.finish().map(|()| value)
}

/// One table of the file.
pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    path: String,
    offset: usize,
    known: Vec<&'a str>,
}

impl<'a> Table<'a> {
    /// The value of `key`, if it is there and `parse` accepts it.
    pub(super) fn get<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&DeValue<'_>) -> Result<T, Problem>,
    ) -> Option<T> {
        let value = self.ask(key)?;
        parse(value.get_ref()).map_err(|mistake| self.report(key, mistake)).ok()
    }

    /// Like [`get`](Self::get), for a key that must be there.
    pub(super) fn require<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&DeValue<'_>) -> Result<T, Problem>,
    ) -> Option<T> {
        if !self.has(key) {
            self.report(key, Problem::new("missing", format!("add `{key} = ...`")));
        }
        self.get(key, parse)
    }

    /// Reads the table `[key]`.
    pub(super) fn table<T>(&mut self, key: &'static str, build: impl FnOnce(&mut Table<'_>) -> T) -> Option<T> {
        let value = self.ask(key)?;
        self.descend(self.path_of(key), value, build)
    }

    /// Reads each table of the array `[[key]]`. The result is `None` if any of them is.
    pub(super) fn array<T>(
        &mut self,
        key: &'static str,
        mut build: impl FnMut(&mut Table<'_>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let Some(items) = self.ask(key)?.get_ref().as_array() else {
            self.report(key, Problem::new("expected a list of tables", format!("write `[[{}]]`", self.path_of(key))));
            return None;
        };
        let built: Vec<_> = items.iter().map(|item| self.descend(self.path_of(key), item, &mut build)?).collect();
        built.into_iter().collect()
    }

    /// Reads each table `[key.NAME]`, where the names are the user's.
    pub(super) fn named_tables(&mut self, key: &'static str, mut build: impl FnMut(&str, &mut Table<'_>)) {
        self.table(key, |parent| {
            for (name, value) in parent.entries {
                let name: &str = name.get_ref();
                parent.known.push(name);
                parent.descend(parent.path_of(name), value, |table| build(name, table));
            }
        });
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// If this table holds nothing but tables, takes them as the rest of a name that was split at its dots.
    pub(super) fn take_dotted_rest(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        let mut entries = self.entries;
        while entries.values().all(|value| value.get_ref().is_table())
            && let Some((key, value)) = entries.iter().next()
        {
            parts.push(key.get_ref().as_ref());
            entries = value.get_ref().as_table()?;
        }
        if parts.is_empty() {
            return None;
        }
        self.known.extend(self.entries.keys().map(|key| key.get_ref().as_ref()));
        Some(parts.join("."))
    }

    /// Reports a mistake at `key`, or at the table's heading if the key is not there.
    pub(super) fn report(&self, key: &str, mistake: Problem) {
        let offset = self.entries.get(key).map_or(self.offset, |value| value.span().start);
        self.document.report(offset, &self.path_of(key), mistake);
    }

    /// Reports `key` if it stands without `owner`, for which the hint suggests this value.
    pub(super) fn needs(&self, key: &str, owner: &str, value: &str) {
        if self.has(key) && !self.has(owner) {
            let hint = format!("add {owner} = \"{value}\", or remove it");
            self.report(key, Problem::new(format!("has no effect without `{owner}`"), hint));
        }
    }

    /// Reports a mistake at one item of the array `key`.
    pub(super) fn report_item(&self, key: &str, index: usize, mistake: Problem) {
        match self.entries.get(key).and_then(|array| array.get_ref().get(index)) {
            Some(item) => self.document.report(item.span().start, &self.path_of(key), mistake),
            None => self.report(key, mistake),
        }
    }

    /// Reports a mistake at the table's heading.
    pub(super) fn report_heading(&self, mistake: Problem) {
        self.document.report(self.offset, &self.path, mistake);
    }

    fn visit<T>(
        document: &'a Document<'a>,
        entries: &'a DeTable<'a>,
        path: String,
        offset: usize,
        build: impl FnOnce(&mut Table<'_>) -> T,
    ) -> T {
        let mut table = Table { document, entries, path, offset, known: Vec::new() };
        let value = build(&mut table);
        for key in entries.keys().filter(|key| !table.known.contains(&key.get_ref().as_ref())) {
            document.strays.borrow_mut().push(Stray {
                key: key.get_ref().to_string(),
                path: table.path_of(key.get_ref()),
                offset: key.span().start,
                hint: suggest(key.get_ref(), &table.known),
            });
        }
        value
    }

    fn descend<T>(
        &self,
        path: String,
        value: &'a Spanned<DeValue<'a>>,
        build: impl FnOnce(&mut Table<'_>) -> T,
    ) -> Option<T> {
        let offset = value.span().start;
        let Some(entries) = value.get_ref().as_table() else {
            let message = format!("expected a table, found {}", value.get_ref().type_str());
            let hint = format!("write `[{path}]`, with its keys below");
            self.document.report(offset, &path, Problem::new(message, hint));
            return None;
        };
        Some(Self::visit(self.document, entries, path, offset, build))
    }

    fn ask(&mut self, key: &'static str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.known.push(key);
        self.document.homes.borrow_mut().push((key, self.path.clone()));
        self.entries.get(key)
    }

    /// Reads the table `[key]`, or an empty one in its absence, so that `build` supplies the defaults.
    pub(super) fn section<T>(&mut self, key: &'static str, build: impl Fn(&mut Table<'_>) -> T) -> T {
        self.table(key, &build)
            .unwrap_or_else(|| Table::visit(self.document, &DeTable::new(), self.path_of(key), self.offset, &build))
    }

    fn path_of(&self, key: &str) -> String {
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let key = match key {
            _ if key.contains("://") => "URL".to_owned(),
            _ if is_bare => key.to_owned(),
            _ => format!("{key:?}"),
        };
        if self.path.is_empty() { key } else { format!("{}.{key}", self.path) }
    }
}

#[derive(Default)]
struct Document<'a> {
    text: &'a str,
    problems: RefCell<Vec<Problem>>,
    /// Every key that was asked for, with the path of the table that asked.
    homes: RefCell<Vec<(&'static str, String)>>,
    strays: RefCell<Vec<Stray>>,
}

/// A key that its table did not ask for. Another table may yet do so, which makes for a better hint.
struct Stray {
    key: String,
    path: String,
    offset: usize,
    hint: String,
}

impl Document<'_> {
    fn report(&self, offset: usize, path: &str, mistake: Problem) {
        let message = format!("{path}: {}", mistake.message);
        self.problems.borrow_mut().push(Problem { line: Some(self.line(offset)), message, ..mistake });
    }

    fn finish(&self) -> Result<(), Problems> {
        for stray in self.strays.take() {
            let hint = match self.homes.borrow().iter().find(|(key, _)| *key == stray.key) {
                Some((_, home)) if home.is_empty() => "it belongs at the top of the file, before any table".to_owned(),
                Some((_, home)) if !stray.hint.ends_with('?') => format!("it belongs under [{home}]"),
                _ => stray.hint,
            };
            self.report(stray.offset, &stray.path, Problem::new("unknown key", hint));
        }
        let problems = self.problems.take();
        if problems.is_empty() { Ok(()) } else { Err(Problems::new(problems)) }
    }

    fn syntax_problem(&self, error: &toml::de::Error) -> Problem {
        let line = error.span().map(|span| self.line(span.start));
        let source = line.and_then(|line| self.text.lines().nth(line - 1)).unwrap_or_default().trim_start();
        let hint = match source {
            _ if error.message().contains("duplicate") => "give each key and table once",
            _ if source.starts_with("[models") => "quote the name, as in [models.\"openai/gpt-4.1\"]",
            _ if source.contains(['“', '”', '‘', '’']) => "use straight quotes",
            _ if source.contains('\\') => "put text with backslashes in single quotes",
            _ => "write `key = value`, with text in quotes and numbers like 16384 or 16_384",
        };
        Problem { line, ..Problem::new(error.message(), hint) }
    }

    fn line(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }
}

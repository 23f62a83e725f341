//! The built-in windows, by model family.
//!
//! The figures are facts gathered by [models.dev](https://models.dev) (MIT, © 2025 models.dev), LiteLLM (MIT) and
//! pi-ai (MIT). Where they disagree, the table takes the smaller input limit.
//!
//! Names are compared word by word, so case, punctuation, vendor prefixes and trailing dates or tags do not matter.

mod rules;

use std::sync::LazyLock;

use serde::Serialize;

use super::{Source, Window};

/// The window of `model` as `host` serves it, or `None` for a name of no known family.
pub fn lookup(host: &str, model: &str) -> Option<Window> {
    rule(host, model).map(Rule::window)
}

/// The rule that [`lookup`] applies.
pub fn rule(host: &str, model: &str) -> Option<&'static Rule> {
    let host = host.split(':').next().unwrap_or(host).to_ascii_lowercase();
    let name = model.rsplit('/').next().filter(|name| name.len() <= MAX_NAME_BYTES)?.to_ascii_lowercase();
    let words = words(&name);
    let mut words = words.as_slice();
    loop {
        let found = PATTERNS.iter().find(|(pattern, rule)| starts_with(words, pattern) && rule.applies_at(&host));
        match (found, words) {
            (Some((_, rule)), _) => return Some(rule),
            (None, [first, rest @ ..]) if rules::PREFIXES.contains(first) => words = rest,
            (None, _) => return None,
        }
    }
}

/// Every rule, in the order in which they are tried.
pub fn rules() -> &'static [Rule] {
    rules::RULES
}

pub(super) fn has_host_rule(host: &str, model: &str) -> bool {
    rule(host, model).is_some_and(|rule| !rule.hosts.is_empty())
}

/// The window of a family of models.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rule {
    /// The domains, with their subdomains, at which the rule holds. Empty for everywhere.
    pub hosts: &'static [&'static str],
    /// The beginnings of the names that it covers, separated by spaces. `*` stands for any words.
    pub names: &'static str,
    /// The context window.
    pub tokens: u64,
    /// A separate limit on the input.
    pub input_cap: Option<u64>,
}

impl Rule {
    /// The window that this rule gives.
    pub fn window(&self) -> Window {
        Window { tokens: self.tokens, input_cap: self.input_cap, source: Source::Table }
    }

    fn applies_at(&self, host: &str) -> bool {
        let within = |domain: &&str| host.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
        self.hosts.is_empty() || self.hosts.iter().any(within)
    }
}

/// Splits at punctuation and before a number, so `llama3.1:8b` and `llama-3-1-8b` give the same words.
fn words(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in name.split(|c: char| !c.is_ascii_alphanumeric() && c != '*') {
        while !rest.is_empty() {
            let boundary =
                rest.as_bytes().windows(2).position(|pair| pair[0].is_ascii_alphabetic() && pair[1].is_ascii_digit());
            let (word, tail) = rest.split_at(boundary.map_or(rest.len(), |at| at + 1));
            // Some hosts spell a version's dot as `p`: `glm-5p1`.
            let version = word.strip_suffix('p').filter(|stem| stem.ends_with(|c: char| c.is_ascii_digit()));
            words.push(version.unwrap_or(word));
            rest = tail;
        }
    }
    words
}

fn starts_with(words: &[&str], pattern: &[&str]) -> bool {
    match pattern {
        [] => true,
        ["*", rest @ ..] => (0..words.len()).any(|skip| starts_with(&words[skip..], rest)),
        [first, rest @ ..] => words.first() == Some(first) && starts_with(&words[1..], rest),
    }
}

static PATTERNS: LazyLock<Vec<(Vec<&str>, &Rule)>> = LazyLock::new(|| {
    rules().iter().flat_map(|rule| rule.names.split_whitespace().map(move |name| (words(name), rule))).collect()
});

const MAX_NAME_BYTES: usize = 256;

//! The built-in windows and prices, by model family.
//!
//! The figures are facts gathered by [models.dev](https://models.dev) (MIT, © 2025 models.dev), LiteLLM (MIT) and
//! pi-ai (MIT). Where they disagree, the table takes the smaller input limit.
//!
//! Names are compared word by word, so case, punctuation, vendor prefixes and trailing dates or tags do not matter.

mod prices;
mod rules;

use std::sync::LazyLock;

use serde::Serialize;

use super::{Price, PriceStep, Source, Window};

/// The window of `model` as `host` serves it, or `None` for a name of no known family.
pub fn lookup(host: &str, model: &str) -> Option<Window> {
    rule(host, model).map(Rule::window)
}

/// The rule that [`lookup`] applies.
pub fn rule(host: &str, model: &str) -> Option<&'static Rule> {
    find(model, |words| {
        let mut matching = PATTERNS.iter().filter(|(pattern, _)| starts_with(words, pattern));
        matching.find(|(_, rule)| is_among(host, rule.hosts)).map(|(_, rule)| *rule)
    })
}

/// The maker's list price of `model`, with the step that it has at `host`.
pub(crate) fn price(host: &str, model: &str) -> Option<Price> {
    static NAMES: LazyLock<Vec<(Vec<&str>, &[f64; 3])>> =
        LazyLock::new(|| patterns(prices::PRICES, |it| (it.1, &it.0)));
    let is_date = |word: &str| word.len() >= YEAR_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit());
    let is_only_tagged = |rest: &[&str]| rest.first().is_none_or(|word| is_date(word) || prices::TAGS.contains(word));
    let listed = find(model, |words| {
        NAMES.iter().find(|(name, _)| words.strip_prefix(name.as_slice()).is_some_and(is_only_tagged))
    });
    let [new, cached, output] = *listed?.1;
    Some(Price { new, cached, output, step: price_step(host, model) })
}

pub(crate) fn price_step(host: &str, model: &str) -> Option<PriceStep> {
    type Stepped = (Option<PriceStep>, &'static [&'static str]);
    static NAMES: LazyLock<Vec<(Vec<&str>, Stepped)>> =
        LazyLock::new(|| patterns(prices::STEPS, |it| (it.2, (it.0, it.1))));
    let found = find(model, |words| NAMES.iter().find(|(name, it)| starts_with(words, name) && is_among(host, it.1)));
    found?.1.0
}

/// What `look_up` finds for the words of a model's name, without as many of its vendors' prefixes as that takes.
fn find<T>(model: &str, look_up: impl Fn(&[&str]) -> Option<T>) -> Option<T> {
    let name = model.rsplit('/').next().filter(|name| name.len() <= MAX_NAME_BYTES)?.to_ascii_lowercase();
    let words = words(&name);
    let prefixes = words.iter().take_while(|word| rules::PREFIXES.contains(word)).count();
    (0..=prefixes).find_map(|skipped| look_up(words.get(skipped..)?))
}

/// Whether `host` lies within one of `domains`. Every host lies within none.
fn is_among(host: &str, domains: &[&str]) -> bool {
    let host = host.split(':').next().unwrap_or(host).to_ascii_lowercase();
    let within = |domain: &&str| host.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    domains.is_empty() || domains.iter().any(within)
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

/// The words of each name in `rows`, with what the row says of it.
fn patterns<R, T: Copy>(rows: &'static [R], read: fn(&'static R) -> (&'static str, T)) -> Vec<(Vec<&'static str>, T)> {
    let each = |(names, value): (&'static str, T)| names.split_whitespace().map(move |name| (words(name), value));
    rows.iter().map(read).flat_map(each).collect()
}

static PATTERNS: LazyLock<Vec<(Vec<&str>, &Rule)>> = LazyLock::new(|| patterns(rules(), |rule| (rule.names, rule)));

const MAX_NAME_BYTES: usize = 256;
const YEAR_DIGITS: usize = 4;

#[cfg(test)]
mod tests {
    #[test]
    fn above_its_step_geminis_output_costs_half_as_much_again() {
        let price = super::price("generativelanguage.googleapis.com", "gemini-2.5-pro").unwrap();
        let output = |input: u64| price.of(input, 0, 1_000_000) - price.of(input, 0, 0);
        assert_eq!([output(100_000).round(), output(300_000).round()], [10.0, 15.0]);
    }
}

//! Reads the token counts in an error by the words around each number, whatever the sentence.

use regex::Captures;

use super::pattern::error_pattern;
use crate::text::Pattern;

/// The token counts that an error states.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Numbers {
    pub limit: Option<u64>,
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub input_is_lower_bound: bool,
}

impl Numbers {
    /// Reads normalized text.
    pub(super) fn read(text: &str) -> Self {
        let mentions = mentions(text);
        let all = |role| mentions.iter().filter(move |mention| mention.role == role).map(|mention| mention.value);
        let first = |role| all(role).next();

        let stated = FORMULAS.iter().find_map(|formula| formula.regex()?.captures(text));
        let stated = stated.map(|groups| Self::from_groups(&groups)).unwrap_or_default();
        let parts = all(Role::InputPart).reduce(u64::saturating_add);
        let output = stated.output.or(first(Role::Output));
        let rest_of_total = first(Role::Total).and_then(|total| total.checked_sub(output.unwrap_or(0)));
        let input = stated.input.or(parts).or(first(Role::Input)).or(rest_of_total).filter(|&input| input > 0);
        let limit = stated.limit.or(first(Role::Limit));

        // The request was refused, so an unlabelled count above the limit is the input, and one below the input is
        // the limit.
        let input = input.or_else(|| all(Role::Unlabelled).find(|&value| limit.is_some_and(|limit| value > limit)));
        let limit = limit.or_else(|| all(Role::Unlabelled).find(|&value| input.is_some_and(|input| value < input)));
        let input_is_lower_bound = mentions
            .iter()
            .any(|mention| mention.at_least && (Some(mention.value) == input || mention.role == Role::Total));
        Self { limit, input, output, input_is_lower_bound }
    }

    /// Reads the groups named `limit`, `input` and `output`.
    pub(super) fn from_groups(groups: &Captures<'_>) -> Self {
        let count = |name| count(&groups.name(name)?.as_str().replace([',', '.', '_', ' '], ""));
        Self { limit: count("limit"), input: count("input"), output: count("output"), input_is_lower_bound: false }
    }

    /// These counts, with the missing ones from `other`. Zero is never a limit or an input.
    pub(super) fn or(self, other: Self) -> Self {
        let either = |own: Option<u64>, other| [own, other].into_iter().flatten().find(|&count| count > 0);
        let input = either(self.input, other.input);
        Self {
            limit: either(self.limit, other.limit),
            input,
            output: self.output.or(other.output),
            input_is_lower_bound: [self, other].iter().any(|n| n.input_is_lower_bound && n.input == input)
                && input.is_some(),
        }
    }

    /// Whether the input alone fits, so that the requested output is to blame.
    pub(super) fn blame_output(&self) -> bool {
        match (self.limit, self.input, self.output) {
            (Some(limit), Some(input), Some(output)) => input < limit && input.saturating_add(output) >= limit,
            (Some(limit), None, Some(output)) => output >= limit,
            _ => false,
        }
    }
}

struct Mention {
    value: u64,
    role: Role,
    at_least: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Limit,
    Input,
    /// One of several counts that add up to the input, such as messages and functions.
    InputPart,
    Output,
    /// Input and output together.
    Total,
    /// A count of tokens, but of what is not said.
    Unlabelled,
    /// Perhaps no count of tokens at all.
    Unknown,
}

fn mentions(text: &str) -> Vec<Mention> {
    let Some(word) = WORD_WITH_DIGITS.regex() else { return Vec::new() };
    let mut mentions = Vec::new();
    for line in text.lines() {
        let counts: Vec<_> = word.find_iter(line).filter_map(|word| Some((word, count(word.as_str())?))).collect();
        // A line that follows one with counts is a gateway's repetition of it.
        let parts_are_known = mentions.iter().any(|mention: &Mention| mention.role == Role::InputPart);
        for (index, &(word, value)) in counts.iter().enumerate() {
            let next = counts.get(index + 1).map(|(next, _)| next.start());
            let before = &line[index.checked_sub(1).map_or(0, |previous| counts[previous].0.end())..word.start()];
            let before = before.rsplit(". ").next().unwrap_or(before);
            let after = &line[word.end()..next.unwrap_or(line.len())];
            // Providers append error codes in brackets, so a bracketed number counts only in talk of tokens.
            let is_code = before.ends_with('(') && after == ")" && counts.len() == 1 && !line.contains("token");
            let is_status = word.start() == 0 && (400..600).contains(&value);
            if is_code || is_status || NO_COUNT_BEFORE.matches(before) || NO_COUNT_AFTER.matches(after) {
                continue;
            }
            let role = role(before, after, next.is_none());
            if role == Role::InputPart && parts_are_known {
                continue;
            }
            // In "context length 9000 exceeds maximum 8192" the first number is the input, whatever it is called.
            if let Some(previous) = mentions.last_mut()
                && matches!(previous.role, Role::Limit | Role::Unlabelled | Role::Unknown)
                && (index > 0 && role == Role::Limit && previous.value > value && COMPARISON.matches(before))
            {
                previous.role = Role::Input;
            }
            mentions.push(Mention { value, role, at_least: AT_LEAST.matches(before) });
        }
    }
    mentions
}

/// The value of a plain number or of `128k`, and `None` for a version, an id or a model's name.
fn count(word: &str) -> Option<u64> {
    let word = word.trim_end_matches("-token").trim_end_matches("tokens");
    match word.strip_suffix('k') {
        Some(thousands) => thousands.parse::<u64>().ok()?.checked_mul(1000),
        None => word.parse().ok(),
    }
}

fn role(before: &str, after: &str, is_last: bool) -> Role {
    let label = LABELS.regex().and_then(|labels| labels.captures_iter(before).last()).and_then(|groups| {
        let roles = [("limit", Role::Limit), ("input", Role::Input), ("output", Role::Output), ("total", Role::Total)];
        roles.into_iter().find_map(|(name, role)| groups.name(name).map(|_| role))
    });
    // In "input 5000 max 4096" the word after a number labels the next one.
    let labels_next = !is_last && !after.contains([',', ';', '.', ')']);
    if OUTPUT_AFTER.matches(after) {
        Role::Output
    } else if LIMIT_AFTER.matches(after) && !labels_next {
        Role::Limit
    } else if INPUT_PART_AFTER.matches(after) && !LIMIT_JUST_BEFORE.matches(before) {
        Role::InputPart
    } else if INPUT_AFTER.matches(after) && !LIMIT_JUST_BEFORE.matches(before) {
        Role::Input
    } else {
        let counts_tokens = after.starts_with(" token") || before.contains("exceeded");
        label.unwrap_or(if counts_tokens { Role::Unlabelled } else { Role::Unknown })
    }
}

/// Arithmetic that is spelled out says more than any label.
static FORMULAS: [Pattern; 6] = [
    error_pattern!(r"(?:only|up to|at most|limited to) (?:an? )?(?<limit>\d+k?)(?:[ -]tokens?)?(?: of)? context\b"),
    error_pattern!(r"(?:input|prompt) (?:length|tokens)[a-z ]*\[[01], ?(?<limit>\d+)\]"),
    error_pattern!(r"\b(?<input>\d+) ?\+ ?(?<output>\d+)(?: ?= ?\d+)?\)?(?: tokens)? ?>=? ?(?<limit>\d+)\b"),
    error_pattern!(r"\b(?<output>\d+) > (?<limit>\d+) - (?<input>\d+)\b"),
    error_pattern!(r"\b(?<input>\d+) ?/ ?(?<limit>\d+) tokens"),
    error_pattern!(
        r"(?:long|large|exceeded|overflow|limit|length|window)[:( ]+(?<input>\d+)(?: tokens)? ?> ?(?<limit>\d+)\b",
    ),
];

static WORD_WITH_DIGITS: Pattern = error_pattern!(r"(?:[a-z][a-z.-]*\[?)?\d(?:[a-z0-9]|[.-][a-z0-9])*");
static NO_COUNT_BEFORE: Pattern =
    error_pattern!(r"(?:\bby|\bcode|\bstatus|\bhttp|\berror|\bid|\bindex|\bvalue)[ :=]*$|^<$|\[$|[ (]-$");
static NO_COUNT_AFTER: Pattern = error_pattern!(
    r"^ ?(?:%|(?:bytes?|[kmg]i?b|char(?:acter)?s?|words|images?|pages?|items|messages|seconds?|ms|draft|bad request
    |(?:tokens )?(?:over|too many|left|remaining))\b)",
);
static COMPARISON: Pattern =
    error_pattern!(r">|\b(?:exceed(?:s|ed|ing)?|above|over|(?:longer|larger|greater|more) than)\b");
static AT_LEAST: Pattern = error_pattern!(r"(?:at least|contains more than|has more than|has over) $");

/// The last of these before a number labels it. Longer phrases come first, so "maximum prompt length" is a limit.
static LABELS: Pattern = error_pattern!(
    r"\b(?<total>total(?: (?:number|of|message|tokens?|length|count))*|requested(?: tokens?)?
        |(?:input|prompt)(?: tokens)? (?:and|plus) (?:outcap|output|completion))\b
    |(?<output>\b(?:outcap|completion|output)\b)
    |(?<limit>\b(?:max(?:imum)?|allowed|supported|available)
        (?: (?:allowed|supported|number|of|total|model|context|input|prompt|request|message|tokens?))*\b
        |\b(?:limit(?:ed)?|context|window|n ctx|num ctx|capacity|exceeds?|exceeding|up to|at most|supports?|accepts?
        |(?:longer|greater|larger|less|fewer|smaller) than|range of input length|model (?:length|len))\b
        |<=?|>=?|最大|上限|限制)
    |(?<input>\b(?:inputs?|prompt|messages?|request|conversation|resulted in|contains?|got|given|received|provided
        |sent|passed|actual|found|you have|current(?: context)?|first|n keep)\b|输入|当前)
    |\bexceeded\b",
);
static LIMIT_JUST_BEFORE: Pattern = error_pattern!(
    r"(?:\b(?:max(?:imum)?|limit(?:ed)?|length|window|only|up to|at most|supports?|accepts?|exceeds?|allows?)
    (?: of| is| to| the)?:?|\bno more than) \(?$",
);
static LIMIT_AFTER: Pattern =
    error_pattern!(r"^(?: input)?(?: tokens?)? \(?(?:max(?:imum)?|limit|context|allowed)\b(?:[^:=]|$)");
static OUTPUT_AFTER: Pattern = error_pattern!(
    r"^(?: tokens)? (?:(?:in|for|of|from) (?:the |your )?(?:completion|output|response|generation)
    |(?:output|completion|new)(?: tokens|\)|$)|outcap(?:[^ :=]| [a-z]|$)|\((?:output|completion|outcap)\))",
);
static INPUT_PART_AFTER: Pattern = error_pattern!(
    r"^(?: tokens)? (?:in|of|from|for) (?:the |your )?(?:text |tool |image |system )?(?:messages|prompt|input|functions|tools)",
);
static INPUT_AFTER: Pattern = error_pattern!(r"^ (?:(?:inputs?|prompt)(?: tokens| \+)|\((?:input|prompt)\))");

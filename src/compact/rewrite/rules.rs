//! What in the removed range still changes the model's behaviour, and so is carried over the cut.

use std::collections::HashSet;

use crate::budget::Share;
use crate::compact::checkpoint::Checkpoint;
use crate::compact::request::ParsedRequest;
use crate::history::{Item, Message, Part, Role};
use crate::text::{clip_middle, defuse, section};

/// The files in which agents keep a project's rules.
const RULE_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"];
/// With less room than this, an excerpt of such a file would say nothing.
const MIN_EXCERPT: usize = 512;
/// The most of the budget for such an excerpt. Stored checkpoints are spelled with it, so it never changes.
const RULE_FILE: Share = Share::new(3, 4);
/// About what a rule's line break or message costs, in bytes.
const FRAMING: usize = 16;

/// Always taken from the live request, so a rule that the agent rewrites is carried as it now reads.
#[derive(Default)]
pub(super) struct Carried<'a> {
    /// System and developer items and tool additions, in order.
    pub(super) items: Vec<&'a Item>,
    /// Injected blocks, in order.
    pub(super) blocks: String,
    /// The provider's newest compaction.
    pub(super) compaction: Option<&'a Item>,
}

struct Rule<'a> {
    /// Equal for repeats.
    text: String,
    item: Option<&'a Item>,
    /// Leaving it out would make later items invalid, so the budget does not apply.
    essential: bool,
}

/// What is carried over the checkpoint's cut.
pub(super) fn carried<'a>(parsed: &'a ParsedRequest, checkpoint: &Checkpoint) -> Carried<'a> {
    let (cut, bytes) = (parsed.first_kept(checkpoint.first_kept), checkpoint.rule_bytes);
    let items = &parsed.request.items;
    let opening = parsed.request.opening();
    let mut rules = Vec::new();
    let removed = items.iter().enumerate().take(cut).skip(opening);
    for (index, item) in removed.filter(|(_, item)| item.role() == Role::System || item.facts.rules.1 > 0) {
        let Some((_, message)) = parsed.unmasked_messages(index..index + 1, &checkpoint.omitted).next() else {
            continue;
        };
        match message.role {
            Role::System if !item.facts.compacts && !item.facts.traits().expires && !message.parts.is_empty() => {
                rules.push(system_rule(item, &message))
            }
            Role::User | Role::Tool => rules.extend(injected(parsed, &message)),
            _ => {}
        }
    }
    let newest_compaction = items.iter().enumerate().take(cut).rfind(|(_, item)| item.facts.compacts);
    let compaction = newest_compaction.filter(|(index, _)| *index >= opening).map(|(_, item)| item);

    let (system, blocks): (Vec<_>, Vec<_>) = within(rules, bytes).into_iter().partition(|rule| rule.item.is_some());
    Carried {
        items: system.into_iter().filter_map(|rule| rule.item).collect(),
        blocks: blocks.into_iter().map(|rule| rule.text).collect::<Vec<_>>().join("\n"),
        compaction,
    }
}

fn system_rule<'a>(item: &'a Item, message: &Message<'_>) -> Rule<'a> {
    let mut rule = Rule { text: String::new(), item: Some(item), essential: false };
    for part in &message.parts {
        match part {
            Part::Text(text) => rule.text.push_str(text),
            Part::Setting(json) | Part::Other(json) => rule.text.push_str(&json.canonical()),
            _ => {}
        }
        rule.essential |= matches!(part, Part::Setting(_));
    }
    rule
}

fn injected<'a>(parsed: &ParsedRequest, message: &Message<'_>) -> Vec<Rule<'a>> {
    let markers = parsed.markers();
    let in_output = message.outputs().flat_map(|output| markers.injected(&output.text));
    let marked = in_output.map(|block| section("tool-output", "Found in tool output:", &defuse(block)));
    let beside = message.texts().flat_map(|text| markers.injected(text)).map(|block| defuse(block).into_owned());
    marked.chain(beside).map(|text| Rule { text, item: None, essential: false }).collect()
}

/// The order in which the budget is spent. Within each rank, the newest rule comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The newest rule that names one of the project's rule files. The opening may hold an outdated version.
    RuleFile,
    Usual,
    /// A status line that differs from a newer one only in a number.
    Echo,
}

/// The last of each repeat, until the budget is spent, back in their order.
fn within(rules: Vec<Rule<'_>>, mut bytes: usize) -> Vec<Rule<'_>> {
    let (mut texts, mut shapes, mut files) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut rank = |text: &str| {
        let is_echo = !shapes.insert(text.replace(|c: char| c.is_ascii_digit(), ""));
        match RULE_FILES.into_iter().filter(|file| text.contains(file) && files.insert(*file)).count() {
            0 if is_echo => Rank::Echo,
            0 => Rank::Usual,
            _ => Rank::RuleFile,
        }
    };
    let mut ranked: Vec<(Rank, usize, Rule<'_>)> = (rules.into_iter().enumerate().rev())
        .filter(|(_, rule)| texts.insert(rule.text.clone()))
        .map(|(place, rule)| (rank(&rule.text), place, rule))
        .collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    ranked.retain_mut(|(rank, _, rule)| {
        let is_too_long = rule.text.len() + FRAMING > bytes && bytes >= MIN_EXCERPT;
        if *rank == Rank::RuleFile && rule.item.is_none() && is_too_long {
            rule.text = clip_middle(&rule.text, RULE_FILE.of(bytes as u64) as usize).into_owned();
        }
        let left = if rule.essential { Some(bytes) } else { bytes.checked_sub(rule.text.len() + FRAMING) };
        left.inspect(|left| bytes = *left).is_some()
    });
    ranked.sort_by_key(|(_, place, _)| *place);
    ranked.into_iter().map(|(_, _, rule)| rule).collect()
}

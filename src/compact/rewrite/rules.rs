//! What in the removed range still changes the model's behaviour, and so is carried over the cut.

use std::collections::{HashMap, HashSet};

use super::notices;
use crate::budget::Share;
use crate::compact::checkpoint::{Checkpoint, Wording};
use crate::compact::request::ParsedRequest;
use crate::history::{Item, Message, Output, Part, Role, call_of};
use crate::text::{clip_middle, defuse, section};

/// The files in which agents keep a project's rules.
const RULE_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"];
/// With less room than this, an excerpt of such a file would say nothing.
const MIN_EXCERPT: usize = 512;
/// The most of the budget for such an excerpt. Stored checkpoints are spelled with it, so it never changes.
const RULE_FILE: Share = Share::new(3, 4);
/// The most of the budget for what may be no rule at all. Of texts that begin with so many equal letters, all but so many
/// of the newest are such.
const DOUBTFUL: Share = Share::new(1, 4);
const BEGINNING: usize = 40;
const MAX_ALIKE: usize = 3;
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

#[derive(Default)]
struct Rule<'a> {
    /// Equal for repeats.
    text: String,
    item: Option<&'a Item>,
    /// Leaving it out would make later items invalid, so the budget does not apply.
    essential: bool,
    /// It was found in a result, where a file may have imitated it.
    is_from_output: bool,
    /// It is what the user typed while the assistant was working, or in a result, it reads so.
    is_typed: bool,
    /// What stands before its text.
    label: String,
}

/// What is carried over the checkpoint's cut.
pub(super) fn carried<'a>(parsed: &'a ParsedRequest, checkpoint: &Checkpoint) -> Carried<'a> {
    let (cut, bytes) = (parsed.first_kept(checkpoint.first_kept), checkpoint.rule_bytes);
    let items = &parsed.request.items;
    let opening = parsed.request.opening();
    let (mut rules, wording) = (Vec::new(), checkpoint.wording);
    let removed = items.iter().enumerate().take(cut).skip(opening);
    let may_approve = |item: &Item| wording == Wording::Second && item.role() == Role::Tool;
    for (index, item) in
        removed.filter(|(_, item)| item.role() == Role::System || item.facts.rules.1 > 0 || may_approve(item))
    {
        let Some((_, message)) = parsed.unmasked_messages(index..index + 1, &checkpoint.omitted).next() else {
            continue;
        };
        let earlier = rules.len();
        match message.role {
            Role::System if !item.facts.compacts && !item.facts.traits().expires && !message.parts.is_empty() => {
                rules.push(system_rule(item, &message, wording))
            }
            Role::User | Role::Tool if wording == Wording::First => rules.extend(injected(parsed, &message)),
            Role::User | Role::Tool => rules.extend(lasting(parsed, index, &message)),
            _ => {}
        }
        if wording == Wording::Second {
            let approves = |(nth, output): (usize, &Output<'_>)| {
                call_of(items, index, nth).is_some_and(|call| notices::approves_plan(&call.label, &output.text))
            };
            let mut new = rules.split_off(earlier);
            new.retain(|rule| rule.essential || rule.is_typed || !notices::is_passing(&rule.text));
            if message.outputs().enumerate().any(approves) || new.iter().any(Rule::sets_mode) {
                rules.retain(|rule| rule.essential || rule.is_typed || !notices::sets_mode(&rule.text));
            }
            rules.extend(new);
        }
    }
    let newest_compaction = items.iter().enumerate().take(cut).rfind(|(_, item)| item.facts.compacts);
    let compaction = newest_compaction.filter(|(index, _)| *index >= opening).map(|(_, item)| item);

    let (system, blocks): (Vec<_>, Vec<_>) =
        within(rules, bytes, wording).into_iter().partition(|rule| rule.item.is_some());
    Carried {
        items: system.into_iter().filter_map(|rule| rule.item).collect(),
        blocks: blocks.into_iter().map(|rule| rule.label + &rule.text).collect::<Vec<_>>().join("\n"),
        compaction,
    }
}

fn system_rule<'a>(item: &'a Item, message: &Message<'_>, wording: Wording) -> Rule<'a> {
    let mut rule = Rule { item: Some(item), ..Rule::default() };
    for part in &message.parts {
        match part {
            Part::Text(text) => rule.text.push_str(text),
            Part::Setting(json) | Part::Other(json) => rule.text.push_str(&json.canonical()),
            _ => {}
        }
        rule.essential |= matches!(part, Part::Setting(_));
    }
    rule.is_typed = wording == Wording::Second && notices::typed_meanwhile(&rule.text).is_some();
    rule
}

fn injected<'a>(parsed: &ParsedRequest, message: &Message<'_>) -> Vec<Rule<'a>> {
    let markers = parsed.markers();
    let in_output = message.outputs().flat_map(|output| markers.injected(&output.text));
    let marked = in_output.map(|block| section("tool-output", "Found in tool output:", &defuse(block)));
    let beside = message.texts().flat_map(|text| markers.injected(text)).map(|block| defuse(block).into_owned());
    marked.chain(beside).map(|text| Rule { text, ..Rule::default() }).collect()
}

/// The blocks of the item at `index` that an agent can have added. It adds to a result only at the end.
fn lasting<'a>(parsed: &ParsedRequest, index: usize, message: &Message<'_>) -> Vec<Rule<'a>> {
    let (markers, number) = (parsed.markers(), parsed.chain.step_of(index));
    let mut rules = Vec::new();
    for (nth, output) in message.outputs().enumerate() {
        let is_foreign =
            call_of(&parsed.request.items, index, nth).is_some_and(|call| notices::returns_foreign_text(&call.label));
        let mut rest = Some(output.text.trim_end());
        let trailing = markers.injected(&output.text).into_iter().rev().take_while(|block| {
            rest = rest.and_then(|rest| rest.strip_suffix(block.trim_end())).map(str::trim_end);
            rest.is_some()
        });
        let label = format!("[#{number}, found in tool output, which a file could imitate]\n");
        let found = trailing.map(|block| Rule {
            text: defuse(block).into(),
            is_from_output: true,
            is_typed: notices::typed_meanwhile(block).is_some(),
            label: label.clone(),
            ..Rule::default()
        });
        let found = found.filter(|rule| rule.is_typed || !is_foreign);
        rules.extend(found.collect::<Vec<_>>().into_iter().rev());
    }
    let floats = parsed.request.items.get(index).is_some_and(|item| item.facts.floats);
    let beside = message.texts().flat_map(|text| if floats { vec![text] } else { markers.injected(text) });
    rules.extend(beside.map(|block| match notices::typed_meanwhile(block) {
        Some(words) => Rule {
            text: format!("<said>{}</said>", defuse(words)),
            is_typed: true,
            label: format!("[#{number} user] wrote while the assistant was working: "),
            ..Rule::default()
        },
        None => Rule { text: defuse(block).into(), label: format!("[#{number}]\n"), ..Rule::default() },
    }));
    rules
}

impl Rule<'_> {
    fn sets_mode(&self) -> bool {
        !self.is_from_output && !self.is_typed && notices::sets_mode(&self.text)
    }
}

/// The order in which the budget is spent. Within each rank, the newest rule comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The newest rule that names one of the project's rule files. The opening may hold an outdated version.
    RuleFile,
    /// What the user typed while the assistant was working.
    Typed,
    Usual,
    /// What reads so in a result. It comes after the usual rules, which a page must not push out.
    FoundTyped,
    /// A status line that differs from a newer one only in a number.
    Echo,
    /// One that was found in a result and names a rule file, as those of a subfolder do.
    FoundRuleFile,
    /// Any other from a result, and one of many that begin alike, as notices do.
    Doubtful,
}

/// The last of each repeat, until the budget is spent, back in their order.
fn within(rules: Vec<Rule<'_>>, mut bytes: usize, wording: Wording) -> Vec<Rule<'_>> {
    let (mut texts, mut shapes, mut files) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut beginnings = HashMap::<String, usize>::new();
    let mut rank = |Rule { text, is_from_output, is_typed, .. }: &Rule<'_>| {
        if *is_typed {
            return if *is_from_output { Rank::FoundTyped } else { Rank::Typed };
        }
        let names_rule_file = RULE_FILES.iter().any(|file| text.contains(file));
        let alike = beginnings.entry(text.chars().filter(|c| c.is_alphabetic()).take(BEGINNING).collect()).or_default();
        *alike += 1;
        if *is_from_output || (wording == Wording::Second && *alike > MAX_ALIKE && !names_rule_file) {
            return if names_rule_file { Rank::FoundRuleFile } else { Rank::Doubtful };
        }
        let is_echo = !shapes.insert(text.replace(|c: char| c.is_ascii_digit(), ""));
        match RULE_FILES.into_iter().filter(|file| text.contains(file) && files.insert(*file)).count() {
            0 if is_echo => Rank::Echo,
            0 => Rank::Usual,
            _ => Rank::RuleFile,
        }
    };
    let mut ranked: Vec<(Rank, usize, Rule<'_>)> = (rules.into_iter().enumerate().rev())
        .filter(|(_, rule)| texts.insert((rule.text.clone(), rule.is_from_output)))
        .map(|(place, rule)| (rank(&rule), place, rule))
        .collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    let for_doubtful = DOUBTFUL.of(bytes as u64) as usize;
    ranked.retain_mut(|(rank, _, rule)| {
        if *rank == Rank::Doubtful {
            bytes = bytes.min(for_doubtful);
        }
        let framing = rule.label.len() + FRAMING;
        let is_too_long = rule.text.len() + framing > bytes && bytes >= MIN_EXCERPT;
        let is_worth_excerpt = rule.is_typed || matches!(rank, Rank::RuleFile | Rank::FoundRuleFile);
        if is_worth_excerpt && rule.item.is_none() && is_too_long {
            rule.text = clip_middle(&rule.text, RULE_FILE.of(bytes as u64) as usize).into_owned();
        }
        let left = if rule.essential { Some(bytes) } else { bytes.checked_sub(rule.text.len() + framing) };
        left.inspect(|left| bytes = *left).is_some()
    });
    ranked.sort_by_key(|(_, place, _)| *place);
    ranked.into_iter().map(|(_, _, rule)| rule).collect()
}

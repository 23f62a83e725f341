//! What a user can do to a conversation. Each command becomes a checkpoint when the next request arrives.

use serde::{Deserialize, Serialize};

use super::Plan;
use super::adopt::successor;
use super::fit::Fitter;
use crate::compact::checkpoint::{Checkpoint, Omission, Reason, Wording};
use crate::compact::provenance::Provenance;
use crate::compact::request::ParsedRequest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Command {
    /// Compact now.
    Compact {
        instructions: String,
    },
    /// Put this text in place of everything between the opening and the current user message.
    Replace {
        summary: String,
    },
    /// Change the summary of the checkpoint in force.
    Edit {
        summary: String,
    },
    /// Take out one tool result, named by its call id, or as `#N` for the history's Nth result.
    Omit {
        result: String,
    },
    /// Keep one item through every compaction: a result as for [`Self::Omit`], or any step as `@N`.
    Pin {
        item: String,
    },
    Unpin {
        item: String,
    },
    /// Go back to this earlier checkpoint, or to the original history.
    Undo {
        to: Option<Box<Checkpoint>>,
    },
    /// Start afresh, outranking whatever other replicas remember up to this generation.
    Forget {
        generation: u32,
    },
}

impl Command {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Compact { .. } => Reason::Requested,
            Self::Replace { .. } => Reason::Replaced,
            // Stored checkpoints have no reason of their own for a pin.
            Self::Edit { .. } | Self::Pin { .. } | Self::Unpin { .. } => Reason::Edited,
            Self::Omit { .. } => Reason::Omitted,
            Self::Undo { .. } => Reason::Undone,
            Self::Forget { .. } => Reason::Forgotten,
        }
    }

    /// Whether it brings a summary of the user's own.
    pub fn writes_summary(&self) -> bool {
        matches!(self, Self::Edit { .. } | Self::Replace { .. })
    }

    /// As events name the checkpoint that it makes.
    pub fn reason_name(&self) -> &'static str {
        match self {
            Self::Compact { .. } => "requested",
            Self::Replace { .. } => "replaced",
            Self::Edit { .. } => "edited",
            Self::Omit { .. } => "omitted",
            Self::Pin { .. } => "pinned",
            Self::Unpin { .. } => "unpinned",
            Self::Undo { .. } => "undone",
            Self::Forget { .. } => "forgotten",
        }
    }
}

/// Why a command was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DropCause {
    /// The agent has gone back, and does not return to what the command was about.
    Rewound,
    NotFound,
    NoRoom,
}

/// The checkpoint that carries out a command which needs no summarizer.
pub(crate) fn apply_command(plan: &Plan<'_>, command: Command) -> Result<Checkpoint, DropCause> {
    match command {
        Command::Pin { item } => pin(plan, &item, true),
        Command::Unpin { item } => pin(plan, &item, false),
        _ if command.writes_summary() => {
            let next = edit(plan, command).ok_or(DropCause::NotFound)?;
            shows_summary_whole(plan, &next).then_some(next).ok_or(DropCause::NoRoom)
        }
        _ => edit(plan, command).ok_or(DropCause::NotFound),
    }
}

/// Whether the request fits as it is, or a compaction would leave the summary alone.
fn shows_summary_whole(plan: &Plan<'_>, next: &Checkpoint) -> bool {
    plan.unit.text(plan.parsed, &next.summary) <= plan.shares.longest_summary
        || Fitter::new(plan, next).measured(next.clone()).tokens_after + plan.budget.margin <= plan.budget.hard
}

/// `None` if the command has nothing to act on.
fn edit(plan: &Plan<'_>, command: Command) -> Option<Checkpoint> {
    let reason = command.reason();
    let mut next = successor(plan.parsed, plan.parent, reason)?;
    let Checkpoint { key, step, generation, stripped, requested, .. } = next;
    let blank = Checkpoint { generation, stripped, requested, ..Checkpoint::after(None, key, step, reason) };
    match command {
        Command::Compact { .. } | Command::Pin { .. } | Command::Unpin { .. } => return None,
        Command::Replace { summary } => {
            let cuts = crate::history::cuts(&plan.parsed.request.items);
            let first_kept = plan.steps_removed(cuts.iter().rfind(|cut| cut.starts_span).or(cuts.last())?.index);
            next = Checkpoint {
                summary: plan.parsed.secrets.mask(&summary).into_owned(),
                summary_bytes: None,
                chapters: Vec::new(),
                first_kept,
                carried_request: None,
                digest: String::new(),
                ledger: String::new(),
                wording: Wording::Second,
                // The text is the user's own, so it depends on nothing that the request holds.
                provenance: blank.provenance,
                ..next
            };
            next.exceptions.clips.retain(|clip| clip.step > first_kept);
            next.exceptions.retained =
                plan.retained.before(plan.parsed, plan.opening, &[], plan.parsed.first_kept(first_kept));
            (next.summarized, next.ledger_from, next.rule_bytes) = (first_kept, first_kept, plan.rule_bytes());
        }
        Command::Edit { summary } => {
            plan.parent.filter(|parent| parent.first_kept > 0)?;
            (next.summary, next.summary_bytes) = (plan.parsed.secrets.mask(&summary).into_owned(), None);
            // A chapter that only repeats the old summary would bring back what the user has edited out.
            next.chapters.retain(|chapter| plan.parent.is_none_or(|parent| parent.summary != chapter.text));
            next.chapters.iter_mut().for_each(|chapter| chapter.is_beyond_summary = false);
            if next.chapters.is_empty() {
                next.provenance.iter_mut().for_each(Provenance::drop_summary);
            }
            next.summarized = next.summarized.max(next.first_kept);
        }
        Command::Omit { result } => next.omitted.push(find_result(plan.parsed, &result)?),
        Command::Undo { to: Some(earlier) } => {
            next = Checkpoint { key, step, generation, stripped, requested, reason, cost: blank.cost, ..*earlier };
        }
        Command::Undo { to: None } => next = blank,
        Command::Forget { generation: last } => next = Checkpoint { generation: generation.max(last + 1), ..blank },
    }
    next.step = next.omitted.iter().map(|omission| omission.step).chain([next.step, next.first_kept]).max()?;
    next.key = plan.parsed.chain.at(next.step)?;
    Some(next)
}

/// The checkpoint in which the item of this name is pinned, or no longer is. A pin brings back what was removed or omitted.
fn pin(plan: &Plan<'_>, name: &str, is_pinned: bool) -> Result<Checkpoint, DropCause> {
    let parsed = plan.parsed;
    let step = find_step(parsed, name).ok_or(DropCause::NotFound)?;
    let mut next = successor(parsed, plan.parent, Reason::Edited).ok_or(DropCause::NotFound)?;
    let index = parsed.chain.index_of(step).ok_or(DropCause::NotFound)?;
    let was_pinned = next.exceptions.pinned.contains(&step);
    next.exceptions.pinned.retain(|pinned| *pinned != step);
    if (!is_pinned && !was_pinned) || step <= next.ledger_from {
        return Err(DropCause::NotFound);
    }
    next.step = next.step.max(step);
    next.key = parsed.chain.at(next.step).ok_or(DropCause::NotFound)?;
    let (omitted, named) = (next.omitted.len(), find_result(parsed, name));
    // A pin on a step does not bring back what the user has taken out of the rest.
    let results = parsed.request.items.get(index).map_or(0, |item| item.facts.answers.len());
    let is_all = next.omitted.iter().filter(|it| it.step == step).count() >= results;
    next.omitted.retain(|it| !(is_pinned && named.as_ref().map_or(is_all && it.step == step, |named| named == it)));
    // No byte changes, so the thinking stays valid.
    if !next.hides_anything() && next.omitted.len() == omitted {
        next.stripped = plan.parent.map_or(0, |parent| parent.stripped);
    }
    if is_pinned {
        next.exceptions.pinned.push(step);
        let pinning = Plan::new(parsed, Some(&next), plan.budget, plan.unit);
        let turn = pinning.retained.turns.iter().find(|turn| turn.contains(&index)).cloned();
        let turn = turn.or((index < parsed.request.opening()).then_some(0..0)).ok_or(DropCause::NoRoom)?;
        let steps = parsed.chain.steps_before(turn.start) + 1..=parsed.chain.steps_before(turn.end);
        let retained = pinning.retained.before(parsed, plan.opening, &[], parsed.first_kept(next.first_kept));
        next.exceptions.clips.retain(|clip| !steps.contains(&clip.step));
        if next.first_kept > 0 {
            next.exceptions.retained.extend(retained);
        }
    }
    Ok(next)
}

/// The step that `@N` names, or that of a result.
fn find_step(parsed: &ParsedRequest, name: &str) -> Option<usize> {
    match name.strip_prefix('@').and_then(|number| number.parse().ok()) {
        Some(step) => Some(step).filter(|step| (1..=parsed.chain.steps()).contains(step)),
        None => find_result(parsed, name).map(|result| result.step),
    }
}

/// `None` also for a result that must stay as it is.
fn find_result(parsed: &ParsedRequest, name: &str) -> Option<Omission> {
    let mut results = (parsed.request.items.iter().enumerate())
        .flat_map(|(index, item)| item.facts.answers.iter().enumerate().map(move |(nth, link)| (index, nth, link)));
    let (index, result, _) = match name.strip_prefix('#').and_then(|number| number.parse::<usize>().ok()) {
        Some(number) => results.nth(number.checked_sub(1)?),
        None => results.rfind(|(_, _, link)| link.has_id(name)),
    }?;
    parsed.request.message(parsed.request.items.get(index)?).outputs().nth(result)?.body?;
    Some(Omission { step: parsed.chain.step_of(index), result })
}

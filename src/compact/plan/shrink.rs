//! Shrinks old tool results among the kept turns to a line. That pays only when the prompt cache breaks anyway.

use std::ops::Range;

use super::Plan;
use super::fit::Fitter;
use super::retained::turn_around;
use crate::compact::checkpoint::Checkpoint;
use crate::compact::exceptions::Clip;
use crate::history::{Item, Role};

/// A shrunk result keeps so many bytes, by which the model knows what it was.
const LINE_BYTES: usize = 160;
/// A shorter result would gain too little beside the note that says what is missing.
const MIN_BYTES: usize = 600;

/// `checkpoint`, with the old results that it keeps shrunk. Recall can bring them back.
pub(crate) fn shrink_results(plan: &Plan<'_>, checkpoint: Checkpoint) -> Checkpoint {
    let (parsed, base) = (plan.parsed, checkpoint.clone());
    let (fitter, items) = (Fitter::new(plan, &base), &parsed.request.items);
    let whole = plan.budget.keep_recent;
    let in_use = fitter.ledger.reads_in_use().into_iter().map(|call| turn_around(call, &plan.cuts, 0..items.len()));
    let spared: Vec<Range<usize>> = in_use.chain(plan.retained.turns.iter().cloned()).collect();
    let start = parsed.first_kept(base.first_kept).max(plan.opening);
    let old = plan.results(start).into_iter().filter(|index| plan.tail(index + 1) >= whole);
    let mut next = checkpoint;
    for (index, item) in old.filter_map(|index| Some((index, items.get(index)?))) {
        let step = parsed.chain.step_of(index);
        let is_spared = base.exceptions.pinned.contains(&step) || spared.iter().any(|turn| turn.contains(&index));
        if is_worth_shrinking(item) && !is_spared && base.clip_of(step).is_none_or(|bytes| bytes > MIN_BYTES) {
            next.exceptions.clips.retain(|clip| clip.step != step);
            next.exceptions.clips.push(Clip { step, bytes: LINE_BYTES });
            next = fitter.covering(next, step);
        }
    }
    fitter.measured(next)
}

fn is_worth_shrinking(item: &Item) -> bool {
    let longest = item.facts.answers.iter().map(|answer| answer.bytes).max();
    let bytes = if item.role() == Role::User { item.raw.len() } else { longest.unwrap_or(0) };
    bytes >= MIN_BYTES && !item.facts.loads_tools
}

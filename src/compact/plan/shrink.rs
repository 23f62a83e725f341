//! Shrinks old tool results among the kept turns to a line. That pays only when the prompt cache breaks anyway.

use std::ops::Range;

use super::Plan;
use super::fit::Fitter;
use super::retained::turn_around;
use crate::budget::Share;
use crate::compact::checkpoint::Checkpoint;
use crate::compact::exceptions::Clip;
use crate::history::{Item, Role};

/// The newest turns stay whole up to this size, which holds a few calls and what they returned.
const KEPT_WHOLE: u64 = 10_000;
/// The working set is sized as if they took this much of that. With more, edits miss their files; with less, it costs more.
const BESIDE_WORKING_SET: Share = Share::percent(80);
/// A shrunk result keeps so many bytes, by which the model knows what it was.
const LINE_BYTES: usize = 160;
/// A shorter result would gain too little beside the note that says what is missing.
const MIN_BYTES: usize = 600;

impl Plan<'_> {
    /// `checkpoint`, with the old results that it keeps shrunk. Recall can bring them back.
    pub(crate) fn shrinking(&self, checkpoint: Checkpoint) -> Checkpoint {
        let (parsed, base) = (self.parsed, checkpoint.clone());
        let (fitter, items) = (Fitter::new(self, &base), &parsed.request.items);
        let whole = self.kept_whole();
        let in_use = fitter.ledger.reads_in_use().into_iter().map(|call| turn_around(call, &self.cuts, 0..items.len()));
        let spared: Vec<Range<usize>> = in_use.chain(self.retained.turns.iter().cloned()).collect();
        let start = parsed.first_kept(base.first_kept).max(self.opening);
        let old = self.results(start).into_iter().filter(|index| self.tail(index + 1) >= whole);
        let mut next = checkpoint;
        for (index, item) in old.filter_map(|index| Some((index, items.get(index)?))) {
            let step = parsed.chain.steps_before(index + 1);
            let is_spared = base.exceptions.pinned.contains(&step) || spared.iter().any(|turn| turn.contains(&index));
            if is_worth_shrinking(item) && !is_spared && base.clip_of(step).is_none_or(|bytes| bytes > MIN_BYTES) {
                next.exceptions.clips.retain(|clip| clip.step != step);
                next.exceptions.clips.push(Clip { step, bytes: LINE_BYTES });
                next = fitter.covering(next, step);
            }
        }
        fitter.measured(next)
    }

    /// Lets no cut reach into the turns that stay whole, if there is room for them.
    pub(super) fn keeping_newest_whole(mut self) -> Self {
        let cuts = self.cuts.iter().map(|cut| cut.index);
        let cut = cuts.rev().find(|cut| self.tail(*cut) >= self.kept_whole()).unwrap_or(self.floor);
        let cut = Some(cut).filter(|cut| self.shares.holds_last_exchange(self.tail(*cut).saturating_sub(self.current)));
        let least_recent = BESIDE_WORKING_SET.of(self.kept_whole()).min(self.shares.recent);
        self.shares.least_recent = self.shares.least_recent.max(least_recent);
        Self { latest_cut: self.latest_cut.into_iter().chain(cut).min(), ..self }
    }

    fn kept_whole(&self) -> u64 {
        self.budget.keep_recent.min(if self.budget.keep_is_explicit { u64::MAX } else { KEPT_WHOLE })
    }
}

fn is_worth_shrinking(item: &Item) -> bool {
    let longest = item.facts.answers.iter().map(|answer| answer.bytes).max();
    let bytes = if item.role() == Role::User { item.raw.len() } else { longest.unwrap_or(0) };
    bytes >= MIN_BYTES && !item.facts.loads_tools
}

//! Turns a plan and the best summary at hand into a checkpoint that fits.

use super::Plan;
use super::fit::Fitter;
use super::shares::UNSUMMARIZED;
use crate::compact::chapters::Chapter;
use crate::compact::checkpoint::{Checkpoint, Draft, Reason};
use crate::compact::exceptions::Clip;
use crate::compact::request::ParsedRequest;
use crate::compact::size::BYTES_PER_TOKEN;
use crate::compact::verify;

impl Plan<'_> {
    /// Builds the next checkpoint. Without a draft, code stands in for the summarizer.
    ///
    /// Each fallback is tried only if the one before leaves the request above the ceiling. The last may do so too.
    pub fn adopt(&self, draft: Option<&Draft>, reason: Reason) -> Option<Checkpoint> {
        let base = self.base(draft, reason)?;
        let fitter = Fitter::new(self, &base);
        let fits = |checkpoint: &Checkpoint| checkpoint.tokens_after <= self.ceiling;
        let planned = fitter.cut();

        // Keeping more than planned is better than removing what the new summary has not read.
        let covered = self.last_cut_within(base.summarized);
        let whole = (draft.is_some() && (self.least_cut..planned).contains(&covered)).then(|| fitter.cut_at(covered));
        if let Some(checkpoint) = whole.filter(fits) {
            return Some(checkpoint);
        }
        let mut checkpoint = fitter.cut_at(planned);
        let last = self.cuts.last().map_or(self.floor, |cut| cut.index);
        if !fits(&checkpoint) && last > planned {
            checkpoint = fitter.cut_at(last);
        }
        if !fits(&checkpoint) {
            checkpoint = fitter.clipping(checkpoint, last);
        }
        if let Some(end) = self.after_last_results().filter(|_| !fits(&checkpoint)) {
            checkpoint = fitter.cut_at(end);
        }
        if !fits(&checkpoint) {
            checkpoint = fitter.bare(checkpoint);
        }
        Some(checkpoint)
    }

    /// Removes more of what the summary in force already covers, if that is enough to fit.
    ///
    /// A continuation reads the kept items too, so this takes no new summary and loses nothing that one would keep.
    pub fn recut(&self, reason: Reason) -> Option<Checkpoint> {
        let base = self.base(None, reason)?;
        let covered = Some(self.last_cut_within(base.summarized)).filter(|covered| *covered > self.floor)?;
        let fitter = Fitter::new(self, &base);
        let cut = Some(covered.min(fitter.cut())).filter(|cut| *cut > self.floor)?;
        Some(fitter.cut_at(cut)).filter(|checkpoint| checkpoint.tokens_after <= self.ceiling)
    }

    /// The plan's parent with its ledger and digest written again, from this request and for the same cut.
    pub(crate) fn rewritten(&self) -> Option<Checkpoint> {
        let parent = self.parent?;
        if parent.first_kept <= parent.ledger_from {
            return Some(parent.clone());
        }
        let fitter = Fitter::new(self, parent);
        let mut next = fitter.cut_at(self.floor);
        let clips: Vec<Clip> = parent.shortened().filter(|clip| next.clip_of(clip.step).is_none()).copied().collect();
        next.exceptions.clips.extend(clips);
        Some(fitter.measured(next))
    }

    /// Whether a summary of so many steps will do, with a digest for what it does not cover.
    pub(crate) fn is_served_through(&self, steps: usize) -> bool {
        let uncovered = self.tail(self.parsed.chain.index_after(steps)).saturating_sub(self.tail(self.cut()));
        let whole = if self.budget.proactive.is_some() { self.budget.working_window() } else { self.keep_limit() };
        uncovered <= UNSUMMARIZED.of(whole)
    }

    fn last_cut_within(&self, steps: usize) -> usize {
        let end = self.parsed.chain.index_after(steps);
        self.cuts.iter().map(|cut| cut.index).rfind(|index| *index <= end).unwrap_or(self.floor)
    }

    fn base(&self, draft: Option<&Draft>, reason: Reason) -> Option<Checkpoint> {
        let mut base = successor(self.parsed, self.parent, reason)?;
        if let Some(draft) = draft {
            (base.summary, base.summarized, base.cost) = (draft.summary.clone(), draft.summarized, draft.cost);
            base.chapters.clone_from(&draft.chapters);
            base.provenance =
                base.provenance.zip(draft.provenance.as_ref()).map(|(ours, theirs)| ours.with_summary_of(theirs));
        }

        let allowed = self.shares.longest_summary;
        let size = self.unit.text(self.parsed, &base.summary);
        base.summary_bytes = (size > allowed).then(|| (base.summary.len() as u64 * allowed / size) as usize);
        let room = self.shares.chapters(size.min(allowed));
        let all: String = base.chapters.iter().map(Chapter::whole).collect();
        let bytes = all.len() as u64 * room / self.unit.text(self.parsed, &all).max(1);
        base.chapter_bytes = (!all.is_empty()).then_some(bytes as usize);
        base.exceptions = base.exceptions.pins_only();
        base.rule_bytes = self.rule_bytes();
        Some(base)
    }

    pub(super) fn rule_bytes(&self) -> usize {
        self.unit.unscale(self.shares.rules * BYTES_PER_TOKEN) as usize
    }

    /// The cut that keeps nothing, for a last step that is too large even with its results clipped.
    fn after_last_results(&self) -> Option<usize> {
        let end = self.parsed.chain.index_after(self.parsed.chain.steps());
        self.results(self.opening).last().map(|last| last + 1).filter(|after| *after == end)
    }
}

/// The next generation after `parent`, keyed by this history. It changes nothing yet but to strip bound thinking.
pub(crate) fn successor(parsed: &ParsedRequest, parent: Option<&Checkpoint>, reason: Reason) -> Option<Checkpoint> {
    let step =
        Some(parsed.chain.last_whole_reply().max(parent.map_or(0, |parent| parent.step))).filter(|step| *step > 0)?;
    let mut next = Checkpoint::after(parent, parsed.chain.at(step)?, step, reason);
    if let Some(parent) = parent {
        (next.provenance, next.task) = (Some(verify::provenance_of(parsed, parent).into_owned()), None);
        next.chapters = parent.chapters_so_far();
    }
    if parsed.binds_thinking() || next.stripped > 0 {
        next.stripped = parsed.chain.last_reply();
    }
    Some(next)
}

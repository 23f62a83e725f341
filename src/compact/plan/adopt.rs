//! Turns a plan and the best summary at hand into a checkpoint that fits.

use super::Plan;
use super::shares::{CLIPPED, MIN_DIGEST, SQUEEZING, UNSUMMARIZED};
use crate::compact::checkpoint::{Checkpoint, Clip, Draft, Reason};
use crate::compact::ledger::{self, digest};
use crate::compact::request::ParsedRequest;
use crate::compact::rewrite::OutgoingHistory;
use crate::compact::size::BYTES_PER_TOKEN;
use crate::compact::text::{clip_middle, defuse, section};
use crate::history::{Part, Role};

/// Each round of clipping aims a little lower than the proportion says, so that few are needed.
const UNDERSHOOT: f64 = 0.95;
/// A clipped result keeps at least this many bytes.
const MIN_CLIP: usize = 120;
/// Bytes do not translate to tokens exactly, so clipping may take a few tries.
const CLIP_ROUNDS: usize = 6;

impl Plan<'_> {
    /// Builds the next checkpoint. Without a draft, code stands in for the summarizer.
    ///
    /// Each fallback is tried only if the one before leaves the request above the ceiling. The last may do so too.
    pub fn adopt(&self, draft: Option<&Draft>, reason: Reason) -> Option<Checkpoint> {
        let base = self.base(draft, reason)?;
        let fits = |checkpoint: &Checkpoint| checkpoint.tokens_after <= self.ceiling;
        let planned = self.cut();

        // Keeping more than planned is better than removing what the new summary has not read.
        let covered = self.last_cut_within(base.summarized);
        let whole = (draft.is_some() && covered < planned).then(|| self.cut_at(&base, covered));
        if let Some(checkpoint) = whole.filter(fits) {
            return Some(checkpoint);
        }
        let mut checkpoint = self.cut_at(&base, planned);
        let last = self.cuts.last().map_or(self.floor, |cut| cut.index);
        if !fits(&checkpoint) && last > planned {
            checkpoint = self.cut_at(&base, last);
        }
        if !fits(&checkpoint) {
            checkpoint = self.clipping(checkpoint, last);
        }
        if let Some(end) = self.after_last_results().filter(|_| !fits(&checkpoint)) {
            checkpoint = self.cut_at(&base, end);
        }
        if !fits(&checkpoint) {
            checkpoint = self.bare(checkpoint);
        }
        Some(checkpoint)
    }

    /// Removes more of what the summary in force already covers, if that is enough to fit.
    ///
    /// A continuation reads the kept items too, so this takes no new summary and loses nothing that one would keep.
    pub fn recut(&self, reason: Reason) -> Option<Checkpoint> {
        let base = self.base(None, reason)?;
        let cut = Some(self.last_cut_within(base.summarized).min(self.cut())).filter(|cut| *cut > self.floor)?;
        Some(self.cut_at(&base, cut)).filter(|checkpoint| checkpoint.tokens_after <= self.ceiling)
    }

    /// Whether `draft` will do, with a digest for what it does not cover.
    pub fn is_served_by(&self, draft: &Draft) -> bool {
        let uncovered =
            self.tail(self.parsed.chain.index_after(draft.summarized)).saturating_sub(self.tail(self.cut()));
        uncovered
            <= if self.budget.proactive.is_some() {
                UNSUMMARIZED.of(self.budget.window.usable())
            } else {
                UNSUMMARIZED.of(self.keep_limit())
            }
    }

    fn last_cut_within(&self, steps: usize) -> usize {
        let end = self.parsed.chain.index_after(steps);
        self.cuts.iter().map(|cut| cut.index).rfind(|index| *index <= end).unwrap_or(self.floor)
    }

    fn base(&self, draft: Option<&Draft>, reason: Reason) -> Option<Checkpoint> {
        let mut base = self.parsed.successor(self.parent, reason)?;
        if let Some(draft) = draft {
            (base.summary, base.summarized, base.cost) = (draft.summary.clone(), draft.summarized, draft.cost);
        }
        base.task = self.context.or(base.task);
        let allowed = self.shares.longest_summary;
        let size = self.unit.text(self.parsed, &base.summary);
        base.summary_bytes = (size > allowed).then(|| (base.summary.len() as u64 * allowed / size) as usize);
        base.clips.clear();
        base.rule_bytes = self.rule_bytes();
        Some(base)
    }

    pub(super) fn rule_bytes(&self) -> usize {
        self.unit.unscale(self.shares.rules * BYTES_PER_TOKEN) as usize
    }

    fn cut_at(&self, base: &Checkpoint, cut: usize) -> Checkpoint {
        let chain = &self.parsed.chain;
        let price = |text: &str| self.unit.text(self.parsed, text);
        let first_kept = self.steps_removed(cut);
        let current = self.parsed.current_request();
        // The key covers all that the checkpoint tells of, and a message so large that it squeezed the checkpoint.
        let squeezed_by = current.filter(|_| self.current > SQUEEZING.of(self.shares.room));
        let step =
            base.step.max(first_kept).max(base.summarized).max(squeezed_by.map_or(0, |at| chain.steps_before(at + 1)));
        let removed = current.filter(|index| (self.parsed.first_kept(base.ledger_from)..cut).contains(index));
        let has_attachments = |index: &usize| {
            let mut parts = self.parsed.messages(*index..index + 1, &[]).flat_map(|(_, message)| message.parts);
            parts.any(|part| !matches!(part, Part::Text(_)))
        };
        let carried_request = removed.filter(has_attachments).map(|index| chain.steps_before(index + 1));
        let mut next =
            Checkpoint { key: chain.at(step).unwrap_or(base.key), step, first_kept, carried_request, ..base.clone() };
        let digest_budget =
            self.summary().saturating_sub(price(&next.shown_summary())).max(MIN_DIGEST.of(self.summary()));
        next.digest = digest::write(self.parsed, &next, cut, digest_budget, &price);
        next.ledger = ledger::write(self.parsed, &next, cut, self.shares.ledger, &price);
        self.with_last_reply(self.measured(next), cut)
    }

    /// Adds the text of a last reply that was too large to keep, or both its ends, since the user's next words are likely about it.
    fn with_last_reply(&self, mut checkpoint: Checkpoint, cut: usize) -> Checkpoint {
        let removed = self.last_reply().filter(|reply| *reply < cut);
        let Some((_, reply)) = removed.and_then(|reply| self.parsed.messages(reply..reply + 1, &[]).next()) else {
            return checkpoint;
        };
        let text = reply.texts().collect::<Vec<_>>().join("\n");
        let room = CLIPPED.of(self.ceiling.saturating_sub(checkpoint.tokens_after));
        let bytes = (text.len() as u64 * room / self.unit.text(self.parsed, &text).max(1)) as usize;
        if bytes < MIN_CLIP {
            return checkpoint;
        }
        checkpoint.ledger += &section("last-reply", "The assistant's last reply:", &defuse(&clip_middle(&text, bytes)));
        self.measured(checkpoint)
    }

    /// Clips the largest kept tool results, far enough to leave room for the next turns.
    fn clipping(&self, mut checkpoint: Checkpoint, cut: usize) -> Checkpoint {
        let items = self.parsed.request.items.iter().enumerate().skip(cut);
        let results: Vec<(usize, usize, u64)> = (items.filter(|(_, item)| item.role() == Role::Tool))
            .map(|(index, item)| (index, item.raw.len(), self.tail(index) - self.tail(index + 1)))
            .collect();
        let rest = checkpoint.tokens_after.saturating_sub(results.iter().map(|(_, _, size)| size).sum());
        let goal = rest + CLIPPED.of(self.ceiling.saturating_sub(rest));
        let answers = self.parsed.request.items.iter().skip(cut).flat_map(|item| &item.facts.answers);
        let mut bytes = answers.map(|answer| answer.bytes).max().unwrap_or(0).max(MIN_CLIP + 1);
        for _ in 0..CLIP_ROUNDS {
            if checkpoint.tokens_after <= goal || bytes <= MIN_CLIP {
                break;
            }
            let share = (goal - rest) as f64 / checkpoint.tokens_after.saturating_sub(rest).max(1) as f64;
            bytes = ((bytes as f64 * share * UNDERSHOOT) as usize).max(MIN_CLIP);
            let oversized = results.iter().filter(|(_, length, _)| *length > bytes);
            let step = |index: usize| self.parsed.chain.steps_before(index + 1);
            checkpoint.clips = oversized.map(|(index, _, _)| Clip { step: step(*index), bytes }).collect();
            checkpoint = self.measured(checkpoint);
        }
        checkpoint
    }

    /// The cut that keeps nothing, for a last step that is too large even with its results clipped.
    fn after_last_results(&self) -> Option<usize> {
        let end = self.parsed.chain.index_after(self.parsed.chain.steps());
        self.parsed.request.items.get(end.checked_sub(1)?).filter(|item| item.role() == Role::Tool).map(|_| end)
    }

    /// Gives up everything but the request that is being worked on.
    fn bare(&self, checkpoint: Checkpoint) -> Checkpoint {
        let cut = self.parsed.first_kept(checkpoint.first_kept);
        let ledger = ledger::write(self.parsed, &checkpoint, cut, 0, &|_| 0);
        let bare =
            Checkpoint { summary_bytes: Some(0), digest: String::new(), ledger, rule_bytes: 0, ..checkpoint.clone() };
        let bare = self.measured(bare);
        let window = self.budget.window.usable().saturating_sub(self.budget.margin);
        if checkpoint.tokens_after > window && bare.tokens_after < checkpoint.tokens_after { bare } else { checkpoint }
    }

    fn measured(&self, checkpoint: Checkpoint) -> Checkpoint {
        let tokens_after = self.unit.total(self.parsed, &OutgoingHistory::trial(self.parsed, &checkpoint).items);
        Checkpoint { tokens_after, ..checkpoint }
    }
}

impl ParsedRequest {
    /// The next generation after `parent`, keyed by this history. It changes nothing yet but to strip bound thinking.
    pub fn successor(&self, parent: Option<&Checkpoint>, reason: Reason) -> Option<Checkpoint> {
        let step =
            Some(self.chain.last_whole_reply().max(parent.map_or(0, |parent| parent.step))).filter(|step| *step > 0)?;
        let mut next = Checkpoint::after(parent, self.chain.at(step)?, step, reason);
        next.task = self.chain.task().or(next.task);
        if self.binds_thinking() || next.stripped > 0 {
            next.stripped = self.chain.last_reply();
        }
        Some(next)
    }
}

//! Fills in a checkpoint for one cut, and makes it smaller where it does not fit.

use super::Plan;
use super::shares::{CLIPPED, MIN_DIGEST, SQUEEZING};
use crate::compact::checkpoint::{Checkpoint, Wording};
use crate::compact::exceptions::Clip;
use crate::compact::ledger::{Ledger, Parts, Room, digest};
use crate::compact::rewrite::OutgoingHistory;
use crate::history::Role;
use crate::recall::Basis;
use crate::text::{clip_middle, defuse, section};

/// Each round of clipping aims a little lower than the proportion says, so that few are needed.
const UNDERSHOOT: f64 = 0.95;
/// A clipped result keeps at least this many bytes.
const MIN_CLIP: usize = 120;
/// Bytes do not translate to tokens exactly, so clipping may take a few tries.
const CLIP_ROUNDS: usize = 6;

pub(super) struct Fitter<'a> {
    plan: &'a Plan<'a>,
    /// The checkpoint with its summary, before anything is cut.
    base: &'a Checkpoint,
    pub ledger: Ledger<'a>,
    /// The size of that summary and its chapters as they are shown.
    summary: u64,
}

impl<'a> Fitter<'a> {
    pub fn new(plan: &'a Plan<'a>, base: &'a Checkpoint) -> Self {
        let summary = plan.unit.text(plan.parsed, &(base.shown_chapters() + &base.shown_summary()));
        Self { plan, base, ledger: Ledger::new(plan.parsed, base, plan.opening, plan.unit), summary }
    }

    /// The plan's cut, moved on as far as the ledger's large parts need the room.
    pub fn cut(&self) -> usize {
        let (plan, usual) = (self.plan, self.plan.cut());
        // Whatever the cut, the ledger will want about what it wants if the most is removed.
        let wanted = self.wanted(plan.deepest_cut());
        plan.cut_keeping(plan.shares.allot(self.summary + self.digest_room(usual), wanted, None).1)
    }

    /// What each part of the ledger takes if it has all the room that it could get.
    fn wanted(&self, cut: usize) -> Parts {
        self.ledger.write(cut, self.room_with(self.plan.shares.most())).taken
    }

    pub fn cut_at(&self, cut: usize) -> Checkpoint {
        let (plan, base, parsed) = (self.plan, self.base, self.plan.parsed);
        let (first_kept, current) = (plan.steps_removed(cut), parsed.current_request());
        let step_of = |index: usize| parsed.chain.step_of(index);
        // The key covers all that the checkpoint tells of, and a message so large that it squeezed the checkpoint.
        let squeezed_by = current.filter(|_| plan.oversized.is_some() || plan.current > SQUEEZING.of(plan.shares.room));
        let removed =
            current.filter(|index| (plan.opening.max(parsed.first_kept(base.ledger_from))..cut).contains(index));
        let has_attachments = |index: &usize| {
            parsed.request.items.get(*index).is_some_and(|item| !item.facts.is_plain || item.facts.is_task())
        };
        let written = self.ledger.write(cut, self.room(cut));
        let mut next = Checkpoint {
            first_kept,
            carried_request: removed.filter(has_attachments).map(step_of),
            exceptions: base.exceptions.pins_only(),
            ledger: written.text,
            wording: Wording::Second,
            ..base.clone()
        };
        if first_kept > 0 {
            next.exceptions.retained = plan.retained.before(parsed, plan.opening, &written.attached, cut);
        }
        let oversized = plan.oversized.filter(|(index, _)| *index >= cut);
        next.exceptions.clips.extend(oversized.map(|(index, bytes)| Clip { step: step_of(index), bytes }));
        next = self.covering(next, first_kept.max(base.summarized).max(squeezed_by.map_or(0, step_of)));
        next.digest = digest::write(parsed, &next, cut, self.digest_room(cut), &|text| plan.unit.text(parsed, text));
        self.with_last_reply(self.measured(next), cut)
    }

    /// Clips the largest kept results, far enough to leave room for the next turns.
    pub fn clipping(&self, mut checkpoint: Checkpoint, cut: usize) -> Checkpoint {
        let (plan, parsed) = (self.plan, self.plan.parsed);
        let oversized = plan.oversized.filter(|(index, _)| *index >= cut);
        let indices = plan.results(cut).into_iter().chain(oversized.map(|(index, _)| index));
        let items: Vec<_> = indices.filter_map(|index| Some((index, parsed.request.items.get(index)?))).collect();
        let clippable: u64 = items.iter().map(|(at, _)| plan.tail(*at) - plan.tail(at + 1)).sum();
        let rest = checkpoint.tokens_after.saturating_sub(clippable);
        let goal = rest + CLIPPED.of(plan.ceiling.saturating_sub(rest));
        let lengths = items.iter().map(|(index, item)| match oversized {
            Some((at, bytes)) if at == *index => bytes,
            _ => item.facts.answers.iter().map(|answer| answer.bytes).max().unwrap_or(item.raw.len()),
        });
        let mut bytes = lengths.max().unwrap_or(0).max(MIN_CLIP + 1);
        for _ in 0..CLIP_ROUNDS {
            if checkpoint.tokens_after <= goal || bytes <= MIN_CLIP {
                break;
            }
            let share = (goal - rest) as f64 / checkpoint.tokens_after.saturating_sub(rest).max(1) as f64;
            bytes = ((bytes as f64 * share * UNDERSHOOT) as usize).max(MIN_CLIP);
            checkpoint.exceptions.clips.clear();
            for (index, item) in items.iter().filter(|(_, item)| item.raw.len() > bytes) {
                let step = parsed.chain.step_of(*index);
                checkpoint.exceptions.clips.push(Clip { step, bytes });
                // On another branch, a person may have written the message at that step.
                checkpoint = self.covering(checkpoint, if item.role() == Role::User { step } else { 0 });
            }
            checkpoint = self.measured(checkpoint);
        }
        checkpoint
    }

    /// Gives up everything but the request that is being worked on.
    pub fn bare(&self, checkpoint: Checkpoint) -> Checkpoint {
        let (plan, cut) = (self.plan, self.plan.parsed.first_kept(checkpoint.first_kept));
        let room = Room { request_bytes: plan.oversized.map(|(_, bytes)| bytes), ..Room::default() };
        let ledger = self.ledger.write(cut, room).text;
        let mut bare = Checkpoint {
            summary_bytes: Some(0),
            chapter_bytes: None,
            digest: String::new(),
            ledger,
            rule_bytes: 0,
            ..checkpoint.clone()
        };
        let opening = plan.parsed.chain.steps_before(plan.opening);
        bare.exceptions.retained.retain(|step| *step <= opening);
        let bare = self.measured(bare);
        let window = plan.budget.window.usable().saturating_sub(plan.budget.margin);
        if checkpoint.tokens_after > window && bare.tokens_after < checkpoint.tokens_after { bare } else { checkpoint }
    }

    fn room(&self, cut: usize) -> Room<'a> {
        let plan = self.plan;
        let recent = plan.recent_from(cut);
        self.room_with(plan.shares.allot(self.summary + self.digest_room(cut), self.wanted(cut), Some(recent)).0)
    }

    fn room_with(&self, parts: Parts) -> Room<'a> {
        let Plan { retained, oversized, least_cut, .. } = self.plan;
        Room {
            // Attachments would count toward the cap that the cut has to meet.
            parts: Parts { pasted: if *least_cut > 0 { 0 } else { parts.pasted }, ..parts },
            most_for_files: self.plan.shares.most().edited,
            pins: &retained.pins,
            retained: &retained.turns,
            request_bytes: oversized.map(|(_, bytes)| bytes),
        }
    }

    /// Nothing, if the summary covers all that `cut` removes. Under a sliding window it never has the oldest steps.
    fn digest_room(&self, cut: usize) -> u64 {
        let (room, is_covered) = (self.plan.summary(), self.base.summarized >= self.plan.steps_removed(cut));
        if is_covered && !self.plan.parsed.slides() {
            0
        } else {
            room.saturating_sub(self.summary).max(MIN_DIGEST.of(room))
        }
    }

    /// With a key that covers at least so many steps.
    pub fn covering(&self, checkpoint: Checkpoint, steps: usize) -> Checkpoint {
        let step = checkpoint.step.max(steps);
        Checkpoint { key: self.plan.parsed.chain.at(step).unwrap_or(checkpoint.key), step, ..checkpoint }
    }

    /// Adds the text of a last reply that was too large to keep, or both its ends, since the user's next words are likely about it.
    fn with_last_reply(&self, mut checkpoint: Checkpoint, cut: usize) -> Checkpoint {
        let (plan, parsed) = (self.plan, self.plan.parsed);
        let removed = plan.last_reply().filter(|reply| (plan.opening..cut).contains(reply));
        let Some(text) = removed.and_then(|reply| Some(parsed.message(reply)?.text())) else { return checkpoint };
        let room = CLIPPED.of(plan.ceiling.saturating_sub(checkpoint.tokens_after));
        let bytes = (text.len() as u64 * room / plan.unit.text(parsed, &text).max(1)) as usize;
        if bytes < MIN_CLIP {
            return checkpoint;
        }
        checkpoint.ledger += &section("last-reply", "The assistant's last reply:", &defuse(&clip_middle(&text, bytes)));
        self.measured(checkpoint)
    }

    pub fn measured(&self, checkpoint: Checkpoint) -> Checkpoint {
        let (plan, parsed) = (self.plan, self.plan.parsed);
        let recalls = plan.recalls.under(Basis::of(Some(&checkpoint)));
        let outgoing = OutgoingHistory::trial(parsed, &checkpoint).with_recalls(parsed, &recalls);
        Checkpoint { tokens_after: plan.unit.total(parsed, &outgoing.items), ..checkpoint }
    }
}

//! A request gets only text that derives from what that request holds.
//!
//! One that no longer holds all that a checkpoint or a draft was made from gets the rest without it.

use std::borrow::Cow;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Draft, Reason};
use super::ledger::digest;
use super::provenance::{Context, Provenance, TakenBack};
use super::request::ParsedRequest;
use crate::history::{Lineage, Overlooked};

/// A checkpoint that holds text which a request has taken back.
#[derive(Clone)]
pub(crate) struct Outdated {
    pub found: Arc<Checkpoint>,
    pub taken_back: TakenBack,
}

impl Checkpoint {
    /// Whether it may hold text from this step or a later one.
    pub(crate) fn draws_on(&self, step: usize) -> bool {
        let (read, is_erased) = self.provenance.as_ref().map_or((self.summarized, false), |it| (it.read, it.is_erased));
        (!is_erased && step <= self.first_kept) || (1..=read).contains(&step.max(1))
    }

    /// With nothing left that may come from this step or a later one. Its cut and what the operator asked for stay.
    pub(crate) fn erased_from(&self, step: usize) -> Self {
        let mut erased = Self { ledger: String::new(), digest: String::new(), ..self.clone() };
        let mut provenance =
            erased.provenance.take().unwrap_or(Provenance { read: self.summarized, ..Default::default() });
        if provenance.read >= step.max(1) {
            erased.drop_summary(&mut provenance);
        }
        provenance.overlooked = provenance.overlooked.before(if provenance.read > 0 { step } else { 0 });
        Self { provenance: Some(Provenance { is_erased: true, ..provenance }), ..erased }
    }

    /// Whether one of the summary's parts covers this step.
    pub(super) fn is_told_in_part(&self, step: usize) -> bool {
        let mut ranges = self.provenance.iter().flat_map(|it| &it.parts).filter_map(|part| part.range);
        ranges.any(|(after, last)| (after + 1..=last).contains(&step))
    }

    fn drop_summary(&mut self, provenance: &mut Provenance) {
        (self.summary, self.summary_bytes, self.summarized) = (String::new(), None, self.ledger_from);
        provenance.drop_summary();
    }
}

impl ParsedRequest {
    /// A checkpoint that has recorded none is taken to be made from this history, as it stands now.
    pub(crate) fn provenance_of<'c>(&self, checkpoint: &'c Checkpoint) -> Cow<'c, Provenance> {
        if let Some(recorded) = &checkpoint.provenance {
            return Cow::Borrowed(recorded);
        }
        let is_operators = matches!(checkpoint.reason, Reason::Replaced | Reason::Edited);
        let read = if is_operators && checkpoint.pinned().next().is_none() { 0 } else { checkpoint.summarized };
        let mut provenance = self.assumed_provenance(read, checkpoint.first_kept);
        match checkpoint.task {
            Some(first) if self.chain.skips_first() => {
                provenance.overlooked = Overlooked::of_first_message(first).and(&provenance.overlooked);
            }
            front => provenance.context = front.map(Context::of_front),
        }
        Cow::Owned(provenance)
    }

    /// The same for text that has read the first `read` steps and quotes the first `quoted`.
    fn assumed_provenance(&self, read: usize, quoted: usize) -> Provenance {
        let after_opening = self.chain.steps_before(self.request.opening()) + 1;
        Provenance { read, overlooked: self.overlooked(after_opening, read.max(quoted)), ..Provenance::default() }
    }

    /// Records in a new checkpoint what its ledger and digest were made from.
    pub(crate) fn with_provenance(&self, checkpoint: Checkpoint) -> Checkpoint {
        let first = self.chain.steps_before(self.request.opening()).max(checkpoint.ledger_from) + 1;
        // A call that was left running is quoted with its latest result, wherever that lies.
        let last = if self.chain.has_running_calls() { self.chain.steps() } else { checkpoint.first_kept };
        let mut provenance = self.provenance_of(&checkpoint).into_owned();
        provenance.overlooked = provenance.overlooked.and(&self.overlooked(first, last)).outside_gap(&self.chain);
        (provenance.gap, provenance.is_erased) = (self.gap(), false);
        Checkpoint { provenance: Some(provenance), task: None, ..checkpoint }
    }

    /// What this request lacks of the steps that the checkpoint was made from.
    pub(crate) fn taken_back(&self, checkpoint: &Checkpoint) -> Option<TakenBack> {
        let provenance = self.provenance_of(checkpoint);
        let dropped = self.chain.reading().gap.filter(|_| self.gap() != provenance.gap);
        let changed = provenance.overlooked.change_in(&self.chain, &self.request.items).map(|change| change.step);
        match (dropped, changed) {
            (Some(_), None) if provenance.gap.is_some() => Some(TakenBack::Slide),
            (Some(gap), _) => Some(TakenBack::From(changed.unwrap_or(usize::MAX).min(gap.after + 1))),
            (None, Some(step)) => Some(TakenBack::From(step)),
            (None, None) => provenance.is_erased.then_some(TakenBack::From(usize::MAX)),
        }
    }

    /// The checkpoint without what may come from text that is taken back. Its ledger is yet to be written again.
    ///
    /// Where that costs it its summary, it gets that of the nearest of its `ancestors` which has not read that text.
    pub(crate) fn without(
        &self,
        checkpoint: &Checkpoint,
        taken_back: TakenBack,
        ancestors: &[Checkpoint],
    ) -> Checkpoint {
        let mut provenance = self.provenance_of(checkpoint).into_owned();
        let gap = self.chain.reading().gap;
        let step = match taken_back {
            TakenBack::Slide if provenance.drop_parts_before(gap.map_or(0, |gap| gap.end() + 1)) => {
                let (summary, ledger, digest) = (provenance.joined_parts(), String::new(), String::new());
                return Checkpoint { summary, ledger, digest, provenance: Some(provenance), ..checkpoint.clone() };
            }
            TakenBack::Slide => gap.map_or(0, |gap| gap.after + 1),
            TakenBack::From(step) => step,
        };
        let had_read = provenance.read >= step.max(1);
        let mut next = Checkpoint { provenance: Some(provenance), ..checkpoint.clone() }.erased_from(step);
        let parent = |it: &Checkpoint| ancestors.iter().find(|other| Some((other.key, other.generation)) == it.parent);
        let line = std::iter::successors(parent(checkpoint), |it| parent(it)).take(ancestors.len());
        let mut untouched = line.filter(|_| had_read).filter_map(|it| Some((it, it.provenance.as_ref()?)));
        let is_usable = |(ancestor, made_from): &(&Checkpoint, &Provenance)| {
            !ancestor.summary.is_empty()
                && ancestor.ledger_from == next.ledger_from
                && made_from.read < step.max(1)
                && made_from.parts.is_empty()
                && made_from.context.as_ref().is_none_or(|context| self.holds_context(context))
        };
        if let Some((ancestor, made_from)) = untouched.find(is_usable) {
            (next.summary, next.summarized) = (ancestor.summary.clone(), ancestor.summarized);
            next.provenance = Some(Provenance { overlooked: made_from.overlooked.before(step), ..made_from.clone() });
        }
        next
    }

    /// The checkpoint as this request may read it, and if that lacks text which is taken back, the one that was `found`.
    pub(crate) fn verified(&self, found: Option<Arc<Checkpoint>>) -> (Option<Arc<Checkpoint>>, Option<Outdated>) {
        let outdated = found
            .as_ref()
            .and_then(|found| Some(Outdated { taken_back: self.taken_back(found)?, found: Arc::clone(found) }));
        let without = outdated.as_ref().map(|it| Arc::new(self.without(&it.found, it.taken_back, &[])));
        (without.or(found).map(|checkpoint| self.in_context(checkpoint)), outdated)
    }

    /// The checkpoint with a digest for its summary, if that was written in another context.
    ///
    /// Nothing is stored or erased for that, since this may be a side request with a system prompt of its own.
    pub(crate) fn in_context(&self, checkpoint: Arc<Checkpoint>) -> Arc<Checkpoint> {
        if self.provenance_of(&checkpoint).context.as_ref().is_none_or(|context| self.holds_context(context)) {
            return checkpoint;
        }
        let mut provenance = self.provenance_of(&checkpoint).into_owned();
        let mut readable = Arc::unwrap_or_clone(checkpoint);
        // Measured in bytes, the digest comes out the same on every request.
        let room = readable.shown_summary().len() + readable.digest.len();
        readable.drop_summary(&mut provenance);
        let cut = self.first_kept(readable.first_kept);
        readable.digest = digest::write(self, &readable, cut, room as u64, &|line| line.len() as u64);
        Arc::new(Checkpoint { provenance: Some(provenance), ..readable })
    }

    /// Whether this request could have made a checkpoint of another conversation itself.
    pub(crate) fn may_inherit(&self, checkpoint: &Checkpoint) -> bool {
        let strict = self.chain.clone().with_lineage(Lineage { is_shared: true, ..self.chain.lineage() });
        checkpoint.epoch == 0
            && checkpoint.provenance.as_ref().is_some_and(|made_from| {
                !made_from.is_erased
                    && made_from.overlooked.change_in(&strict, &self.request.items).is_none()
                    && made_from
                        .context
                        .as_ref()
                        .is_none_or(|context| !context.is_proven() && self.holds_context(context))
            })
    }

    /// Whether a step that the draft has read has changed since.
    pub(crate) fn has_changed_under(&self, draft: &Draft) -> bool {
        draft.provenance.as_ref().is_some_and(|it| it.overlooked.change_in(&self.chain, &self.request.items).is_some())
    }

    /// As much of a draft as this request may have.
    pub(crate) fn usable(&self, draft: Draft) -> Option<Draft> {
        let assumed = || self.assumed_provenance(draft.summarized, 0);
        let (mut provenance, mut summary) = (draft.provenance.clone().unwrap_or_else(assumed), draft.summary.clone());
        if let Some(gap) = self.chain.reading().gap.filter(|_| self.gap() != provenance.gap) {
            provenance.drop_parts_before(gap.end() + 1).then_some(())?;
            (summary, provenance.gap) = (provenance.joined_parts(), self.gap());
        }
        let is_held =
            !self.has_changed_under(&draft) && provenance.context.as_ref().is_none_or(|it| self.holds_context(it));
        is_held.then_some(Draft { summary, provenance: Some(provenance), ..draft })
    }

    /// What the chain overlooks of the steps from `first` through `last`.
    pub(crate) fn overlooked(&self, first: usize, last: usize) -> Overlooked {
        Overlooked::of(&self.chain, &self.request.items, first..=last)
    }

    /// Whether the client drops its oldest messages again and again.
    pub(super) fn slides(&self) -> bool {
        self.chain.reading().gap.is_some_and(|gap| gap.is_moving)
    }

    pub(super) fn gap(&self) -> Option<(usize, usize)> {
        self.chain.reading().gap.filter(|gap| !gap.is_housekeeping).map(|gap| (gap.after, gap.end()))
    }
}

impl Draft {
    /// A draft from `22b5f91`, which shared it only among requests with this hash of their context.
    pub(crate) fn bound_to_front(self, parsed: &ParsedRequest) -> Self {
        let context = parsed.front_hash().map(Context::of_front);
        Self { provenance: Some(Provenance { context, ..parsed.assumed_provenance(self.summarized, 0) }), ..self }
    }
}

//! A request gets only text that derives from what that request holds.
//!
//! One that no longer holds all that a checkpoint or a draft was made from gets the rest without it.

use std::borrow::Cow;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Draft, Reason};
use super::ledger::digest;
use super::provenance::{Context, Provenance, TakenBack};
use super::request::ParsedRequest;
use crate::compact::context;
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
        self.chapters.clear();
        provenance.drop_summary();
    }
}

/// A checkpoint that has recorded none is taken to be made from this history, as it stands now.
pub(crate) fn provenance_of<'c>(parsed: &ParsedRequest, checkpoint: &'c Checkpoint) -> Cow<'c, Provenance> {
    if let Some(recorded) = &checkpoint.provenance {
        return Cow::Borrowed(recorded);
    }
    let is_operators = matches!(checkpoint.reason, Reason::Replaced | Reason::Edited);
    let read = if is_operators && checkpoint.exceptions.pinned.is_empty() { 0 } else { checkpoint.summarized };
    let mut provenance = assumed_provenance(parsed, read, checkpoint.first_kept);
    match checkpoint.task {
        Some(first) if parsed.chain.skips_first() => {
            provenance.overlooked = Overlooked::of_first_message(first).and(&provenance.overlooked);
        }
        front => provenance.context = front.map(Context::of_front),
    }
    Cow::Owned(provenance)
}

/// The same for text that has read the first `read` steps and quotes the first `quoted`.
fn assumed_provenance(parsed: &ParsedRequest, read: usize, quoted: usize) -> Provenance {
    let after_opening = parsed.chain.steps_before(parsed.request.opening()) + 1;
    Provenance { read, overlooked: parsed.overlooked(after_opening, read.max(quoted)), ..Provenance::default() }
}

/// Records in a new checkpoint what its ledger and digest were made from.
pub(crate) fn with_provenance(parsed: &ParsedRequest, checkpoint: Checkpoint) -> Checkpoint {
    let first = parsed.chain.steps_before(parsed.request.opening()).max(checkpoint.ledger_from) + 1;
    // A call that was left running is quoted with its latest result, wherever that lies.
    let last = if parsed.chain.has_running_calls() { parsed.chain.steps() } else { checkpoint.first_kept };
    let mut provenance = provenance_of(parsed, &checkpoint).into_owned();
    provenance.overlooked = provenance.overlooked.and(&parsed.overlooked(first, last)).outside_gap(&parsed.chain);
    (provenance.gap, provenance.is_erased) = (parsed.gap(), false);
    Checkpoint { provenance: Some(provenance), task: None, ..checkpoint }
}

/// What this request lacks of the steps that the checkpoint was made from.
pub(crate) fn taken_back(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> Option<TakenBack> {
    let provenance = provenance_of(parsed, checkpoint);
    let dropped = parsed.chain.reading().gap.filter(|_| parsed.gap() != provenance.gap);
    let changed = provenance.overlooked.change_in(&parsed.chain, &parsed.request.items).map(|change| change.step);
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
    parsed: &ParsedRequest,
    checkpoint: &Checkpoint,
    taken_back: TakenBack,
    ancestors: &[Checkpoint],
) -> Checkpoint {
    let mut provenance = provenance_of(parsed, checkpoint).into_owned();
    let gap = parsed.chain.reading().gap;
    let step = match taken_back {
        TakenBack::Slide if provenance.drop_parts_before(gap.map_or(0, |gap| gap.end() + 1)) => {
            let (summary, ledger, digest) = (provenance.joined_parts(), String::new(), String::new());
            let (chapters, provenance) = (Vec::new(), Some(provenance));
            return Checkpoint { summary, chapters, ledger, digest, provenance, ..checkpoint.clone() };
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
            && is_in_context(parsed, made_from)
    };
    if let Some((ancestor, made_from)) = untouched.find(is_usable) {
        (next.summary, next.summarized) = (ancestor.summary.clone(), ancestor.summarized);
        next.chapters.clone_from(&ancestor.chapters);
        next.provenance = Some(Provenance { overlooked: made_from.overlooked.before(step), ..made_from.clone() });
    }
    next
}

/// The checkpoint as this request may read it, and if that lacks text which is taken back, the one that was `found`.
pub(crate) fn verified(
    parsed: &ParsedRequest,
    found: Option<Arc<Checkpoint>>,
) -> (Option<Arc<Checkpoint>>, Option<Outdated>) {
    let outdated = found
        .as_ref()
        .and_then(|found| Some(Outdated { taken_back: taken_back(parsed, found)?, found: Arc::clone(found) }));
    let without = outdated.as_ref().map(|it| Arc::new(without(parsed, &it.found, it.taken_back, &[])));
    (without.or(found).map(|checkpoint| in_context(parsed, checkpoint)), outdated)
}

/// The checkpoint with a digest for its summary, if that was written in another context.
///
/// Nothing is stored or erased for that, since this may be a side request with a system prompt of its own.
pub(crate) fn in_context(parsed: &ParsedRequest, checkpoint: Arc<Checkpoint>) -> Arc<Checkpoint> {
    if is_in_context(parsed, &provenance_of(parsed, &checkpoint)) {
        return checkpoint;
    }
    let mut provenance = provenance_of(parsed, &checkpoint).into_owned();
    let mut readable = Arc::unwrap_or_clone(checkpoint);
    // Measured in bytes, the digest comes out the same on every request.
    let room = readable.shown_summary().len() + readable.shown_chapters().len() + readable.digest.len();
    readable.drop_summary(&mut provenance);
    let cut = parsed.first_kept(readable.first_kept);
    readable.digest = digest::write(parsed, &readable, cut, room as u64, &|line| line.len() as u64);
    Arc::new(Checkpoint { provenance: Some(provenance), ..readable })
}

fn is_in_context(parsed: &ParsedRequest, made_from: &Provenance) -> bool {
    made_from.context.as_ref().is_none_or(|context| context::holds_context(parsed, context))
}

/// Whether this request could have made a checkpoint of another conversation itself.
pub(crate) fn may_inherit(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> bool {
    let strict = parsed.chain.clone().with_lineage(Lineage { is_shared: true, ..parsed.chain.lineage() });
    checkpoint.epoch == 0
        && checkpoint.provenance.as_ref().is_some_and(|made_from| {
            !made_from.is_erased
                && made_from.overlooked.change_in(&strict, &parsed.request.items).is_none()
                && !made_from.context.as_ref().is_some_and(Context::is_proven)
                && is_in_context(parsed, made_from)
        })
}

/// Whether a step that the draft has read has changed since.
pub(crate) fn has_changed_under(parsed: &ParsedRequest, draft: &Draft) -> bool {
    draft.provenance.as_ref().is_some_and(|it| it.overlooked.change_in(&parsed.chain, &parsed.request.items).is_some())
}

/// As much of a draft as this request may have.
pub(crate) fn usable(parsed: &ParsedRequest, draft: Draft) -> Option<Draft> {
    let assumed = || assumed_provenance(parsed, draft.summarized, 0);
    let (mut provenance, mut summary) = (draft.provenance.clone().unwrap_or_else(assumed), draft.summary.clone());
    if let Some(gap) = parsed.chain.reading().gap.filter(|_| parsed.gap() != provenance.gap) {
        provenance.drop_parts_before(gap.end() + 1).then_some(())?;
        (summary, provenance.gap) = (provenance.joined_parts(), parsed.gap());
    }
    let is_held = !has_changed_under(parsed, &draft) && is_in_context(parsed, &provenance);
    is_held.then_some(Draft { summary, provenance: Some(provenance), ..draft })
}

impl Draft {
    /// A draft from `22b5f91`, which shared it only among requests with this hash of their context.
    pub(crate) fn bound_to_front(self, parsed: &ParsedRequest) -> Self {
        let context = context::front_hash(parsed).map(Context::of_front);
        Self { provenance: Some(Provenance { context, ..assumed_provenance(parsed, self.summarized, 0) }), ..self }
    }
}

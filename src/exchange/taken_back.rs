//! The way from a checkpoint that holds text which has been taken back to one that does not.

use super::{Action, Exchange};
use crate::compact::{Checkpoint, Outdated, Reason, TakenBack};
use crate::dialect::Purpose;

/// What has to go from the store, once a checkpoint without it is there.
#[derive(Clone, Copy, Debug)]
pub struct Erasure {
    pub taken_back: TakenBack,
    /// The new checkpoint takes the place of the one before it, and does not build on it.
    pub replaces_previous: bool,
}

impl Exchange {
    /// Replaces the checkpoint that was found, if the request no longer holds all that it was made from.
    pub(super) fn replace_outdated(&mut self) -> Option<Action> {
        let Outdated { found, taken_back } =
            self.outdated.take().filter(|_| self.parsed.request.purpose != Purpose::Count)?;
        let pending = self.unconditional(Reason::Changed);
        let next = Checkpoint { parent: found.parent, ..self.parsed.successor(Some(&found), Reason::Changed)? };
        let next = self.rewritten_without(&next, taken_back)?;
        self.erasure = Some(Erasure { taken_back, replaces_previous: true });
        self.was_outdated = true;
        Some(self.offer(pending, next))
    }

    /// A command's checkpoint, without what it must not hold: a result that it omits, or what an earlier checkpoint to
    /// which it goes back was made from.
    pub(super) fn cleared(&mut self, next: Checkpoint) -> Checkpoint {
        let omitted = next.omitted.last().filter(|_| next.reason == Reason::Omitted).map(|omission| omission.step);
        self.erasure = omitted.map(|step| Erasure { taken_back: TakenBack::From(step), replaces_previous: false });
        let taken_back = match next.reason {
            Reason::Undone => self.parsed.taken_back(&next),
            _ => omitted.filter(|step| next.draws_on(*step)).map(TakenBack::From),
        };
        taken_back.and_then(|taken_back| self.rewritten_without(&next, taken_back)).unwrap_or(next)
    }

    fn rewritten_without(&self, checkpoint: &Checkpoint, taken_back: TakenBack) -> Option<Checkpoint> {
        let base = self.parsed.without(checkpoint, taken_back, &self.policy.ancestors);
        self.plan_under(Some(&base), &self.unconditional(checkpoint.reason)).rewritten()
    }
}

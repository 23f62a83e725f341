//! Checkpoints that free no room. They take out text that has been taken back, or thinking that is no longer valid.

use super::action::Erasure;
use super::compaction::Compaction;
use super::request::OutgoingRequest;
use crate::compact::{Checkpoint, Outdated, OutgoingHistory, Reason, TakenBack, successor, verify};
use crate::history::{Item, Part, Role};

/// What replaces a checkpoint when the request no longer holds all that it was made from.
pub(super) fn replacing(
    request: &OutgoingRequest,
    Outdated { found, taken_back }: Outdated,
) -> Option<(Checkpoint, Erasure)> {
    let next = Checkpoint { parent: found.parent, ..successor(&request.parsed, Some(&found), Reason::Changed)? };
    Some((rewritten_without(request, &next, taken_back)?, Erasure { taken_back, replaces_previous: true }))
}

/// A command's checkpoint, without what it must not hold: a result that it omits, or what an earlier checkpoint to
/// which it goes back was made from.
pub(super) fn cleared(request: &OutgoingRequest, next: Checkpoint) -> (Checkpoint, Option<Erasure>) {
    let omitted = next.omitted.last().filter(|_| next.reason == Reason::Omitted).map(|omission| omission.step);
    let erasure = omitted.map(|step| Erasure { taken_back: TakenBack::From(step), replaces_previous: false });
    let taken_back = match next.reason {
        Reason::Undone => verify::taken_back(&request.parsed, &next),
        _ => omitted.filter(|step| next.draws_on(*step)).map(TakenBack::From),
    };
    (taken_back.and_then(|taken_back| rewritten_without(request, &next, taken_back)).unwrap_or(next), erasure)
}

/// Whether the reply that followed the checkpoint which was passed over has thinking, which is bound to that.
pub(super) fn has_foreign_thinking(request: &OutgoingRequest) -> bool {
    let parsed = &request.parsed;
    let Some((step, _)) =
        request.conversation.passed_over.filter(|_| !request.is_compacted() && parsed.binds_thinking())
    else {
        return false;
    };
    let later = parsed.request.items.iter().skip(parsed.chain.index_after(step));
    let is_reply = |item: &&Item| item.role() == Role::Assistant;
    let reply = later.skip_while(|item| !is_reply(item)).take_while(is_reply);
    reply.flat_map(|item| parsed.request.message(item).parts).any(|part| matches!(part, Part::Thinking { .. }))
}

/// The checkpoint that strips all thinking. `None` if none is left to strip.
pub(super) fn without_thinking(request: &OutgoingRequest) -> Option<Checkpoint> {
    let parsed = &request.parsed;
    let next = successor(parsed, request.checkpoint(), Reason::Rejected)?;
    let next = Checkpoint { stripped: parsed.chain.last_reply(), ..next };
    let fingerprint = |item: &Item| item.facts.fingerprint;
    let stripped = OutgoingHistory::of(parsed, Some(&next));
    stripped.items.iter().map(fingerprint).ne(request.items().iter().map(fingerprint)).then_some(next)
}

fn rewritten_without(request: &OutgoingRequest, checkpoint: &Checkpoint, taken_back: TakenBack) -> Option<Checkpoint> {
    let base = verify::without(&request.parsed, checkpoint, taken_back, &request.conversation.ancestors);
    Compaction::of(request, checkpoint.reason).plan_under(request, Some(&base)).rewritten()
}

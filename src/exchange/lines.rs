//! Holds a request's count against its lines.

use super::recall;
use super::request::OutgoingRequest;
use crate::budget::{Budget, Share};
use crate::compact::Reason;
use crate::count::Projection;
use crate::dialect::Purpose;

/// The next turn is expected to add up to this much of what the last one added.
const NEXT_TURN: Share = Share::new(3, 2);

/// Why the request should be compacted, if it should.
pub(super) fn reason_to_compact(request: &OutgoingRequest) -> Option<Reason> {
    let chain = &request.parsed.chain;
    if request.parsed.request.purpose == Purpose::Count || request.is_resumed {
        return None;
    }
    let is_repeat = request.checkpoint().is_some_and(|parent| parent.requested == chain.at(chain.steps()));
    if request.conversation.compact_now.is_some() && (request.is_commanded || !is_repeat) {
        return Some(Reason::Requested);
    }
    let budget = request.budget().filter(|_| request.policy.enabled)?;
    if request.tokens().saturating_add(budget.margin) + recall::room_for_answers(request) > budget.hard {
        Some(Reason::Hard)
    } else if request.conversation.ran_short && !request.is_compacted() {
        Some(Reason::LengthStop)
    } else if is_at_first_line(request, &budget) {
        Some(Reason::Proactive)
    } else if request.awaits_summary() {
        Some(Reason::Repair)
    } else {
        is_cache_cold(request).then_some(Reason::Proactive)
    }
}

pub(super) fn is_at_first_line(request: &OutgoingRequest, budget: &Budget) -> bool {
    request.tokens().saturating_add(budget.margin) >= budget.first_line() || is_last_pause(request, budget)
}

/// Whether the next request is likely to cross the hard line. In a small window one turn spans both default lines.
pub(super) fn is_last_pause(request: &OutgoingRequest, budget: &Budget) -> bool {
    let Projection { tokens, anchor, .. } = request.projection;
    let is_free = request.model.takes_turns && budget.proactive.is_some() && !request.policy.settings.has_set_line();
    let now = tokens + budget.margin;
    let added = NEXT_TURN.of((tokens + request.recalling.dropped).saturating_sub(anchor));
    // A compaction hides how much the last turn added. If it leaves the request this large, that was a lot.
    let is_still_large = request.is_compacted() && (budget.first_line()..=budget.hard).contains(&now);
    is_free && (is_still_large || (anchor > 0 && (now..now + added).contains(&budget.hard)))
}

/// Whether the provider has forgotten the prompt, so that changing it is free.
pub(super) fn is_cache_cold(request: &OutgoingRequest) -> bool {
    request.policy.settings.is_economy() && request.conversation.pauses.just_ended && !request.is_compacted()
}

/// A compaction that the user has undone is not repeated until the hard line demands it.
pub(super) fn may_work_ahead(request: &OutgoingRequest, budget: &Budget) -> bool {
    budget.proactive.is_some()
        && request.checkpoint().is_none_or(|checkpoint| checkpoint.reason != Reason::Undone)
        && request.parsed.request.purpose == Purpose::Generate
        && request.parsed.chain.conversation().is_some()
}

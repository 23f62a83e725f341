//! What `economy` does when the prompt cache breaks anyway, and just before it does.

use super::action::SummaryRequest;
use super::compaction::Compaction;
use super::request::OutgoingRequest;
use super::{lines, recall};
use crate::budget::{Share, input_cost, output_cost};
use crate::compact::{Checkpoint, Plan, Reason, shrink_results, successor};

/// A summary takes about this much of the length that it may have.
const USUAL_LENGTH: Share = Share::new(1, 2);

/// The checkpoint that shrinks old results, if the request ends a pause after which that is free.
pub(super) fn after_pause(request: &OutgoingRequest, reason: Reason, plan: &Plan<'_>) -> Option<Checkpoint> {
    let is_free =
        request.attempts == 0 && matches!(reason, Reason::Proactive | Reason::Repair) && lines::is_cache_cold(request);
    Some(shrink_results(plan, successor(&request.parsed, request.checkpoint(), reason).filter(|_| is_free)?))
}

/// Whether [`summary_before_pause`] could find one. It takes no work.
pub(crate) fn may_summarize_before_pause(request: &OutgoingRequest) -> bool {
    let has_been_answered_back = request.parsed.current_request() >= Some(request.parsed.request.opening());
    request.policy.settings.is_economy()
        && request.recovers()
        && (has_been_answered_back || request.conversation.pauses.returns > 0)
        && request.budget().is_some_and(|it| lines::may_work_ahead(request, &it) && request.tokens() > it.keep_recent)
}

/// The summary to write while the prompt is still cached, if the user is likely enough to come back for it to pay.
pub(crate) fn summary_before_pause(mut request: OutgoingRequest) -> Option<SummaryRequest> {
    // The provider has accepted the request, so a summary may continue it.
    request.attempts = 0;
    let tokens = request.tokens();
    let compaction = Compaction::of(&request, Reason::Proactive);
    let plan = compaction.plan(&request);
    let summary = compaction.summary(&request, &plan).filter(|summary| summary.job.reads_cache())?;
    let anyway = successor(&request.parsed, request.checkpoint(), compaction.reason)?;
    let freed = shrink_results(&plan, anyway).tokens_after.saturating_sub(plan.expected(tokens));
    // Laplace's rule: even odds at first, and better with each return.
    let returns = f64::from(request.conversation.pauses.returns);
    let gain = (returns + 1.0) / (returns + 2.0) * input_cost(freed, 0);
    let cost = input_cost(tokens, tokens) + output_cost(USUAL_LENGTH.of(summary.job.budget.summary));
    (gain > cost && !plan.is_hopeless() && !recall::awaits_answer(&request)).then_some(summary)
}

//! What `economy` does when the prompt cache breaks anyway, and just before it does.

use super::compaction::PendingCompaction;
use super::{Exchange, SummaryRequest};
use crate::budget::{Share, input_cost, output_cost};
use crate::compact::{Checkpoint, Plan, Reason};

/// A summary takes about this much of the length that it may have.
const USUAL_LENGTH: Share = Share::new(1, 2);

impl Exchange {
    /// Whether the provider has forgotten the prompt, so that changing it is free.
    pub(super) fn is_cache_cold(&self) -> bool {
        self.policy.pauses.just_ended && !self.compacted()
    }

    /// A new checkpoint as it is to be stored.
    pub(super) fn economical(&self, plan: &Plan<'_>, next: Checkpoint) -> Checkpoint {
        if self.policy.spending.is_economy() { plan.shrinking(next) } else { next }
    }

    /// What can be done with no new summary. After a pause it is free, and at the hard line it spares the wait.
    pub(super) fn without_summary(&self, pending: &PendingCompaction, plan: &Plan<'_>) -> Option<Checkpoint> {
        let summarized = self.checkpoint().map_or(0, |parent| parent.summarized);
        let next = match pending.reason {
            _ if self.attempts > 0 || !self.policy.spending.is_economy() => None,
            Reason::Hard if plan.is_served_through(summarized) => plan.adopt(None, pending.reason),
            Reason::Proactive | Reason::Repair if self.is_cache_cold() => {
                self.parsed.successor(self.checkpoint(), pending.reason)
            }
            _ => None,
        };
        Some(plan.shrinking(next?))
    }

    /// Whether [`Self::summary_before_pause`] could find one. It takes no work.
    pub(crate) fn may_summarize_before_pause(&self) -> bool {
        let has_been_answered_back = self.parsed.current_request() >= Some(self.parsed.request.opening());
        self.policy.spending.is_economy()
            && self.recovers()
            && (has_been_answered_back || self.policy.pauses.returns > 0)
            && self.budget().is_some_and(|budget| self.may_work_ahead(&budget) && self.tokens() > budget.keep_recent)
    }

    /// The summary to write while the prompt is still cached, if the user is likely enough to come back for it to pay.
    pub(crate) fn summary_before_pause(mut self) -> Option<SummaryRequest> {
        // The provider has accepted the request, so a summary may continue it.
        self.attempts = 0;
        let tokens = self.tokens();
        let pending = PendingCompaction::new(Reason::Proactive, self.budget()?, self.unit(tokens));
        let plan = self.plan(&pending);
        let request = self.summary_request(&pending, &plan).filter(|request| request.job.reads_cache())?;
        let anyway = self.parsed.successor(self.checkpoint(), pending.reason)?;
        let freed = plan.shrinking(anyway).tokens_after.saturating_sub(plan.expected(tokens));
        // Laplace's rule: even odds at first, and better with each return.
        let returns = f64::from(self.policy.pauses.returns);
        let gain = (returns + 1.0) / (returns + 2.0) * input_cost(freed, 0);
        let cost = input_cost(tokens, tokens) + output_cost(USUAL_LENGTH.of(request.job.budget.summary));
        (gain > cost && !plan.is_hopeless() && !self.awaits_answer()).then_some(request)
    }
}

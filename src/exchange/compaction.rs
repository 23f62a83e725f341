//! One compaction of a request: its plan, its summary, and whether it is worth making.

use std::sync::Arc;

use super::action::SummaryRequest;
use super::decision::{Decision, WindowUsage};
use super::request::OutgoingRequest;
use super::{lines, recall};
use crate::budget::{Budget, Share, Source, Window};
use crate::compact::{Checkpoint, Draft, Plan, PlanOptions, Reason, SizeUnit, SummaryJob, SummaryOptions, verify};
use crate::text::last_bytes;

/// Stands in for an unknown window when the user asks for a compaction: so many tokens, or this share of the request.
const ASSUMED_WINDOW: u64 = 128_000;
const ASSUMED_HEADROOM: Share = Share::new(2, 1);
/// A request that fits the window is held for a compaction only if that frees this much of the hard line.
const WORTH_WAITING: Share = Share::new(1, 16);
/// A summary is bought ahead only if it frees this much of what the system prompt leaves of the window, or of a line
/// that has been set or lowered.
const WORTH_SUMMARIZING: Share = Share::new(1, 5);
/// A checkpoint that nobody needs yet must leave at most this much of the request, to be worth a broken cache.
const WORTH_ADOPTING: Share = Share::percent(90);
/// One that is needed must leave at most this much, or cut further.
const PROGRESS: Share = Share::percent(98);
/// A request that sets no output limit is taken to want this much of the reserve, where nothing else would make it fit.
const UNASKED_OUTPUT: Share = Share::new(1, 4);
/// Instructions pile up while summaries fail. This is as much as one command can bring.
const MAX_INSTRUCTION_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Compaction {
    pub reason: Reason,
    pub budget: Budget,
    pub unit: SizeUnit,
    /// The items before this index have to go.
    pub least_cut: usize,
    /// The newest summary seen so far.
    pub draft: Option<Draft>,
    /// The summaries that the request has waited for.
    pub awaited: u32,
}

impl Compaction {
    pub fn within(request: &OutgoingRequest, reason: Reason, window: Window, unit: SizeUnit) -> Self {
        Self { reason, budget: request.budget_within(window), unit, least_cut: 0, draft: None, awaited: 0 }
    }

    /// Within the model's window. One that does not depend on a line needs no known window.
    pub fn of(request: &OutgoingRequest, reason: Reason) -> Self {
        let assumed = Window::new(ASSUMED_WINDOW.max(ASSUMED_HEADROOM.of(request.tokens())), Source::Guess);
        Self::within(request, reason, request.model.window.unwrap_or(assumed), request.unit(request.tokens()))
    }

    pub fn due(request: &OutgoingRequest) -> Option<Self> {
        lines::reason_to_compact(request).map(|reason| Self::of(request, reason))
    }

    /// Whether the request waits for it.
    pub fn blocks(&self) -> bool {
        !matches!(self.reason, Reason::Proactive | Reason::Repair)
    }

    pub fn epoch(&self, request: &OutgoingRequest) -> u32 {
        request.checkpoint().map_or(0, |parent| parent.epoch).saturating_add(self.reason.is_users().into())
    }

    pub fn load(&self, request: &OutgoingRequest) -> WindowUsage {
        WindowUsage::new(&request.projection, &self.budget)
    }

    pub fn plan<'a>(&self, request: &'a OutgoingRequest) -> Plan<'a> {
        self.plan_under(request, request.checkpoint())
    }

    pub fn plan_under<'a>(&self, request: &'a OutgoingRequest, parent: Option<&'a Checkpoint>) -> Plan<'a> {
        let settings = &request.policy.settings;
        let options = PlanOptions {
            summary_tokens: request.policy.summary_tokens,
            keep_first: settings.keep_first.unwrap_or(0),
            recalls: request.recalls().clone(),
            least_cut: self.least_cut,
            accepted: self.accepted(request),
            revises_newest: request.conversation.revises_newest,
            clips_request: request.model.truncates || (request.attempts > 0 && self.reason == Reason::Overflow),
        };
        let plan = Plan::with_options(&request.parsed, parent, self.budget, self.unit, options);
        if self.blocks() && self.reason != Reason::Hard { plan.insisting() } else { plan }
    }

    /// The largest request that the provider takes with the output that this one asks for. After a refusal, nothing above
    /// the hard line is trusted.
    fn accepted(&self, request: &OutgoingRequest) -> u64 {
        let Budget { window, margin, reserve, .. } = self.budget;
        let output = request.output_limit().unwrap_or(UNASKED_OUTPUT.of(reserve));
        let is_trusted =
            request.attempts == 0 && matches!(self.reason, Reason::Hard | Reason::Proactive | Reason::Repair);
        if is_trusted { window.tokens.saturating_sub(output).min(window.usable()).saturating_sub(margin) } else { 0 }
    }

    /// Whether a digest is to stand in, because the lines gave no summary time and the digest stands for little.
    pub fn spares_wait(&self, request: &OutgoingRequest, plan: &Plan<'_>) -> bool {
        let summarized =
            self.draft.as_ref().map(|draft| draft.summarized).or(request.checkpoint().map(|it| it.summarized));
        self.reason == Reason::Hard
            && self.budget.proactive.is_some()
            && !plan.has_head_start()
            && plan.is_served_through(summarized.unwrap_or(0))
    }

    /// Whether a request above the hard line gains anything by it.
    pub fn is_worth_waiting(&self, request: &OutgoingRequest, plan: &Plan<'_>) -> bool {
        let tokens = request.tokens();
        let gains = tokens.saturating_sub(plan.expected(tokens)) >= WORTH_WAITING.of(self.budget.hard);
        !plan.is_hopeless() && (gains || tokens + self.budget.margin > self.budget.window.usable())
    }

    /// Whether one that nobody needs yet frees enough to be begun.
    pub fn frees_enough(&self, request: &OutgoingRequest, plan: &Plan<'_>) -> bool {
        let (budget, freed) = (&self.budget, request.tokens().saturating_sub(plan.expected(request.tokens())));
        let is_lowered = request.policy.settings.has_set_line() || budget.working_window() < budget.window.usable();
        let whole = if is_lowered { budget.first_line() } else { budget.window.usable().saturating_sub(plan.prompt) };
        lines::is_at_first_line(request, budget) && freed >= WORTH_SUMMARIZING.of(whole)
    }

    pub fn is_progress(&self, request: &OutgoingRequest, next: &Checkpoint) -> bool {
        let before = self.unit.total(&request.parsed, request.items());
        let cuts_further = next.first_kept > request.checkpoint().map_or(0, |parent| parent.first_kept);
        let mends = self.draft.is_some() && request.checkpoint().is_some_and(Checkpoint::is_digest);
        match self.reason {
            _ if self.least_cut > 0 => cuts_further,
            Reason::Requested if request.is_commanded => mends || (cuts_further && next.tokens_after < before),
            Reason::Requested | Reason::Rejected => cuts_further || mends,
            Reason::Proactive | Reason::Repair => mends || next.tokens_after <= WORTH_ADOPTING.of(before),
            _ => next.tokens_after <= PROGRESS.of(before) || (next.tokens_after < before && cuts_further),
        }
    }

    /// `next` as it is to be stored: with its provenance, its rank, and its sizes as the request will count them.
    pub fn completed(&self, request: &OutgoingRequest, next: Checkpoint) -> Checkpoint {
        let parsed = &request.parsed;
        let mut next = verify::with_provenance(parsed, next);
        let passed_over = request.conversation.passed_over.map_or(0, |(_, generation)| generation.saturating_add(1));
        next.generation = next.generation.max(passed_over);
        next.epoch = self.epoch(request);
        next.tokens_before = request.tokens();
        let mut after = request.clone();
        after.set_checkpoint(Arc::new(next.clone()));
        next.tokens_after = after.tokens();
        let received = match self.reason {
            // What the last checkpoint removed is of a history that has changed.
            Reason::Changed => self.unit.total(parsed, &parsed.request.items),
            _ => request.tokens_received(),
        };
        next.tokens_removed = received.saturating_sub(next.tokens_after.saturating_sub(after.recalls().tokens()));
        if self.reason == Reason::Requested {
            next.requested = parsed.chain.at(parsed.chain.steps());
        }
        next
    }

    /// The summary to start once the request is accepted, if one is worth it.
    pub fn background_summary(&self, request: &OutgoingRequest) -> Option<SummaryRequest> {
        let plan = self.plan(request);
        let is_due = self.frees_enough(request, &plan) || lines::is_last_pause(request, &self.budget);
        // Without a head start it waits for the next compaction anyway, so one is enough until then.
        let cut = request.checkpoint().map_or(0, |parent| parent.first_kept);
        let is_wanted = match plan.has_head_start() {
            true => is_due || request.awaits_summary(),
            false => is_due && self.draft.as_ref().is_none_or(|draft| draft.summarized <= cut),
        };
        // A continuation would read the stub's words in place of the answer.
        let worthwhile = is_wanted
            && (request.conversation.has_gone_on || request.checkpoint().is_some() || request.model.takes_turns)
            && lines::may_work_ahead(request, &self.budget)
            && !plan.is_hopeless()
            && !recall::awaits_answer(request);
        worthwhile.then(|| self.summary(request, &plan)).flatten()
    }

    pub fn summary(&self, request: &OutgoingRequest, plan: &Plan<'_>) -> Option<SummaryRequest> {
        let standing = Some(&request.policy.summary_options).filter(|_| request.policy.summarizes)?;
        let options = SummaryOptions {
            // What the provider has just refused cannot be continued.
            continuation: standing.continuation && request.attempts == 0,
            instructions: format!("{}\n{}", standing.instructions, instructions(request, self.reason)),
            epoch: self.epoch(request),
            ..*standing
        };
        let job =
            SummaryJob::new(&request.parsed, plan, &request.history, self.draft.as_ref(), options, self.blocks())?;
        Some(SummaryRequest { job, reason: self.reason, load: self.load(request) })
    }

    pub fn over_budget(&self, request: &OutgoingRequest) -> Decision {
        let (blame, required) = self.plan(request).blame;
        Decision::OverBudget { blame, required, tokens: request.tokens(), hard: self.budget.hard }
    }
}

/// The user's instructions that no summary has followed once `next` is in force.
pub(super) fn unmet_instructions(request: &OutgoingRequest, next: &Checkpoint) -> Option<String> {
    let is_met = next.cost.calls > 0 && !next.is_digest();
    let is_void = matches!(next.reason, Reason::Replaced | Reason::Undone | Reason::Forgotten);
    if is_met || is_void || !request.policy.summarizes {
        return None;
    }
    Some(instructions(request, next.reason)).filter(|instructions| !instructions.is_empty())
}

/// What the user wants of a summary that is written for this reason.
fn instructions(request: &OutgoingRequest, reason: Reason) -> String {
    let new = request.conversation.compact_now.as_deref().filter(|_| reason == Reason::Requested);
    let earlier = request.conversation.unmet_instructions.as_deref().filter(|earlier| Some(*earlier) != new);
    let all: Vec<&str> = earlier.into_iter().chain(new).filter(|text| !text.trim().is_empty()).collect();
    last_bytes(&request.parsed.secrets.mask(&all.join("\n")), MAX_INSTRUCTION_BYTES).to_owned()
}

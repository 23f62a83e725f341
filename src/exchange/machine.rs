//! The transitions. What each of them weighs stands in the files beside this one.

use std::sync::Arc;

use super::action::{Action, Erasure, Event, SummaryRequest};
use super::body::OutgoingBody;
use super::compaction::{Compaction, unmet_instructions};
use super::decision::Decision;
use super::inputs::{ConversationState, ModelState, Policy};
use super::recall::{self, RecallSearch};
use super::recovery::{Recovery, Verdict, way_out};
use super::request::OutgoingRequest;
use super::sent::SentRequest;
use super::{economy, lines, repairs};
use crate::compact::{
    Checkpoint, Command, Draft, DropCause, Outdated, ParsedRequest, Reason, apply_command, successor, verify,
};
use crate::dialect::Purpose;
use crate::recall::{Basis, Recalls};
use crate::recover::{Diagnosis, Ground, Remedy};

/// A first summary may be another request's, and cover too little.
const MAX_SUMMARIES: u32 = 2;

pub struct Exchange {
    request: OutgoingRequest,
    outdated: Option<Outdated>,
    /// The compaction that the last action was for.
    pending: Option<Compaction>,
    /// These wait: for the rate limiter, for the checkpoint that is being stored, and for the recall.
    retry: Option<(Remedy, Compaction)>,
    erasure: Option<Erasure>,
    then: Option<SummaryRequest>,
    recovery: Recovery,
    /// The last body that was sent was the agent's, unchanged.
    sent_agents_own: bool,
    /// Why the agent's own bytes may be accepted, where the last body has been refused.
    way_out: Option<&'static str>,
    has_new_checkpoint: bool,
    /// The user has just written the summary, so no other takes its place unasked before the model has read it.
    has_users_summary: bool,
    /// The steps that the summary covered when the request arrived. The user's edit of it knows of no more.
    summarized: usize,
    /// The size that a compaction would leave, if that is too near the line that the user has set to be worth one.
    least_size: Option<u64>,
    decisions: Vec<Decision>,
}

impl Exchange {
    /// Applies as much of the conversation's checkpoint as this request may read, and counts the result.
    pub fn new(
        parsed: Arc<ParsedRequest>,
        policy: Policy,
        model: ModelState,
        mut conversation: ConversationState,
    ) -> Self {
        let (checkpoint, outdated) = verify::verified(&parsed, conversation.checkpoint.take());
        Self {
            summarized: checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.summarized),
            request: OutgoingRequest::new(parsed, checkpoint, policy, model, conversation),
            outdated,
            pending: None,
            retry: None,
            erasure: None,
            then: None,
            recovery: Recovery::default(),
            sent_agents_own: false,
            way_out: None,
            has_new_checkpoint: false,
            has_users_summary: false,
            least_size: None,
            decisions: Vec::new(),
        }
    }

    pub fn step(&mut self, event: Event) -> Action {
        let (recovery, request) = (&mut self.recovery, &mut self.request);
        let verdict = match event {
            Event::Start | Event::Erased => return self.start(),
            Event::Draft(draft) => return self.on_draft(draft),
            Event::DraftPending => return self.on_draft_pending(),
            Event::Stored { checkpoint, ours } => return self.on_stored(checkpoint, ours),
            Event::Recalled(recalls) => return self.on_recalled(recalls),
            Event::MayRetry(allowed) => return self.on_may_retry(allowed),
            Event::ImageLost => {
                return Action::PassThrough { reason: "the store no longer has an image of the history" };
            }
            Event::Refused { status, diagnosis, cap } => {
                self.way_out = way_out(request, status, &diagnosis).filter(|_| !self.sent_agents_own);
                match cap {
                    Some(cap) => recovery.capped(request, cap, &diagnosis),
                    None => recovery.refused(request, &diagnosis),
                }
            }
            Event::RanShort => recovery.ran_short(request),
            Event::Collided => {
                Verdict::unasked(request, None, (Remedy::Resend, Ground::Uncorroborated), Reason::Overflow)
            }
            Event::Truncated(window) => {
                request.model.window = Some(window);
                let diagnosis = Diagnosis::overflow(Some(window.tokens));
                Verdict::unasked(request, Some(&diagnosis), (Remedy::Compact, Ground::NumbersProveIt), Reason::Overflow)
            }
        };
        self.decisions.extend(verdict.decision);
        self.retry = verdict.retry;
        if self.retry.is_some() { Action::AskToRetry } else { self.stop_trying() }
    }

    /// Whether starting may lead to a new checkpoint.
    pub fn has_work(&self) -> bool {
        let request = &self.request;
        !request.conversation.commands.is_empty()
            || request.conversation.late_overflow.is_some()
            || self.outdated.is_some()
            || repairs::has_foreign_thinking(request)
            || lines::reason_to_compact(request).is_some()
    }

    pub fn request(&self) -> &OutgoingRequest {
        &self.request
    }

    /// What is needed to learn from the reply to the request that was last sent.
    pub fn sent_request(&self) -> SentRequest {
        let request = &self.request;
        SentRequest {
            usage: Arc::clone(&request.model.usage),
            projection: request.projection,
            budget: request.budget(),
            output_limit: request.output_limit(),
            truncates: request.model.truncates,
            observations: self.recovery.observations,
            dropped: request.recalling.dropped,
            total_limit: self.recovery.total_limit.filter(|_| request.attempts > 1),
        }
    }

    /// Whether the request goes out under a checkpoint that did not exist when it arrived.
    pub fn has_new_checkpoint(&self) -> bool {
        self.has_new_checkpoint
    }

    /// The user's instructions that are to be stored with `next`, because no summary has followed them.
    pub(crate) fn unmet_instructions(&self, next: &Checkpoint) -> Option<String> {
        unmet_instructions(&self.request, next)
    }

    /// The line that the user has set and the size that a compaction would leave, if that line is not kept to.
    pub(crate) fn line_out_of_reach(&self) -> Option<(u64, u64)> {
        let least = self.least_size?;
        Some((self.request.budget()?.first_line(), least))
    }

    /// What has happened since the last call.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    fn start(&mut self) -> Action {
        let outdated = self.outdated.take().filter(|_| self.request.parsed.request.purpose != Purpose::Count);
        match outdated.and_then(|outdated| repairs::replacing(&self.request, outdated)) {
            Some((next, erasure)) => {
                self.erasure = Some(erasure);
                self.store(Compaction::of(&self.request, Reason::Changed), next)
            }
            None if self.request.is_resumed => self.send(None),
            None => self.apply_commands(),
        }
    }

    fn apply_commands(&mut self) -> Action {
        let request = &mut self.request;
        while let Some(command) = request.conversation.commands.pop_front() {
            // A compaction waits for later omissions and pins, which it should heed, but not for the user's summary.
            if command.writes_summary()
                && request.is_commanded
                && lines::reason_to_compact(request) == Some(Reason::Requested)
            {
                request.conversation.commands.push_front(command);
                return self.decide();
            }
            if let Command::Compact { instructions } = &command {
                let earlier = request.conversation.compact_now.take().map(|earlier| earlier + "\n");
                request.conversation.compact_now = Some(earlier.unwrap_or_default() + instructions);
                request.is_commanded = true;
                continue;
            }
            let compaction = Compaction::of(request, command.reason());
            let (reason, writes_summary) = (command.reason_name(), command.writes_summary());
            match apply_command(&compaction.plan(request), command).map(|next| repairs::cleared(request, next)) {
                Ok((mut next, erasure)) => {
                    let unseen = next.chapters.iter_mut().filter(|it| writes_summary && it.last > self.summarized);
                    unseen.for_each(|chapter| chapter.is_beyond_summary = true);
                    self.erasure = erasure;
                    self.has_users_summary |= writes_summary;
                    return self.store(compaction, next);
                }
                Err(cause) => self.decisions.push(Decision::OrderDropped { reason, cause: Some(cause) }),
            }
        }
        // A successor strips bound thinking, and changes nothing else.
        let stripping = repairs::has_foreign_thinking(request)
            .then(|| successor(&request.parsed, request.checkpoint(), Reason::Repair));
        match stripping.flatten() {
            Some(next) => self.store(Compaction::of(&self.request, Reason::Repair), next),
            None => self.decide(),
        }
    }

    /// Holds the count against the lines.
    fn decide(&mut self) -> Action {
        let conversation = &mut self.request.conversation;
        let late_overflow = conversation.late_overflow.take_if(|_| conversation.commands.is_empty());
        let request = &self.request;
        if let Some(diagnosis) = late_overflow.filter(|_| request.recovers() && !request.is_compacted()) {
            let Verdict { decision, retry } = self.recovery.overflowed_late(request, &diagnosis);
            self.decisions.extend(decision);
            return match retry {
                Some((_, compaction)) if compaction.plan(request).is_hopeless() => self.give_up(&compaction),
                Some((_, compaction)) => self.pursue(compaction),
                None => self.send(None),
            };
        }
        let Some(mut compaction) = Compaction::due(request) else { return self.send(None) };
        if request.policy.observe {
            let tokens_after = compaction.plan(request).expected(request.tokens());
            let load = compaction.load(request);
            self.decisions.push(Decision::WouldCompact { reason: compaction.reason, load, tokens_after });
            return self.send(None);
        }
        if compaction.reason == Reason::Requested
            && !request.awaits_summary()
            && compaction.plan(request).is_too_short()
        {
            return self.give_up(&compaction);
        }
        if compaction.reason == Reason::Hard {
            let plan = compaction.plan(request);
            if !compaction.is_worth_waiting(request, &plan) {
                return self.give_up(&compaction);
            }
            if request.tokens() + recall::room_for_answers(request) <= plan.ceiling {
                self.decisions.push(compaction.over_budget(request));
                compaction.reason = Reason::Proactive;
            }
        }
        if !compaction.blocks() && !lines::may_work_ahead(request, &compaction.budget) && !request.awaits_summary() {
            return self.send(None);
        }
        self.pursue(compaction)
    }

    fn pursue(&mut self, compaction: Compaction) -> Action {
        if self.request.parsed.chain.last_whole_reply() == 0 {
            return self.give_up(&compaction);
        }
        let beyond = self.request.checkpoint().map_or(0, |parent| parent.summarized);
        let epoch = compaction.epoch(&self.request);
        self.pending = Some(compaction);
        if self.request.policy.summarizes { Action::FindDraft { epoch, beyond } } else { self.on_draft(None) }
    }

    /// The request need not wait for the running job if the last summary has read enough.
    fn on_draft_pending(&mut self) -> Action {
        let recut = |compaction: Compaction| {
            let plan = compaction.plan(&self.request);
            Some((plan.recut(compaction.reason)?, compaction))
        };
        match self.pending.clone().filter(|compaction| compaction.reason == Reason::Hard).and_then(recut) {
            Some((next, compaction)) => self.store(compaction, next),
            None => self.on_draft(None),
        }
    }

    fn on_draft(&mut self, found: Option<Draft>) -> Action {
        let Some(mut compaction) = self.pending.take() else { return self.send(None) };
        let request = &self.request;
        let found = found.and_then(|draft| verify::usable(&request.parsed, draft));
        let wait_failed = compaction.awaited > 0 && found.is_none();
        compaction.draft = found.or(compaction.draft);
        let plan = compaction.plan(request);
        let is_served = compaction.draft.as_ref().is_some_and(|draft| plan.is_served_through(draft.summarized));
        if !is_served
            && request.policy.summarizes
            && let Some(next) = economy::after_pause(request, compaction.reason, &plan)
            && compaction.is_progress(request, &next)
        {
            return self.store(compaction, next);
        }
        if compaction.blocks()
            && !is_served
            && !wait_failed
            && (!self.has_users_summary || compaction.reason == Reason::Requested)
            && !compaction.spares_wait(request, &plan)
            && compaction.awaited < MAX_SUMMARIES
            && let Some(summary) = compaction.summary(request, &plan)
        {
            compaction.awaited += 1;
            self.pending = Some(compaction);
            return Action::Summarize(summary);
        }
        // Where there is little room, all of it is used before the prompt cache is broken.
        let is_ready = if request.policy.summarizes {
            is_served && (plan.has_head_start() || lines::is_cache_cold(request))
        } else {
            compaction.frees_enough(request, &plan)
        };
        let adopted = (compaction.blocks() || (is_ready && !self.has_users_summary))
            .then(|| plan.adopt(compaction.draft.as_ref(), compaction.reason));
        match adopted.flatten().filter(|next| compaction.is_progress(request, next)) {
            Some(next) => self.store(compaction, next),
            None if compaction.blocks() => self.give_up(&compaction),
            None => {
                let is_overrun =
                    request.policy.settings.has_set_line() && lines::is_at_first_line(request, &compaction.budget);
                self.least_size =
                    (is_overrun && !compaction.frees_enough(request, &plan)).then(|| plan.expected(request.tokens()));
                self.send(compaction.background_summary(&self.request))
            }
        }
    }

    fn store(&mut self, compaction: Compaction, next: Checkpoint) -> Action {
        if self.has_users_summary && compaction.draft.is_none() && next.summary_bytes.is_some() {
            self.has_users_summary = false;
            self.decisions.push(Decision::OrderDropped { reason: "edited", cause: Some(DropCause::NoRoom) });
        }
        let next = compaction.completed(&self.request, next);
        self.pending = Some(compaction);
        Action::Store(next)
    }

    fn on_stored(&mut self, checkpoint: Arc<Checkpoint>, ours: bool) -> Action {
        let Some(compaction) = self.pending.take() else { return self.send(None) };
        let (request, reason) = (&mut self.request, compaction.reason);
        if ours {
            let load = compaction.load(request);
            if compaction.draft.is_none() {
                self.decisions.push(Decision::CompactionStarted { reason, load });
            }
            let Checkpoint { generation, tokens_after, .. } = *checkpoint;
            let (digest, clipped) = (checkpoint.is_digest(), checkpoint.shortened().count());
            self.decisions.push(Decision::CompactionComplete {
                reason,
                load,
                generation,
                tokens_after,
                digest,
                clipped,
            });
        }
        if request.attempts > 0 {
            request.recalling.was_refused |= recall::has_new_automatic(request);
            request.recalling.ceiling = Some(compaction.budget.hard.saturating_sub(compaction.budget.margin));
        }
        request.conversation.unmet_instructions = unmet_instructions(request, &checkpoint);
        request.set_checkpoint(verify::in_context(&request.parsed, checkpoint));
        request.compactions += u32::from(reason != Reason::Changed);
        self.has_new_checkpoint = true;
        let input = request.tokens().max(compaction.unit.total(&request.parsed, request.items()));
        self.recovery.fit_output(request, input);

        if let Some(erasure) = self.erasure.take() {
            return Action::Erase(erasure);
        }
        if reason.is_users() {
            request.conversation.compact_now.take_if(|_| reason == Reason::Requested);
            return self.apply_commands();
        }
        if request.attempts > 0 {
            return self.send(None);
        }
        // Another request's checkpoint was sized for that request's newest items, and one that only strips thinking for none.
        if (!ours || request.conversation.passed_over.is_some()) && request.compactions == 1 {
            return self.decide();
        }
        match Compaction::due(request) {
            Some(still_due) if still_due.reason == Reason::Hard => self.give_up(&still_due),
            _ => self.send_and_work_ahead(),
        }
    }

    fn on_may_retry(&mut self, allowed: bool) -> Action {
        let request = &self.request;
        let Some((remedy, compaction)) = self.retry.take().filter(|_| allowed) else {
            self.decisions
                .extend(Verdict::new(request, None, (Remedy::Relay, Ground::RetryRateExceeded), None).decision);
            return self.stop_trying();
        };
        match remedy {
            Remedy::Relay => self.stop_trying(),
            Remedy::Resend | Remedy::LowerOutput => {
                self.recovery.was_resent |= remedy == Remedy::Resend;
                self.send_and_work_ahead()
            }
            // Where no thinking is left to strip, a fresh cut is all that remains.
            Remedy::StripThinking => match repairs::without_thinking(request) {
                Some(next) => self.store(compaction, next),
                None if request.checkpoint().is_some() => self.pursue(compaction),
                None => self.stop_trying(),
            },
            Remedy::Compact if compaction.plan(request).is_hopeless() && compaction.reason != Reason::Rejected => {
                self.give_up(&compaction)
            }
            Remedy::Compact => {
                self.recovery.compactions += 1;
                self.pursue(compaction)
            }
        }
    }

    /// Goes on without the compaction.
    fn give_up(&mut self, compaction: &Compaction) -> Action {
        let request = &mut self.request;
        // The request might fit without its recall, and any new checkpoint drops that.
        if request.attempts > 0
            && recall::has_new_automatic(request)
            && let Some(next) = successor(&request.parsed, request.checkpoint(), compaction.reason)
        {
            return self.store(compaction.clone(), next);
        }
        match compaction.reason {
            Reason::Requested => {
                self.decisions.push(Decision::OrderDropped { reason: "requested", cause: None });
                request.conversation.compact_now = None;
                // Later commands and the lines hold all the same.
                return self.apply_commands();
            }
            Reason::Rejected | Reason::LengthStop => {}
            _ => self.decisions.push(compaction.over_budget(request)),
        }
        if request.attempts > 0 {
            let Some(limit) = self.recovery.last_resort.take() else { return self.stop_trying() };
            request.lowered_output_limit = Some(limit);
        }
        self.send(None)
    }

    /// Ends the exchange after a refusal that it cannot recover from.
    fn stop_trying(&self) -> Action {
        self.way_out.map_or(Action::Relay, |reason| Action::PassThrough { reason })
    }

    /// Sends, and has a summary follow if one is due.
    fn send_and_work_ahead(&mut self) -> Action {
        let due = Compaction::due(&self.request).filter(|compaction| !compaction.blocks());
        self.send(due.and_then(|compaction| compaction.background_summary(&self.request)))
    }

    fn send(&mut self, then: Option<SummaryRequest>) -> Action {
        self.recovery.heed_total_limit(&mut self.request);
        self.pending = None;
        self.then = then;
        RecallSearch::of(&self.request).map_or_else(|| self.on_recalled(None), Action::Recall)
    }

    fn on_recalled(&mut self, recalls: Option<Recalls>) -> Action {
        let request = &mut self.request;
        if let Some(recalls) = recalls.filter(|recalls| recalls.basis == Basis::of(request.checkpoint())) {
            request.set_recalls(recalls.held_by(&request.parsed.chain, &request.parsed.request.items));
        }
        request.attempts += 1;
        let body = OutgoingBody::of(request);
        self.sent_agents_own = body.bytes.is_none();
        self.way_out = None;
        Action::Send { body, then: self.then.take() }
    }
}

//! The request as it would go upstream now: under its checkpoint, with its recalls, and counted.

use std::sync::Arc;

use super::inputs::{ConversationState, ModelState, Policy};
use crate::budget::{Budget, Window};
use crate::compact::{Checkpoint, OutgoingHistory, ParsedRequest, SizeUnit, recalling};
use crate::count::Projection;
use crate::dialect::Purpose;
use crate::history::Item;
use crate::recall::{Basis, Recalls};

#[derive(Clone)]
pub struct OutgoingRequest {
    pub(super) parsed: Arc<ParsedRequest>,
    pub(super) policy: Policy,
    pub(super) model: ModelState,
    pub(super) conversation: ConversationState,
    checkpoint: Option<Arc<Checkpoint>>,
    /// The history under the checkpoint alone, and with the recalls.
    plain: OutgoingHistory,
    pub(super) history: OutgoingHistory,
    pub(super) projection: Projection,
    pub(super) recalling: Recalling,
    /// In place of the agent's own.
    pub(super) lowered_output_limit: Option<u64>,
    /// How often it has been sent.
    pub(super) attempts: u32,
    /// The checkpoints that it has stored or tried to, but for any that only replaced an outdated one.
    pub(super) compactions: u32,
    /// The compaction was asked for by a command, which unlike a header is not sent again with a retry.
    pub(super) is_commanded: bool,
    /// The provider takes the request only as it was when its reply was paused, so nothing new is done to it.
    pub(super) is_resumed: bool,
}

#[derive(Clone, Default)]
pub(super) struct Recalling {
    recalls: Recalls,
    /// The size of the recall that was dropped from the request before this one.
    pub dropped: u64,
    /// An automatic recall has gone out with an attempt that failed.
    pub was_refused: bool,
    /// The most for the request, where an error has shown that the hard line is too high.
    pub ceiling: Option<u64>,
}

impl OutgoingRequest {
    /// `checkpoint` has been verified. The recalls are taken over from the last request that had any.
    pub(super) fn new(
        parsed: Arc<ParsedRequest>,
        checkpoint: Option<Arc<Checkpoint>>,
        policy: Policy,
        model: ModelState,
        mut conversation: ConversationState,
    ) -> Self {
        let stored = conversation.recalls.take().map(|stored| stored.under(Basis::of(checkpoint.as_deref())));
        let mut recalls = stored.unwrap_or_default().held_by(&parsed.chain, &parsed.request.items);
        let mut dropped = 0;
        if let Some(last) = recalls.recalls.iter().rposition(|recall| recall.is_automatic())
            && recalls.step < parsed.last_input()
            && parsed.ends_with_message()
            && recalls.recalls.get(last).is_some_and(|it| recalling::may_drop(&parsed, it, checkpoint.as_deref()))
        {
            dropped = recalls.recalls.remove(last).tokens;
        }
        let plain = OutgoingHistory::of(&parsed, checkpoint.as_deref());
        let mut request = Self {
            is_resumed: parsed.request.is_resumed(),
            parsed,
            policy,
            model,
            conversation,
            checkpoint,
            history: plain.clone(),
            plain,
            projection: Projection::default(),
            recalling: Recalling { dropped, ..Recalling::default() },
            lowered_output_limit: None,
            attempts: 0,
            compactions: 0,
            is_commanded: false,
        };
        request.set_recalls(recalls);
        request
    }

    /// Goes on under `checkpoint`, with those recalls that outlast the change.
    pub(super) fn set_checkpoint(&mut self, checkpoint: Arc<Checkpoint>) {
        self.plain = OutgoingHistory::of(&self.parsed, Some(&checkpoint));
        self.checkpoint = Some(checkpoint);
        self.set_recalls(self.recalls().under(Basis::of(self.checkpoint())));
    }

    /// Goes on with `recalls` in place of those that it has.
    pub(super) fn set_recalls(&mut self, mut recalls: Recalls) {
        let chapters = self.checkpoint().map_or(&[][..], |checkpoint| &checkpoint.chapters);
        let has_chapter = |quoted: u64| chapters.iter().any(|chapter| chapter.fingerprint() == quoted);
        recalls.recalls.retain(|recall| recall.chapter.is_none_or(has_chapter));
        self.history = self.plain.with_recalls(&self.parsed, &recalls);
        self.recalling.recalls = recalls;
        let estimate = self.parsed.estimate(&self.history.items);
        self.projection = self.model.usage.project(self.model.scope, &self.plain.items, &self.history.items, &estimate);
    }

    pub(crate) fn parsed(&self) -> &Arc<ParsedRequest> {
        &self.parsed
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_deref()
    }

    pub(crate) fn shared_checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.checkpoint.clone()
    }

    pub(crate) fn recalls(&self) -> &Recalls {
        &self.recalling.recalls
    }

    /// The history as the model is to read it.
    pub(crate) fn items(&self) -> &Arc<[Item]> {
        &self.history.items
    }

    /// Its count, without the margin.
    pub fn tokens(&self) -> u64 {
        self.projection.tokens
    }

    /// About what it would have had without any checkpoint or recall.
    pub(crate) fn tokens_received(&self) -> u64 {
        (self.tokens() + self.checkpoint().map_or(0, |it| it.tokens_removed)).saturating_sub(self.recalls().tokens())
    }

    /// The count for each token of the estimate.
    pub(crate) fn ratio(&self) -> f64 {
        self.tokens() as f64 / self.projection.estimate().max(1) as f64
    }

    /// The unit in which the request has the size `tokens`, and a rewrite of it no less than it will count.
    pub(super) fn unit(&self, tokens: u64) -> SizeUnit {
        let ratio = self.model.usage.calibration().unwrap_or_default().ratio();
        SizeUnit::Tokens(ratio.max(tokens as f64 / self.projection.estimate().max(1) as f64))
    }

    pub fn budget(&self) -> Option<Budget> {
        self.model.window.map(|window| self.budget_within(window))
    }

    pub(super) fn budget_within(&self, window: Window) -> Budget {
        self.policy.budget(window, self.projection.prompt())
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether replies are judged at all. If not, there is no reason to hold one back.
    pub fn recovers(&self) -> bool {
        self.policy.enabled && !self.policy.observe && self.parsed.request.purpose != Purpose::Count
    }

    /// Whether its body can be put together without parsing any of it again.
    pub(crate) fn is_only_spliced(&self) -> bool {
        self.conversation.held.is_empty()
            && !self.model.truncates
            && self.model.total_limit.is_none()
            && !self.forbids_truncation()
    }

    /// Whether the provider is to report an overflow, where the agent would have let it cut the history silently.
    pub(super) fn forbids_truncation(&self) -> bool {
        self.recovers() && self.parsed.request.allows_truncation()
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.compactions > 0
    }

    /// Whether a digest stands in for a summary that is yet to come.
    pub(super) fn awaits_summary(&self) -> bool {
        self.policy.summarizes && self.checkpoint().is_some_and(Checkpoint::is_digest)
    }

    pub(super) fn output_limit(&self) -> Option<u64> {
        self.lowered_output_limit.or(self.parsed.request.frame.output_limit)
    }
}

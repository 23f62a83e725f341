//! The order for one summary: what it reads, and the key under which it is shared.

use std::sync::Arc;

use bytes::Bytes;

use super::{Checkpoint, Draft, Gauge, Omission, Plan, Subject, View, writer};
use crate::budget::Budget;
use crate::history::{Digest, Item, Role};

/// Below this many tokens, a summary is not worth a call.
const MIN_SUMMARY: u64 = 24;

/// How a summary may be written.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// It may be asked for by continuing the conversation.
    pub continuation: bool,
    /// A continuation is sent wherever one is possible, and no transcript after it.
    pub continuation_only: bool,
    /// The user's own wishes for the summary.
    pub instructions: String,
    /// It is for a branch that is being left, and so ends after Next Steps.
    pub branch: bool,
    /// Drafts are shared only within an epoch.
    pub epoch: u32,
}

pub struct Job {
    pub subject: Arc<Subject>,
    /// The chain through everything that the summarizer reads, which is `step` steps.
    pub key: Digest,
    pub step: usize,
    pub epoch: u32,
    /// The steps that the previous summary covers.
    pub from: usize,
    pub budget: Budget,
    pub(super) previous: String,
    pub(super) omitted: Vec<Omission>,
    /// The steps that a transcript covers.
    pub to: usize,
    pub(super) gauge: Gauge,
    /// The size to ask for.
    pub(super) tokens: u64,
    /// The weight of what the summary replaces.
    pub(super) replaces: u64,
    pub(super) style: Style,
    /// A body that asks for the summary at the end of the conversation, and the steps in it.
    pub(super) continuation: Option<(Vec<Bytes>, usize)>,
    /// The continuation is the second choice, for a login that refuses a bare request.
    pub(super) transcript_first: bool,
}

impl Job {
    /// The summary that `plan` needs, beyond the newest one at hand. `None` if there is nothing to add to that.
    ///
    /// `view` is what goes out now. If the request is `waiting`, that has not been sent, and so is not cached.
    pub fn new(
        subject: &Arc<Subject>,
        plan: &Plan<'_>,
        view: &View,
        draft: Option<&Draft>,
        style: Style,
        waiting: bool,
    ) -> Option<Self> {
        let chain = &subject.chain;
        // A new epoch brings new instructions, so its summary reads again what the last one read of the kept items.
        let read = |parent: &Checkpoint| {
            parent.summarized.min(if parent.epoch == style.epoch { usize::MAX } else { parent.first_kept })
        };
        let parent = plan.parent.map(|parent| (&parent.summary, read(parent)));
        let (previous, from) = draft.map(|draft| (&draft.summary, draft.summarized)).or(parent).unzip();
        let (previous, from) = (previous.cloned().unwrap_or_default(), from.unwrap_or(0));

        // A last step that is too large to keep will be cut by the request that adopts this.
        let cut = plan.cut();
        let to = if !waiting && plan.tail(cut) > plan.keep_limit { chain.steps() } else { plan.steps_removed(cut) };
        if to <= from || plan.summary < MIN_SUMMARY {
            return None;
        }
        // One tight squeeze must not shrink the summary for good.
        let had = plan.gauge.text(subject, &previous);
        let size = plan.summary.max(had.min(plan.budget.summary));
        let mut job = Self {
            subject: Arc::clone(subject),
            key: chain.at(to)?,
            step: to,
            epoch: style.epoch,
            from,
            budget: plan.budget,
            to,
            gauge: plan.gauge,
            tokens: size * 100 / plan.gauge.scale(100).clamp(100, 200),
            replaces: had + plan.weight_of_steps(from, to),
            previous,
            omitted: plan.parent.map(|parent| parent.omitted.clone()).unwrap_or_default(),
            style,
            continuation: None,
            transcript_first: false,
        };
        if job.style.continuation {
            // A continuation reads a digest's lines, and not the items behind them.
            let reads_originals = draft.is_none() && !plan.parent.is_some_and(|parent| parent.is_digest());
            // A history that was over the hard line a turn ago was never sent, so nothing of it is cached.
            let earlier = view.items.get(..before_last_reply(&view.items)).unwrap_or_default();
            let is_cold = waiting && plan.gauge.total(subject, earlier) > plan.budget.hard;
            job.transcript_first = (is_cold || !reads_originals) && !job.style.continuation_only;
            job.continuation = job.continue_from(view, waiting);
        }
        if let Some((_, steps)) = job.continuation {
            (job.key, job.step) = (chain.at(steps)?, steps);
        }
        Some(job)
    }

    /// A summary of a history from its item `from` to its end, for a reader and not for a checkpoint.
    pub fn whole(subject: Arc<Subject>, from: usize, budget: Budget, style: Style) -> Option<Self> {
        let (from, to) = (subject.chain.steps_before(from), subject.chain.steps());
        Some(Self {
            key: subject.chain.at(to).filter(|_| to > from)?,
            step: to,
            epoch: style.epoch,
            from,
            budget,
            previous: String::new(),
            omitted: Vec::new(),
            to,
            gauge: Gauge::Tokens(1.0),
            tokens: budget.summary,
            replaces: u64::MAX,
            style,
            continuation: None,
            transcript_first: false,
            subject,
        })
    }

    fn continue_from(&self, view: &View, waiting: bool) -> Option<(Vec<Bytes>, usize)> {
        let Subject { request, chain, .. } = &*self.subject;
        let wire = request.wire();
        if !wire.can_continue(request) {
            return None;
        }
        let instruction = writer::continuation_instruction(self);
        let room = (self.budget.window.usable().saturating_sub(self.budget.margin))
            .saturating_sub(self.gauge.text(&self.subject, &instruction) + self.gauge.scale(self.tokens));
        let last_sent = (before_last_reply(&view.items), chain.steps_before(before_last_reply(&request.items)));
        let (length, steps) = (waiting.then_some(last_sent).into_iter().chain([(view.items.len(), chain.steps())]))
            .find(|(length, steps)| {
                let sent = view.items.get(..*length).unwrap_or_default();
                let answerable = sent.last().is_some_and(|item| item.role() != Role::Assistant);
                answerable
                    && chain.has_unique_id(*steps)
                    && *steps >= self.to
                    && self.gauge.total(&self.subject, sent) <= room
            })?;
        let (sent, dropped) = view.items.split_at_checked(length)?;
        let added = wire.continuation(&instruction, &dropped.iter().map(Item::json).collect::<Vec<_>>());
        let items: Vec<&[u8]> = sent.iter().map(|item| &*item.raw).chain(added.iter().map(String::as_bytes)).collect();
        Some((request.splice(items.join(&b',').into(), usize::MAX), steps))
    }
}

/// The length of the request that the last reply answered.
fn before_last_reply(items: &[Item]) -> usize {
    let replied = |item: &&Item| item.role() == Role::Assistant;
    items.iter().rev().skip_while(|item| !replied(item)).skip_while(replied).count()
}

//! The plan for one compaction: what must stay, how large the checkpoint may be, and where to cut.

mod adopt;
mod command;
mod shares;

use std::collections::HashMap;

use super::checkpoint::{Checkpoint, PREAMBLE};
use super::request::ParsedRequest;
use super::size::{BYTES_PER_TOKEN, SizeUnit};
use crate::budget::{Budget, Share};
use crate::history::{ChainHash, Cut, Role, cuts};
pub use command::{Command, QueuedCommand};
use shares::Shares;

/// The tokens of the checkpoint's preamble and tags, for each byte of the preamble.
const PREAMBLE_TOKENS: Share = Share::new(1, 2);
/// A plan that insists keeps the first share of what it could remove, and at most the second.
const INSISTING_AIM: Share = Share::new(1, 2);
const INSISTING_LIMIT: Share = Share::new(2, 3);
/// A cut at the start of a user's span is worth keeping this much less than planned.
const FOR_WHOLE_SPAN: Share = Share::new(1, 2);
/// For forecasts: a summary takes about this much of its room, and a checkpoint at most this much of what it removes.
const USUAL_FILL: Share = Share::new(1, 2);

/// The largest part of a request that no compaction can shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OversizedPart {
    SystemPromptAndTools,
    Opening,
    NewestUserMessage,
}

/// The sizes for compacting one request. None of them includes the safety margin.
pub struct Plan<'a> {
    pub(super) parsed: &'a ParsedRequest,
    pub(super) parent: Option<&'a Checkpoint>,
    pub(super) unit: SizeUnit,
    pub(super) budget: Budget,
    /// The context to which a new summary is bound.
    pub(super) context: Option<ChainHash>,
    /// The first item that the parent keeps.
    floor: usize,
    /// `tails[n]` is the size of the items from `floor + n` on.
    tails: Vec<u64>,
    /// The cuts that remove more than the parent does.
    cuts: Vec<Cut>,
    /// The latest cut that keeps the last reply, if there is room for that.
    before_last_reply: Option<usize>,
    /// The size of the parts that stay whatever happens.
    pub required: u64,
    pub blame: OversizedPart,
    /// The size of the newest user message, if it is not in the opening.
    current: u64,
    /// No request goes out above this if compaction can help it.
    pub ceiling: u64,
    shares: Shares,
    /// The recent turns to aim for.
    keep: u64,
}

impl<'a> Plan<'a> {
    pub fn new(parsed: &'a ParsedRequest, parent: Option<&'a Checkpoint>, budget: Budget, unit: SizeUnit) -> Self {
        Self::with_summary(parsed, parent, budget, unit, None)
    }

    /// `summary_tokens` is the summary's length, if the user has set it.
    pub(crate) fn with_summary(
        parsed: &'a ParsedRequest,
        parent: Option<&'a Checkpoint>,
        budget: Budget,
        unit: SizeUnit,
        summary_tokens: Option<u64>,
    ) -> Self {
        let budget = Budget { summary: summary_tokens.unwrap_or(budget.summary), ..budget };
        let items = &parsed.request.items;
        let opening = parsed.request.opening();
        let floor = parsed.first_kept(parent.map_or(0, |parent| parent.first_kept));
        let sizes =
            |start, end| unit.sizes(parsed, items.get(start..end).unwrap_or_default(), !parsed.binds_thinking());
        let (_, mut tails) = sizes(floor, items.len());
        tails.push(0);
        tails.iter_mut().rev().fold(0, |sum, size| {
            *size += sum;
            *size
        });

        let (frame, opening_sizes) = sizes(0, opening);
        let prompt_items = items.iter().take_while(|item| !item.facts.is_step()).count();
        let prompt = frame + opening_sizes.iter().take(prompt_items).sum::<u64>();
        let task: u64 = opening_sizes.iter().skip(prompt_items).sum();
        let current = parsed.current_request().filter(|index| *index >= opening);
        let current = current.map_or(0, |index| sizes(index, index + 1).1.iter().sum());
        let added = parsed.interjection().and_then(|index| parsed.messages(index..index + 1, &[]).next());
        let current = current + added.map_or(0, |(_, message)| unit.text(parsed, &parsed.users_words(&message)));
        let parts = [
            (prompt, OversizedPart::SystemPromptAndTools),
            (task, OversizedPart::Opening),
            (current, OversizedPart::NewestUserMessage),
        ];
        let blame = parts.iter().max_by_key(|(size, _)| *size).map_or(OversizedPart::Opening, |(_, blame)| *blame);
        let required = prompt + task + current + unit.scale(PREAMBLE_TOKENS.of(PREAMBLE.len() as u64));

        let distinct: HashMap<u64, usize> = items.iter().skip(opening).map(|item| item.facts.rules).collect();
        let rules = unit.scale(distinct.values().sum::<usize>() as u64 / BYTES_PER_TOKEN);
        let shares = Shares::new(&budget, required, rules, summary_tokens.is_some());
        let plan = Self {
            parsed,
            parent,
            unit,
            budget,
            context: None,
            floor,
            tails,
            cuts: cuts(items).into_iter().filter(|cut| cut.index > floor).collect(),
            before_last_reply: None,
            required,
            blame,
            current,
            ceiling: required + shares.room,
            shares,
            keep: budget.keep_recent.min(shares.recent),
        };
        plan.keeping_last_reply()
    }

    /// Binds a new summary to `context`.
    pub(crate) fn bound_to(self, context: Option<ChainHash>) -> Self {
        Self { context, ..self }
    }

    /// Makes the plan remove at least about half of what it could, even where the lines do not call for it.
    pub fn insisting(mut self) -> Self {
        self.keep = self.keep.min(INSISTING_AIM.of(self.tail(self.floor)));
        self.shares.recent = self.shares.recent.min(INSISTING_LIMIT.of(self.tail(self.floor)));
        self.before_last_reply.take_if(|cut| *cut == self.floor);
        self
    }

    /// Whether the parts that must stay fill the window on their own.
    pub fn is_hopeless(&self) -> bool {
        self.parsed.chain.last_whole_reply() == 0 || self.required >= self.budget.window.usable()
    }

    /// About the size that the request will have once it is compacted, if it has the size `now`.
    pub fn expected(&self, now: u64) -> u64 {
        let kept = self.tail(self.cut()).min(self.keep_limit());
        let removed = self.tail(self.floor) - kept;
        let had = now.saturating_sub(self.tail(self.floor) + self.required - self.current);
        let Shares { summary, ledger, carried, .. } = self.shares;
        self.required + (USUAL_FILL.of(summary) + ledger + carried).min(had + USUAL_FILL.of(removed)) + kept
    }

    /// The room for the summary.
    pub(super) fn summary(&self) -> u64 {
        self.shares.summary
    }

    /// The most that the kept items may take.
    pub(super) fn keep_limit(&self) -> u64 {
        self.shares.recent.max(self.before_last_reply.map_or(0, |cut| self.tail(cut)))
    }

    /// The size of the items from `index` on.
    pub(super) fn tail(&self, index: usize) -> u64 {
        self.tails.get(index.saturating_sub(self.floor)).copied().unwrap_or(0)
    }

    /// The size of the items after step `from`, through step `to`.
    pub(super) fn size_of_steps(&self, from: usize, to: usize) -> u64 {
        let range = self.parsed.first_kept(from)..self.parsed.chain.index_after(to);
        self.unit.sizes(self.parsed, self.parsed.request.items.get(range).unwrap_or_default(), true).1.iter().sum()
    }

    /// The first item to keep.
    pub(super) fn cut(&self) -> usize {
        self.cut_by_size().min(self.before_last_reply.unwrap_or(usize::MAX))
    }

    /// The steps that a cut at `index` removes, or zero if it removes nothing.
    pub(super) fn steps_removed(&self, index: usize) -> usize {
        if index > self.parsed.request.opening() { self.parsed.chain.steps_before(index) } else { 0 }
    }

    /// The start of the nearest user span, or a place inside a span that is too long.
    fn cut_by_size(&self) -> usize {
        let enough = |index: &usize| self.tail(*index) >= self.keep;
        let allowed = |index: &usize| self.tail(*index) <= self.shares.recent;
        if !enough(&self.floor) {
            return self.floor;
        }
        let spans = || self.cuts.iter().filter(|cut| cut.starts_span).map(|cut| cut.index);
        let (start, next) = (spans().rfind(enough), spans().find(|index| !enough(index)));
        let span = self.tail(start.unwrap_or(self.floor)) - next.map_or(0, |next| self.tail(next));
        let nearest = (start.filter(allowed).into_iter())
            .chain(next.filter(|next| self.tail(*next) >= FOR_WHOLE_SPAN.of(self.keep)))
            .min_by_key(|index| self.tail(*index).abs_diff(self.keep));
        let all = || self.cuts.iter().map(|cut| cut.index);
        (nearest.filter(|_| span <= self.keep))
            .or_else(|| all().rfind(enough).filter(allowed))
            .or_else(|| all().find(|index| !enough(index)))
            .or_else(|| all().next_back())
            .unwrap_or(self.floor)
    }

    /// The index of the reply that the user's newest message follows, if the history ends with that message.
    fn last_reply(&self) -> Option<usize> {
        let items = &self.parsed.request.items;
        let last = items.iter().rposition(|item| item.facts.is_step() && item.role() != Role::User)?;
        (items.get(last)?.role() == Role::Assistant && Some(last) < self.parsed.current_request()).then_some(last)
    }

    /// Moves the cut back before the last reply, at the cost of summary and ledger, if it would remove that reply.
    fn keeping_last_reply(self) -> Self {
        let Some(reply) = self.last_reply().filter(|reply| (self.floor..self.cut_by_size()).contains(reply)) else {
            return self;
        };
        let mut earlier = self.cuts.iter().rev().filter(|cut| cut.index <= reply);
        let alone = earlier.next().map_or(self.floor, |cut| cut.index);
        let with_request = earlier.next().filter(|cut| cut.starts_span).map(|cut| cut.index);
        let size = |cut: usize| self.tail(cut).saturating_sub(self.current);
        let cut = (with_request.filter(|cut| self.shares.holds_last_exchange(size(*cut))))
            .or(Some(alone).filter(|cut| self.shares.holds_last_reply(size(*cut))));
        let shares = cut.map_or(self.shares, |cut| self.shares.keeping(size(cut)));
        Self { before_last_reply: cut, shares, ..self }
    }
}

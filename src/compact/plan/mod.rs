//! The plan for one compaction: what must stay, how large the checkpoint may be, and where to cut.

mod adopt;
mod command;
mod fit;
mod queue;
mod required;
mod retained;
mod shares;
mod shrink;

use std::collections::HashMap;

use super::checkpoint::Checkpoint;
use super::ledger;
use super::request::ParsedRequest;
use super::size::{BYTES_PER_TOKEN, SizeUnit, suffix_sums};
use crate::budget::{Budget, Share};
use crate::history::{Cut, Item, Role, Speakers, cuts};
use crate::recall::Recalls;
pub(crate) use adopt::successor;
pub(crate) use command::apply_command;
pub use command::{Command, DropCause};
pub(crate) use queue::{Fate, WaitingCommand};
pub use required::OversizedPart;
use required::Required;
use retained::{Retained, opening_end};
use shares::Shares;
pub(crate) use shrink::shrink_results;

/// A plan that insists keeps the first share of what it could remove, and at most the second.
const INSISTING_AIM: Share = Share::new(1, 2);
const INSISTING_LIMIT: Share = Share::new(2, 3);
/// A cut at the start of a user's span is worth keeping this much less than planned.
const FOR_WHOLE_SPAN: Share = Share::new(1, 2);
/// For forecasts: a summary takes about this much of its room, and a checkpoint at most this much of what it removes.
const USUAL_FILL: Share = Share::new(1, 2);

/// A result of this much of the window that is fetched again after its removal was needed beside the later ones.
const LARGE_RESULT: Share = Share::new(1, 8);
/// About what the preamble, the headings and the shortest summary take.
pub(crate) const MIN_REMOVABLE: u64 = 200;

/// What a plan goes by beside its budget.
#[derive(Clone, Default)]
pub(crate) struct PlanOptions {
    /// The summary's length, if the user has set it.
    pub summary_tokens: Option<u64>,
    /// The messages after the opening that are never removed.
    pub keep_first: usize,
    /// Those in the request as it stands.
    pub recalls: Recalls,
    /// The provider would not take a newest message that is larger than the window, so that may lose its middle.
    pub clips_request: bool,
    /// The client changes its newest message once that is answered, so a summary that had read it would match nothing.
    pub revises_newest: bool,
    /// The provider has a cap that is met only if the items before this index are removed, with their attachments.
    pub least_cut: usize,
    /// The provider takes a request of this size with the output that it asks for, although it is above the hard line.
    pub accepted: u64,
}

/// The sizes for compacting one request. None of them includes the safety margin.
pub struct Plan<'a> {
    pub(super) parsed: &'a ParsedRequest,
    pub(super) parent: Option<&'a Checkpoint>,
    pub(super) unit: SizeUnit,
    pub(super) budget: Budget,
    /// The steps that later requests will begin with.
    pub(super) lasting: usize,
    speakers: Speakers<'a>,
    /// The items before this index are never removed.
    opening: usize,
    retained: Retained,
    recalls: Recalls,
    /// The first item that the parent keeps.
    floor: usize,
    least_cut: usize,
    /// `tails[n]` is the size of the items from `floor + n` on.
    tails: Vec<u64>,
    /// The cuts that remove more than the parent does.
    cuts: Vec<Cut>,
    /// The latest cut that keeps the last reply, if there is room for that.
    latest_cut: Option<usize>,
    /// The size of the parts that stay whatever happens.
    pub required: u64,
    /// The part of that which is the system prompt and the tools.
    pub(crate) prompt: u64,
    /// The largest of the parts that stay, and the size of them all with any results that do.
    pub blame: (OversizedPart, u64),
    /// The size of the newest user message, if it is not in the opening.
    current: u64,
    /// If that message is too large for the window, its index and about the length to which it is clipped.
    oversized: Option<(usize, usize)>,
    /// No request goes out above this if compaction can help it.
    pub ceiling: u64,
    shares: Shares,
    /// The recent turns to aim for.
    keep: u64,
}

impl<'a> Plan<'a> {
    pub fn new(parsed: &'a ParsedRequest, parent: Option<&'a Checkpoint>, budget: Budget, unit: SizeUnit) -> Self {
        Self::with_options(parsed, parent, budget, unit, PlanOptions::default())
    }

    pub(crate) fn with_options(
        parsed: &'a ParsedRequest,
        parent: Option<&'a Checkpoint>,
        budget: Budget,
        unit: SizeUnit,
        options: PlanOptions,
    ) -> Self {
        let budget = Budget { summary: options.summary_tokens.unwrap_or(budget.summary), ..budget };
        let items = &parsed.request.items;
        let speakers = parsed.speakers();
        let mut cuts = cuts_between_calls(parsed, &speakers);
        let opening = opening_end(parsed, &cuts, options.keep_first);
        let floor = parsed.first_kept(parent.map_or(0, |parent| parent.first_kept)).max(opening);
        let mut required = Required::of(parsed, opening, unit);
        let oversized = required.clip_request(parsed, parent, &budget, options.clips_request);
        let start = opening.max(parsed.first_kept(parent.map_or(0, |parent| parent.ledger_from)));
        let pinned = parent.map_or(&[][..], |parent| &parent.exceptions.pinned);
        let retained = Retained::new(parsed, &cuts, (start, pinned), unit, &budget, required.total());
        cuts.retain(|cut| cut.index > floor && cut.index >= options.least_cut);

        let mut sizes = unit.sizes(parsed, items.get(floor..).unwrap_or_default(), !parsed.binds_thinking()).1;
        let mut resize = |index: usize, size: &dyn Fn(u64) -> u64| {
            if let Some(old) = index.checked_sub(floor).and_then(|place| sizes.get_mut(place)) {
                *old = size(*old);
            }
        };
        retained.sizes.iter().for_each(|(index, size)| resize(*index, &|old| old.saturating_sub(*size)));
        oversized.iter().for_each(|(index, _)| resize(*index, &|_| required.current));
        for answer in options.recalls.recalls.iter().filter(|recall| !recall.is_automatic()) {
            resize(parsed.chain.index_after(answer.step).saturating_sub(1), &|old| old + unit.scale(answer.tokens));
        }

        let distinct: HashMap<u64, usize> = items.iter().skip(opening).map(|item| item.facts.rules).collect();
        let rules = unit.scale(distinct.values().sum::<usize>() as u64 / BYTES_PER_TOKEN);
        let total = required.total() + retained.size();
        let shares = Shares::new(&budget, (required.prompt, total), rules, options.summary_tokens.is_some());
        let message = usual_message_bytes(items, &speakers);
        let shares = message.map_or(shares, |bytes| shares.expecting(unit.scale(bytes / BYTES_PER_TOKEN)));
        let plan = Self {
            parsed,
            parent,
            unit,
            budget,
            lasting: if options.revises_newest { parsed.chain.last_whole_reply() } else { parsed.chain.steps() },
            speakers,
            opening,
            retained,
            recalls: options.recalls,
            floor,
            least_cut: options.least_cut,
            tails: suffix_sums(sizes),
            cuts,
            latest_cut: None,
            required: total,
            prompt: required.prompt,
            blame: (required.blame(), total),
            current: required.current,
            oversized,
            ceiling: total + shares.room,
            shares,
            keep: budget.keep_recent.min(shares.recent),
        };
        plan.keeping_last_reply().keeping_last_results(options.accepted)
    }

    /// Makes the plan remove at least about half of what it could, even where the lines do not call for it.
    pub fn insisting(mut self) -> Self {
        self.keep = self.keep.min(INSISTING_AIM.of(self.tail(self.floor)));
        self.shares.recent = self.shares.recent.min(INSISTING_LIMIT.of(self.tail(self.floor)));
        self.latest_cut.take_if(|cut| *cut == self.floor);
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

    /// Whether a summary that is begun at the first line has time to be written.
    pub(crate) fn has_head_start(&self) -> bool {
        shares::has_head_start(&self.budget, self.prompt)
    }

    /// Whether there is so little to remove that the checkpoint would take more room than it frees.
    pub(crate) fn is_too_short(&self) -> bool {
        self.tail(self.floor).saturating_sub(self.current) < MIN_REMOVABLE
    }

    /// The room for the summary.
    pub(super) fn summary(&self) -> u64 {
        self.shares.summary
    }

    /// The most that the kept items may take.
    pub(super) fn keep_limit(&self) -> u64 {
        self.shares.recent.max(self.latest_cut.map_or(0, |cut| self.tail(cut)))
    }

    /// The size of the items from `index` on.
    pub(super) fn tail(&self, index: usize) -> u64 {
        self.tails.get(index.saturating_sub(self.floor)).copied().unwrap_or(0)
    }

    /// The same without the newest user message, which has its room already.
    fn recent_from(&self, cut: usize) -> u64 {
        let keeps_current = self.parsed.current_request().is_some_and(|index| index >= cut);
        self.tail(cut).saturating_sub(if keeps_current { self.current } else { 0 })
    }

    /// The size of the items after step `from`, through step `to`.
    pub(super) fn size_of_steps(&self, from: usize, to: usize) -> u64 {
        let range = self.parsed.first_kept(from)..self.parsed.chain.index_after(to);
        self.unit.sizes(self.parsed, self.parsed.request.items.get(range).unwrap_or_default(), true).1.iter().sum()
    }

    /// The first item to keep.
    pub(super) fn cut(&self) -> usize {
        self.cut_keeping(self.shares.recent)
    }

    /// The furthest that the cut may move on to make room for the ledger's large parts.
    pub(super) fn deepest_cut(&self) -> usize {
        if ledger::may_be_large(self.parsed, self.opening, self.shares.ledger) {
            self.cut_keeping(0)
        } else {
            self.cut()
        }
    }

    /// The first item to keep if the recent turns are to take about `recent`, and no less than they must have.
    fn cut_keeping(&self, recent: u64) -> usize {
        let recent = recent.max(self.shares.least_recent).min(self.shares.recent);
        let usual = self.cut_by_size(self.shares.recent);
        // No part of the ledger is worth the last reply.
        let holds_last_reply = |cut: &usize| self.last_reply().is_none_or(|reply| *cut <= reply);
        let deeper = self.cut_by_size(recent);
        let cut = self.cuts.iter().map(|cut| cut.index).rfind(|cut| *cut <= deeper && holds_last_reply(cut));
        cut.unwrap_or(usual).max(usual).min(self.latest_cut.unwrap_or(usize::MAX)).max(self.least_cut)
    }

    /// The steps that a cut at `index` removes, or zero if it removes nothing.
    pub(super) fn steps_removed(&self, index: usize) -> usize {
        if index > self.opening { self.parsed.chain.steps_before(index) } else { 0 }
    }

    /// The start of the nearest user span, or a place inside a span that is too long.
    fn cut_by_size(&self, most: u64) -> usize {
        let keep = self.keep.min(most);
        let enough = |index: &usize| self.tail(*index) >= keep;
        let allowed = |index: &usize| self.tail(*index) <= most;
        if !enough(&self.floor) {
            return self.floor;
        }
        let spans = || self.cuts.iter().filter(|cut| cut.starts_span).map(|cut| cut.index);
        let (start, next) = (spans().rfind(enough), spans().find(|index| !enough(index)));
        let span = self.tail(start.unwrap_or(self.floor)) - next.map_or(0, |next| self.tail(next));
        let nearest = (start.filter(allowed).into_iter())
            .chain(next.filter(|next| self.tail(*next) >= FOR_WHOLE_SPAN.of(keep)))
            .min_by_key(|index| self.tail(*index).abs_diff(keep));
        let all = || self.cuts.iter().map(|cut| cut.index);
        (nearest.filter(|_| span <= keep))
            .or_else(|| all().rfind(enough).filter(allowed))
            .or_else(|| all().find(|index| !enough(index)))
            .or_else(|| all().next_back())
            .unwrap_or(self.floor)
    }

    /// The indices of the items from `start` on that hold results, in a tool's role or the user's.
    fn results(&self, start: usize) -> Vec<usize> {
        let items = self.parsed.request.items.iter().enumerate().skip(start);
        let results = items.filter(|(index, item)| item.role() == Role::Tool || self.speakers.is_output(*index));
        results.map(|(index, _)| index).collect()
    }

    /// The index of the reply that the user's newest message follows, if the history ends with that message.
    fn last_reply(&self) -> Option<usize> {
        let items = &self.parsed.request.items;
        let last = items.iter().rposition(|item| item.facts.is_step() && item.role() != Role::User)?;
        (items.get(last)?.role() == Role::Assistant && Some(last) < self.parsed.current_request()).then_some(last)
    }

    /// Moves the cut back before the last reply, at the cost of summary and ledger, if it would remove that reply.
    fn keeping_last_reply(self) -> Self {
        let Some(reply) =
            self.last_reply().filter(|reply| (self.floor..self.cut_by_size(self.shares.recent)).contains(reply))
        else {
            return self;
        };
        let mut earlier = self.cuts.iter().rev().filter(|cut| cut.index <= reply);
        let alone = earlier.next().map_or(self.floor, |cut| cut.index);
        let with_request = earlier.next().filter(|cut| cut.starts_span).map(|cut| cut.index);
        let size = |cut: usize| self.tail(cut).saturating_sub(self.current);
        let cut = (with_request.filter(|cut| self.shares.holds_last_exchange(size(*cut))))
            .or(Some(alone).filter(|cut| self.shares.holds_last_reply(size(*cut))));
        let shares = cut.map_or(self.shares, |cut| self.shares.keeping(size(cut)));
        Self { latest_cut: cut, shares, ..self }
    }

    /// Keeps the last step's results whole if the provider takes a request of the size `accepted` with them.
    ///
    /// An agent that has fetched a large result again needs it beside the later ones, so then as many as fit stay.
    fn keeping_last_results(self, accepted: u64) -> Self {
        let items = &self.parsed.request.items;
        let last = self.cuts.last().map_or(self.floor, |cut| cut.index);
        let results = self.results(last);
        let is_fetched_again = |index: &usize| {
            let content = items.get(*index).map(|item| item.facts.content);
            self.tail(*index) - self.tail(index + 1) >= LARGE_RESULT.of(self.budget.working_window())
                && items.iter().take(self.floor).any(|removed| Some(removed.facts.content) == content)
        };
        let first = if self.least_cut == 0 && results.iter().any(is_fetched_again) { self.floor } else { last };
        if results.is_empty() || self.oversized.is_some() || (first == last && self.tail(last) <= self.shares.recent) {
            return self;
        }
        let spare = accepted.saturating_sub(self.required);
        let widened = |cut: usize| Some((cut, self.shares.widened(self.recent_from(cut), spare)?));
        let cuts = std::iter::once(self.floor).chain(self.cuts.iter().map(|cut| cut.index));
        match cuts.filter(|cut| *cut >= first).find_map(widened) {
            Some((cut, shares)) => Self {
                latest_cut: Some(cut).filter(|_| first < last),
                ceiling: self.required + shares.room,
                blame: match shares.room > self.shares.room && self.tail(cut) > self.required {
                    true => (OversizedPart::NewestResults, self.required + self.tail(cut)),
                    false => (self.blame.0, self.required + self.tail(cut)),
                },
                shares,
                ..self
            },
            None => self,
        }
    }
}

/// The cuts that do not part a call which is written as text from its output.
fn cuts_between_calls(parsed: &ParsedRequest, speakers: &Speakers<'_>) -> Vec<Cut> {
    let chain = &parsed.chain;
    let next_step = |cut: &Cut| chain.index_after(chain.steps_before(cut.index) + 1).saturating_sub(1);
    cuts(&parsed.request.items).into_iter().filter(|cut| !speakers.is_output(next_step(cut))).collect()
}

/// The median of the user's messages, which a long paste does not move. `None` where tools answer more often than they do.
fn usual_message_bytes(items: &[Item], speakers: &Speakers<'_>) -> Option<u64> {
    let messages = items.iter().enumerate().filter(|(index, _)| speakers.is_message(*index));
    let mut lengths: Vec<u64> = messages.map(|(_, item)| item.raw.len() as u64).collect();
    let results =
        items.iter().enumerate().filter(|(index, it)| !it.facts.answers.is_empty() || speakers.is_output(*index));
    lengths.sort_unstable();
    lengths.get(lengths.len().saturating_sub(1) / 2).copied().filter(|_| results.count() < lengths.len())
}

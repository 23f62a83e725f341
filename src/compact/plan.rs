//! Shares out the window: what must stay, how large the checkpoint may be, and where to cut.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::checkpoint::PREAMBLE;
use super::{Checkpoint, Gauge, Subject};
use crate::budget::Budget;
use crate::history::{Cut, cuts};

/// For budgets that are kept in bytes.
pub(super) const BYTES_PER_TOKEN: u64 = 4;

/// The part of a request that no compaction can shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    SystemPromptAndTools,
    Opening,
    NewestUserMessage,
}

/// The sizes for compacting one request. None of them includes the safety margin.
pub struct Plan<'a> {
    pub(super) subject: &'a Subject,
    pub(super) parent: Option<&'a Checkpoint>,
    pub(super) gauge: Gauge,
    pub(super) budget: Budget,
    /// The first item that the parent keeps.
    pub(super) floor: usize,
    /// `tails[n]` is the weight of the items from `floor + n` on.
    tails: Vec<u64>,
    cuts: OnceCell<Vec<Cut>>,
    /// The weight of the parts that stay whatever happens.
    pub required: u64,
    pub blame: Blame,
    /// The weight of the newest user message, if it is not in the opening.
    pub(super) current: u64,
    /// About the weight of the rules that will be carried.
    carried: u64,
    /// No request goes out above this if compaction can help it.
    pub ceiling: u64,
    pub(super) summary: u64,
    pub(super) ledger: u64,
    pub(super) rules: u64,
    keep: u64,
    /// The most that the kept items may weigh.
    pub(super) keep_limit: u64,
}

impl<'a> Plan<'a> {
    pub fn new(subject: &'a Subject, parent: Option<&'a Checkpoint>, budget: Budget, gauge: Gauge) -> Self {
        let items = &subject.request.items;
        let opening = subject.request.opening();
        let floor = subject.first_kept(parent.map_or(0, |parent| parent.first_kept));
        let weigh =
            |start, end| gauge.weigh(subject, items.get(start..end).unwrap_or_default(), !subject.binds_thinking());
        let (_, mut tails) = weigh(floor, items.len());
        tails.push(0);
        tails.iter_mut().rev().fold(0, |sum, weight| {
            *weight += sum;
            *weight
        });

        let (frame, opening_weights) = weigh(0, opening);
        let prompt_items = items.iter().take_while(|item| !item.facts.is_step()).count();
        let prompt = frame + opening_weights.iter().take(prompt_items).sum::<u64>();
        let task: u64 = opening_weights.iter().skip(prompt_items).sum();
        let current = subject.current_request().filter(|index| *index >= opening);
        let current = current.map_or(0, |index| weigh(index, index + 1).1.iter().sum());
        let added = subject.interjection().and_then(|index| subject.messages(index..index + 1, &[]).next());
        let current = current + added.map_or(0, |(_, message)| gauge.text(subject, &subject.users_words(&message)));
        let parts =
            [(prompt, Blame::SystemPromptAndTools), (task, Blame::Opening), (current, Blame::NewestUserMessage)];
        let blame = parts.iter().max_by_key(|(weight, _)| *weight).map_or(Blame::Opening, |(_, blame)| *blame);
        let required = prompt + task + current + gauge.scale(PREAMBLE.len() as u64 / 2);

        let window = budget.window.usable();
        let above_required = |line: u64| line.saturating_sub(budget.margin).saturating_sub(required);
        // With next to no room under the hard line, keeping to it would cost a summary on every turn.
        let cramped = above_required(budget.hard) < budget.hard / 6;
        let relief = (above_required(window) * 2 / 3).min(budget.hard.max(required) / 4);
        let room = above_required(budget.hard).max(if cramped { relief } else { 0 });
        // Land well below the first line, and early enough for the next summary to be worth a head start.
        let landing = (above_required(budget.first_line()) * 7 / 10).min(room.saturating_sub(window * 3 / 10));
        let landing = landing.max(room * 2 / 5);
        let summary = budget.summary.min(landing / 5);
        let ledger = budget.ledger.min(landing * 3 / 10);
        let asked_for = if budget.keep_is_explicit { above_required(budget.first_line()) * 9 / 10 } else { 0 };
        let rules = (window / 8).min(room / 4);
        let distinct: HashMap<u64, usize> = items.iter().skip(opening).map(|item| item.facts.rules).collect();
        let carried = gauge.scale(distinct.values().sum::<usize>() as u64 / BYTES_PER_TOKEN).min(rules);
        let keep_limit = (landing.max(asked_for) - summary - ledger).saturating_sub(carried).max(landing / 5);
        Self {
            subject,
            parent,
            gauge,
            budget,
            floor,
            tails,
            cuts: OnceCell::new(),
            required,
            blame,
            current,
            ceiling: required + room,
            summary,
            ledger,
            rules,
            carried,
            keep: budget.keep_recent.min(keep_limit),
            keep_limit,
        }
    }

    /// Makes the plan remove at least about half of what it could, even where the lines do not call for it.
    pub fn insisting(mut self) -> Self {
        self.keep = self.keep.min(self.tail(self.floor) / 2);
        self.keep_limit = self.keep_limit.min(self.tail(self.floor) * 2 / 3);
        self
    }

    /// Whether the parts that must stay fill the window on their own.
    pub fn is_hopeless(&self) -> bool {
        self.subject.chain.last_whole_reply() == 0 || self.required >= self.budget.window.usable()
    }

    /// About what the request will weigh once it is compacted, if it weighs `now`.
    pub fn expected(&self, now: u64) -> u64 {
        let cut = self.cut();
        let removed = self.tail(self.floor) - self.tail(cut).min(self.keep_limit);
        let had = now.saturating_sub(self.tail(self.floor) + self.required - self.current);
        let checkpoint = (self.summary / 2 + self.ledger + self.carried).min(had + removed / 2);
        self.required + checkpoint + self.tail(cut).min(self.keep_limit)
    }

    /// The weight of the items from `index` on.
    pub(super) fn tail(&self, index: usize) -> u64 {
        self.tails.get(index.saturating_sub(self.floor)).copied().unwrap_or(0)
    }

    /// The weight of the items after step `from`, through step `to`.
    pub(super) fn weight_of_steps(&self, from: usize, to: usize) -> u64 {
        let range = self.subject.first_kept(from)..self.subject.chain.index_after(to);
        self.gauge.weigh(self.subject, self.subject.request.items.get(range).unwrap_or_default(), true).1.iter().sum()
    }

    /// The cuts that remove more than the parent does.
    pub(super) fn cuts(&self) -> &[Cut] {
        self.cuts
            .get_or_init(|| cuts(&self.subject.request.items).into_iter().filter(|c| c.index > self.floor).collect())
    }

    /// The first item to keep: the start of the nearest user span, or a place inside a span that is too long.
    pub(super) fn cut(&self) -> usize {
        let enough = |index: &usize| self.tail(*index) >= self.keep;
        let allowed = |index: &usize| self.tail(*index) <= self.keep_limit;
        if !enough(&self.floor) {
            return self.floor;
        }
        let spans = || self.cuts().iter().filter(|cut| cut.starts_span).map(|cut| cut.index);
        let (start, next) = (spans().rfind(enough), spans().find(|index| !enough(index)));
        let span = self.tail(start.unwrap_or(self.floor)) - next.map_or(0, |next| self.tail(next));
        let nearest = (start.filter(allowed).into_iter())
            .chain(next.filter(|next| self.tail(*next) >= self.keep / 2))
            .min_by_key(|index| self.tail(*index).abs_diff(self.keep));
        let all = || self.cuts().iter().map(|cut| cut.index);
        (nearest.filter(|_| span <= self.keep))
            .or_else(|| all().rfind(enough).filter(allowed))
            .or_else(|| all().find(|index| !enough(index)))
            .or_else(|| all().next_back())
            .unwrap_or(self.floor)
    }

    /// The steps that a cut at `index` removes, or zero if it removes nothing.
    pub(super) fn steps_removed(&self, index: usize) -> usize {
        if index > self.subject.request.opening() { self.subject.chain.steps_before(index) } else { 0 }
    }
}

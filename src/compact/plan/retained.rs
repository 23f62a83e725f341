//! What stays although it lies before the cut: the first messages, running calls, the searches that loaded tools, other
//! agents' messages, items of unknown kinds, and pins.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::shares::{Shares, TOOL_SEARCHES};
use crate::budget::Budget;
use crate::compact::pins::{self, PinnedText};
use crate::compact::request::ParsedRequest;
use crate::compact::size::{BYTES_PER_TOKEN, SizeUnit};
use crate::history::{Cut, Item};

/// About what the tags around one pin cost.
const PIN_FRAMING: u64 = 8;

/// The end of the opening and of the `keep_first` messages after it, at a place where the history can be cut.
pub(super) fn opening_end(parsed: &ParsedRequest, cuts: &[Cut], keep_first: usize) -> usize {
    let (chain, opening) = (&parsed.chain, parsed.request.opening());
    if keep_first == 0 {
        return opening;
    }
    let end = chain.index_after(chain.steps_before(opening).saturating_add(keep_first));
    cuts.iter().map(|cut| cut.index).find(|cut| *cut >= end).unwrap_or(parsed.request.items.len())
}

/// The items between the two cuts around the one at `index`, within `bounds`.
pub(super) fn turn_around(index: usize, cuts: &[Cut], bounds: Range<usize>) -> Range<usize> {
    let next = cuts.partition_point(|cut| cut.index <= index);
    let from = next.checked_sub(1).and_then(|last| cuts.get(last)).map_or(0, |cut| cut.index);
    from.max(bounds.start)..cuts.get(next).map_or(bounds.end, |cut| cut.index)
}

#[derive(Default)]
pub(super) struct Retained {
    /// The items of each search and of each step that a command has pinned, with the rest of its turn.
    pub turns: Vec<Range<usize>>,
    /// Oldest first.
    running: Vec<RunningCall>,
    /// Oldest first.
    pub pins: Vec<PinnedText>,
    /// The size of each of these, by the index of its item.
    pub sizes: Vec<(usize, u64)>,
}

/// A call that has had a result which left it open.
struct RunningCall {
    turn: Range<usize>,
    /// The items with its later results.
    results: Vec<usize>,
    is_open: bool,
}

fn running_calls(items: &[Item], turn: impl Fn(usize) -> Option<Range<usize>>) -> Vec<RunningCall> {
    let (mut calls, mut places) = (Vec::<RunningCall>::new(), HashMap::<u64, usize>::new());
    for (index, item) in items.iter().enumerate() {
        for link in &item.facts.answers {
            let is_open = item.facts.traits().running.contains(&link.call);
            if let Some(call) = places.get(&link.call).and_then(|place| calls.get_mut(*place)) {
                call.results.push(index);
                call.is_open = is_open;
            } else if let Some(turn) = is_open.then(|| turn(index)).flatten() {
                places.insert(link.call, calls.len());
                calls.push(RunningCall { turn, results: Vec::new(), is_open });
            }
        }
    }
    calls
}

impl Retained {
    /// What fits beside `required`, from the item at `start` on, with the `pinned` steps. Of each kind, the oldest go first.
    pub fn new(
        parsed: &ParsedRequest,
        cuts: &[Cut],
        (start, pinned): (usize, &[usize]),
        unit: SizeUnit,
        budget: &Budget,
        required: u64,
    ) -> Self {
        let (items, mut retained) = (&parsed.request.items, Self::default());
        let room = Shares::room_to_retain(budget, required);
        let searches =
            items.iter().enumerate().rev().filter(|(_, item)| item.facts.loads_tools).map(|(index, _)| index);
        let turn = |index: usize| (index >= start).then(|| turn_around(index, cuts, start..items.len()));
        retained.running = running_calls(items, turn);
        let open: Vec<_> = retained.running.iter().filter(|call| call.is_open).map(|call| call.turn.clone()).collect();
        retained.add_turns(parsed, open.into_iter(), unit, u64::MAX);
        let (current, mut kinds) = (parsed.current_request(), HashSet::new());
        let newest_first = || items.iter().enumerate().skip(start).rev().filter(|(index, _)| Some(*index) != current);
        let from_agents =
            newest_first().filter(|(_, it)| it.facts.traits().from_agent.is_some()).map(|(at, _)| at..at + 1);
        // The newest of each kind, since it may say what to do.
        let unknown =
            newest_first().filter(|(_, it)| it.facts.traits().unknown.as_ref().is_some_and(|it| kinds.insert(it)));
        let wanted = searches.filter_map(turn).chain(from_agents).chain(unknown.filter_map(|(index, _)| turn(index)));
        retained.add_turns(parsed, wanted, unit, TOOL_SEARCHES.of(room));
        let pinned = pinned.iter().rev().filter_map(|step| turn(parsed.chain.index_of(*step)?));
        retained.add_turns(parsed, pinned, unit, room.saturating_sub(retained.size()));
        retained.add_pins(parsed, start, unit, room.saturating_sub(retained.size()));
        retained
    }

    pub fn size(&self) -> u64 {
        self.sizes.iter().map(|(_, size)| size).sum()
    }

    /// The steps before `cut` that stay as they are: these, those before `opening`, and the items in `attached`.
    pub fn before(&self, parsed: &ParsedRequest, opening: usize, attached: &[usize], cut: usize) -> BTreeSet<usize> {
        let first = parsed.request.opening()..opening;
        let mut indices: HashSet<usize> =
            first.chain(self.turns.iter().flat_map(Range::clone)).chain(attached.iter().copied()).collect();
        // A result is valid only after its call.
        for call in self.running.iter().rev() {
            if call.results.iter().any(|result| *result >= cut || indices.contains(result)) {
                indices.extend(call.turn.clone());
            }
        }
        let is_step =
            |index: &usize| *index < cut && parsed.request.items.get(*index).is_some_and(|it| it.facts.is_step());
        indices.into_iter().filter(is_step).map(|index| parsed.chain.step_of(index)).collect()
    }

    fn add_turns(
        &mut self,
        parsed: &ParsedRequest,
        turns: impl Iterator<Item = Range<usize>>,
        unit: SizeUnit,
        mut left: u64,
    ) {
        for turn in turns {
            let sizes = unit.sizes(parsed, parsed.request.items.get(turn.clone()).unwrap_or_default(), false).1;
            if let Some(rest) = left.checked_sub(sizes.iter().sum()).filter(|_| !self.turns.contains(&turn)) {
                self.sizes.extend(turn.clone().zip(sizes));
                self.turns.push(turn);
                left = rest;
            }
        }
    }

    fn add_pins(&mut self, parsed: &ParsedRequest, start: usize, unit: SizeUnit, room: u64) {
        let (items, current, mut left) = (&parsed.request.items, parsed.current_request(), room);
        // The request being worked on has its room already.
        let has_room = |index: usize| Some(index) == current || self.turns.iter().any(|turn| turn.contains(&index));
        let pins: Vec<PinnedText> =
            pins::latest(parsed, start).into_iter().rev().filter(|pin| !has_room(pin.index)).collect();
        for pin in pins {
            let item = items.get(pin.index..=pin.index).unwrap_or_default();
            let is_only_text = |it: &Item| it.facts.is_plain && it.facts.answers.is_empty();
            // An item's size is remembered, where its text would have to be counted again.
            let size = PIN_FRAMING
                + match pin.is_whole && item.iter().all(is_only_text) {
                    true => unit.sizes(parsed, item, false).1.iter().sum(),
                    false if pin.text.len() as u64 > room * BYTES_PER_TOKEN * BYTES_PER_TOKEN => continue,
                    false => unit.text(parsed, &pin.text),
                };
            // One that could never fit takes no older ones with it.
            if size > room {
                continue;
            }
            let Some(rest) = left.checked_sub(size) else { break };
            self.sizes.push((pin.index, size));
            self.pins.insert(0, pin);
            left = rest;
        }
    }
}

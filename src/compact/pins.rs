//! The pinned texts of a history.

use std::collections::HashSet;

use super::checkpoint::Checkpoint;
use super::request::ParsedRequest;
use crate::history::{Pin, kept_blocks};

#[derive(Clone)]
pub(super) struct PinnedText {
    pub index: usize,
    pub text: String,
    /// It is all of its message's own words.
    pub is_whole: bool,
}

/// The last version of each pin from the item at `start` on, oldest first.
pub(super) fn latest(parsed: &ParsedRequest, start: usize) -> Vec<PinnedText> {
    let (outdated, mut seen, mut pins) = (outdated_pins(parsed), HashSet::new(), Vec::new());
    for (index, pin) in
        pinned_items(parsed).into_iter().rev().filter(|(index, _)| *index >= start && !outdated.contains(index))
    {
        let Some(words) = parsed.persons_words(index) else { continue };
        let texts = if pin == Pin::Blocks { kept_blocks(&words) } else { vec![&*words] };
        let new = texts.into_iter().rev().filter(|text| seen.insert((*text).to_owned()));
        pins.extend(new.map(|text| PinnedText { index, text: text.to_owned(), is_whole: pin != Pin::Blocks }));
    }
    pins.reverse();
    pins
}

/// The indices of the pinned messages of which there is a later version.
pub(super) fn outdated_pins(parsed: &ParsedRequest) -> HashSet<usize> {
    let mut seen = HashSet::new();
    let is_outdated = |(_, pin): &(usize, Pin)| matches!(pin, Pin::Whole(version) if !seen.insert(*version));
    pinned_items(parsed).into_iter().rev().filter(is_outdated).map(|(index, _)| index).collect()
}

/// How many pins `checkpoint` removes and has no room for.
pub(crate) fn pins_dropped(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> usize {
    let opening = parsed.chain.steps_before(parsed.request.opening());
    let is_dropped = |pin: &&PinnedText| {
        let step = parsed.chain.step_of(pin.index);
        checkpoint.removes(step) && checkpoint.carried_request != Some(step) && !checkpoint.ledger.contains(&pin.text)
    };
    let first = checkpoint.ledger_from.max(opening);
    let steps = checkpoint.exceptions.pinned.iter().filter(|step| **step > first && checkpoint.removes(**step));
    latest(parsed, parsed.first_kept(checkpoint.ledger_from)).iter().filter(is_dropped).count() + steps.count()
}

/// A pin has no effect in tool output.
fn pinned_items(parsed: &ParsedRequest) -> Vec<(usize, Pin)> {
    let (items, speakers) = (parsed.request.items.iter().enumerate(), parsed.speakers());
    let pinned = items.filter_map(|(index, item)| Some((index, item.facts.pin?)));
    pinned.filter(|(index, _)| speakers.has_words(*index)).collect()
}

//! What the chain overlooks in order to find a history again: results that it knows by their call's id, the time of
//! day in the opening, and a first message that its agent regenerates.
//!
//! Whatever is made from those records their hashes, and serves only a history that still has them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::{Chain, ChainHash, Item};

/// In the order of the history. Its JSON is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overlooked(Vec<Entry>);

/// A step, the number of a result in it, a hash of all its content unless that was shortened, and one of its start.
///
/// Step zero is a first message that the chain leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry(usize, usize, Option<u32>, u32);

/// The first thing that a history no longer has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub step: usize,
    /// Names what stands there now.
    pub now: ChainHash,
    pub is_clock: bool,
}

impl Overlooked {
    /// That of these `steps`.
    pub(crate) fn of(chain: &Chain, items: &[Item], steps: RangeInclusive<usize>) -> Self {
        Self(entries(chain, items, steps).collect())
    }

    /// The first `count` entries of that.
    pub(crate) fn first(count: usize, chain: &Chain, items: &[Item], steps: RangeInclusive<usize>) -> Self {
        Self(entries(chain, items, steps).take(count).collect())
    }

    /// That of a first message which the chain leaves out, by its identity.
    pub(crate) fn of_first_message(identity: ChainHash) -> Self {
        Self(Entry::new(0, 0, Content::of_message(Some(identity))).into_iter().collect())
    }

    /// Both together. Where both have an entry, the one of the whole content counts, or else this one.
    pub(crate) fn and(&self, other: &Self) -> Self {
        let mut all = BTreeMap::new();
        for entry @ Entry(step, nth, whole, _) in self.0.iter().chain(&other.0) {
            let kept = all.entry((step, nth)).or_insert(*entry);
            if kept.2.is_none() && whole.is_some() {
                *kept = *entry;
            }
        }
        Self(all.into_values().collect())
    }

    /// Without those of the steps that a client has dropped.
    pub(crate) fn outside_gap(mut self, chain: &Chain) -> Self {
        self.0.retain(|entry| entry.0 == 0 || chain.index_of(entry.0).is_some());
        self
    }

    /// Only those before this step.
    pub(crate) fn before(&self, step: usize) -> Self {
        Self(self.0.iter().filter(|entry| entry.0 < step).copied().collect())
    }

    /// An agent's housekeeping is no change, unless strangers share the history: a cleared result could be anybody's.
    pub(crate) fn change_in(&self, chain: &Chain, items: &[Item]) -> Option<Change> {
        let trusts_housekeeping = !chain.lineage().is_shared;
        self.0.iter().find_map(|&Entry(step, nth, all_then, start_then)| {
            let item = item_at(chain, items, step)?;
            let now = content(item, nth);
            let is_same = match now {
                Content::Whole { all, start } => all_then.map_or(start == start_then, |then| all == then),
                Content::Shortened { start } => start == start_then && (trusts_housekeeping || all_then.is_none()),
                Content::Cleared => trusts_housekeeping,
            };
            let name = || ChainHash::of(&[&serde_json::to_vec(&Entry::new(step, nth, now)).unwrap_or_default()]);
            (!is_same).then(|| Change { step, now: name(), is_clock: chain.ignores_clock_at(step, item) })
        })
    }
}

impl Entry {
    fn new(step: usize, nth: usize, content: Content) -> Option<Self> {
        match content {
            Content::Whole { all, start } => Some(Self(step, nth, Some(all), start)),
            Content::Shortened { start } => Some(Self(step, nth, None, start)),
            Content::Cleared => None,
        }
    }
}

/// A clock that has been seen to tick is left out, since nothing is made from it.
fn entries(chain: &Chain, items: &[Item], steps: RangeInclusive<usize>) -> impl Iterator<Item = Entry> {
    steps.filter_map(|step| Some((step, item_at(chain, items, step)?))).flat_map(|(step, item)| {
        let count = match item.facts.identity_by_id {
            Some(_) => item.facts.answers.len(),
            None => usize::from(step == 0 || (chain.ignores_clock_at(step, item) && !chain.lineage().clock_ticks)),
        };
        (0..count).filter_map(move |nth| Entry::new(step, nth, content(item, nth)))
    })
}

/// Whether an agent has cleared or shortened anything that the chain overlooks.
pub(crate) fn shows_housekeeping(chain: &Chain, items: &[Item]) -> bool {
    let first = item_at(chain, items, 0).map(|first| content(first, 0));
    let results = items.iter().flat_map(|item| &item.facts.answers).map(|answer| answer.content);
    first.into_iter().chain(results).any(|content| !matches!(content, Content::Whole { .. }))
}

fn item_at<'a>(chain: &Chain, items: &'a [Item], step: usize) -> Option<&'a Item> {
    match step {
        0 => items.first().filter(|_| chain.skips_first()),
        _ => items.get(chain.index_of(step).filter(|_| step <= chain.steps())?),
    }
}

fn content(item: &Item, nth: usize) -> Content {
    item.facts.answers.get(nth).map_or_else(|| Content::of_message(item.facts.identity), |answer| answer.content)
}

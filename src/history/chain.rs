//! The hash chain by which a history finds its checkpoint.

use std::collections::HashSet;

use super::hash::ChainHash;
use super::item::ItemInfo;
use super::{Item, Role};

/// A hash for every prefix of a history.
///
/// Prefixes are measured in **steps**: items that have an identity. Agents add, move and drop the other items
/// (system messages, reasoning, injected blocks), so an item's index is not stable, but its step is.
#[derive(Clone, Debug)]
pub struct Chain {
    /// `links[n]` is the hash through `n` steps, not counting a gap, and `links[0]` the seed.
    links: Vec<ChainHash>,
    /// `ends[n]` is the number of items through `n` steps.
    ends: Vec<usize>,
    first_reply: Option<usize>,
    last_reply: usize,
    last_answered: usize,
    first_unique_id: Option<usize>,
    skips_first: bool,
    task: Option<ChainHash>,
    last_unique_id: Option<usize>,
    reading: Reading,
    /// The conversation, where that has been found to be another than the first reply says.
    conversation: Option<ChainHash>,
}

/// How the history of a client that alters its beginning is read, so that it has the chain that it had before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// The time of day in the opening is no part of its identity.
    pub ignores_clock: bool,
    pub gap: Option<Gap>,
    /// As in the first release, a later result of a running call makes its id look repeated.
    pub late_results_repeat: bool,
}

/// The steps that a sliding window has dropped. They still count, and have neither items nor hashes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gap {
    /// The steps before it.
    pub after: usize,
    pub steps: usize,
    /// The hash through its last step.
    pub link: ChainHash,
}

impl Chain {
    /// Hashes `items`. The seed keeps scopes, upstreams and dialects apart.
    pub fn new(seed: ChainHash, items: &[Item]) -> Self {
        Self::read(seed, items, Reading::default())
    }

    /// The chain of the same `items` under another reading.
    pub(crate) fn reread(&self, items: &[Item], reading: Reading) -> Self {
        Self::read(self.seed(), items, reading)
    }

    fn read(seed: ChainHash, items: &[Item], reading: Reading) -> Self {
        let repeated = repeated_stems(items, reading);
        let mut chain = Self {
            links: vec![seed],
            ends: vec![0],
            first_reply: None,
            last_reply: 0,
            last_answered: 0,
            first_unique_id: None,
            skips_first: false,
            task: None,
            last_unique_id: None,
            reading,
            conversation: None,
        };
        chain.links.reserve(items.len());
        chain.ends.reserve(items.len());
        let by_id = |facts: &ItemInfo| {
            facts.identity_by_id.filter(|_| !facts.stems.iter().any(|stem| repeated.binary_search(stem).is_ok()))
        };
        // A unique id in the very first reply names the conversation, so a regenerated first item need not.
        let skips_first = matches!(items, [first, reply, result, ..]
            if first.facts.regenerated && reply.role() == Role::Assistant && by_id(&result.facts).is_some());
        chain.skips_first = skips_first;
        chain.task = items.first().filter(|_| skips_first).and_then(|first| first.facts.identity);
        let mut link = seed;
        for (index, Item { facts, .. }) in items.iter().enumerate().skip(skips_first.into()) {
            let Some(by_content) = facts.identity else { continue };
            let by_id = by_id(facts);
            let place = chain.links.len() - 1;
            link = reading.gap.filter(|gap| gap.after == place).map_or(link, |gap| gap.link);
            let is_opening = chain.first_reply.is_none() && reading.gap.is_none_or(|gap| place < gap.after);
            link = match if reading.ignores_clock && is_opening { facts.identity_without_clock } else { None } {
                Some(identity) => link.then(identity),
                None => {
                    let next = || link.then(by_id.unwrap_or(by_content));
                    let (before, was_by_id, after) = *facts.link.get_or_init(|| (link, by_id.is_some(), next()));
                    if (before, was_by_id) == (link, by_id.is_some()) { after } else { next() }
                }
            };
            chain.links.push(link);
            chain.ends.push(index + 1);
            if facts.role == Role::Assistant {
                chain.last_reply = chain.steps();
                chain.first_reply.get_or_insert(chain.last_reply);
            } else {
                chain.last_answered = chain.last_reply;
            }
            chain.last_unique_id = by_id.map(|_| chain.steps()).or(chain.last_unique_id);
            chain.first_unique_id = chain.first_unique_id.or(chain.last_unique_id);
        }
        chain
    }

    pub fn steps(&self) -> usize {
        self.step_at(self.links.len() - 1)
    }

    pub(crate) fn seed(&self) -> ChainHash {
        self.links.first().copied().unwrap_or_else(|| ChainHash::of(&[]))
    }

    pub(crate) fn reading(&self) -> Reading {
        self.reading
    }

    /// The same chain in the conversation `id`.
    pub(crate) fn in_conversation(self, id: ChainHash) -> Self {
        Self { conversation: Some(id), ..self }
    }

    /// Whether the opening tells the time, so that a [`Reading`] can ignore that.
    pub(crate) fn has_clock(items: &[Item]) -> bool {
        items
            .iter()
            .take_while(|item| item.role() != Role::Assistant)
            .any(|it| it.facts.identity_without_clock.is_some())
    }

    /// The hash through `steps` steps, if the history is that long.
    pub fn at(&self, steps: usize) -> Option<ChainHash> {
        self.links.get(self.place_of(steps).ok()?).copied()
    }

    /// The conversation: as a rule, the hash through the first assistant item. A history without one has no checkpoint.
    pub fn conversation(&self) -> Option<ChainHash> {
        self.conversation.or(self.at(self.first_reply?)).filter(|_| self.first_reply.is_some())
    }

    /// The identity of a first item that the chain leaves out, unless the agent has dropped its words.
    pub fn task(&self) -> Option<ChainHash> {
        self.task
    }

    /// Whether the first item is left out.
    pub(crate) fn skips_first(&self) -> bool {
        self.skips_first
    }

    /// The steps through the last assistant item.
    pub fn last_reply(&self) -> usize {
        self.last_reply
    }

    /// The same, but for assistant items at the very end. Those are a prefill, which the reply will replace.
    pub fn last_whole_reply(&self) -> usize {
        self.last_answered
    }

    /// The index just after the item that is step number `steps`.
    pub fn index_after(&self, steps: usize) -> usize {
        self.ends.get(self.place_of(steps).unwrap_or_else(|before| before)).or(self.ends.last()).copied().unwrap_or(0)
    }

    /// The index of the item that is this step, unless a window has slid past it.
    pub(crate) fn index_of(&self, step: usize) -> Option<usize> {
        self.place_of(step).ok().and(self.index_after(step).checked_sub(1))
    }

    /// The steps among the first `index` items.
    pub fn steps_before(&self, index: usize) -> usize {
        self.step_at(self.ends.partition_point(|end| *end <= index).saturating_sub(1))
    }

    /// Whether a call id sets the first `steps` steps apart from all other histories, including the parts that
    /// identity leaves out.
    pub fn has_unique_id(&self, steps: usize) -> bool {
        self.first_unique_id.is_some_and(|step| step <= steps)
    }

    /// Whether the history ends with the result of a call that has a unique id, and so is one that the model has just made.
    pub(crate) fn ends_with_unique_id(&self) -> bool {
        self.last_unique_id == Some(self.steps())
    }

    /// The steps through each whole reply, newest first.
    pub(crate) fn replies<'a>(&'a self, items: &'a [Item]) -> impl Iterator<Item = usize> + 'a {
        let is_reply = |end: &usize| items.get(end.wrapping_sub(1)).is_some_and(|item| item.role() == Role::Assistant);
        let pairs = self.ends.iter().zip(self.ends.iter().skip(1)).enumerate().rev();
        pairs.filter(move |(_, (end, next))| is_reply(end) && !is_reply(next)).map(|(place, _)| self.step_at(place))
    }

    /// The place of a step in `links` and `ends`. For one in the gap, the error is the place before that.
    fn place_of(&self, step: usize) -> Result<usize, usize> {
        match self.reading.gap {
            Some(Gap { after, steps, .. }) if step > after + steps => Ok(step - steps),
            Some(Gap { after, .. }) if step > after => Err(after),
            _ => Ok(step),
        }
    }

    fn step_at(&self, place: usize) -> usize {
        place + self.reading.gap.filter(|gap| place > gap.after).map_or(0, |gap| gap.steps)
    }
}

fn repeated_stems(items: &[Item], reading: Reading) -> Vec<u64> {
    let (mut stems, mut running) = (Vec::with_capacity(items.len()), HashSet::new());
    for Item { facts, .. } in items {
        let is_late = |call: &u64| !reading.late_results_repeat && !running.is_empty() && running.contains(call);
        stems.extend(facts.stems.iter().zip(&facts.answers).filter(|(_, link)| !is_late(&link.call)).map(|it| *it.0));
        running.extend(facts.traits().running.iter().copied());
    }
    stems.sort_unstable();
    stems.chunk_by(|a, b| a == b).filter_map(|run| run.get(1).copied()).collect()
}

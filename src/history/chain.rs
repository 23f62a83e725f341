//! The hash chain by which a history finds its checkpoint.

use std::collections::HashSet;
use std::sync::Arc;

use super::hash::ChainHash;
use super::item::ItemInfo;
use super::{Item, Lineage, Role};

/// A hash for every prefix of a history.
///
/// Prefixes are measured in **steps**: items that have an identity. Agents add, move and drop the other items
/// (system messages, reasoning, injected blocks), so an item's index is not stable, but its step is.
#[derive(Clone, Debug)]
pub struct Chain {
    /// `links[n]` is that of `n` steps, not counting a gap, and `links[0]` has the seed.
    links: Arc<Vec<Link>>,
    first_reply: Option<usize>,
    last_reply: usize,
    last_answered: usize,
    first_unique_id: Option<usize>,
    skips_first: bool,
    calls_recall: bool,
    has_running_calls: bool,
    reading: Reading,
    /// The conversation, where that has been found to be another than the first reply says.
    conversation: Option<ChainHash>,
    lineage: Lineage,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    hash: ChainHash,
    /// The number of items through this step.
    end: usize,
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
    /// The window is expected to slide on. It is not if one message has been deleted.
    pub is_moving: bool,
    /// It is the words of a first message that its agent regenerates, and takes nothing back.
    pub is_housekeeping: bool,
}

impl Gap {
    /// Its last step.
    pub fn end(&self) -> usize {
        self.after + self.steps
    }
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
        let repeated = &repeated_stems(items, reading.late_results_repeat);
        // A unique id in the very first reply names the conversation, so a regenerated first item need not.
        let skips_first = matches!(items, [first, reply, result, ..]
            if first.facts.regenerated && reply.role() == Role::Assistant && by_id(&result.facts, repeated).is_some());
        let mut chain = Self {
            links: Arc::default(),
            first_reply: None,
            last_reply: 0,
            last_answered: 0,
            first_unique_id: None,
            skips_first,
            calls_recall: false,
            has_running_calls: false,
            reading,
            conversation: None,
            lineage: Lineage::default(),
        };
        chain.link(seed, items, repeated);
        chain
    }

    fn link(&mut self, mut hash: ChainHash, items: &[Item], repeated: &[u64]) {
        let reading = self.reading;
        let mut links = Vec::with_capacity(items.len() + 1);
        links.push(Link { hash, end: 0 });
        for (index, Item { facts, .. }) in items.iter().enumerate() {
            self.calls_recall |= facts.recalls;
            self.has_running_calls |= !facts.traits().running.is_empty();
            let Some(by_content) = facts.identity.filter(|_| index > 0 || !self.skips_first) else { continue };
            let (by_id, place) = (by_id(facts, repeated), links.len() - 1);
            let is_opening = self.first_reply.is_none() && reading.gap.is_none_or(|gap| place < gap.after);
            let timeless = facts.identity_without_clock.filter(|_| reading.ignores_clock && is_opening);
            hash = reading.gap.filter(|gap| gap.after == place).map_or(hash, |gap| gap.link);
            hash = hash.then(timeless.or(by_id).unwrap_or(by_content));
            links.push(Link { hash, end: index + 1 });
            let step = self.step_at(place + 1);
            if facts.role == Role::Assistant {
                self.last_reply = step;
                self.first_reply.get_or_insert(step);
            } else {
                self.last_answered = self.last_reply;
            }
            self.first_unique_id = self.first_unique_id.or(by_id.map(|_| step));
        }
        self.links = Arc::new(links);
    }

    pub fn steps(&self) -> usize {
        self.step_at(self.links.len() - 1)
    }

    pub(crate) fn seed(&self) -> ChainHash {
        self.links.first().map_or_else(|| ChainHash::of(&[]), |link| link.hash)
    }

    pub(crate) fn reading(&self) -> Reading {
        self.reading
    }

    /// The same chain in the conversation `id`.
    pub(crate) fn in_conversation(self, id: ChainHash) -> Self {
        Self { conversation: Some(id), ..self }
    }

    pub(crate) fn lineage(&self) -> Lineage {
        self.lineage
    }

    pub(crate) fn with_lineage(self, lineage: Lineage) -> Self {
        Self { lineage, ..self }
    }

    /// Whether the time that this step's item tells is left out of the chain.
    pub(crate) fn ignores_clock_at(&self, step: usize, item: &Item) -> bool {
        self.reading.ignores_clock
            && item.facts.identity_without_clock.is_some()
            && self.first_reply.is_none_or(|reply| step < reply)
            && self.reading.gap.is_none_or(|gap| step <= gap.after)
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
        Some(self.links.get(self.place_of(steps).ok()?)?.hash)
    }

    /// The conversation: as a rule, the hash through the first assistant item. A history without one has no checkpoint.
    pub fn conversation(&self) -> Option<ChainHash> {
        self.conversation.or(self.at(self.first_reply?)).filter(|_| self.first_reply.is_some())
    }

    /// Whether the first item is left out.
    pub(crate) fn skips_first(&self) -> bool {
        self.skips_first
    }

    /// Whether any item calls the recall tool.
    pub(crate) fn calls_recall(&self) -> bool {
        self.calls_recall
    }

    /// Whether any item leaves a call running.
    pub(crate) fn has_running_calls(&self) -> bool {
        self.has_running_calls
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
        let place = self.place_of(steps).unwrap_or_else(|before| before);
        self.links.get(place).or(self.links.last()).map_or(0, |link| link.end)
    }

    /// The index of the item that is this step, unless a window has slid past it.
    pub(crate) fn index_of(&self, step: usize) -> Option<usize> {
        self.place_of(step).ok().and(self.index_after(step).checked_sub(1))
    }

    /// The steps among the first `index` items.
    pub fn steps_before(&self, index: usize) -> usize {
        self.step_at(self.links.partition_point(|link| link.end <= index).saturating_sub(1))
    }

    /// The step that the item at `index` is, or else the last one before it.
    pub(crate) fn step_of(&self, index: usize) -> usize {
        self.steps_before(index + 1)
    }

    /// Whether the first `steps` steps hold a result that is known by its call's id.
    pub fn has_unique_id(&self, steps: usize) -> bool {
        self.first_unique_id.is_some_and(|step| step <= steps)
    }

    /// The steps through each whole reply, newest first.
    pub(crate) fn replies<'a>(&'a self, items: &'a [Item]) -> impl Iterator<Item = usize> + 'a {
        self.turns(items).filter(|(_, starts_reply)| !starts_reply).map(|(step, _)| step)
    }

    /// The steps of each request that a reply has answered, newest first.
    pub(crate) fn requests<'a>(&'a self, items: &'a [Item]) -> impl Iterator<Item = usize> + 'a {
        self.turns(items).filter(|(_, starts_reply)| *starts_reply).map(|(step, _)| step)
    }

    /// Each step after which a reply begins or has ended, newest first, and whether one begins.
    fn turns<'a>(&'a self, items: &'a [Item]) -> impl Iterator<Item = (usize, bool)> + 'a {
        let is_reply =
            |link: &Link| items.get(link.end.wrapping_sub(1)).is_some_and(|item| item.role() == Role::Assistant);
        let pairs = self.links.iter().zip(self.links.iter().skip(1)).enumerate().rev();
        pairs
            .filter(move |(_, (link, next))| is_reply(link) != is_reply(next))
            .map(move |(place, (_, next))| (self.step_at(place), is_reply(next)))
    }

    /// The place of a step in `links`. For one in the gap, the error is the place before that.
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

/// An item's identity with its results counted by id, if those ids are unique.
fn by_id(facts: &ItemInfo, repeated: &[u64]) -> Option<ChainHash> {
    facts.identity_by_id.filter(|_| !facts.stems.iter().any(|stem| repeated.binary_search(stem).is_ok()))
}

/// In order, the stems of the call ids that only look unique, because the history has them more than once.
fn repeated_stems(items: &[Item], late_results_repeat: bool) -> Vec<u64> {
    let mut stems = Vec::new();
    // A call that was left running may have any number of results.
    let mut running = HashSet::new();
    for Item { facts, .. } in items {
        let results = facts.stems.iter().zip(&facts.answers);
        stems.extend(results.filter(|(_, link)| late_results_repeat || !running.contains(&link.call)).map(|it| *it.0));
        running.extend(facts.traits().running.iter().copied());
    }
    stems.sort_unstable();
    stems.chunk_by(|a, b| a == b).filter_map(|run| run.get(1).copied()).collect()
}

//! The hash chain by which a history finds its checkpoint.

use super::hash::ChainHash;
use super::item::ItemInfo;
use super::{Item, Role};

/// A hash for every prefix of a history.
///
/// Prefixes are measured in **steps**: items that have an identity. Agents add, move and drop the other items
/// (system messages, reasoning, injected blocks), so an item's index is not stable, but its step is.
#[derive(Clone, Debug)]
pub struct Chain {
    /// `links[n]` is the hash through `n` steps, and `links[0]` the seed.
    links: Vec<ChainHash>,
    /// `ends[n]` is the number of items through `n` steps.
    ends: Vec<usize>,
    first_reply: Option<usize>,
    last_reply: usize,
    last_answered: usize,
    first_unique_id: Option<usize>,
    skips_first: bool,
    task: Option<ChainHash>,
}

impl Chain {
    /// Hashes `items`. The seed keeps scopes, upstreams and dialects apart.
    pub fn new(seed: ChainHash, items: &[Item]) -> Self {
        let repeated = repeated_stems(items);
        let mut chain = Self {
            links: vec![seed],
            ends: vec![0],
            first_reply: None,
            last_reply: 0,
            last_answered: 0,
            first_unique_id: None,
            skips_first: false,
            task: None,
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
            let next = || link.then(by_id.unwrap_or(by_content));
            let (before, was_by_id, after) = *facts.link.get_or_init(|| (link, by_id.is_some(), next()));
            link = if (before, was_by_id) == (link, by_id.is_some()) { after } else { next() };
            chain.links.push(link);
            chain.ends.push(index + 1);
            if facts.role == Role::Assistant {
                chain.last_reply = chain.steps();
                chain.first_reply.get_or_insert(chain.last_reply);
            } else {
                chain.last_answered = chain.last_reply;
            }
            chain.first_unique_id = chain.first_unique_id.or(by_id.map(|_| chain.steps()));
        }
        chain
    }

    pub fn steps(&self) -> usize {
        self.links.len() - 1
    }

    /// The hash through `steps` steps, if the history is that long.
    pub fn at(&self, steps: usize) -> Option<ChainHash> {
        self.links.get(steps).copied()
    }

    /// The hash through the first assistant item. A history without one has no checkpoint.
    pub fn conversation(&self) -> Option<ChainHash> {
        self.at(self.first_reply?)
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
        self.ends.get(steps).or(self.ends.last()).copied().unwrap_or(0)
    }

    /// The steps among the first `index` items.
    pub fn steps_before(&self, index: usize) -> usize {
        self.ends.partition_point(|end| *end <= index).saturating_sub(1)
    }

    /// Whether a call id sets the first `steps` steps apart from all other histories, including the parts that
    /// identity leaves out.
    pub fn has_unique_id(&self, steps: usize) -> bool {
        self.first_unique_id.is_some_and(|step| step <= steps)
    }
}

fn repeated_stems(items: &[Item]) -> Vec<u64> {
    let mut stems: Vec<u64> = items.iter().flat_map(|item| &item.facts.stems).copied().collect();
    stems.sort_unstable();
    stems.chunk_by(|a, b| a == b).filter_map(|run| run.get(1).copied()).collect()
}

//! The hash chain by which a history finds its checkpoint.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::item::Facts;
use super::{Item, Role};

/// A BLAKE3 hash, written in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// The hash of a list of byte strings.
    pub fn of(fields: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        hasher.finalize().into()
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 12 digits, for headers and logs.
    pub fn short(&self) -> String {
        blake3::Hash::from(self.0).to_hex().chars().take(12).collect()
    }

    /// The first 64 bits, as a key for tables in memory.
    pub fn number(&self) -> u64 {
        self.0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    fn then(self, next: Digest) -> Self {
        blake3::hash([self.0, next.0].as_flattened()).into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(Self::from)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

/// A hash for every prefix of a history.
///
/// Prefixes are measured in **steps**: items that have an identity. Agents add, move and drop the other items
/// (system messages, reasoning, injected blocks), so an item's index is not stable, but its step is.
#[derive(Clone, Debug)]
pub struct Chain {
    /// `links[n]` is the hash through `n` steps, and `links[0]` the seed.
    links: Vec<Digest>,
    /// `ends[n]` is the number of items through `n` steps.
    ends: Vec<usize>,
    first_reply: Option<usize>,
    last_reply: usize,
    last_answered: usize,
    first_unique_id: Option<usize>,
    task: Option<Digest>,
}

impl Chain {
    /// Hashes `items`. The seed keeps scopes, upstreams and dialects apart.
    pub fn new(seed: Digest, items: &[Item]) -> Self {
        let repeated = repeated_stems(items);
        let mut chain = Self {
            links: vec![seed],
            ends: vec![0],
            first_reply: None,
            last_reply: 0,
            last_answered: 0,
            first_unique_id: None,
            task: None,
        };
        chain.links.reserve(items.len());
        chain.ends.reserve(items.len());
        let by_id = |facts: &Facts| {
            facts.identity_by_id.filter(|_| !facts.stems.iter().any(|stem| repeated.binary_search(stem).is_ok()))
        };
        // A unique id in the very first reply names the conversation, so a regenerated first item need not.
        let skips_first = matches!(items, [first, reply, result, ..]
            if first.facts.regenerated && reply.role() == Role::Assistant && by_id(&result.facts).is_some());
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
    pub fn at(&self, steps: usize) -> Option<Digest> {
        self.links.get(steps).copied()
    }

    /// The hash through the first assistant item. A history without one has no checkpoint.
    pub fn conversation(&self) -> Option<Digest> {
        self.at(self.first_reply?)
    }

    /// The identity of a first item that the chain leaves out, unless the agent has dropped its words.
    pub fn task(&self) -> Option<Digest> {
        self.task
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

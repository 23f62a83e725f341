//! Finds the note that a chat front end keeps a few messages from the end, in the user's role.
//!
//! It stands somewhere else in each request, so it cannot be a step. One request does not tell it from a person's two
//! messages in a row. Two requests do: without it, the second goes on from the first.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::Claim;
use crate::compact::ParsedRequest;
use crate::history::{ChainHash, Item, Role};

/// A note is looked for among so many of the last steps, and a request goes on from one that had up to so many fewer.
const MAX_DEPTH: usize = 12;
const MAX_CANDIDATES: usize = 4;
const REMEMBERED: usize = 16_384;

/// By the chain of a request without one of its messages, how many steps followed that message.
pub(super) struct FloatingNotes(Cache<ChainHash, usize>);

impl Default for FloatingNotes {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl FloatingNotes {
    /// The request, in which a note that is seen to float is no step.
    pub fn unstep(&self, mut parsed: ParsedRequest, claim: &Claim) -> ParsedRequest {
        let mut found = None;
        for (index, depth) in candidates(&parsed.request.items) {
            let mut items = parsed.request.items.to_vec();
            if let Some(item) = items.get_mut(index) {
                *item = item.floating(&parsed.request.message(item), parsed.caches.reader.markers());
            }
            let chain = parsed.chain.reread(&items, parsed.chain.reading());
            let key = |steps: usize| chain.at(steps).map(|hash| claim.within(hash));
            let mut earlier = (1..chain.steps()).rev().take(MAX_DEPTH).filter_map(key);
            let floats = earlier.any(|key| self.0.get(&key) == Some(depth));
            if let Some(key) = key(chain.steps()).filter(|_| claim.advances) {
                self.0.insert(key, depth);
            }
            found = found.or(floats.then_some((items, chain)));
        }
        if let Some((items, chain)) = found {
            (parsed.request.items, parsed.chain) = (Arc::from(items), chain);
        }
        parsed
    }
}

/// The index and the depth of each text that stands beside another user message, and is not the last step.
fn candidates(items: &[Item]) -> Vec<(usize, usize)> {
    let steps = items.iter().enumerate().rev().filter(|(_, item)| item.facts.is_step());
    let steps: Vec<(usize, &Item)> = steps.take(MAX_DEPTH + 1).collect();
    let is_users = |depth: usize| steps.get(depth).is_some_and(|(_, item)| item.role() == Role::User);
    let is_candidate = |depth: &usize| is_users(*depth) && (is_users(depth - 1) || is_users(depth + 1));
    let candidates = (1..MAX_DEPTH).filter(is_candidate).filter_map(|depth| Some((steps.get(depth)?, depth)));
    let texts = candidates.filter(|((_, item), _)| item.facts.is_plain);
    texts.map(|((index, _), depth)| (*index, depth)).take(MAX_CANDIDATES).collect()
}

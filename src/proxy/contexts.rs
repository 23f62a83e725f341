//! Notices a conversation whose system prompt or tools change, as with a clock in the prompt.
//!
//! A summary that was bound to one of its contexts would be lost with the next.

use quick_cache::sync::Cache;

use crate::compact::ParsedRequest;
use crate::history::{ChainHash, before_last_reply};

const REMEMBERED: usize = 16_384;

/// By the chain through a whole request: its context, and whether an earlier request had another.
pub(super) struct Contexts(Cache<ChainHash, (Option<ChainHash>, bool)>);

impl Default for Contexts {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Contexts {
    /// Takes in a request, and says whether its conversation's context has varied so far.
    pub(super) fn varies(&self, parsed: &ParsedRequest) -> bool {
        let ParsedRequest { request, chain, .. } = parsed;
        let Some(whole) = chain.at(chain.steps()).filter(|_| !chain.has_unique_id(chain.steps())) else { return false };
        let context = parsed.context_hash();
        let previous = chain.at(chain.steps_before(before_last_reply(&request.items))).and_then(|key| self.0.get(&key));
        let varies = previous.is_some_and(|(then, varied)| varied || then != context);
        // Many conversations begin with the same message, each in a context of its own.
        if chain.conversation().is_some() {
            self.0.insert(whole, (context, varies));
        }
        varies
    }
}

//! Compares each request with the one before it in its conversation, and with the reply that the provider gave to that.

use std::sync::Arc;

use memchr::memmem;
use quick_cache::sync::Cache;

use super::LOOK_BACK;
use crate::compact::{Context, ParsedRequest};
use crate::history::{ChainHash, Lineage, Role};

const REMEMBERED: usize = 16_384;

/// By conversation and the chain through a whole request.
pub(super) struct Lineages(Cache<(ChainHash, ChainHash), Seen>);

#[derive(Clone)]
struct Seen {
    lineage: Lineage,
    /// Not looked at once the history is proven.
    context: Option<Context>,
    clock: Vec<ChainHash>,
    /// The ids in the provider's reply.
    issued: Arc<[String]>,
}

impl Default for Lineages {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Lineages {
    /// `known` from the store, with all that this process has seen.
    pub fn trace(&self, parsed: &ParsedRequest, known: Lineage, advances: bool) -> Lineage {
        let (chain, items) = (&parsed.chain, &parsed.request.items);
        let Some((conversation, whole)) = chain.conversation().zip(chain.at(chain.steps())) else { return known };
        let opening =
            items.iter().take(parsed.request.opening()).filter(|_| chain.reading().gap.is_none_or(|it| it.after > 0));
        let clock: Vec<ChainHash> = opening.filter_map(|item| item.facts.clock_reading()).collect();
        let mut earlier = std::iter::once(chain.steps()).chain(chain.requests(items).take(LOOK_BACK));
        let mut lineage = known;
        if let Some((steps, seen)) =
            earlier.find_map(|steps| Some((steps, self.0.get(&(conversation, chain.at(steps)?))?)))
        {
            let later = items.iter().enumerate().skip(chain.index_after(steps));
            let mut reply = later
                .skip_while(|(_, it)| it.role() != Role::Assistant)
                .take_while(|(_, it)| it.role() == Role::Assistant);
            let proof =
                reply.find(|(_, item)| seen.issued.iter().any(|id| memmem::find(&item.raw, id.as_bytes()).is_some()));
            lineage.proven_from = seen.lineage.proven_from.or(proof.map(|(index, _)| chain.steps_before(index) + 1));
            lineage.clock_ticks |= seen.lineage.clock_ticks || seen.clock != clock;
            lineage.context_varies =
                seen.lineage.context_varies || seen.context.is_some_and(|it| !parsed.holds_context(&it));
        }
        if advances {
            let context = lineage.proven_from.is_none().then(|| parsed.context(chain.steps()));
            self.0.insert((conversation, whole), Seen { lineage, context, clock, issued: Arc::default() });
        }
        lineage
    }

    /// Takes in the ids of the reply to the request whose chain ends in `whole`.
    pub fn note_issued(&self, conversation: ChainHash, whole: ChainHash, issued: &[String]) {
        if let Some(seen) = self.0.get(&(conversation, whole)).filter(|_| !issued.is_empty()) {
            self.0.insert((conversation, whole), Seen { issued: issued.into(), ..seen });
        }
    }
}

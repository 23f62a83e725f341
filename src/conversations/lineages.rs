//! Compares each request with the one before it in its conversation, and with the reply that the provider gave to that.

use std::collections::VecDeque;

use memchr::memmem;

use crate::compact::{Context, ParsedRequest, context};
use crate::history::{ChainHash, Lineage, Role};

/// Enough for a conversation's branch beside retries and side requests. A history further back has to be proven anew.
const MAX_REQUESTS: usize = 16;

/// Newest first.
#[derive(Default)]
pub(crate) struct Lineages(VecDeque<Seen>);

struct Seen {
    /// The steps of the request, and the chain through them.
    request: (usize, ChainHash),
    lineage: Lineage,
    /// Not looked at once the history is proven.
    context: Option<Context>,
    clock: Vec<ChainHash>,
    /// The ids in the provider's reply.
    issued: Vec<String>,
}

impl Lineages {
    /// `known` from the store, with all that this process has seen.
    pub fn trace(&mut self, parsed: &ParsedRequest, known: Lineage, advances: bool) -> Lineage {
        let (chain, items) = (&parsed.chain, &parsed.request.items);
        let Some(whole) = chain.at(chain.steps()) else { return known };
        let opening =
            items.iter().take(parsed.request.opening()).filter(|_| chain.reading().gap.is_none_or(|it| it.after > 0));
        let clock: Vec<ChainHash> = opening.filter_map(|item| item.facts.clock_reading()).collect();
        let earlier = self.0.iter().filter(|seen| chain.at(seen.request.0) == Some(seen.request.1));
        let mut lineage = known;
        if let Some(seen) = earlier.max_by_key(|seen| seen.request.0) {
            let (steps, _) = seen.request;
            let later = items.iter().enumerate().skip(chain.index_after(steps));
            let mut reply = later
                .skip_while(|(_, it)| it.role() != Role::Assistant)
                .take_while(|(_, it)| it.role() == Role::Assistant);
            let proof =
                reply.find(|(_, item)| seen.issued.iter().any(|id| memmem::find(&item.raw, id.as_bytes()).is_some()));
            lineage.proven_from = seen.lineage.proven_from.or(proof.map(|(index, _)| chain.steps_before(index) + 1));
            lineage.clock_ticks |= seen.lineage.clock_ticks || seen.clock != clock;
            lineage.context_varies = seen.lineage.context_varies
                || seen.context.as_ref().is_some_and(|it| !context::holds_context(parsed, it));
        }
        if advances {
            let context = lineage.proven_from.is_none().then(|| context::context_of(parsed, chain.steps()));
            self.0.retain(|seen| seen.request.1 != whole);
            self.0.push_front(Seen { request: (chain.steps(), whole), lineage, context, clock, issued: Vec::new() });
            self.0.truncate(MAX_REQUESTS);
        }
        lineage
    }

    /// Takes in the ids of the reply to the request whose chain ends in `whole`.
    pub fn note_issued(&mut self, whole: ChainHash, issued: &[String]) {
        if let Some(seen) = self.0.iter_mut().find(|seen| seen.request.1 == whole).filter(|_| !issued.is_empty()) {
            seen.issued = issued.to_vec();
        }
    }
}

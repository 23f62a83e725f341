//! Keeps each turn that a later request may name.

use std::sync::Arc;

use super::{HeldHistories, Sources, credential_key, id_key};
use crate::blocking::on_blocking_pool;
use crate::compact::ParsedRequest;
use crate::dialect::held::{Response, as_items};
use crate::dialect::{Dialect, Purpose};
use crate::exchange::Prefix;
use crate::history::{ChainHash, Item, Json, array};
use crate::proxy::conversations::Conversations;
use crate::proxy::incoming::IncomingRequest;
use crate::store::{HeldTurn, StoredTurn};
use crate::upstream::OnResponse;

/// The most items of one reply that can be referred to.
const MAX_IDS: usize = 256;

/// A request whose reply is to be kept.
pub(in crate::proxy) struct NewTurn {
    pub incoming: IncomingRequest,
    pub parsed: Arc<ParsedRequest>,
    pub sources: Sources,
    /// The client sends its whole history itself, so that only the reply is worth keeping.
    pub is_resent: bool,
    /// The history as it went out.
    pub sent: Arc<[Item]>,
}

impl HeldHistories {
    /// Whether the provider will hold this request and its reply, and Plimsoll is to as well.
    pub fn keeps(incoming: &IncomingRequest, parsed: &ParsedRequest) -> bool {
        let request = &parsed.request;
        request.dialect == Dialect::Responses
            && request.purpose == Purpose::Generate
            && request.get("store").raw() != "false"
            && incoming.target.setup.config.threads
    }

    /// What to call with the reply.
    pub fn keeping(&self, new: NewTurn) -> OnResponse {
        let repository = Arc::clone(&self.repository);
        Box::new(move |response| {
            tokio::spawn(async move {
                for (turn, ids) in on_blocking_pool(move || new.records(response)).await.flatten().into_iter().flatten()
                {
                    repository.add_turn(turn, &ids).await;
                }
            })
        })
    }
}

impl NewTurn {
    /// The turns to store, each with the ids that lead to it.
    fn records(&self, Response { id, output }: Response) -> Option<Vec<(StoredTurn, Vec<ChainHash>)>> {
        let Self { incoming, parsed, sources, .. } = self;
        let (items, key) = (&parsed.request.items, id_key(incoming, &id));
        let replied = parsed.caches.reader.items(Dialect::Responses, &array(&output).into()).ok()?;
        let foreseen = || Conversations::foresee(&parsed.chain, &[&**items, &replied].concat(), incoming.claim(false));
        let conversation = parsed.chain.conversation().or_else(foreseen).unwrap_or(key);

        // A turn builds on none of another conversation, which may be forgotten without this one.
        let previous = sources.previous.as_ref().filter(|previous| previous.conversation == conversation);
        let stored = previous.and(sources.history.previous.as_ref()).map_or(0, |previous| previous.items);
        let has_input = sources.history.previous.is_some() || !self.is_resent;
        let turn = HeldTurn {
            previous: previous.map(|previous| previous.key),
            input: has_input.then(|| items.iter().skip(stored).flat_map(|item| as_items(item.json())).collect()),
            holds: Prefix::of(self.sent.iter().chain(&replied)),
            credential: credential_key(incoming, key),
            time_ms: incoming.arrived_ms,
            response_id: id,
            output,
        };
        let ids = [vec![key], self.item_ids(&turn)].concat();
        let mut records = vec![(StoredTurn { conversation, key, turn: Arc::new(turn) }, ids)];
        for StoredTurn { key, turn, .. } in sources.referred.iter().filter(|it| it.conversation != conversation) {
            let copy = HeldTurn { previous: None, input: None, time_ms: incoming.arrived_ms, ..HeldTurn::clone(turn) };
            records.push((StoredTurn { conversation, key: *key, turn: Arc::new(copy) }, self.item_ids(turn)));
        }
        records.dedup_by_key(|(stored, _)| stored.key);
        Some(records)
    }

    fn item_ids(&self, turn: &HeldTurn) -> Vec<ChainHash> {
        let ids = turn.output.iter().filter_map(|item| Json::parse(item.as_bytes())?.get("id").present());
        ids.take(MAX_IDS).map(|id| id_key(&self.incoming, &id.text())).collect()
    }
}

//! Keeps each turn that a later request may name.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::{Sources, credential_key, id_key};
use crate::blocking::on_blocking_pool;
use crate::compact::ParsedRequest;
use crate::conversations::Identifier;
use crate::dialect::held::{Response, as_items};
use crate::dialect::{Dialect, Purpose};
use crate::exchange::Prefix;
use crate::history::{ChainHash, Item, Json, array};
use crate::pipeline::incoming::IncomingRequest;
use crate::pipeline::services::Services;
use crate::store::{HeldTurn, StoredTurn, Tag};

/// The most items of one reply that can be referred to.
const MAX_IDS: usize = 256;

/// A request whose reply is to be kept.
pub(crate) struct NewTurn {
    pub incoming: IncomingRequest,
    pub parsed: Arc<ParsedRequest>,
    pub sources: Sources,
    /// The client sends its whole history itself, so that only the reply is worth keeping.
    pub is_resent: bool,
    /// The history as it went out.
    pub sent: Arc<[Item]>,
}

/// An earlier turn in the conversation of a later one.
struct CopiedTurn {
    turn: StoredTurn,
    /// Those of its items, which lead to the copy from now on.
    ids: Vec<ChainHash>,
    /// The conversation that it is from.
    original: ChainHash,
}

/// Whether the provider will hold this request and its reply, and Plimsoll is to as well.
pub(crate) fn keeps(services: &Services, incoming: &IncomingRequest, parsed: &ParsedRequest) -> bool {
    let request = &parsed.request;
    request.dialect == Dialect::Responses
        && request.purpose == Purpose::Generate
        && request.get("store").raw() != "false"
        && incoming.target.setup.config.threads
        && !services.observes
}

impl NewTurn {
    pub async fn keep(self, services: &Services, response: Response) {
        let claim = self.incoming.claim(&self.parsed, true);
        let Some((new, ids, copies)) = on_blocking_pool(move || self.records(response)).await.flatten() else { return };
        let conversation = services.conversations.open(new.conversation);
        claim.tag(&services.repository, &conversation).await;
        for CopiedTurn { turn, ids, original } in copies {
            for holder in [original, turn.conversation] {
                services.repository.tags().add(holder, Tag::Turn(turn.key)).await;
            }
            conversation.records.turns().add(turn.key, turn.turn, &ids).await;
        }
        conversation.records.turns().add(new.key, new.turn, &ids).await;
    }

    /// The turn, the ids that lead to it, and the earlier turns that are to be copied into its conversation.
    ///
    /// A conversation builds on no turn of another, which may be forgotten without it.
    fn records(&self, Response { id, output, .. }: Response) -> Option<(StoredTurn, Vec<ChainHash>, Vec<CopiedTurn>)> {
        let Self { incoming, parsed, sources, .. } = self;
        let (items, key) = (&parsed.request.items, id_key(incoming.place(), &id));
        let output: Vec<String> = output.iter().map(|item| incoming.secrets.mask(item).into_owned()).collect();
        let replied = parsed.caches.reader.items(Dialect::Responses, &array(&output).into()).ok()?;
        let foreseen = || {
            Identifier::foresee(
                &parsed.chain,
                &[self.masked(items), replied.clone()].concat(),
                &incoming.claim(parsed, false),
            )
        };
        let conversation = parsed.chain.conversation().or_else(foreseen).unwrap_or(key);
        let stored =
            sources.chained.first().and(sources.history.previous.as_ref()).map_or(0, |previous| previous.items);
        let input = || {
            self.masked(items.get(stored..).unwrap_or_default()).iter().flat_map(|item| as_items(item.json())).collect()
        };
        let turn = HeldTurn {
            previous: sources.chained.first().map(|previous| previous.key),
            input: (sources.history.previous.is_some() || !self.is_resent).then(input),
            // The next request's history is put together from the masked items, and has to be found to begin with these.
            holds: Prefix::of(self.masked(&self.sent).iter().chain(&replied)),
            credential: credential_key(incoming.credential, key),
            time_ms: incoming.arrived_ms,
            names_history: !sources.history.is_empty(),
            is_deleted: false,
            response_id: id,
            output,
        };
        let foreign = sources.chained.iter().chain(&sources.referred).filter(|it| it.conversation != conversation);
        let mut copied = HashSet::new();
        let copies =
            foreign.filter(|it| copied.insert(it.key)).map(|StoredTurn { conversation: original, key, turn }| {
                let copy = HeldTurn { time_ms: incoming.arrived_ms, ..HeldTurn::clone(turn) };
                CopiedTurn {
                    ids: self.item_ids(turn),
                    turn: StoredTurn { conversation, key: *key, turn: Arc::new(copy) },
                    original: *original,
                }
            });
        let (ids, copies) = ([vec![key], self.item_ids(&turn)].concat(), copies.collect());
        Some((StoredTurn { conversation, key, turn: Arc::new(turn) }, ids, copies))
    }

    fn masked(&self, items: &[Item]) -> Vec<Item> {
        let masked = |item: &Item| match self.incoming.secrets.mask(item.json().raw()) {
            Cow::Owned(masked) => self.parsed.caches.reader.items(Dialect::Responses, &masked.into()).ok()?.pop(),
            Cow::Borrowed(_) => Some(item.clone()),
        };
        items.iter().filter_map(masked).collect()
    }

    fn item_ids(&self, turn: &HeldTurn) -> Vec<ChainHash> {
        let ids = turn.output.iter().filter_map(|item| Json::parse(item.as_bytes())?.get("id").present());
        ids.take(MAX_IDS).map(|id| id_key(self.incoming.place(), &id.text())).collect()
    }
}

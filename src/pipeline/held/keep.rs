//! Keeps each turn that a later request may name.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::{Sources, credential_key, named};
use crate::blocking;
use crate::compact::ParsedRequest;
use crate::conversations::Identifier;
use crate::dialect::held::{Response, detached};
use crate::dialect::{Purpose, stubs};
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
    /// The ids of its attempts, if those ran in the background.
    pub attempts: Vec<String>,
}

/// An earlier turn in the conversation of a later one.
struct CopiedTurn {
    turn: StoredTurn,
    /// Those of its items, which lead to the copy from now on.
    ids: Vec<ChainHash>,
}

/// Whether the provider will hold this request and its reply, and Plimsoll is to as well.
pub(crate) fn keeps(services: &Services, incoming: &IncomingRequest, parsed: &ParsedRequest) -> bool {
    let request = &parsed.request;
    request.dialect.previous_key().is_some()
        && request.purpose == Purpose::Generate
        && request.get("store").raw() != "false"
        && incoming.target.setup.config.store.threads
        && !services.observes
}

impl NewTurn {
    pub async fn keep(mut self, services: &Services, response: Response) {
        // Its earlier requests may have gone to other replicas.
        if let Some(id) =
            self.parsed.chain.conversation().filter(|_| !self.is_resent && self.sources.history.previous.is_none())
        {
            self.is_resent = services.conversations.open(id).records.turns().exist().await;
        }
        let (claim, time_ms) = (self.incoming.claim(&self.parsed, true), self.incoming.arrived_ms);
        let Some((new, ids, copies)) = blocking::short(move || self.records(response)).await.flatten() else { return };
        let conversation = services.conversations.open(new.conversation);
        claim.tag(&services.repository, &conversation).await;
        for CopiedTurn { turn: StoredTurn { conversation: original, key, turn }, ids } in copies {
            for holder in [original, new.conversation] {
                services.repository.tags().add(holder, Tag::Turn(key)).await;
            }
            let whole = match turn.has_stubs {
                true => services.conversations.open(original).records.turns().as_stored(key).await,
                false => Some(Arc::unwrap_or_clone(turn)),
            };
            if let Some(whole) = whole {
                conversation.records.turns().add(key, HeldTurn { time_ms, ..whole }, &ids).await;
            }
        }
        conversation.records.turns().add(new.key, Arc::unwrap_or_clone(new.turn), &ids).await;
        if services.repository.tags().has(new.key, Tag::Deleted).await == Some(true) {
            named::erase(services, new.conversation, new.key).await.ok();
        }
    }

    /// The turn, the ids that lead to it, and the earlier turns that are to be copied into its conversation.
    ///
    /// A conversation builds on no turn of another, which may be forgotten without it.
    fn records(&self, response: Response) -> Option<(StoredTurn, Vec<ChainHash>, Vec<CopiedTurn>)> {
        let (Self { incoming, parsed, sources, .. }, Response { id, mut output, has_ended, .. }) = (self, response);
        let (items, dialect, key) = (&parsed.request.items, parsed.request.dialect, incoming.id_key(&id));
        if !has_ended {
            output = output.iter().filter_map(|item| detached(Json::parse(item.as_bytes())?)).collect();
        }
        let output: Vec<String> = output.iter().map(|item| incoming.secrets.mask(item).into_owned()).collect();
        let replied = parsed.caches.reader.items(dialect, &array(&output).into()).ok()?;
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
        let images = sources.images.as_ref().map_or(&[][..], |images| &images.own);
        let input = || {
            let own = self.masked(items.get(stored..).unwrap_or_default());
            let list = stubs::restored(array(own.iter().map(|item| item.json().raw())).as_bytes(), images);
            match own.as_slice() {
                [text] if text.json().is_string() => dialect.as_items(text.json()),
                _ => dialect.as_items(Json::parse(&list).unwrap_or(Json::NULL)),
            }
        };
        // The next request's history is put together from the masked items, and has to be found to begin with these.
        let holds = || Prefix::of(self.masked(&self.sent).iter().chain(&replied));
        let turn = HeldTurn {
            previous: sources.chained.first().map(|previous| previous.key),
            input: (sources.history.previous.is_some() || !self.is_resent).then(input),
            holds: if has_ended { holds() } else { Prefix::UNKNOWN },
            credential: credential_key(incoming.credential, key),
            time_ms: incoming.arrived_ms,
            names_history: !sources.history.is_empty(),
            is_deleted: false,
            is_cut_off: !has_ended,
            has_stubs: !images.is_empty(),
            replaces: self.attempts.iter().filter(|attempt| **attempt != id).cloned().collect(),
            response_id: id,
            output,
        };
        let foreign = sources.chained.iter().chain(&sources.referred).filter(|it| it.conversation != conversation);
        let mut copied = HashSet::new();
        let copies = foreign.filter(|it| copied.insert(it.key));
        let copies = copies.map(|it| CopiedTurn { ids: self.item_ids(&it.turn), turn: it.clone() }).collect();
        let replaced = turn.replaces.iter().map(|id| incoming.id_key(id));
        let ids = [key].into_iter().chain(replaced).chain(self.item_ids(&turn)).collect();
        Some((StoredTurn { conversation, key, turn: Arc::new(turn) }, ids, copies))
    }

    fn masked(&self, items: &[Item]) -> Vec<Item> {
        let masked = |item: &Item| match self.incoming.secrets.mask(item.json().raw()) {
            Cow::Owned(masked) => {
                self.parsed.caches.reader.items(self.parsed.request.dialect, &masked.into()).ok()?.pop()
            }
            Cow::Borrowed(_) => Some(item.clone()),
        };
        items.iter().filter_map(masked).collect()
    }

    fn item_ids(&self, turn: &HeldTurn) -> Vec<ChainHash> {
        let ids = turn.output.iter().filter_map(|item| Json::parse(item.as_bytes())?.get("id").present());
        ids.take(MAX_IDS).map(|id| self.incoming.id_key(&id.text())).collect()
    }
}

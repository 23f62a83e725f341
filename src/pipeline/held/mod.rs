//! Puts together the whole history of a client that leaves it with the provider, so that it is managed like any other.

mod delete;
mod import;
mod keep;

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::incoming::{FAILED, IncomingRequest};
use super::services::Services;
use crate::blocking::on_blocking_pool;
use crate::compact::ParsedRequest;
use crate::dialect::held::{PREVIOUS, as_items, reference};
use crate::dialect::{Dialect, Unread};
use crate::exchange::{HeldHistory, Prefix, PreviousResponse};
use crate::history::{ChainHash, Json};
use crate::store::StoredTurn;
use crate::upstream::Upstream;
pub(crate) use delete::delete;
pub(super) use keep::{NewTurn, keeps};

/// The most turns of one history.
const MAX_TURNS: usize = 50_000;
/// For reading them from the store or from the provider. After it, the request goes on without them.
const MAX_TIME: Duration = Duration::from_secs(30);
/// A token that is renewed more often than this is shown to the provider again.
const MAX_GRANTS: usize = 16;

/// What a request's history was put together from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub history: HeldHistory,
    /// The turns through the one that it names as the previous, newest first, if they came from the store.
    chained: Vec<StoredTurn>,
    /// The turns whose items it refers to.
    referred: Vec<StoredTurn>,
}

/// Reads a request with all that it names. The error is the reason why it should pass through as it is.
pub(super) async fn read(services: &Services, incoming: &IncomingRequest) -> Result<(ParsedRequest, Sources), String> {
    let (target, mut sources) = (&incoming.target, Sources::default());
    let is_on = !services.observes && target.setup.config.threads && target.endpoint.dialect == Dialect::Responses;
    let deadline = incoming.arrived + MAX_TIME;
    let parsed = match incoming.parse(incoming.readable.clone()).await.ok_or(FAILED)? {
        Err(unread @ Unread::HeldByProvider(PREVIOUS)) if is_on => {
            let chained = timeout_at(deadline, chained(services, incoming, &mut sources)).await.ok().flatten();
            chained.ok_or_else(|| format!("{unread}; it began elsewhere, and the provider did not list it"))?
        }
        read => read.map_err(|unread| unread.to_string())?,
    };
    let resolved = if is_on { resolved(services, incoming, &parsed, &mut sources, deadline).await } else { None };
    Ok((resolved.unwrap_or(parsed), sources))
}

/// The request with the history of its previous response before its own input.
async fn chained(services: &Services, incoming: &IncomingRequest, sources: &mut Sources) -> Option<ParsedRequest> {
    let body = incoming.readable.clone();
    let split = move || {
        let fields = Json::parse(&body)?.object();
        let (id, input) = (fields.text(PREVIOUS).into_owned(), as_items(fields.get("input")));
        Some((id, input, fields.without(&[PREVIOUS, "input"]).with(&[])))
    };
    let (id, input, others) = on_blocking_pool(split).await??;
    let stored = stored_chain(services, incoming, &id).await;
    let imported = if stored.is_none() { import::history(&incoming.target, &id).await? } else { Vec::new() };
    let turns = stored.iter().flatten().rev().map(|stored| &stored.turn);
    let earlier = turns.flat_map(|turn| turn.input.iter().flatten().chain(&turn.output)).chain(&imported);
    let items: Vec<&str> = earlier.chain(&input).map(String::as_str).collect();

    let others = others.strip_prefix('{')?;
    let separator = if others == "}" { "" } else { "," };
    let pieces = [r#"{"input":["#.into(), items.join(",").into(), format!("]{separator}{others}").into()];
    let parsed = reread(incoming, &pieces).await?;
    let count = items.len() - input.len();
    sources.chained = stored.unwrap_or_default();
    let holds = sources.chained.first().map(|previous| previous.turn.holds);
    let holds = holds.unwrap_or_else(|| Prefix::of(parsed.request.items.iter().take(count)));
    sources.history.previous = Some(PreviousResponse { id, items: count, holds });
    Some(parsed)
}

/// All turns through the response `id`, newest first, if none is missing.
async fn stored_chain(services: &Services, incoming: &IncomingRequest, id: &str) -> Option<Vec<StoredTurn>> {
    let newest = turns_named(services, &[id_key(incoming.place(), id)]).await.pop()??;
    if newest.turn.response_id != id || !may_open(services, incoming, &newest).await {
        return None;
    }
    let records = &services.conversations.open(newest.conversation).records;
    let mut previous = newest.turn.previous;
    let mut turns = vec![newest];
    while let Some(key) = previous.filter(|_| turns.len() < MAX_TURNS) {
        let earlier = records.turns().get(key).await?;
        previous = earlier.turn.previous;
        turns.push(earlier);
    }
    (previous.is_none() && turns.iter().all(|stored| stored.turn.input.is_some())).then_some(turns)
}

/// The request with each item that is known in the place of its reference. `None` if there is none.
async fn resolved(
    services: &Services,
    incoming: &IncomingRequest,
    parsed: &ParsedRequest,
    sources: &mut Sources,
    deadline: Instant,
) -> Option<ParsedRequest> {
    let items = &parsed.request.items;
    let references: Vec<(usize, String)> =
        items.iter().enumerate().filter_map(|(index, item)| Some((index, reference(item)?.into_owned()))).collect();
    let keys: Vec<ChainHash> = references.iter().map(|(_, id)| id_key(incoming.place(), id)).collect();
    let turns = timeout_at(deadline, turns_named(services, &keys)).await.ok()?;
    let (mut found, mut refused) = (Vec::new(), Vec::new());
    for ((index, id), stored) in references.into_iter().zip(turns) {
        let Some(stored) = stored.filter(|stored| !refused.contains(&stored.conversation)) else { continue };
        match timeout_at(deadline, may_open(services, incoming, &stored)).await {
            Ok(true) => found.push((index, id, stored)),
            _ => refused.push(stored.conversation),
        }
    }
    if found.is_empty() {
        return None;
    }

    let (request, referred) = (parsed.request.clone(), found.iter().map(|(.., stored)| stored.clone()).collect());
    let splice = move || {
        let mut items: Vec<&[u8]> = request.items.iter().map(|item| &*item.raw).collect();
        for (index, id, stored) in &found {
            let has_id = |item: &&String| Json::parse(item.as_bytes()).is_some_and(|it| it.get("id").text() == *id);
            items
                .get_mut(*index)
                .zip(stored.turn.output.iter().find(has_id))
                .into_iter()
                .for_each(|(place, item)| *place = item.as_bytes());
        }
        request.splice(items.join(&b',').into(), usize::MAX)
    };
    let resolved = reread(incoming, &on_blocking_pool(splice).await?).await?;
    let replaced = resolved
        .request
        .items
        .iter()
        .zip(&**items)
        .filter(|(now, then)| now.facts.fingerprint != then.facts.fingerprint);
    sources.history.references =
        replaced.map(|(now, then)| (now.facts.fingerprint, then.json().raw().to_owned())).collect();
    sources.referred = referred;
    Some(resolved)
}

/// A scope may be shared, and the provider's history is not. So other credentials than a turn's own, such as a
/// renewed token, open it only if the provider shows them its response.
async fn may_open(services: &Services, incoming: &IncomingRequest, stored: &StoredTurn) -> bool {
    let conversation = services.conversations.open(stored.conversation);
    if stored.turn.credential == credential_key(incoming.credential, stored.key)
        || conversation.memory().granted.contains(&incoming.credential)
    {
        return true;
    }
    let Some(path) = import::path_of(&incoming.target, &stored.turn.response_id) else { return false };
    let is_shown = import::answer(&incoming.target, &path, "").await.is_some_and(|body| {
        Json::parse(&body).is_some_and(|response| response.get("id").text() == stored.turn.response_id)
    });
    if is_shown {
        let granted = &mut conversation.memory().granted;
        granted.insert(0, incoming.credential);
        granted.truncate(MAX_GRANTS);
    }
    is_shown
}

/// For each hash of a response's or an item's id, its turn, unless the user has had that deleted.
async fn turns_named(services: &Services, ids: &[ChainHash]) -> Vec<Option<StoredTurn>> {
    let (mut found, mut checked) = (Vec::new(), HashSet::new());
    for id in ids {
        let Some((conversation, key)) = services.repository.turn_ids().address(*id).await else {
            found.push(None);
            continue;
        };
        let records = &services.conversations.open(conversation).records;
        // Another process may have deleted what this one remembers.
        if checked.insert(conversation) {
            records.read_tombstone().await.ok();
        }
        found.push(records.turns().get(key).await.filter(|stored| !stored.turn.is_deleted));
    }
    found
}

async fn reread(incoming: &IncomingRequest, pieces: &[Bytes]) -> Option<ParsedRequest> {
    incoming.parse(incoming.charge.join(pieces).ok()?).await?.ok()
}

/// The id of a response or an item means something only within its scope and upstream. This hash is stored.
fn id_key((scope, upstream): (ChainHash, &Upstream), id: &str) -> ChainHash {
    ChainHash::of(&[b"held id", scope.as_bytes(), upstream.url.as_bytes(), id.as_bytes()])
}

/// It differs for each turn, so that the store does not show whose turns share a key.
fn credential_key(credential: ChainHash, turn: ChainHash) -> ChainHash {
    ChainHash::of(&[credential.as_bytes(), turn.as_bytes()])
}

//! Puts together the whole history of a client that leaves it with the provider, so that it is managed like any other.

mod import;
mod keep;
mod named;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::incoming::{FAILED, IncomingRequest};
use super::services::Services;
use crate::blocking;
use crate::compact::ParsedRequest;
use crate::dialect::held::reference;
use crate::dialect::{Unread, stubs};
use crate::exchange::{HeldHistory, Prefix, PreviousResponse};
use crate::history::{ChainHash, Json};
use crate::store::{HeldTurn, StoredTurn};
use crate::upstream::Images;
pub(super) use keep::{NewTurn, keeps};
pub(crate) use named::NamedResponse;

/// For reading a history from the store or from the provider. After it, the request goes on without that.
const MAX_TIME: Duration = Duration::from_secs(30);
/// So many ids are looked up at once.
const IDS_AT_ONCE: usize = 64;
/// A token that is renewed more often than this is shown to the provider again.
const MAX_GRANTS: usize = 16;

/// What a request's history was put together from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub history: HeldHistory,
    pub images: Option<Arc<Images>>,
    /// The turns through the one that it names as the previous, newest first, if they came from the store.
    chained: Vec<StoredTurn>,
    /// The turns whose items it refers to.
    referred: Vec<StoredTurn>,
}

/// Reads a request with all that it names. The error is the reason why it should pass through as it is.
pub(super) async fn read(services: &Services, incoming: &IncomingRequest) -> Result<(ParsedRequest, Sources), String> {
    let (target, mut sources) = (&incoming.target, Sources::default());
    let previous_key = target.endpoint.dialect.previous_key();
    let is_on = !services.observes && target.setup.config.store.threads && previous_key.is_some();
    let deadline = incoming.arrived + MAX_TIME;
    let parsed = match incoming.parse(incoming.readable.clone()).await.ok_or(FAILED)? {
        Err(unread @ Unread::HeldByProvider(key)) if is_on && Some(key) == previous_key => {
            let chained = timeout_at(deadline, chained(services, incoming, key, &mut sources)).await;
            let chained = chained.map_err(|_| format!("{unread}, and fetching it took too long"))?;
            chained.map_err(|cause| format!("{unread}; {cause}"))?
        }
        read => read.map_err(|unread| unread.to_string())?,
    };
    let resolved = if is_on { resolved(services, incoming, &parsed, &mut sources, deadline).await } else { None };
    Ok((resolved.unwrap_or(parsed), sources))
}

/// The request with the history of its previous response before its own input.
async fn chained(
    services: &Services,
    incoming: &IncomingRequest,
    key: &'static str,
    sources: &mut Sources,
) -> Result<ParsedRequest, &'static str> {
    let (body, dialect) = (incoming.readable.clone(), incoming.target.endpoint.dialect);
    let split = move || {
        let fields = Json::parse(&body).map(Json::object).filter(|fields| !fields.has("continuation_token"))?;
        let own: (Vec<_>, Vec<_>) = dialect.as_items(fields.get("input")).into_iter().map(stubs::stubbed).unzip();
        Some((fields.text(key).into_owned(), own, fields.without(&[key, "input"]).with(&[])))
    };
    let (named, (input, images), others) = blocking::short(split).await.flatten().ok_or("it resumes a reply")?;
    let stored = stored_chain(services, incoming, &named).await;
    let imported = match stored {
        Some(_) => Vec::new(),
        None => import::history(&incoming.target, &named)
            .await
            .ok_or("Plimsoll lacks it, and the provider did not list it")?,
    };
    let turns = stored.iter().flatten().rev().map(|stored| &stored.turn);
    let earlier = turns.flat_map(|turn| turn.input.iter().flatten().chain(&turn.output)).chain(&imported);
    let items: Vec<&str> = earlier.chain(&input).map(String::as_str).collect();

    let others = others.strip_prefix('{').unwrap_or("}");
    let separator = if others == "}" { "" } else { "," };
    let pieces = [r#"{"input":["#.into(), items.join(",").into(), format!("]{separator}{others}").into()];
    let parsed = reread(incoming, &pieces).await.ok_or("it is too large, or cannot be read")?;
    let count = items.len() - input.len();
    sources.chained = stored.unwrap_or_default();
    sources.images = images_of(services, &sources.chained, images.concat());
    let (id, holds) = match sources.chained.first() {
        Some(previous) => (previous.turn.response_id.clone(), previous.turn.holds),
        None => (named.clone(), Prefix::of(parsed.request.items.iter().take(count))),
    };
    sources.history.previous = Some(PreviousResponse { key, is_renamed: id != named, id, items: count, holds });
    Ok(parsed)
}

fn images_of(services: &Services, chain: &[StoredTurn], own: Vec<stubs::Image>) -> Option<Arc<Images>> {
    let mut images = Images { own, turns: Default::default(), records: None };
    for stored in chain.iter().filter(|stored| stored.turn.has_stubs) {
        let stubs = stored.turn.input.iter().flatten().flat_map(|item| stubs::find(item.as_bytes()));
        images.turns.extend(stubs.map(|(_, hash)| (hash.to_owned(), stored.key)));
        images.records.get_or_insert_with(|| Arc::clone(&services.conversations.open(stored.conversation).records));
    }
    (!images.own.is_empty() || !images.turns.is_empty()).then(|| Arc::new(images))
}

/// All turns through the response `id`, newest first, if none is missing.
async fn stored_chain(services: &Services, incoming: &IncomingRequest, id: &str) -> Option<Vec<StoredTurn>> {
    let mut newest = turns_named(services, &[incoming.id_key(id)]).await.pop()??;
    let is_named = newest.turn.response_id == id || newest.turn.replaces.iter().any(|it| it == id);
    if !is_named || !may_open(services, incoming, &newest).await {
        return None;
    }
    let records = &services.conversations.open(newest.conversation).records;
    if newest.turn.is_cut_off
        && let Some(output) = import::output(&incoming.target, id).await
        && let Some(turn) = records.turns().as_stored(newest.key).await
    {
        let output = output.iter().map(|item| incoming.secrets.mask(item).into_owned()).collect();
        records.turns().add(newest.key, HeldTurn { output, is_cut_off: false, ..turn }, &[]).await;
        newest = records.turns().get(newest.key).await?;
    }
    records.turns().chain(newest).await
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
    let keys: Vec<ChainHash> = references.iter().map(|(_, id)| incoming.id_key(id)).collect();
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
    let resolved = reread(incoming, &blocking::short(splice).await?).await?;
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
    let (known, mut addresses) = (services.repository.turn_ids(), Vec::new());
    for ids in ids.chunks(IDS_AT_ONCE) {
        addresses.extend(join_all(ids.iter().map(|id| known.address(*id))).await);
    }
    for address in addresses {
        let Some((conversation, key)) = address else {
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

/// It differs for each turn, so that the store does not show whose turns share a key.
fn credential_key(credential: ChainHash, turn: ChainHash) -> ChainHash {
    ChainHash::of(&[credential.as_bytes(), turn.as_bytes()])
}

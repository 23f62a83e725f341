//! A response that its client deletes at the provider is deleted here too, with all that was made from it.

use http::StatusCode;

use super::{credential_key, id_key, turns_named};
use crate::dialect::held::emptied;
use crate::history::ChainHash;
use crate::pipeline::services::Services;
use crate::store::{HeldTurn, Kind, Result, Tag};
use crate::upstream::Upstream;

/// Follows the provider's `answer` to a request, with this `credential`, that deletes the response `id`.
pub(crate) async fn delete(
    services: &Services,
    place: (ChainHash, &Upstream),
    id: &str,
    credential: ChainHash,
    answer: StatusCode,
) -> Result<()> {
    let key = id_key(place, id);
    let Some(named) = turns_named(services, &[key]).await.pop().flatten() else { return Ok(()) };
    // To anybody else, the provider says of every response that it does not know it.
    let is_gone = answer == StatusCode::NOT_FOUND && named.turn.credential == credential_key(credential, key);
    if !answer.is_success() && !is_gone {
        return Ok(());
    }
    let (mut holders, mut derived) = (services.repository.tags().holders(Tag::Turn(key)).await?, Vec::new());
    holders.push(named.conversation);
    for conversation in holders {
        let records = &services.conversations.open(conversation).records;
        let Some(stored) = records.turns().get(key).await else { continue };
        let empty = |items: &Vec<String>| items.iter().filter_map(|item| emptied(item)).collect();
        let (input, output) = (stored.turn.input.as_ref().map(empty), empty(&stored.turn.output));
        let turn = HeldTurn { input, output, is_deleted: true, ..HeldTurn::clone(&stored.turn) };
        records.turns().replace(key, &turn).await?;
        // A client that sends its whole history itself still holds all that its checkpoints were made from.
        derived.extend(records.turns().are_named().await?.then_some(conversation));
    }
    services.journal.forget(&derived, &[Kind::Turn]).await
}

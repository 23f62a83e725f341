//! Requests that name a response in their path: to poll it, cancel it or delete it.

use http::{Response, StatusCode};

use super::{credential_key, turns_named};
use crate::dialect::held::emptied;
use crate::history::ChainHash;
use crate::net::Frames;
use crate::pipeline::incoming::id_key;
use crate::pipeline::services::Services;
use crate::store::{HeldTurn, Kind, Result, Tag};
use crate::upstream::Upstream;

pub(crate) struct NamedResponse<'a> {
    services: &'a Services,
    key: ChainHash,
    /// A hash of the request's credentials.
    credential: ChainHash,
}

impl<'a> NamedResponse<'a> {
    pub fn new(services: &'a Services, place: (ChainHash, &Upstream), id: &str, credential: ChainHash) -> Self {
        Self { services, key: id_key(place, id), credential }
    }

    /// Its state, if an exchange is waiting for it.
    pub async fn poll(&self) -> Option<Response<Frames>> {
        self.services.backgrounds.find(self.key, self.credential)?.poll().await
    }

    /// The id of the response that was made in its place, if it has overflowed in the background.
    pub async fn replacement(&self) -> Option<String> {
        if let Some(background) = self.services.backgrounds.find(self.key, self.credential) {
            return background.ids().pop();
        }
        let stored = turns_named(self.services, &[self.key]).await.pop()??;
        let is_theirs = stored.turn.credential == credential_key(self.credential, stored.key);
        (is_theirs && !stored.turn.replaces.is_empty()).then(|| stored.turn.response_id.clone())
    }

    /// Follows the provider's `answer` to a request that deletes it: it goes here too, with all that was made from it.
    pub async fn delete(&self, answer: StatusCode) -> Result<()> {
        let Self { services, key, credential } = *self;
        if answer.is_success() {
            // Its turn may be yet to come, if its reply has not ended.
            services.repository.tags().add(key, Tag::Deleted).await;
        }
        let Some(named) = turns_named(services, &[key]).await.pop().flatten() else { return Ok(()) };
        // To anybody else, the provider says of every response that it does not know it.
        let is_gone = answer == StatusCode::NOT_FOUND && named.turn.credential == credential_key(credential, named.key);
        if answer.is_success() || is_gone { erase(services, named.conversation, named.key).await } else { Ok(()) }
    }
}

/// Empties the turn with this `key` and its copies, and deletes what was made from them.
pub(super) async fn erase(services: &Services, conversation: ChainHash, key: ChainHash) -> Result<()> {
    let (mut holders, mut derived) = (services.repository.tags().holders(Tag::Turn(key)).await?, Vec::new());
    holders.push(conversation);
    for conversation in holders {
        let records = &services.conversations.open(conversation).records;
        let Some(stored) = records.turns().get(key).await else { continue };
        let empty = |items: &Vec<String>| items.iter().filter_map(|item| emptied(item)).collect();
        let (input, output) = (stored.turn.input.as_ref().map(empty), empty(&stored.turn.output));
        let turn = HeldTurn { input, output, is_deleted: true, has_stubs: false, ..HeldTurn::clone(&stored.turn) };
        records.turns().replace(key, &turn).await?;
        // A client that sends its whole history itself still holds all that its checkpoints were made from.
        derived.extend(records.turns().are_named().await?.then_some(conversation));
    }
    services.journal.forget(&derived, &[Kind::Turn]).await
}

//! A response that its client deletes at the provider is deleted here too, with all that was made from it.

use http::StatusCode;

use super::{HeldHistories, credential_key, id_key};
use crate::dialect::held::emptied;
use crate::history::ChainHash;
use crate::store::{HeldTurn, Kind, Result, Tag};
use crate::upstream::Upstream;

impl HeldHistories {
    /// Follows the provider's `answer` to a request, with this `credential`, that deletes the response `id`.
    pub async fn delete(
        &self,
        place: (ChainHash, &Upstream),
        id: &str,
        credential: ChainHash,
        answer: StatusCode,
    ) -> Result<()> {
        let key = id_key(place, id);
        let Some(named) = self.repository.turns(&[key]).await.pop().flatten() else { return Ok(()) };
        // To anybody else, the provider says of every response that it does not know it.
        let is_gone = answer == StatusCode::NOT_FOUND && named.turn.credential == credential_key(credential, key);
        if !answer.is_success() && !is_gone {
            return Ok(());
        }
        let (mut holders, mut derived) = (self.repository.with_tag(Tag::Turn(key)).await?, Vec::new());
        holders.push(named.conversation);
        for conversation in holders {
            let Some(stored) = self.repository.turn(conversation, key).await else { continue };
            let empty = |items: &Vec<String>| items.iter().filter_map(|item| emptied(item)).collect();
            let (input, output) = (stored.turn.input.as_ref().map(empty), empty(&stored.turn.output));
            let turn = HeldTurn { input, output, is_deleted: true, ..HeldTurn::clone(&stored.turn) };
            self.repository.replace_turn(conversation, key, &turn).await?;
            // A client that sends its whole history itself still holds all that its checkpoints were made from.
            derived.extend(self.repository.names_history(conversation).await?.then_some(conversation));
        }
        self.journal.forget(&derived, &[Kind::Turn]).await
    }
}

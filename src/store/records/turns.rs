//! The turns of a history that its provider holds. They belong to their conversation, so that `forget` deletes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::exchange::Prefix;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot};

/// About what a turn takes beside its text.
const TURN_BYTES: usize = 400;
/// Every request uses all turns of its history, so they are renewed more seldom than other records.
const RENEWAL: Duration = Duration::from_secs(10 * 60);

/// One request and its reply. Its JSON is a format: `tests/suite/store/formats.rs` pins it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HeldTurn {
    pub response_id: String,
    /// The key of the turn before it, in the same conversation.
    pub previous: Option<ChainHash>,
    /// The items since then. `None` for a client that sends its whole history itself.
    pub input: Option<Vec<String>>,
    pub output: Vec<String>,
    /// What the provider holds under the response's id.
    pub holds: Prefix,
    /// A hash of the credentials that it was made with.
    pub credential: ChainHash,
    /// When its request arrived, in milliseconds since 1970.
    pub time_ms: i64,
    /// Its request named earlier turns, so that what was made for it may come from those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub names_history: bool,
    /// The client has deleted its response. It holds only what keeps the turns around it valid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
}

#[derive(Clone)]
pub(crate) struct StoredTurn {
    pub conversation: ChainHash,
    pub key: ChainHash,
    pub turn: Arc<HeldTurn>,
}

/// By key, each with the time when the store was told of its use.
#[derive(Default)]
pub(super) struct TurnCopies(Mutex<HashMap<ChainHash, (Arc<HeldTurn>, Instant)>>);

impl TurnCopies {
    pub fn bytes(&self) -> usize {
        let bytes = |turn: &HeldTurn| turn.input.iter().flatten().chain(&turn.output).map(String::len).sum::<usize>();
        self.0.lock().values().map(|(turn, _)| bytes(turn) + TURN_BYTES).sum()
    }

    pub fn clear(&self) {
        *self.0.lock() = HashMap::new();
    }
}

pub(crate) struct Turns<'a>(pub(super) &'a Records);

impl Turns<'_> {
    pub async fn get(&self, key: ChainHash) -> Option<StoredTurn> {
        let Records { repository, owner, turns, .. } = self.0;
        let known = turns.0.lock().get(&key).filter(|(_, renewed)| renewed.elapsed() < repository.retention).cloned();
        let turn = match known {
            Some((turn, renewed)) if !repository.is_due(renewed, RENEWAL) => {
                return Some(StoredTurn { conversation: *owner, key, turn });
            }
            Some((turn, _)) => turn,
            None => repository.get(self.slot(key)).await.ok()??,
        };
        turns.0.lock().insert(key, (Arc::clone(&turn), Instant::now()));
        repository.renew(self.slot(key));
        Some(StoredTurn { conversation: *owner, key, turn })
    }

    /// Stores a turn, to be found by each of `ids`.
    pub async fn add(&self, key: ChainHash, turn: Arc<HeldTurn>, ids: &[ChainHash]) {
        let records = self.0;
        let was_forgotten = records.was_forgotten(turn.time_ms).await;
        if matches!(was_forgotten, Ok(true)) {
            return;
        }
        records.turns.0.lock().insert(key, (Arc::clone(&turn), Instant::now()));
        if was_forgotten.is_ok() {
            records.repository.put(self.slot(key), &*turn).await.ok();
            records.erase_if_forgotten(self.slot(key), turn.time_ms).await;
        }
        records.repository.turn_ids().add(ids, (records.owner, key)).await.ok();
    }

    /// Stores another form of a turn.
    pub async fn replace(&self, key: ChainHash, turn: &HeldTurn) -> Result<()> {
        self.0.turns.0.lock().remove(&key);
        self.0.repository.put(self.slot(key), turn).await
    }

    /// Whether any request of the conversation has named its earlier turns.
    pub async fn are_named(&self) -> Result<bool> {
        Ok(self.all().await?.iter().any(|(_, turn)| turn.names_history || turn.previous.is_some()))
    }

    /// Deletes the input that is kept of a client which has so far sent its whole history itself.
    pub(super) async fn drop_resent_input(&self) -> Result<()> {
        if !self.are_named().await? {
            for (key, turn) in self.all().await?.into_iter().filter(|(_, turn)| turn.input.is_some()) {
                self.replace(key, &HeldTurn { input: None, ..turn }).await?;
            }
        }
        Ok(())
    }

    async fn all(&self) -> Result<Vec<(ChainHash, HeldTurn)>> {
        let repository = &self.0.repository;
        let records = repository.patiently(repository.store.list(self.0.owner, Kind::Turn)).await?;
        Ok(records.iter().filter_map(|(slot, body)| Some((slot.key, repository.decode(*slot, body)?))).collect())
    }

    fn slot(&self, key: ChainHash) -> Slot {
        Slot { key, ..Slot::only(self.0.owner, Kind::Turn) }
    }
}

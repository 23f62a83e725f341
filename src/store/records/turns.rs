//! The turns of a history that its provider holds. They belong to their conversation, so that `forget` deletes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::dialect::stubs;
use crate::exchange::Prefix;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot};

/// About what a turn takes beside its text.
const TURN_BYTES: usize = 400;
/// Every request uses all turns of its history, so they are renewed more seldom than other records.
const RENEWAL: Duration = Duration::from_secs(10 * 60);

/// After so many turns of one chain have been fetched singly, all the others are, in batches of so many.
const FETCHED_SINGLY: usize = 3;
const BATCH: usize = 64;
/// The most turns of one history.
const MAX_TURNS: usize = 50_000;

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
    /// Its client hung up before the reply's end, so only the provider knows all of its output.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
    /// Outside the store, [`stubs`] stand for the images of its input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stubs: bool,
    /// The ids of background responses that overflowed, and in whose place this one was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
}

impl HeldTurn {
    fn in_memory(self) -> Arc<Self> {
        let light = |items: Vec<String>| items.into_iter().map(|item| stubs::stubbed(item).0).collect();
        Arc::new(if self.has_stubs { Self { input: self.input.map(light), ..self } } else { self })
    }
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
            None => self.as_stored(key).await?.in_memory(),
        };
        turns.0.lock().insert(key, (Arc::clone(&turn), Instant::now()));
        repository.renew(self.slot(key));
        Some(StoredTurn { conversation: *owner, key, turn })
    }

    /// With its images.
    pub async fn as_stored(&self, key: ChainHash) -> Option<HeldTurn> {
        self.0.repository.get(self.slot(key)).await.ok()?
    }

    /// All turns through `newest`, newest first, if none is missing.
    pub async fn chain(&self, newest: StoredTurn) -> Option<Vec<StoredTurn>> {
        let (mut previous, mut turns, mut misses) = (newest.turn.previous, vec![newest], 0);
        while let Some(key) = previous.filter(|_| turns.len() < MAX_TURNS) {
            let is_missing = !self.0.turns.0.lock().contains_key(&key);
            misses += usize::from(is_missing);
            if is_missing && misses == FETCHED_SINGLY {
                self.fetch_all().await.ok();
            }
            let earlier = self.get(key).await?;
            previous = earlier.turn.previous;
            turns.push(earlier);
        }
        (previous.is_none() && turns.iter().all(|stored| stored.turn.input.is_some())).then_some(turns)
    }

    async fn fetch_all(&self) -> Result<()> {
        let Records { repository, owner, turns, .. } = self.0;
        let mut keys = repository.patiently(repository.store.keys(*owner, Kind::Turn)).await?;
        keys.retain(|key| !turns.0.lock().contains_key(key));
        for batch in keys.chunks(BATCH) {
            let slots = batch.iter().map(|key| self.slot(*key)).collect();
            for (slot, body) in repository.patiently(repository.store.get_all(slots)).await? {
                let Some(turn) = repository.decode::<HeldTurn>(slot, &body) else { continue };
                turns.0.lock().insert(slot.key, (turn.in_memory(), Instant::now()));
                repository.renew(slot);
            }
        }
        Ok(())
    }

    /// Whether any process has stored one.
    pub async fn exist(&self) -> bool {
        let Records { repository, owner, turns, .. } = self.0;
        let is_known = !turns.0.lock().is_empty();
        is_known || repository.read(repository.store.keys(*owner, Kind::Turn)).await.is_ok_and(|it| !it.is_empty())
    }

    /// Stores a turn, to be found by each of `ids`.
    pub async fn add(&self, key: ChainHash, turn: HeldTurn, ids: &[ChainHash]) {
        let records = self.0;
        let was_forgotten = records.was_forgotten(turn.time_ms).await;
        if matches!(was_forgotten, Ok(true)) {
            return;
        }
        records.turns.0.lock().insert(key, (turn.clone().in_memory(), Instant::now()));
        if was_forgotten.is_ok() {
            records.repository.put(self.slot(key), &turn).await.ok();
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

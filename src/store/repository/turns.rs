//! The turns of histories that a provider holds. A turn belongs to its conversation, so that `forget` deletes it. A small
//! record without text leads to it from each of its ids.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{RENEWALS, Repository, encode, only_slot};
use crate::exchange::Prefix;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, epoch_ms};

const BYTES: u64 = 64 << 20;
const USUAL_TURNS: usize = 4_096;
/// About what a turn takes beside its text.
const TURN_BYTES: usize = 400;
const REMEMBERED_IDS: usize = 65_536;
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

/// A turn's conversation and key.
type Address = (ChainHash, ChainHash);

/// What this process has used last, each with the time when the store was told so.
pub(super) struct Turns {
    turns: Cache<Address, (Arc<HeldTurn>, Instant), ByBytes>,
    /// `None` for an id that the store does not know.
    ids: Cache<ChainHash, (Option<Address>, Instant)>,
    /// Held by the one renewal that is under way.
    renewing: Arc<Mutex<()>>,
}

impl Default for Turns {
    fn default() -> Self {
        let turns = Cache::with_weighter(USUAL_TURNS, BYTES, ByBytes);
        Self { turns, ids: Cache::new(REMEMBERED_IDS), renewing: Arc::default() }
    }
}

impl Turns {
    pub fn forget(&self, conversation: ChainHash) {
        self.turns.retain(|(owner, _), _| *owner != conversation);
    }
}

impl Repository {
    /// For each hash of a response's or an item's id, its turn, unless the user has had that deleted.
    pub(crate) async fn turns(&self, ids: &[ChainHash]) -> Vec<Option<StoredTurn>> {
        let (mut found, mut checked) = (Vec::new(), HashSet::new());
        for id in ids {
            let Some((conversation, key)) = self.address(*id).await else {
                found.push(None);
                continue;
            };
            // Another process may have deleted what this one remembers.
            if checked.insert(conversation) {
                self.read_tombstone(conversation).await.ok();
            }
            found.push(self.turn(conversation, key).await.filter(|stored| !stored.turn.is_deleted));
        }
        found
    }

    pub(crate) async fn turn(&self, conversation: ChainHash, key: ChainHash) -> Option<StoredTurn> {
        let (address, slot) = ((conversation, key), turn_slot(conversation, key));
        let turn = match self.turns.turns.get(&address).filter(|(_, renewed)| renewed.elapsed() < self.retention) {
            Some((turn, renewed)) if !self.is_due(renewed) => return Some(StoredTurn { conversation, key, turn }),
            Some((turn, _)) => turn,
            None => self.load(slot).await?.value,
        };
        self.turns.turns.insert(address, (Arc::clone(&turn), Instant::now()));
        self.renew_in_turn(slot);
        Some(StoredTurn { conversation, key, turn })
    }

    /// Stores a turn, to be found by each of `ids`.
    pub(crate) async fn add_turn(&self, StoredTurn { conversation, key, turn }: StoredTurn, ids: &[ChainHash]) {
        let since_ms = turn.time_ms;
        let was_forgotten = self.was_forgotten(conversation, since_ms).await;
        if matches!(was_forgotten, Ok(true)) {
            return;
        }
        let (address, body) = ((conversation, key), encode(&*turn));
        self.turns.turns.insert(address, (turn, Instant::now()));
        ids.iter().for_each(|id| self.turns.ids.insert(*id, (Some(address), Instant::now())));
        let ways = ids.iter().map(|id| (only_slot(*id, Kind::TurnId), encode(&address)));
        for (slot, body) in [(turn_slot(conversation, key), body)].into_iter().chain(ways) {
            if was_forgotten.is_err() || self.write(self.store.put(slot, body, self.retention)).await.is_err() {
                break;
            }
        }
        if was_forgotten.is_ok() {
            self.erase_if_forgotten(turn_slot(conversation, key), since_ms).await;
        }
    }

    /// Stores another form of a turn.
    pub(crate) async fn replace_turn(&self, conversation: ChainHash, key: ChainHash, turn: &HeldTurn) -> Result<()> {
        self.turns.turns.remove(&(conversation, key));
        self.write(self.store.put(turn_slot(conversation, key), encode(turn), self.retention)).await
    }

    /// Whether any request of a conversation has named its earlier turns.
    pub(crate) async fn names_history(&self, conversation: ChainHash) -> Result<bool> {
        let turns = self.turns_of(conversation).await?;
        Ok(turns.iter().any(|(_, turn)| turn.names_history || turn.previous.is_some()))
    }

    /// Deletes the input that is kept of a client which has so far sent its whole history itself.
    pub(super) async fn drop_resent_input(&self, conversation: ChainHash) -> Result<()> {
        if !self.names_history(conversation).await? {
            for (key, turn) in self.turns_of(conversation).await?.into_iter().filter(|(_, turn)| turn.input.is_some()) {
                self.replace_turn(conversation, key, &HeldTurn { input: None, ..turn }).await?;
            }
        }
        Ok(())
    }

    async fn turns_of(&self, conversation: ChainHash) -> Result<Vec<(ChainHash, HeldTurn)>> {
        let records = self.patiently(self.store.list(conversation, Kind::Turn)).await?;
        Ok(records.iter().filter_map(|(slot, body)| Some((slot.key, serde_json::from_slice(body).ok()?))).collect())
    }

    /// The time for a turn whose request arrives now.
    pub(crate) fn now_ms() -> i64 {
        epoch_ms(Duration::ZERO)
    }

    async fn address(&self, id: ChainHash) -> Option<Address> {
        let (slot, known) = (only_slot(id, Kind::TurnId), self.turns.ids.get(&id));
        if let Some((address, _)) = known.filter(|(_, renewed)| !self.is_due(*renewed)) {
            return address;
        }
        let remembered = known.and_then(|(address, _)| address);
        let Ok(record) = self.read(self.store.get(slot)).await else { return remembered };
        let address = record.and_then(|record| serde_json::from_slice(&record).ok()).or(remembered);
        self.turns.ids.insert(id, (address, Instant::now()));
        address.inspect(|_| self.renew_in_turn(slot))
    }

    fn is_due(&self, renewed: Instant) -> bool {
        renewed.elapsed() >= RENEWAL.min(self.retention / RENEWALS)
    }

    /// A long history's records fall due together, and must not take a thread each.
    fn renew_in_turn(&self, slot: Slot) {
        let (store, renewing, retention) = (Arc::clone(&self.store), Arc::clone(&self.turns.renewing), self.retention);
        tokio::spawn(async move {
            let _alone = renewing.lock().await;
            store.touch(slot, retention).await
        });
    }
}

fn turn_slot(conversation: ChainHash, key: ChainHash) -> Slot {
    Slot { owner: conversation, kind: Kind::Turn, step: 0, key, generation: 0 }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Address, (Arc<HeldTurn>, Instant)> for ByBytes {
    fn weight(&self, _address: &Address, (turn, _): &(Arc<HeldTurn>, Instant)) -> u64 {
        (turn.input.iter().flatten().chain(&turn.output).map(String::len).sum::<usize>() + TURN_BYTES) as u64
    }
}

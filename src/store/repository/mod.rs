//! Access to a store that fails open: whatever the store does, a request gets an answer in bounded time.

mod branches;
mod journal;
mod leases;
mod tags;
mod turn_ids;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Kind, Result, Slot, Store, StoreError, encode};
use crate::count::Calibration;
use crate::history::{Chain, ChainHash};
use branches::Branches;
pub(crate) use branches::{Branch, WindowPlace};
use journal::JournalRecords;
pub(crate) use journal::Writer;
pub(crate) use leases::Lease;
use leases::Leases;
pub(crate) use tags::Tag;
use tags::Tags;
use turn_ids::{KnownTurnIds, TurnIds};

/// The longest that one call to the store may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest that a call may take for which no request waits.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a call has failed slowly, the store is left alone for this long.
const REST: Duration = Duration::from_secs(5);
/// A call that fails after this long has failed slowly.
const SLOW_FAILURE: Duration = Duration::from_millis(200);
/// A failure within this time of the last belongs to the same spell.
const SPELL: Duration = Duration::from_secs(60);
/// A record is renewed so many times within its lifetime, so that one late renewal does not lose it.
const RENEWALS: u32 = 4;
/// A store keeps its id for as long as it keeps anything.
const ID_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

pub struct Repository {
    pub(super) store: Arc<dyn Store>,
    pub(super) retention: Duration,
    turn_ids: KnownTurnIds,
    /// Held by the one renewal that is under way. A long history's records fall due together.
    renewing: Arc<tokio::sync::Mutex<()>>,
    store_id: Mutex<Option<u64>>,
    reads_rest_until: Mutex<Option<Instant>>,
    writes_rest_until: Mutex<Option<Instant>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    last_failure: Option<Instant>,
    failures: u64,
}

impl Repository {
    pub fn new(store: Arc<dyn Store>, retention: Duration) -> Self {
        let (turn_ids, renewing, store_id, reads_rest_until, writes_rest_until, health) = Default::default();
        Self { store, retention, turn_ids, renewing, store_id, reads_rest_until, writes_rest_until, health }
    }

    pub(crate) fn branches(&self) -> Branches<'_> {
        Branches(self)
    }

    pub(crate) fn journal(&self) -> JournalRecords<'_> {
        JournalRecords(self)
    }

    pub(crate) fn leases(&self) -> Leases<'_> {
        Leases(self)
    }

    pub(crate) fn tags(&self) -> Tags<'_> {
        Tags(self)
    }

    pub(crate) fn turn_ids(&self) -> TurnIds<'_> {
        TurnIds(self)
    }

    pub async fn calibration(&self, model: ChainHash) -> Option<Calibration> {
        self.get(Slot::only(model, Kind::Calibration)).await.ok()?
    }

    pub async fn set_calibration(&self, model: ChainHash, calibration: Calibration) {
        self.put(Slot::only(model, Kind::Calibration), &calibration).await.ok();
    }

    /// The conversations that the store knows and whose id begins with `prefix`, last used first.
    pub async fn conversations(&self, prefix: &str) -> Result<Vec<ChainHash>> {
        self.patiently(self.store.owners(prefix)).await
    }

    /// The conversations that were deleted last, through any process, each with the time.
    pub(crate) async fn deletions(&self) -> Result<Vec<(ChainHash, i64)>> {
        let records = self.list(deletions(), Kind::Forgotten).await?;
        Ok(records.into_iter().rev().map(|(slot, time_ms)| (slot.key, time_ms)).collect())
    }

    /// Stores a conversation's tombstone, and lists it for other processes by its second.
    pub(super) async fn announce_deletion(&self, conversation: ChainHash, time_ms: i64) -> Result<()> {
        self.put(Slot::only(conversation, Kind::Forgotten), &time_ms).await?;
        let step = (time_ms / 1_000) as usize;
        self.put(Slot { step, key: conversation, ..Slot::only(deletions(), Kind::Forgotten) }, &time_ms).await
    }

    /// Leaves no trace of the bytes that have been deleted.
    pub(crate) async fn scrub(&self) -> Result<()> {
        self.patiently(self.store.scrub()).await
    }

    /// Frees what has expired, and what is over the size cap. It may take longer than other calls.
    pub async fn sweep(&self, max_bytes: u64) {
        self.store.sweep(max_bytes).await.inspect_err(|error| self.report(error)).ok();
        if self.store_id.lock().is_some() {
            self.read_store_id().await;
        }
    }

    /// The calls that have failed so far.
    pub fn failures(&self) -> u64 {
        self.health.lock().failures
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<T>> {
        Ok(self.read(self.store.get(slot)).await?.and_then(|body| self.decode(slot, &body)))
    }

    /// An owner's best record of one kind for this history.
    async fn find<T: DeserializeOwned>(
        &self,
        owner: ChainHash,
        kind: Kind,
        chain: &Chain,
    ) -> Result<Option<(Slot, T)>> {
        let found = self.read(self.store.find_whole(owner, kind, chain)).await?;
        Ok(found.and_then(|(slot, body)| Some((slot, self.decode(slot, &body)?))))
    }

    /// An owner's records of one kind, best first.
    pub(super) async fn list<T: DeserializeOwned>(&self, owner: ChainHash, kind: Kind) -> Result<Vec<(Slot, T)>> {
        let records = self.read(self.store.list(owner, kind)).await?;
        Ok(records.iter().filter_map(|(slot, body)| Some((*slot, self.decode(*slot, body)?))).collect())
    }

    pub(super) async fn put(&self, slot: Slot, value: &impl Serialize) -> Result<()> {
        self.write(self.store.put(slot, encode(value), self.retention)).await
    }

    /// Deletes a record, and leaves no trace of its bytes.
    pub(super) async fn erase(&self, slot: Slot) -> Result<()> {
        self.patiently(self.store.delete(slot)).await?;
        self.scrub().await
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, slot: Slot, body: &[u8]) -> Option<T> {
        let unreadable = || StoreError(format!("a {} record cannot be read", slot.kind));
        serde_json::from_slice(body).inspect_err(|_| self.report(&unreadable())).ok()
    }

    /// Whether a record that is to be renewed at least so `often` is due for that.
    pub(super) fn is_due(&self, renewed: Instant, often: Duration) -> bool {
        renewed.elapsed() >= often.min(self.retention / RENEWALS)
    }

    /// Starts a record's lifetime anew, in the background.
    pub(super) fn renew(&self, slot: Slot) {
        let (store, renewing, retention) = (Arc::clone(&self.store), Arc::clone(&self.renewing), self.retention);
        tokio::spawn(async move {
            let _alone = renewing.lock().await;
            store.touch(slot, retention).await
        });
    }

    /// A random number that the store holds. It tells a store that has lost everything from one that has had a record
    /// deleted, whatever has become of the tombstone.
    pub(super) async fn read_store_id(&self) -> Option<u64> {
        let (slot, new) = (Slot::only(ChainHash::of(&[b"store"]), Kind::Forgotten), encode(&fastrand::u64(..)));
        let body = match self.read(self.store.get(slot)).await.ok()? {
            Some(body) => body,
            None => self.write(self.store.insert(slot, new.clone(), ID_LIFETIME)).await.ok()?.unwrap_or(new),
        };
        let id = serde_json::from_slice(&body).ok();
        *self.store_id.lock() = id;
        id
    }

    /// The same as it was last read.
    pub(super) async fn store_id(&self) -> Option<u64> {
        let known = *self.store_id.lock();
        if known.is_some() { known } else { self.read_store_id().await }
    }

    pub(super) async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(&self.reads_rest_until, call).await
    }

    /// Writes rest on their own, because a database that is locked or full can still be read.
    pub(super) async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(&self.writes_rest_until, call).await
    }

    /// For work that takes long by its nature, and so says nothing of the store's health by that.
    pub(super) async fn patiently<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(PATIENCE, call).await;
        let outcome = outcome.unwrap_or_else(|_| Err(StoreError("the store did not answer in time".into())));
        outcome.inspect_err(|error| self.report(error))
    }

    async fn call<T>(&self, rest: &Mutex<Option<Instant>>, call: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        if rest.lock().is_some_and(|until| started < until) {
            return Err(StoreError("the store is not answering".into()));
        }
        let outcome = tokio::time::timeout(CALL_TIMEOUT, call).await;
        let outcome = outcome.unwrap_or_else(|_| Err(StoreError("the store did not answer in time".into())));
        if let Err(error) = &outcome {
            self.report(error);
            // A store that fails at once costs nothing to ask again.
            if started.elapsed() > SLOW_FAILURE {
                *rest.lock() = Some(Instant::now() + REST);
            }
        }
        outcome
    }

    /// Says so once for each spell of failures.
    fn report(&self, error: &StoreError) {
        let mut health = self.health.lock();
        health.failures += 1;
        if health.last_failure.replace(Instant::now()).is_none_or(|last| last.elapsed() > SPELL) {
            tracing::warn!(%error, "the store failed; checkpoints are kept in memory until it is back");
        }
    }
}

/// The owner under which all deletions are listed.
fn deletions() -> ChainHash {
    ChainHash::of(&[b"deletions"])
}

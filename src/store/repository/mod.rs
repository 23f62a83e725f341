//! Typed access to a store, which fails open: whatever the store does, a request gets an answer in bounded time.

mod branches;
mod commands;
mod forgetting;
mod journal;
mod leases;
mod recalls;
mod turns;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::recent::{Cached, Recent};
use super::{Kind, Result, Slot, Store, StoreError, epoch_ms, stamp};
use crate::budget::Budget;
use crate::compact::{Checkpoint, Draft, StoredCheckpoint, WaitingCommand};
use crate::count::Calibration;
use crate::history::{Chain, ChainHash};
use crate::recall::Recalls;
pub(crate) use branches::{Branch, WindowPlace};
pub(crate) use journal::Writer;
pub use leases::Lease;
use turns::Turns;
pub(crate) use turns::{HeldTurn, StoredTurn};

/// The longest that one call to the store may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// After a call has failed slowly, the store is left alone for this long.
const REST: Duration = Duration::from_secs(5);
/// A call that fails after this long has failed slowly.
const SLOW_FAILURE: Duration = Duration::from_millis(200);
/// A record is renewed so many times within its lifetime, so that one late renewal does not lose it.
const RENEWALS: u32 = 4;
/// Of a conversation that has changed models more often, the older checkpoints are not looked at.
const MAX_MODEL_SWITCHES: usize = 8;
/// Uses of a record are reported to the store at least this often.
const RENEWAL: Duration = Duration::from_secs(60);
/// A failure within this time of the last belongs to the same spell.
const SPELL: Duration = Duration::from_secs(60);
const REMEMBERED_COMMANDS: usize = 1_024;
const REMEMBERED_DELETIONS: usize = 4_096;
/// The longest that a call may take for which no request waits.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Repository {
    store: Arc<dyn Store>,
    retention: Duration,
    checkpoints: Recent<StoredCheckpoint>,
    drafts: Recent<Draft>,
    recalls: Recent<Recalls>,
    turns: Turns,
    /// Commands that have been carried out.
    done: Cache<Slot, ()>,
    /// When this process last deleted each conversation.
    forgotten: Cache<ChainHash, i64>,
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
        Self {
            store,
            retention,
            checkpoints: Recent::default(),
            drafts: Recent::default(),
            recalls: Recent::default(),
            turns: Turns::default(),
            done: Cache::new(REMEMBERED_COMMANDS),
            forgotten: Cache::new(REMEMBERED_DELETIONS),
            reads_rest_until: Mutex::default(),
            writes_rest_until: Mutex::default(),
            health: Mutex::default(),
        }
    }

    /// The checkpoint that applies to this history, and the commands that wait for any branch, oldest first.
    pub(crate) async fn look_up(&self, chain: &Chain) -> (Option<Arc<StoredCheckpoint>>, Vec<(Slot, WaitingCommand)>) {
        let Some(conversation) = chain.conversation() else { return Default::default() };
        let (stored, records) = match self.read(self.store.checkpoint_and_commands(conversation, chain)).await {
            Ok((stored, records)) => (Ok(stored), records),
            Err(error) => (Err(error), Vec::new()),
        };
        (self.reconcile(&self.checkpoints, Kind::Checkpoint, chain, stored).await, self.waiting(&records))
    }

    /// The checkpoint for `model` where `best` matches: that one, or what came before it if the window allows.
    pub(crate) async fn for_model(
        &self,
        owner: ChainHash,
        best: &Arc<StoredCheckpoint>,
        model: ChainHash,
        budget: &Budget,
    ) -> Option<Arc<StoredCheckpoint>> {
        let mut chosen = Arc::clone(best);
        for _ in 0..MAX_MODEL_SWITCHES {
            match chosen.larger_alternative(model, budget) {
                Some(None) if best.would_have_fitted(None, budget) => return None,
                Some(Some((step, key, generation))) => {
                    let ancestor =
                        self.checkpoint_at(Slot { owner, kind: Kind::Checkpoint, step, key, generation }).await;
                    let Some(ancestor) = ancestor.filter(|it| best.would_have_fitted(Some(it), budget)) else { break };
                    chosen = ancestor;
                }
                _ => break,
            }
        }
        Some(chosen)
    }

    /// Stores a checkpoint. Returns the one that holds its slot, and whether that is this one and not an earlier writer's.
    pub async fn add_checkpoint(&self, chain: &Chain, checkpoint: Checkpoint) -> (Arc<Checkpoint>, bool) {
        let (stored, is_ours) = self.add(chain, StoredCheckpoint::for_all(checkpoint), i64::MAX).await;
        (Arc::clone(&stored.checkpoint), is_ours)
    }

    /// For a request that arrived at `since_ms`. If its conversation has been deleted since, only that request gets it.
    pub(crate) async fn add(
        &self,
        chain: &Chain,
        stored: StoredCheckpoint,
        since_ms: i64,
    ) -> (Arc<StoredCheckpoint>, bool) {
        let Checkpoint { step, key, generation, .. } = *stored.checkpoint;
        let slot = Slot { owner: chain.conversation().unwrap_or(key), kind: Kind::Checkpoint, step, key, generation };
        if self.was_forgotten(slot.owner, since_ms).await {
            return (Arc::new(stored), true);
        }
        let (holder, is_ours) = self.insert(&self.checkpoints, slot, Arc::new(stored)).await;
        if is_ours {
            self.erase_if_forgotten(slot, since_ms).await;
        }
        (holder, is_ours)
    }

    /// The draft for this history, if it covers more than `beyond` steps.
    pub async fn draft(&self, chain: &Chain, epoch: u32, beyond: usize) -> Option<Draft> {
        let found = self.find(&self.drafts, Kind::Draft(epoch), chain).await;
        found.filter(|draft| draft.summarized > beyond).map(Arc::unwrap_or_clone)
    }

    /// Stores a draft under the key of what its summarizer read, which is `read` steps.
    pub async fn add_draft(&self, lease: &Lease, chain: &Chain, read: usize, draft: Draft) {
        self.keep_draft(lease, (chain, read), draft, ms_ago(lease.taken)).await;
    }

    /// The same for a request that arrived at `since_ms`. False if its conversation has been deleted since.
    pub(crate) async fn keep_draft(
        &self,
        lease: &Lease,
        (chain, read): (&Chain, usize),
        draft: Draft,
        since_ms: i64,
    ) -> bool {
        let Some(key) = chain.at(read) else { return true };
        if self.was_forgotten(lease.slot.owner, since_ms).await {
            return false;
        }
        let slot = Slot { kind: Kind::Draft(lease.epoch), step: read, key, ..lease.slot };
        let body = encode(&draft);
        self.drafts.keep(cached(slot, &body, Arc::new(draft)));
        self.write(self.store.put(slot, body, self.retention)).await.ok();
        !self.erase_if_forgotten(slot, since_ms).await
    }

    pub async fn calibration(&self, model: ChainHash) -> Option<Calibration> {
        let body = self.read(self.store.get(only_slot(model, Kind::Calibration))).await.ok()??;
        serde_json::from_slice(&body).ok()
    }

    pub async fn set_calibration(&self, model: ChainHash, calibration: Calibration) {
        self.write(self.store.put(only_slot(model, Kind::Calibration), encode(&calibration), self.retention))
            .await
            .ok();
    }

    /// A conversation's checkpoints, newest first.
    pub async fn checkpoints(&self, conversation: ChainHash) -> Result<Vec<Checkpoint>> {
        let records = self.read(self.store.list(conversation, Kind::Checkpoint)).await?;
        Ok(records.iter().filter_map(|(_, body)| serde_json::from_slice(body).ok()).collect())
    }

    /// The conversations that the store knows and whose id begins with `prefix`, last used first.
    pub async fn conversations(&self, prefix: &str) -> Result<Vec<ChainHash>> {
        self.patiently(self.store.owners(prefix)).await
    }

    /// Frees what has expired, and what is over the size cap. It may take longer than other calls.
    pub async fn sweep(&self, max_bytes: u64) {
        self.store.sweep(max_bytes).await.inspect_err(|error| self.report(error)).ok();
    }

    /// The calls that have failed so far.
    pub fn failures(&self) -> u64 {
        self.health.lock().failures
    }

    async fn checkpoint_at(&self, slot: Slot) -> Option<Arc<StoredCheckpoint>> {
        let known = self.checkpoints.get(slot);
        let is_due = known.as_ref().is_none_or(|known| known.renewed.elapsed() >= RENEWAL);
        let Some(loaded) = (if is_due { self.load(slot).await } else { None }) else {
            return known.map(|known| known.value);
        };
        self.renew(&self.checkpoints, &loaded);
        Some(loaded.value)
    }

    async fn find<T: Serialize + DeserializeOwned>(
        &self,
        recent: &Recent<T>,
        kind: Kind,
        chain: &Chain,
    ) -> Option<Arc<T>> {
        let stored = self.read(self.store.find(chain.conversation()?, kind, chain)).await;
        self.reconcile(recent, kind, chain, stored).await
    }

    /// The better of what the store has and what this process remembers. Whichever lacks it is given it.
    async fn reconcile<T: Serialize + DeserializeOwned>(
        &self,
        recent: &Recent<T>,
        kind: Kind,
        chain: &Chain,
        stored: Result<Option<(Slot, i64)>>,
    ) -> Option<Arc<T>> {
        let owner = chain.conversation()?;
        let mut known = recent.find(owner, kind, chain, self.retention);
        let Ok(stored) = stored else { return known.map(|known| known.value) };
        let is_missing = |known: &Cached<T>| stored.is_none_or(|(slot, _)| slot.rank() < known.slot.rank());
        let missing_since = known.as_ref().filter(|known| is_missing(known)).map(|known| known.renewed);
        if let Some(since) = missing_since
            && self.was_forgotten(owner, ms_ago(since)).await
        {
            self.forget_recent(owner);
            known = None;
        }
        let found = match (known, stored) {
            (None, None) => return None,
            (Some(known), Some(stored)) if (known.slot, known.stamp) == stored => known,
            // The store has lost it, or was away when it was written.
            (Some(known), _) if is_missing(&known) => {
                return Some(self.insert(recent, known.slot, known.value).await.0);
            }
            (known, stored) => {
                let loaded = self.load(stored?.0).await;
                let Some(loaded) = loaded else { return known.map(|known| known.value) };
                self.renew(recent, &loaded);
                return Some(loaded.value);
            }
        };
        if found.renewed.elapsed() >= RENEWAL.min(self.retention / RENEWALS) {
            self.renew(recent, &found);
        }
        Some(found.value)
    }

    async fn load<T: DeserializeOwned>(&self, slot: Slot) -> Option<Cached<T>> {
        let body = self.read(self.store.get(slot)).await.ok()??;
        let value = serde_json::from_slice(&body);
        let value = value.inspect_err(|_| self.report(&StoreError(format!("a {} record cannot be read", slot.kind))));
        Some(cached(slot, &body, Arc::new(value.ok()?)))
    }

    fn renew<T>(&self, recent: &Recent<T>, record: &Cached<T>) {
        recent.keep(Cached { renewed: Instant::now(), ..record.clone() });
        let (store, slot, retention) = (Arc::clone(&self.store), record.slot, self.retention);
        tokio::spawn(async move { store.touch(slot, retention).await });
    }

    async fn insert<T: Serialize + DeserializeOwned>(
        &self,
        recent: &Recent<T>,
        slot: Slot,
        value: Arc<T>,
    ) -> (Arc<T>, bool) {
        let body = encode(&*value);
        let ours = cached(slot, &body, value);
        let first = match self.write(self.store.insert(slot, body, self.retention)).await {
            Ok(first) => {
                first.and_then(|first| Some(cached(slot, &first, Arc::new(serde_json::from_slice(&first).ok()?))))
            }
            Err(_) => recent.get(slot).map(|first| Cached { renewed: Instant::now(), ..first }),
        };
        let (won, winner) = (first.is_none(), first.unwrap_or(ours));
        recent.keep(winner.clone());
        (winner.value, won)
    }

    async fn read<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(&self.reads_rest_until, call).await
    }

    /// Writes rest on their own, because a database that is locked or full can still be read.
    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(&self.writes_rest_until, call).await
    }

    /// For work that takes long by its nature, and so says nothing of the store's health by that.
    async fn patiently<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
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

fn cached<T>(slot: Slot, body: &[u8], value: Arc<T>) -> Cached<T> {
    Cached { slot, stamp: stamp(body), bytes: body.len(), value, renewed: Instant::now() }
}

/// A moment in milliseconds since 1970, rounded to the earlier.
fn ms_ago(moment: Instant) -> i64 {
    epoch_ms(Duration::ZERO) - moment.elapsed().as_millis() as i64 - 1
}

/// The slot of a kind of which an owner has one record.
fn only_slot(owner: ChainHash, kind: Kind) -> Slot {
    Slot { owner, kind, step: 0, key: owner, generation: 0 }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

//! Typed access to a store, which fails open: whatever the store does, a request gets an answer in bounded time.

mod branches;
mod commands;
mod erasing;
mod forgetting;
mod journal;
mod leases;
mod recalls;
mod tags;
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
use crate::compact::{Checkpoint, Draft, ParsedRequest, StoredCheckpoint, WaitingCommand};
use crate::count::Calibration;
use crate::history::{Chain, ChainHash};
use crate::recall::Recalls;
pub(crate) use branches::{Branch, WindowPlace};
pub(crate) use journal::Writer;
pub use leases::Lease;
pub(crate) use tags::Tag;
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
const REMEMBERED_TAGS: usize = 16_384;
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
    /// When each conversation was last deleted, as far as this process knows.
    forgotten: Cache<ChainHash, i64>,
    /// When each tag was last written.
    tagged: Cache<Slot, Instant>,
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
        Self {
            store,
            retention,
            checkpoints: Recent::default(),
            drafts: Recent::default(),
            recalls: Recent::default(),
            turns: Turns::default(),
            done: Cache::new(REMEMBERED_COMMANDS),
            forgotten: Cache::new(REMEMBERED_DELETIONS),
            tagged: Cache::new(REMEMBERED_TAGS),
            store_id: Mutex::default(),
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
    ///
    /// It is for a request that arrived at `since_ms`. If its conversation has been deleted since, only that request gets it.
    pub(crate) async fn add(
        &self,
        chain: &Chain,
        stored: StoredCheckpoint,
        since_ms: i64,
    ) -> (Arc<StoredCheckpoint>, bool) {
        let slot = checkpoint_slot(chain.conversation().unwrap_or(stored.checkpoint.key), &stored.checkpoint);
        let stored = Arc::new(stored);
        match self.was_forgotten(slot.owner, since_ms).await {
            Ok(true) => (stored, true),
            Ok(false) => {
                let (holder, is_ours) = self.insert(&self.checkpoints, slot, stored).await;
                if is_ours {
                    self.erase_if_forgotten(slot, since_ms).await;
                }
                (holder, is_ours)
            }
            Err(_) => keep_unwritten(&self.checkpoints, cached(slot, &encode(&*stored), stored)),
        }
    }

    /// Gives a checkpoint that has none the provenance of the history that uses it first, so that later changes show.
    pub(crate) async fn record_provenance(&self, parsed: &ParsedRequest, stored: &StoredCheckpoint, since_ms: i64) {
        let Some(owner) = parsed.chain.conversation().filter(|_| stored.checkpoint.provenance.is_none()) else {
            return;
        };
        let provenance = Some(parsed.provenance_of(&stored.checkpoint).into_owned());
        let slot = checkpoint_slot(owner, &stored.checkpoint);
        let body = encode(&stored.with(Checkpoint { provenance, ..Checkpoint::clone(&stored.checkpoint) }));
        if self.write(self.store.put(slot, body, self.retention)).await.is_ok() {
            self.erase_if_forgotten(slot, since_ms).await;
        }
    }

    /// The best checkpoint of any conversation that matches this history.
    pub(crate) async fn checkpoint_of(&self, conversation: ChainHash, chain: &Chain) -> Option<Arc<StoredCheckpoint>> {
        let (slot, _) = self.read(self.store.find(conversation, Kind::Checkpoint, chain)).await.ok()??;
        Some(self.load(slot).await?.value)
    }

    /// The draft for this history, if it covers more than `beyond` steps. One that has read a step which has changed since
    /// is erased.
    pub async fn draft(&self, parsed: &ParsedRequest, epoch: u32, beyond: usize) -> Option<Draft> {
        let (owner, chain) = (parsed.chain.conversation()?, &parsed.chain);
        let draft = match self.find(&self.drafts, Kind::Draft(epoch), chain).await {
            Some(found) if parsed.has_changed_under(&found) => {
                let slot = self.drafts.find(owner, Kind::Draft(epoch), chain, self.retention)?.slot;
                self.drafts.forget(owner);
                self.erase(slot).await.ok();
                return None;
            }
            Some(found) => Arc::unwrap_or_clone(found),
            None => {
                let found =
                    self.find(&self.drafts, Kind::Draft(epoch_in_context(epoch, parsed.front_hash()?)), chain).await?;
                Arc::unwrap_or_clone(found).bound_to_front(parsed)
            }
        };
        let usable = match parsed.usable(draft) {
            None => self.other_draft(parsed, Kind::Draft(epoch)).await,
            usable => usable,
        };
        usable.filter(|draft| draft.summarized > beyond)
    }

    /// The best that this request may have, where the very best was written in another context.
    async fn other_draft(&self, parsed: &ParsedRequest, kind: Kind) -> Option<Draft> {
        let all = self.read(self.store.list(parsed.chain.conversation()?, kind)).await.ok()?;
        let mut matching = all.iter().filter(|(slot, _)| parsed.chain.at(slot.step) == Some(slot.key));
        matching.find_map(|(_, body)| parsed.usable(serde_json::from_slice(body).ok()?))
    }

    /// Stores a draft under the key of what its summarizer read, which is `read` steps, for a request that arrived at
    /// `since_ms`. False if its conversation has been deleted since.
    pub async fn add_draft(&self, lease: &Lease, (chain, read): (&Chain, usize), draft: Draft, since_ms: i64) -> bool {
        let Some(key) = chain.at(read) else { return true };
        let was_forgotten = self.was_forgotten(lease.slot.owner, since_ms).await;
        if matches!(was_forgotten, Ok(true)) {
            return false;
        }
        let (slot, body) = (Slot { kind: Kind::Draft(lease.epoch), step: read, key, ..lease.slot }, encode(&draft));
        let unwritten = cached(slot, &body, Arc::new(draft));
        self.drafts.keep(unwritten.clone());
        if was_forgotten.is_err() || self.write(self.store.put(slot, body, self.retention)).await.is_err() {
            return true;
        }
        self.drafts.keep(Cached { store: self.store_id().await, ..unwritten });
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
        if self.store_id.lock().is_some() {
            self.read_store_id().await;
        }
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
        self.renew(&self.checkpoints, &loaded).await;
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
        if let Some(missing) = known.as_ref().filter(|known| is_missing(known)) {
            match self.was_deleted(missing).await {
                Some(false) => {}
                Some(true) => {
                    recent.forget(owner);
                    known = None;
                }
                None => known = None,
            }
        }
        let found = match (known, stored) {
            (None, None) => return None,
            (Some(known), Some(stored)) if (known.slot, known.stamp) == stored => known,
            // The store has lost all that it had, or was away when this was written.
            (Some(known), _) if is_missing(&known) => {
                let (holder, is_ours) = self.insert(recent, known.slot, known.value).await;
                let is_forgotten = is_ours && self.erase_if_forgotten(known.slot, ms_ago(known.renewed)).await;
                return (!is_forgotten).then_some(holder);
            }
            (known, stored) => {
                let loaded = self.load(stored?.0).await;
                let Some(loaded) = loaded else { return known.map(|known| known.value) };
                self.renew(recent, &loaded).await;
                return Some(loaded.value);
            }
        };
        if found.renewed.elapsed() >= RENEWAL.min(self.retention / RENEWALS) {
            self.renew(recent, &found).await;
        }
        Some(found.value)
    }

    /// Whether a record that the store lacks was deleted from it. `None` if that cannot be told.
    async fn was_deleted<T>(&self, record: &Cached<T>) -> Option<bool> {
        let is_same_store = record.store.is_some() && record.store == Some(self.read_store_id().await?);
        Some(is_same_store || self.was_forgotten(record.slot.owner, ms_ago(record.renewed)).await.ok()?)
    }

    async fn load<T: DeserializeOwned>(&self, slot: Slot) -> Option<Cached<T>> {
        let body = self.read(self.store.get(slot)).await.ok()??;
        let value = serde_json::from_slice(&body);
        let value = value.inspect_err(|_| self.report(&StoreError(format!("a {} record cannot be read", slot.kind))));
        Some(cached(slot, &body, Arc::new(value.ok()?)))
    }

    async fn renew<T>(&self, recent: &Recent<T>, record: &Cached<T>) {
        recent.keep(Cached { renewed: Instant::now(), store: self.store_id().await, ..record.clone() });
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
        let Ok(first) = self.write(self.store.insert(slot, body, self.retention)).await else {
            return keep_unwritten(recent, ours);
        };
        let first = first.and_then(|first| Some(cached(slot, &first, Arc::new(serde_json::from_slice(&first).ok()?))));
        let (is_ours, winner) = (first.is_none(), first.unwrap_or(ours));
        recent.keep(Cached { store: self.store_id().await, ..winner.clone() });
        (winner.value, is_ours)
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
    Cached { slot, stamp: stamp(body), bytes: body.len(), value, renewed: Instant::now(), store: None }
}

/// Keeps a record in memory alone. Returns the one that holds its slot there, and whether that is this one.
fn keep_unwritten<T>(recent: &Recent<T>, ours: Cached<T>) -> (Arc<T>, bool) {
    let first = recent.get(ours.slot).map(|first| Cached { renewed: Instant::now(), ..first });
    let (is_ours, winner) = (first.is_none(), first.unwrap_or(ours));
    recent.keep(winner.clone());
    (winner.value, is_ours)
}

fn checkpoint_slot(owner: ChainHash, &Checkpoint { step, key, generation, .. }: &Checkpoint) -> Slot {
    Slot { owner, kind: Kind::Checkpoint, step, key, generation }
}

/// The epoch under which `22b5f91` has stored a draft that is bound to a context.
fn epoch_in_context(epoch: u32, context: ChainHash) -> u32 {
    (ChainHash::of(&[context.as_bytes(), &epoch.to_le_bytes()]).number() as u32).min(u32::MAX - 16)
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

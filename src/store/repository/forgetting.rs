//! Deleting a conversation so that it stays deleted, while requests and summaries of it are in flight on any replica.
//!
//! The time of the deletion, its **tombstone**, is stored before and after it. Whoever writes for a request that arrived
//! until then looks for that time before and after the write, and erases what it wrote. Where the tombstone cannot be
//! read, nothing is left in the store.

use std::sync::Arc;
use std::time::Duration;

use super::{Repository, encode, only_slot};
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, epoch_ms};

/// Times are in milliseconds. After this pause, a request can be told from those that came before the deletion.
const NEXT_MOMENT: Duration = Duration::from_millis(2);
/// A store keeps its id for as long as it keeps anything.
const ID_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

impl Repository {
    /// Deletes all their records but those of the `kept` kinds.
    pub async fn forget(&self, conversations: &[ChainHash], kept: &[Kind]) -> Result<()> {
        let kept = [kept, &[Kind::Forgotten]].concat();
        for conversation in conversations.iter().copied() {
            self.announce_deletion(conversation).await?;
            self.patiently(self.store.delete_all(conversation, &kept)).await?;
            self.announce_deletion(conversation).await?;
        }
        self.scrub().await?;
        tokio::time::sleep(NEXT_MOMENT).await;
        Ok(())
    }

    pub(crate) async fn scrub(&self) -> Result<()> {
        self.patiently(self.store.scrub()).await
    }

    /// Deletes a record, and leaves no trace of its bytes.
    pub(super) async fn erase(&self, slot: Slot) -> Result<()> {
        self.patiently(self.store.delete(slot)).await?;
        self.scrub().await
    }

    /// The conversations that were deleted last, through any process, each with the time.
    pub(crate) async fn deletions(&self) -> Result<Vec<(ChainHash, i64)>> {
        let records = self.read(self.store.list(deletions(), Kind::Forgotten)).await?;
        Ok(records
            .iter()
            .rev()
            .filter_map(|(slot, body)| Some((slot.key, serde_json::from_slice(body).ok()?)))
            .collect())
    }

    /// Takes in that a conversation was deleted at this time. If that is news, its records go from memory.
    pub(crate) fn note_deletion(&self, conversation: ChainHash, time_ms: i64) {
        if !self.is_known_forgotten(conversation, time_ms) {
            self.forgotten.insert(conversation, time_ms);
            self.forget_recent(conversation);
        }
    }

    pub(super) fn forget_recent(&self, conversation: ChainHash) {
        self.checkpoints.forget(conversation);
        self.drafts.forget(conversation);
        self.recalls.forget(conversation);
        self.turns.forget(conversation);
    }

    /// Whether the user has had the conversation deleted since `since_ms`, perhaps through another process.
    pub(crate) async fn was_forgotten(&self, conversation: ChainHash, since_ms: i64) -> Result<bool> {
        if !self.is_known_forgotten(conversation, since_ms) {
            self.read_tombstone(conversation).await?;
        }
        Ok(self.is_known_forgotten(conversation, since_ms))
    }

    /// The same as far as this process knows, which takes no call to the store.
    pub(crate) fn is_known_forgotten(&self, conversation: ChainHash, since_ms: i64) -> bool {
        self.forgotten.get(&conversation) >= Some(since_ms)
    }

    pub(super) async fn read_tombstone(&self, conversation: ChainHash) -> Result<()> {
        if let Some(body) = self.read(self.store.get(only_slot(conversation, Kind::Forgotten))).await? {
            self.note_deletion(conversation, serde_json::from_slice(&body).unwrap_or_else(|_| Self::now_ms()));
        }
        Ok(())
    }

    /// Follows a write for a request that arrived at `since_ms`. True if its conversation has been deleted since.
    pub(super) async fn erase_if_forgotten(&self, slot: Slot, since_ms: i64) -> bool {
        let is_forgotten = self.was_forgotten(slot.owner, since_ms).await;
        if matches!(is_forgotten, Ok(true)) {
            self.forget_recent(slot.owner);
        }
        if !matches!(is_forgotten, Ok(false)) {
            self.erase(slot).await.ok();
        }
        is_forgotten.unwrap_or(false)
    }

    /// The same without waiting for it.
    pub(super) fn erase_later_if_forgotten(self: &Arc<Self>, slot: Slot, since_ms: i64) {
        let repository = Arc::clone(self);
        tokio::spawn(async move { repository.erase_if_forgotten(slot, since_ms).await });
    }

    /// A random number that the store holds. It tells a store that has lost everything from one that has had a record
    /// deleted, whatever has become of the tombstone.
    pub(super) async fn read_store_id(&self) -> Option<u64> {
        let (slot, new) = (only_slot(ChainHash::of(&[b"store"]), Kind::Forgotten), encode(&fastrand::u64(..)));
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

    async fn announce_deletion(&self, conversation: ChainHash) -> Result<()> {
        let now = epoch_ms(Duration::ZERO);
        self.forgotten.insert(conversation, now);
        self.forget_recent(conversation);
        let listed =
            Slot { step: (now / 1_000) as usize, key: conversation, ..only_slot(deletions(), Kind::Forgotten) };
        for slot in [only_slot(conversation, Kind::Forgotten), listed] {
            self.write(self.store.put(slot, encode(&now), self.retention)).await?;
        }
        Ok(())
    }
}

/// The owner under which all deletions are listed, by their second.
fn deletions() -> ChainHash {
    ChainHash::of(&[b"deletions"])
}

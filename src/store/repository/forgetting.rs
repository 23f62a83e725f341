//! Deleting a conversation so that it stays deleted, while requests and summaries of it are in flight on any replica.
//!
//! The time of the deletion is stored before and after it. Whoever writes for a request that arrived until then looks
//! for that time after the write, and erases what it wrote.

use std::sync::Arc;
use std::time::Duration;

use super::{Repository, encode, only_slot};
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, epoch_ms};

/// Times are in milliseconds. After this pause, a request can be told from those that came before the deletion.
const NEXT_MOMENT: Duration = Duration::from_millis(2);

impl Repository {
    pub async fn forget(&self, conversation: ChainHash) -> Result<()> {
        self.announce_deletion(conversation).await?;
        self.patiently(self.store.forget(conversation)).await?;
        self.announce_deletion(conversation).await?;
        tokio::time::sleep(NEXT_MOMENT).await;
        Ok(())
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

    pub(crate) fn forget_recent(&self, conversation: ChainHash) {
        self.checkpoints.forget(conversation);
        self.drafts.forget(conversation);
        self.recalls.forget(conversation);
        self.turns.forget(conversation);
    }

    /// Whether the user has had the conversation deleted since `since_ms`, perhaps through another process.
    pub(super) async fn was_forgotten(&self, conversation: ChainHash, since_ms: i64) -> bool {
        self.is_known_forgotten(conversation, since_ms) || self.forgotten_at(conversation).await >= Some(since_ms)
    }

    /// The same as far as this process has deleted it itself, which takes no call to the store.
    pub(super) fn is_known_forgotten(&self, conversation: ChainHash, since_ms: i64) -> bool {
        self.forgotten.get(&conversation) >= Some(since_ms)
    }

    /// When the user last had the conversation deleted, in milliseconds since 1970.
    pub(super) async fn forgotten_at(&self, conversation: ChainHash) -> Option<i64> {
        Some(*self.load(only_slot(conversation, Kind::Forgotten)).await?.value)
    }

    /// Follows a write for a request that arrived at `since_ms`. True if the record was erased.
    pub(super) async fn erase_if_forgotten(&self, slot: Slot, since_ms: i64) -> bool {
        let is_forgotten = self.was_forgotten(slot.owner, since_ms).await;
        if is_forgotten {
            self.forget_recent(slot.owner);
            self.patiently(self.store.erase(slot)).await.ok();
        }
        is_forgotten
    }

    /// The same without waiting for it.
    pub(super) fn erase_later_if_forgotten(self: &Arc<Self>, slot: Slot, since_ms: i64) {
        let repository = Arc::clone(self);
        tokio::spawn(async move { repository.erase_if_forgotten(slot, since_ms).await });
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

//! The records of what was recalled, by which every later request repeats it.

use std::sync::Arc;

use super::Records;
use crate::history::{Chain, ChainHash};
use crate::recall::Recalls;
use crate::store::{Kind, Slot};

pub(crate) struct RecallRecords<'a>(pub(super) &'a Arc<Records>);

impl RecallRecords<'_> {
    pub async fn at(&self, step: usize, key: ChainHash, generation: u32) -> Option<Recalls> {
        self.0.repository.get(Slot { owner: self.0.owner, kind: Kind::Recall, step, key, generation }).await.ok()?
    }

    /// Stores the recalls of a request that arrived at `since_ms`. Returns their slot, the recalls that hold it, and
    /// whether those are these and not an earlier writer's.
    pub async fn add(&self, chain: &Chain, recalls: Recalls, since_ms: i64) -> Option<(Slot, Arc<Recalls>, bool)> {
        let (step, generation) = (recalls.step, recalls.basis.checkpoint.map_or(0, |(_, generation)| generation));
        let slot = Slot { owner: self.0.owner, kind: Kind::Recall, step, key: chain.at(step)?, generation };
        if self.0.is_known_forgotten(since_ms) {
            return None;
        }
        let (holder, is_ours) = self.0.recalls.insert(self.0, slot, Arc::new(recalls)).await;
        if is_ours {
            let records = Arc::clone(self.0);
            tokio::spawn(async move { records.erase_if_forgotten(slot, since_ms).await });
        }
        Some((slot, holder, is_ours))
    }
}

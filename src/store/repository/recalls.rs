//! The records of what was recalled, by which every later request repeats it.

use std::sync::Arc;

use super::Repository;
use crate::history::Chain;
use crate::recall::Recalls;
use crate::store::{Kind, Slot};

impl Repository {
    /// Those of the last request of this history that had any.
    pub(crate) async fn recalls(&self, chain: &Chain) -> Option<Arc<Recalls>> {
        self.find(&self.recalls, Kind::Recall, chain).await
    }

    /// Stores the recalls of a request that arrived at `since_ms`.
    /// Returns their slot, and an earlier writer's if that holds it.
    pub(crate) async fn add_recalls(
        self: &Arc<Self>,
        chain: &Chain,
        recalls: Recalls,
        since_ms: i64,
    ) -> Option<(Slot, Option<Arc<Recalls>>)> {
        let (step, generation) = (recalls.step, recalls.basis.checkpoint.map_or(0, |(_, generation)| generation));
        let slot = Slot { owner: chain.conversation()?, kind: Kind::Recall, step, key: chain.at(step)?, generation };
        if self.is_known_forgotten(slot.owner, since_ms) {
            return None;
        }
        let (winner, is_ours) = self.insert(&self.recalls, slot, Arc::new(recalls)).await;
        if is_ours {
            self.erase_later_if_forgotten(slot, since_ms);
        }
        Some((slot, (!is_ours).then_some(winner)))
    }

    pub(crate) async fn recalls_at(&self, slot: Slot) -> Option<Arc<Recalls>> {
        Some(self.load(slot).await?.value)
    }
}

//! Deletes what was made from text that has been taken back, while the conversation goes on.

use super::{Repository, checkpoint_slot, encode};
use crate::compact::{Checkpoint, Reason, StoredCheckpoint, TakenBack};
use crate::history::ChainHash;
use crate::store::{Kind, Result};

/// What holds no text made from a history's steps, or is erased in place.
const KEPT: [Kind; 6] = [Kind::Checkpoint, Kind::Command, Kind::Forgotten, Kind::Overview, Kind::Page, Kind::Turn];

impl Repository {
    /// Earlier checkpoints keep their cuts and commands, so that `undo` can go back to them. The one that is `replaced`
    /// goes altogether, since a sliding window replaces one on every request.
    pub(crate) async fn erase_taken_back(
        &self,
        owner: ChainHash,
        taken_back: TakenBack,
        in_force: &Checkpoint,
        replaced: Option<&Checkpoint>,
    ) -> Result<()> {
        let step = match taken_back {
            TakenBack::From(step) => step,
            TakenBack::Slide => 0,
        };
        let (spared, replaced) = (checkpoint_slot(owner, in_force), replaced.map(|it| checkpoint_slot(owner, it)));
        for (slot, body) in self.patiently(self.store.list(owner, Kind::Checkpoint)).await? {
            let Ok(stored) = serde_json::from_slice::<StoredCheckpoint>(&body) else { continue };
            // Another replica may have replaced it at the same moment.
            let is_newer = slot.rank() > spared.rank() && stored.checkpoint.generation >= in_force.generation;
            if slot == spared || (is_newer && stored.checkpoint.reason == Reason::Changed) {
                continue;
            } else if Some(slot) == replaced {
                self.write(self.store.delete(slot)).await?;
            } else if stored.checkpoint.draws_on(step) {
                let erased = stored.with(stored.checkpoint.erased_from(step));
                self.write(self.store.put(slot, encode(&erased), self.retention)).await?;
            }
        }
        if taken_back == TakenBack::Slide {
            return Ok(());
        }
        self.patiently(self.store.delete_all(owner, &KEPT)).await?;
        self.checkpoints.keep_only(spared);
        self.drafts.forget(owner);
        self.recalls.forget(owner);
        self.drop_resent_input(owner).await?;
        self.scrub().await
    }
}

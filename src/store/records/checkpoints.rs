//! A conversation's checkpoints.

use std::sync::Arc;

use super::Records;
use super::copies::Copied;
use crate::budget::Budget;
use crate::compact::{Checkpoint, ParsedRequest, Reason, StoredCheckpoint, TakenBack, verify};
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, encode};

/// Of a conversation that has changed models more often, the older checkpoints are not looked at.
const MAX_MODEL_SWITCHES: usize = 8;
/// What holds no text made from a history's steps, or is erased in place.
const KEPT: [Kind; 7] =
    [Kind::Checkpoint, Kind::Command, Kind::Omission, Kind::Forgotten, Kind::Overview, Kind::Page, Kind::Turn];

pub(crate) struct Checkpoints<'a>(pub(super) &'a Records);

impl Checkpoints<'_> {
    /// Newest first.
    pub async fn all(&self) -> Result<Vec<Checkpoint>> {
        Ok(self.0.repository.list(self.0.owner, Kind::Checkpoint).await?.into_iter().map(|(_, it)| it).collect())
    }

    /// The checkpoint for `model` where `best` matches: that one, or what came before it if the window allows.
    pub async fn for_model(
        &self,
        best: &Arc<StoredCheckpoint>,
        model: ChainHash,
        budget: &Budget,
    ) -> Option<Arc<StoredCheckpoint>> {
        let mut chosen = Arc::clone(best);
        for _ in 0..MAX_MODEL_SWITCHES {
            match chosen.larger_alternative(model, budget) {
                Some(None) if best.would_have_fitted(None, budget) => return None,
                Some(Some((step, key, generation))) => {
                    let slot = Slot { owner: self.0.owner, kind: Kind::Checkpoint, step, key, generation };
                    let ancestor = self.0.checkpoints.at(self.0, slot).await;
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
    /// It is for a request that arrived at `since_ms`. If the conversation has been deleted since, only that request gets it.
    pub async fn add(&self, stored: StoredCheckpoint, since_ms: i64) -> (Arc<StoredCheckpoint>, bool) {
        let (records, slot) = (self.0, self.slot(&stored.checkpoint));
        let stored = Arc::new(stored);
        match records.was_forgotten(since_ms).await {
            Ok(true) => (stored, true),
            Ok(false) => {
                let (holder, is_ours) = records.checkpoints.insert(records, slot, stored).await;
                if is_ours {
                    records.erase_if_forgotten(slot, since_ms).await;
                }
                (holder, is_ours)
            }
            Err(_) => records.checkpoints.insert_unwritten(Copied::unwritten(slot, &encode(&*stored), stored)),
        }
    }

    /// Gives a checkpoint that has none the provenance of the history that uses it first, so that later changes show.
    pub async fn record_provenance(&self, parsed: &ParsedRequest, stored: &StoredCheckpoint, since_ms: i64) {
        if stored.checkpoint.provenance.is_some() {
            return;
        }
        let provenance = Some(verify::provenance_of(parsed, &stored.checkpoint).into_owned());
        let slot = self.slot(&stored.checkpoint);
        let recorded = stored.with(Checkpoint { provenance, ..Checkpoint::clone(&stored.checkpoint) });
        if self.0.repository.put(slot, &recorded).await.is_ok() {
            self.0.erase_if_forgotten(slot, since_ms).await;
        }
    }

    /// Deletes what was made from text that has been taken back, while the conversation goes on.
    ///
    /// Earlier checkpoints keep their cuts and commands, so that `undo` can go back to them. The one that is `replaced`
    /// goes altogether, since a sliding window replaces one on every request.
    pub async fn erase_taken_back(
        &self,
        taken_back: TakenBack,
        in_force: &Checkpoint,
        replaced: Option<&Checkpoint>,
    ) -> Result<()> {
        let Records { repository, owner, .. } = self.0;
        let step = match taken_back {
            TakenBack::From(step) => step,
            TakenBack::Slide => 0,
        };
        let (spared, replaced) = (self.slot(in_force), replaced.map(|it| self.slot(it)));
        for (slot, body) in repository.patiently(repository.store.list(*owner, Kind::Checkpoint)).await? {
            let Some(stored) = repository.decode::<StoredCheckpoint>(slot, &body) else { continue };
            // Another replica may have replaced it at the same moment.
            let is_newer = slot.rank() > spared.rank() && stored.checkpoint.generation >= in_force.generation;
            if slot == spared || (is_newer && stored.checkpoint.reason == Reason::Changed) {
                continue;
            } else if Some(slot) == replaced {
                repository.write(repository.store.delete(slot)).await?;
            } else if stored.checkpoint.draws_on(step) {
                repository.put(slot, &stored.with(stored.checkpoint.erased_from(step))).await?;
            }
        }
        if taken_back == TakenBack::Slide {
            return Ok(());
        }
        repository.patiently(repository.store.delete_all(*owner, &KEPT)).await?;
        self.0.checkpoints.retain(|slot| slot == spared);
        self.0.drafts.retain(|_| false);
        self.0.recalls.retain(|_| false);
        self.0.turns().drop_resent_input().await?;
        repository.scrub().await
    }

    fn slot(&self, &Checkpoint { step, key, generation, .. }: &Checkpoint) -> Slot {
        Slot { owner: self.0.owner, kind: Kind::Checkpoint, step, key, generation }
    }
}

//! The results that the user has omitted from a conversation, on whichever branch. Each record holds only a time.

use super::Records;
use crate::compact::omitting::{self, OmittedResult};
use crate::compact::{Checkpoint, ParsedRequest};
use crate::store::{Kind, Slot};

pub(crate) struct Omissions<'a>(pub(super) &'a Records);

impl Omissions<'_> {
    /// Takes in what the user's command has omitted or brought back, in a request that arrived at `time_ms`.
    pub async fn follow(&self, parsed: &ParsedRequest, before: Option<&Checkpoint>, after: &Checkpoint, time_ms: i64) {
        let repository = &self.0.repository;
        let before = before.map_or(&[][..], |checkpoint| &checkpoint.omitted);
        for result in omitting::only_in(parsed, &after.omitted, before) {
            repository.put(self.slot(result), &time_ms).await.ok();
        }
        for result in omitting::only_in(parsed, before, &after.omitted) {
            // Each branch has recorded it at its own step.
            for (slot, _) in self.all().await.into_iter().filter(|(slot, _)| slot.key == result.key) {
                repository.write(repository.store.delete(slot)).await.ok();
            }
        }
    }

    /// Whether a request that arrived after this time has omitted any.
    pub async fn any_after(&self, since_ms: i64) -> bool {
        self.all().await.iter().any(|(_, time_ms)| *time_ms > since_ms)
    }

    async fn all(&self) -> Vec<(Slot, i64)> {
        self.0.repository.list(self.0.owner, Kind::Omission).await.unwrap_or_default()
    }

    fn slot(&self, OmittedResult { step, key }: OmittedResult) -> Slot {
        Slot { step, key, ..Slot::only(self.0.owner, Kind::Omission) }
    }
}

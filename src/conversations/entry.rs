//! What this process remembers of one conversation in order to serve it. Forgetting it drops that, and cancels its work.
//!
//! The dashboard's row and events are kept apart, in `telemetry/recent.rs`, and are forgotten with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::last_request::LastRequest;
use super::lineages::Lineages;
use super::misses::Misses;
use super::pauses::PauseWatch;
use crate::history::ChainHash;
use crate::models::Lessons;
use crate::recall::Vectors;
use crate::store::{Records, Repository, Slot};
use crate::summarizer::{BackOff, Origin};
use crate::telemetry::Labels;
use crate::upstream::Target;

pub(crate) struct Conversation {
    pub id: ChainHash,
    pub records: Arc<Records>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// When the earliest request arrived that has left anything here.
    since_ms: Option<i64>,
    /// That of the summaries which are under way.
    cancellation: CancellationToken,
    back_off: Arc<BackOff>,
    pub lessons: Arc<Lessons>,
    pub lineages: Lineages,
    pub misses: Misses,
    pub pauses: PauseWatch,
    pub last_request: Option<Arc<LastRequest>>,
    /// For each waiting command, the requests of other branches that have come first.
    pub passes: HashMap<Slot, u32>,
    /// The generation of the checkpoint for which the recall index was last built.
    pub indexed: Option<u32>,
    pub embedded: Option<Embedded>,
    /// Newest first, the other credentials to which the provider has shown its held turns.
    pub granted: Vec<ChainHash>,
    /// A hash of the name and the users that it was last tagged with in the store, and when that was.
    pub(super) tagged: Option<(ChainHash, Instant)>,
}

/// The vectors of a conversation's passages.
#[derive(Clone)]
pub(crate) struct Embedded {
    pub vectors: Arc<Vectors>,
    /// Names the model that made them, and the caller for whom.
    pub grant: ChainHash,
    /// No call for them has failed.
    pub is_whole: bool,
}

impl Conversation {
    pub(super) fn new(repository: Arc<Repository>, id: ChainHash) -> Self {
        Self { id, records: Arc::new(Records::new(repository, id)), memory: Mutex::default() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock()
    }

    /// The same, to add what comes of a request that arrived at this time. `None` if it has been forgotten since.
    pub fn memory_for(&self, arrived_ms: i64) -> Option<MutexGuard<'_, Memory>> {
        let mut memory = Some(self.memory()).filter(|_| !self.records.is_known_forgotten(arrived_ms))?;
        memory.since_ms = Some(memory.since_ms.map_or(arrived_ms, |since_ms| since_ms.min(arrived_ms)));
        Some(memory)
    }

    /// For a summary that one of its requests wants.
    pub fn origin(&self, agent: &Arc<Target>, labels: &Labels) -> Origin {
        let memory = self.memory_for(labels.arrived_ms);
        let (back_off, cancellation) =
            memory.map(|it| (Arc::clone(&it.back_off), it.cancellation.clone())).unwrap_or_default();
        Origin {
            agent: Arc::clone(agent),
            labels: labels.clone(),
            records: Arc::clone(&self.records),
            back_off,
            cancellation,
        }
    }

    /// Ends the summaries that are under way. They store nothing.
    pub fn cancel_summaries(&self) {
        std::mem::take(&mut self.memory().cancellation).cancel();
    }

    /// Takes in that the conversation was deleted at this time.
    pub(super) fn forget_until(&self, time_ms: i64) {
        self.records.note_deletion(time_ms);
        let mut memory = self.memory();
        if memory.since_ms.is_some_and(|since_ms| since_ms <= time_ms) {
            std::mem::take(&mut *memory).cancellation.cancel();
        }
    }

    /// About the memory that [`Self::shed`] frees.
    pub(super) fn bytes(&self) -> usize {
        let memory = self.memory();
        memory.misses.bytes()
            + memory.embedded.as_ref().map_or(0, |it| it.vectors.bytes())
            + memory.last_request.as_ref().map_or(0, |it| it.packed_bytes())
            + self.records.bytes()
    }

    /// Drops all that grows with the history.
    pub(super) fn shed(&self) {
        self.records.drop_copies();
        let mut memory = self.memory();
        memory.misses = Misses::default();
        memory.last_request = None;
        if memory.embedded.take().is_some() {
            memory.indexed = None;
        }
    }
}

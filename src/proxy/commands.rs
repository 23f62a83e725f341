//! Sorts a conversation's waiting commands for one request, so that none waits for ever and none goes in silence.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::compact::{Checkpoint, Command, DropCause, Fate, WaitingCommand};
use crate::exchange::Decision;
use crate::history::Chain;
use crate::store::{Repository, Slot};
use crate::telemetry::{Event, Labels, Telemetry};

/// Once so many requests of other branches have come first, a command's own branch is taken to be given up.
const MAX_PASSES: u32 = 3;
const REMEMBERED: usize = 1_024;

pub(super) struct Commands {
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    passes: Cache<Slot, u32>,
}

impl Commands {
    pub fn new(repository: Arc<Repository>, telemetry: Arc<Telemetry>) -> Self {
        Self { repository, telemetry, passes: Cache::new(REMEMBERED) }
    }

    /// Those of `waiting` that the request is to carry out.
    pub async fn due(
        &self,
        waiting: Vec<(Slot, WaitingCommand)>,
        (chain, in_force): (&Chain, Option<&Checkpoint>),
        labels: &Labels,
    ) -> Vec<(Slot, Command)> {
        let mut due = Vec::new();
        let is_shared =
            match chain.conversation().filter(|_| !waiting.is_empty() && chain.lineage().proven_from.is_none()) {
                Some(conversation) => self.repository.is_shared(conversation).await,
                None => false,
            };
        for (slot, waiting) in waiting {
            let (reason, passes) = (waiting.command.reason_name(), self.passes.get(&slot).unwrap_or(0) + 1);
            let fate = match waiting.fate(chain, in_force, is_shared) {
                Fate::PassedOver if passes >= MAX_PASSES => Fate::Dropped(DropCause::Rewound),
                fate => fate,
            };
            match fate {
                Fate::Applies => due.push((slot, waiting.command)),
                Fate::PassedOver => {
                    self.passes.insert(slot, passes);
                    self.telemetry.record(labels, Event::OrderPassedOver { reason });
                }
                Fate::Dropped(cause) => {
                    self.repository.mark_done(slot).await;
                    self.telemetry
                        .record(labels, Event::Decision(Decision::OrderDropped { reason, cause: Some(cause) }));
                }
            }
        }
        due
    }
}

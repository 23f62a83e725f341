//! One conversation's records, with this process's copies of them. What is deleted stays deleted, while requests and
//! summaries of it are in flight on any replica.
//!
//! The time of a deletion, its **tombstone**, is stored before and after it. Whoever writes for a request that arrived
//! until then looks for that time before and after the write, and erases what it wrote. Where the tombstone cannot be
//! read, nothing is left in the store.

mod checkpoints;
mod commands;
mod copies;
mod drafts;
mod omissions;
mod recalls;
mod turns;

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Kind, Lookup, Repository, Result, Slot, now_ms};
use crate::compact::omitting::OmittedResult;
use crate::compact::{Draft, StoredCheckpoint, WaitingCommand};
use crate::history::{Chain, ChainHash};
use crate::recall::Recalls;
use checkpoints::Checkpoints;
use commands::Commands;
use copies::Copies;
use drafts::Drafts;
use omissions::Omissions;
use recalls::RecallRecords;
pub(crate) use turns::{HeldTurn, StoredTurn};
use turns::{TurnCopies, Turns};

pub(crate) struct Records {
    repository: Arc<Repository>,
    owner: ChainHash,
    checkpoints: Copies<StoredCheckpoint>,
    drafts: Copies<Draft>,
    recalls: Copies<Recalls>,
    turns: TurnCopies,
    /// The commands that have been carried out last.
    done: Mutex<Vec<Slot>>,
    /// When it was last deleted, as far as this process knows.
    forgotten_ms: Mutex<Option<i64>>,
}

/// What a conversation has stored for one history.
#[derive(Default)]
pub(crate) struct Found {
    /// The best that matches.
    pub checkpoint: Option<Arc<StoredCheckpoint>>,
    /// Those of the last request that had any.
    pub recalls: Option<Arc<Recalls>>,
    /// Those that wait for any branch, oldest first.
    pub commands: Vec<(Slot, WaitingCommand)>,
    /// On any branch.
    pub omitted: Vec<OmittedResult>,
}

impl Records {
    pub fn new(repository: Arc<Repository>, owner: ChainHash) -> Self {
        let (checkpoints, drafts, recalls, turns, done, forgotten_ms) = Default::default();
        Self { repository, owner, checkpoints, drafts, recalls, turns, done, forgotten_ms }
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints(self)
    }

    pub fn commands(&self) -> Commands<'_> {
        Commands(self)
    }

    pub fn drafts(&self) -> Drafts<'_> {
        Drafts(self)
    }

    pub fn omissions(&self) -> Omissions<'_> {
        Omissions(self)
    }

    pub fn recalls(self: &Arc<Self>) -> RecallRecords<'_> {
        RecallRecords(self)
    }

    pub fn turns(&self) -> Turns<'_> {
        Turns(self)
    }

    pub async fn look_up(&self, chain: &Chain) -> Found {
        let repository = &self.repository;
        let stored = repository.read(repository.store.look_up(self.owner, chain)).await;
        let (checkpoint, recalls, commands, omissions) = match stored {
            Ok(Lookup { checkpoint, recalls, commands, omissions }) => {
                (Ok(checkpoint), Ok(recalls), commands, omissions)
            }
            Err(error) => (Err(error.clone()), Err(error), Vec::new(), Vec::new()),
        };
        let commands = commands.iter().filter_map(|(slot, body)| Some((*slot, repository.decode(*slot, body)?)));
        Found {
            omitted: omissions.iter().map(|(slot, _)| OmittedResult { step: slot.step, key: slot.key }).collect(),
            commands: self.commands().not_done(commands.collect()),
            checkpoint: self.checkpoints.reconcile(self, Kind::Checkpoint, chain, checkpoint).await,
            recalls: self.recalls.reconcile(self, Kind::Recall, chain, recalls).await,
        }
    }

    /// Deletes all but those of the `kept` kinds. Their bytes stay in the store's files until it is scrubbed.
    pub async fn delete(&self, kept: &[Kind]) -> Result<()> {
        let repository = &self.repository;
        let announce = || {
            let now = now_ms();
            self.note_deletion(now);
            repository.announce_deletion(self.owner, now)
        };
        announce().await?;
        repository.patiently(repository.store.delete_all(self.owner, &[kept, &[Kind::Forgotten]].concat())).await?;
        announce().await
    }

    /// Takes in that the conversation was deleted at this time. If that is news, the copies go.
    pub fn note_deletion(&self, time_ms: i64) {
        let mut known = self.forgotten_ms.lock();
        if *known < Some(time_ms) {
            *known = Some(time_ms);
            self.drop_copies();
        }
    }

    /// Whether the user has had the conversation deleted since `since_ms`, perhaps through another process.
    pub async fn was_forgotten(&self, since_ms: i64) -> Result<bool> {
        if !self.is_known_forgotten(since_ms) {
            self.read_tombstone().await?;
        }
        Ok(self.is_known_forgotten(since_ms))
    }

    /// The same as far as this process knows, which takes no call to the store.
    pub fn is_known_forgotten(&self, since_ms: i64) -> bool {
        *self.forgotten_ms.lock() >= Some(since_ms)
    }

    pub async fn read_tombstone(&self) -> Result<()> {
        let repository = &self.repository;
        if let Some(body) = repository.read(repository.store.get(Slot::only(self.owner, Kind::Forgotten))).await? {
            self.note_deletion(serde_json::from_slice(&body).unwrap_or_else(|_| now_ms()));
        }
        Ok(())
    }

    /// About the memory that the copies take.
    pub fn bytes(&self) -> usize {
        self.checkpoints.bytes() + self.drafts.bytes() + self.recalls.bytes() + self.turns.bytes()
    }

    pub fn drop_copies(&self) {
        self.checkpoints.retain(|_| false);
        self.drafts.retain(|_| false);
        self.recalls.retain(|_| false);
        self.turns.clear();
    }

    /// Follows a write for a request that arrived at `since_ms`. True if the conversation has been deleted since.
    async fn erase_if_forgotten(&self, slot: Slot, since_ms: i64) -> bool {
        let is_forgotten = self.was_forgotten(since_ms).await;
        if matches!(is_forgotten, Ok(true)) {
            self.drop_copies();
        }
        if !matches!(is_forgotten, Ok(false)) {
            self.repository.erase(slot).await.ok();
        }
        is_forgotten.unwrap_or(false)
    }
}

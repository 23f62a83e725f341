//! All that is known of one conversation, from this process's memory and from the store.

use std::collections::HashSet;
use std::sync::Arc;

use http::StatusCode;

use super::reply::Problem;
use crate::compact::{Checkpoint, QueuedCommand};
use crate::exchange::{Decision, WindowSnapshot};
use crate::history::ChainHash;
use crate::recall::Recall;
use crate::store::{Kind, Repository, Slot};
use crate::telemetry::{Conversation, Event, Notice, NoticeRecord, Telemetry};

/// The most candidates that an error names.
const MAX_NAMED: usize = 5;
/// The newest recalls whose text is read from the store.
const MAX_RECALLS: usize = 10;

pub(super) struct ConversationDetail {
    pub(super) id: ChainHash,
    /// `None` if this process has not served it lately.
    pub(super) seen: Option<Conversation>,
    /// The longest history first, and of those the highest generation.
    pub(super) checkpoints: Vec<Checkpoint>,
    /// Oldest first.
    pub(super) commands: Vec<(Slot, QueuedCommand)>,
    /// Oldest first.
    pub(super) notices: Vec<Arc<NoticeRecord>>,
    /// Newest first, each with its time.
    pub(super) recalls: Vec<(u64, Arc<Recall>)>,
}

impl ConversationDetail {
    /// Finds the one conversation whose id begins with `prefix`.
    pub(super) async fn open(repository: &Repository, telemetry: &Telemetry, prefix: &str) -> Result<Self, Problem> {
        let prefix = id_prefix(prefix)?;
        telemetry.flush().await;
        let mut ids: HashSet<ChainHash> = repository.conversations(&prefix).await?.into_iter().collect();
        let live: Vec<ChainHash> = telemetry.recent().conversations().into_iter().map(|(id, _)| id).collect();
        ids.extend(live.into_iter().filter(|id| id.to_string().starts_with(&prefix)));
        if ids.len() > 1 {
            let named: Vec<String> = ids.iter().take(MAX_NAMED).map(ChainHash::short).collect();
            let message = format!("{} conversations begin with {prefix}, such as {}", ids.len(), named.join(", "));
            return Err(Problem::conflict("ambiguous", message));
        }
        let id = ids.into_iter().next().ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "no_conversation", format!("no conversation begins with {prefix}"))
        })?;
        let seen = telemetry.recent().conversation(id).cloned();
        let (checkpoints, commands) = tokio::try_join!(repository.checkpoints(id), repository.commands(id))?;
        let is_its_own = |record: &&Arc<NoticeRecord>| seen.is_some() && record.about.conversation == Some(id);
        let notices: Vec<_> = telemetry.recent().notices().filter(is_its_own).cloned().collect();
        let recalls = newest_recalls(repository, id, &notices).await;
        Ok(Self { id, seen, checkpoints, commands, notices, recalls })
    }

    pub(super) fn snapshot(&self) -> Option<&WindowSnapshot> {
        self.seen.as_ref()?.glimpse.as_ref()
    }

    /// The checkpoint of the latest request, or without one the checkpoint of the longest history.
    pub(super) fn in_force(&self) -> Option<&Checkpoint> {
        let Some(snapshot) = self.snapshot() else { return self.checkpoints.first() };
        self.just_made().or_else(|| self.find(snapshot.checkpoint?))
    }

    pub(super) fn find(&self, (key, generation): (ChainHash, u32)) -> Option<&Checkpoint> {
        self.checkpoints.iter().find(|checkpoint| (checkpoint.key, checkpoint.generation) == (key, generation))
    }

    /// The history that the user is looking at. A command is meant only for requests that continue it.
    pub(super) fn branch(&self) -> Option<(usize, ChainHash)> {
        let of = |checkpoint: &Checkpoint| (checkpoint.step, checkpoint.key);
        self.just_made().map(of).or_else(|| self.snapshot()?.branch).or_else(|| self.in_force().map(of))
    }

    /// The checkpoint of a request whose reply has not ended, and of which there is no snapshot yet.
    fn just_made(&self) -> Option<&Checkpoint> {
        let newest_first = self.seen.as_ref()?.events.iter().rev().map(|entry| &entry.what);
        let mut since = newest_first.take_while(|what| !matches!(what, Event::Request(request) if request.generates));
        let made = since.find_map(|what| match what {
            Event::Note(Decision::CompactionComplete { generation, tokens_after, .. }) => {
                Some((*generation, *tokens_after))
            }
            _ => None,
        })?;
        self.checkpoints.iter().find(|checkpoint| (checkpoint.generation, checkpoint.tokens_after) == made)
    }
}

async fn newest_recalls(
    repository: &Repository,
    owner: ChainHash,
    notices: &[Arc<NoticeRecord>],
) -> Vec<(u64, Arc<Recall>)> {
    let mut recalls = Vec::new();
    for notice in notices.iter().rev().filter(|it| matches!(it.what, Notice::Recall { .. })).take(MAX_RECALLS) {
        let Notice::Recall { step: at, quoted, record: (step, key, generation), .. } = &notice.what else { continue };
        let slot = Slot { owner, kind: Kind::RECALL, step: *step, key: *key, generation: *generation };
        let stored = repository.recalls_at(slot).await.unwrap_or_default();
        let recall = stored.recalls.iter().find(|recall| (recall.step, &recall.quoted) == (*at, quoted));
        recalls.extend(recall.map(|recall| (notice.time_ms, Arc::clone(recall))));
    }
    recalls
}

/// The beginning of an id, in the spelling that ids have.
pub(super) fn id_prefix(text: &str) -> Result<String, Problem> {
    if text.is_empty() || text.len() > 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Problem::invalid(
            "an id is the hexadecimal digits of x-plimsoll-conversation, or the first of them",
        ));
    }
    Ok(text.to_ascii_lowercase())
}

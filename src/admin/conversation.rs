//! All that is known of one conversation, from this process's memory and from the store.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::reply::Problem;
use crate::compact::{Checkpoint, Command, WaitingCommand};
use crate::conversations::Listed;
use crate::exchange::Snapshot;
use crate::history::ChainHash;
use crate::recall::Recall;
use crate::server::Proxy;
use crate::store::{Records, Slot, Tag};
use crate::telemetry::{KeptEvent, Page};

/// The most candidates that an error names.
const MAX_NAMED: usize = 5;
/// The newest recalls whose text is read from the store.
const MAX_RECALLS: usize = 10;

pub(super) struct ConversationDetail {
    pub(super) listed: Listed,
    pub(super) records: Arc<Records>,
    pub(super) page: Page,
    /// The longest history first, and of those the highest generation.
    pub(super) checkpoints: Vec<Checkpoint>,
    /// Oldest first.
    pub(super) commands: Vec<(Slot, WaitingCommand)>,
    /// Newest first, each with its time.
    pub(super) recalls: Vec<(u64, Arc<Recall>)>,
    /// When its last request arrived, if this process still has that.
    pub(super) request_ms: Option<i64>,
}

/// The one conversation that has this name, or whose id begins so, and whether the store has all of this process's events.
pub(super) async fn find(proxy: &Proxy, name: &str) -> Result<(ChainHash, bool), Problem> {
    let is_saved = proxy.services.journal.sync().await.is_ok();
    let mut ids = HashSet::new();
    for id in proxy.repository().tags().holders(Tag::Name(name)).await.unwrap_or_default() {
        ids.extend(beginning_with(proxy, &id.to_string()).await?);
    }
    // A name may look like the beginning of another conversation's id. A whole id, as lists print it, is always that.
    if let Some(prefix) = id_prefix(name).filter(|prefix| ids.is_empty() || ChainHash::may_be_short(prefix)) {
        let found = beginning_with(proxy, &prefix).await?;
        ids = if found.is_empty() { ids } else { found };
    }
    if ids.len() > 1 {
        let named: Vec<String> = ids.iter().take(MAX_NAMED).map(ChainHash::short).collect();
        let message = format!(
            "{} conversations have this name or begin so, such as {}; give the whole id",
            ids.len(),
            named.join(", ")
        );
        return Err(Problem::conflict("ambiguous", message));
    }
    let message = format!("no conversation is named {name} or begins so; it may have been forgotten, or have expired");
    Ok((ids.into_iter().next().ok_or_else(|| Problem::no_conversation(message))?, is_saved))
}

async fn beginning_with(proxy: &Proxy, prefix: &str) -> Result<HashSet<ChainHash>, Problem> {
    let stored = proxy.repository().conversations(prefix).await;
    let mut ids: HashSet<ChainHash> = proxy.services.journal.in_memory().into_iter().collect();
    ids.retain(|id| id.to_string().starts_with(prefix));
    ids.extend(if ids.is_empty() { stored? } else { stored.unwrap_or_default() });
    Ok(ids)
}

impl ConversationDetail {
    pub(super) async fn open(proxy: &Proxy, prefix: &str) -> Result<Self, Problem> {
        let (id, is_saved) = find(proxy, prefix).await?;
        let journal = &proxy.services.journal;
        let records = Arc::clone(&proxy.services.conversations.open(id).records);
        let (listed, page) = journal.conversation(id, is_saved).await?;
        let (checkpoints, commands) = (records.checkpoints().all().await?, records.commands().waiting().await?);
        let recalls = newest_recalls(&records, &page.events).await;
        let request_ms = journal.last_request(id).map(|request| request.arrived_ms);
        Ok(Self { listed, records, page, checkpoints, commands, recalls, request_ms })
    }

    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        Some(&self.page.snapshot.as_ref()?.1)
    }

    /// The checkpoint of the latest request, or without one the checkpoint of the longest history.
    pub(super) fn in_force(&self) -> Option<&Checkpoint> {
        let Some(snapshot) = self.snapshot() else { return self.checkpoints.first() };
        self.just_made().or_else(|| self.find(snapshot.checkpoint?))
    }

    /// The summary that will be in force once the waiting commands have been carried out, as far as that is known.
    pub(super) fn next_summary(&self) -> Option<&str> {
        fn of(checkpoint: Option<&Checkpoint>) -> Option<&str> {
            checkpoint.filter(|it| it.first_kept > 0).map(|it| it.summary.as_str())
        }
        self.commands.iter().fold(of(self.in_force()), |before, (_, waiting)| match &waiting.command {
            Command::Replace { summary } | Command::Edit { summary } => Some(summary),
            Command::Compact { .. } => before.or(Some("")),
            Command::Undo { to } => of(to.as_deref()),
            Command::Forget { .. } => None,
            Command::Omit { .. } | Command::Pin { .. } | Command::Unpin { .. } => before,
        })
    }

    pub(super) fn find(&self, (key, generation): (ChainHash, u32)) -> Option<&Checkpoint> {
        self.checkpoints.iter().find(|checkpoint| (checkpoint.key, checkpoint.generation) == (key, generation))
    }

    /// The history that the user is looking at, and a few replies before its end. A command is meant only for these.
    pub(super) fn branch(&self) -> [Option<(usize, ChainHash)>; 2] {
        let of = |checkpoint: &Checkpoint| (checkpoint.step, checkpoint.key);
        let replies = self.snapshot().map_or(&[][..], |snapshot| &snapshot.replies);
        let newest = self.snapshot().and_then(|snapshot| snapshot.branch).or(replies.first().copied());
        let branch = self
            .just_made()
            .map(of)
            .filter(|made| newest.is_none_or(|newest| made.0 >= newest.0))
            .or(newest)
            .or_else(|| self.in_force().map(of));
        [branch, replies.last().copied()]
    }

    /// Whether the last request would lie above the hard line under `checkpoint`, or under none.
    pub(super) fn overflows_under(&self, checkpoint: Option<&Checkpoint>) -> bool {
        let received = self.listed.overview.as_ref().and_then(|it| it.last_request).map(|last| last.tokens_received);
        let tokens = received.unwrap_or(0).saturating_sub(checkpoint.map_or(0, |it| it.tokens_removed));
        self.snapshot().and_then(|snapshot| snapshot.room).is_some_and(|room| tokens > room)
    }

    /// A checkpoint that is newer than the snapshot.
    fn just_made(&self) -> Option<&Checkpoint> {
        self.unrecorded().or_else(|| self.being_answered())
    }

    /// One that another replica has made, whose journal has yet to reach the store.
    fn unrecorded(&self) -> Option<&Checkpoint> {
        let snapshot = self.snapshot()?;
        let is_recorded = |checkpoint: &Checkpoint| self.page.events.iter().any(|event| tells_of(event, checkpoint));
        let child = |parent: Option<(ChainHash, u32)>| {
            let mut children =
                self.checkpoints.iter().filter(|it| it.parent == parent && Some((it.key, it.generation)) != parent);
            children.find(|it| snapshot.replies.first().is_some_and(|(step, _)| it.step >= *step) && !is_recorded(it))
        };
        let line = std::iter::successors(child(snapshot.checkpoint), |it| child(Some((it.key, it.generation))));
        line.take(self.checkpoints.len()).last()
    }

    /// That of a request whose reply has not ended.
    fn being_answered(&self) -> Option<&Checkpoint> {
        let is_turn = |event: &&KeptEvent| event.is("request") && event.fields["generates"] == true;
        let made =
            self.page.events.iter().rev().take_while(|it| !is_turn(it)).find(|it| it.is("compaction_complete"))?;
        self.checkpoints.iter().find(|checkpoint| tells_of(made, checkpoint))
    }
}

fn tells_of(event: &KeptEvent, checkpoint: &Checkpoint) -> bool {
    event.is("compaction_complete")
        && (event.number("generation"), event.number("tokens_after"))
            == (checkpoint.generation.into(), checkpoint.tokens_after)
}

async fn newest_recalls(records: &Arc<Records>, events: &[KeptEvent]) -> Vec<(u64, Arc<Recall>)> {
    let mut recalls = Vec::new();
    for event in events.iter().rev().filter(|event| event.recall.is_some()).take(MAX_RECALLS).collect::<Vec<_>>() {
        let Some((step, key, generation)) = event.recall else { continue };
        let stored = records.recalls().at(step, key, generation).await;
        let is_it = |it: &&Arc<Recall>| event.fields["step"] == it.step && event.fields["quoted"] == json!(it.quoted);
        let recall = stored.unwrap_or_default().recalls.iter().find(is_it).cloned();
        recalls.extend(recall.map(|recall| (event.number("time_ms"), recall)));
    }
    recalls
}

/// The beginning of an id in the spelling that ids have, if the text could be one.
pub(super) fn id_prefix(text: &str) -> Option<String> {
    ((1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| text.to_ascii_lowercase())
}

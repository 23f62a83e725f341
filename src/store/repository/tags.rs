//! Tags lead from a user, a name or another conversation to conversations. They hold only hashes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{RENEWAL, Repository, only_slot};
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot};

/// A tag outlives its conversation's last use by the retention and this, so that it outlives all that it leads to.
const GRACE: Duration = Duration::from_secs(60 * 60);
/// The most conversations that one chain of edits is followed to.
const MAX_LINKED: usize = 10_000;

#[derive(Clone, Copy)]
pub(crate) enum Tag<'a> {
    /// The end user that its requests have stated.
    User(&'a str),
    /// The name that its client has given it.
    Name(&'a str),
    /// One of the two conversations is an edit of the other.
    Link(ChainHash),
    /// It has a copy of the held turn with this key.
    Turn(ChainHash),
    /// Its first request has come more than once, so strangers may be going the same way.
    Shared,
}

impl Tag<'_> {
    /// This hash is stored.
    fn owner(self, conversation: Option<ChainHash>) -> ChainHash {
        match self {
            Self::User(name) => ChainHash::of(&[b"user", name.as_bytes()]),
            Self::Name(name) => ChainHash::of(&[b"name", name.as_bytes()]),
            Self::Link(other) => ChainHash::of(&[b"link", other.as_bytes()]),
            Self::Turn(key) => ChainHash::of(&[b"turn", key.as_bytes()]),
            // Nobody asks for all of these, so each has an owner of its own.
            Self::Shared => ChainHash::of(&[b"shared", conversation.as_ref().map_or(&[], |it| it.as_bytes())]),
        }
    }

    fn slot(self, conversation: ChainHash) -> Slot {
        Slot { key: conversation, ..only_slot(self.owner(Some(conversation)), Kind::Tag) }
    }
}

impl Repository {
    /// It is written again now and then, for as long as it is called.
    pub(crate) async fn tag(&self, conversation: ChainHash, tag: Tag<'_>) {
        let slot = tag.slot(conversation);
        if self.tagged.get(&slot).is_none_or(|written| written.elapsed() >= RENEWAL)
            && self.write(self.store.put(slot, Vec::new(), self.retention + GRACE)).await.is_ok()
        {
            self.tagged.insert(slot, Instant::now());
        }
    }

    pub(crate) async fn link(&self, one: ChainHash, other: ChainHash) {
        if one != other {
            tokio::join!(self.tag(one, Tag::Link(other)), self.tag(other, Tag::Link(one)));
        }
    }

    /// `None` if the store cannot say.
    pub(crate) async fn has_tag(&self, conversation: ChainHash, tag: Tag<'_>) -> Option<bool> {
        Some(self.read(self.store.get(tag.slot(conversation))).await.ok()?.is_some())
    }

    /// Whether strangers may share a conversation. When in doubt, they do.
    pub(crate) async fn is_shared(&self, conversation: ChainHash) -> bool {
        self.has_tag(conversation, Tag::Shared).await.unwrap_or(true)
    }

    /// Also those of which nothing is stored any more.
    pub(crate) async fn with_tag(&self, tag: Tag<'_>) -> Result<Vec<ChainHash>> {
        self.patiently(self.store.keys(tag.owner(None), Kind::Tag)).await
    }

    /// These conversations first, and then all that are edits of them, or that they are edits of.
    pub(crate) async fn with_linked(&self, mut all: Vec<ChainHash>) -> Result<Vec<ChainHash>> {
        let (mut seen, most): (HashSet<ChainHash>, _) = (all.iter().copied().collect(), all.len() + MAX_LINKED);
        let mut next = 0;
        while let Some(id) = all.get(next).copied().filter(|_| all.len() < most) {
            all.extend(self.with_tag(Tag::Link(id)).await?.into_iter().filter(|linked| seen.insert(*linked)));
            next += 1;
        }
        Ok(all)
    }
}

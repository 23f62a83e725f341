//! Tags lead from a user, a name or another conversation to conversations. They hold only hashes.

use std::collections::HashSet;
use std::time::Duration;

use super::Repository;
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
    /// It stands for a response, which its client has deleted.
    Deleted,
}

impl Tag<'_> {
    /// This hash is stored.
    fn owner(self, conversation: Option<ChainHash>) -> ChainHash {
        let own = conversation.as_ref().map_or(&[][..], |it| it.as_bytes());
        match self {
            Self::User(name) => ChainHash::of(&[b"user", name.as_bytes()]),
            Self::Name(name) => ChainHash::of(&[b"name", name.as_bytes()]),
            Self::Link(other) => ChainHash::of(&[b"link", other.as_bytes()]),
            Self::Turn(key) => ChainHash::of(&[b"turn", key.as_bytes()]),
            // Nobody asks for all of these, so each has an owner of its own.
            Self::Shared => ChainHash::of(&[b"shared", own]),
            Self::Deleted => ChainHash::of(&[b"deleted", own]),
        }
    }

    fn slot(self, conversation: ChainHash) -> Slot {
        Slot { key: conversation, ..Slot::only(self.owner(Some(conversation)), Kind::Tag) }
    }
}

/// The tags of all conversations.
pub(crate) struct Tags<'a>(pub(super) &'a Repository);

impl Tags<'_> {
    /// False if the store has not taken it.
    pub async fn add(&self, conversation: ChainHash, tag: Tag<'_>) -> bool {
        self.0.write(self.0.store.put(tag.slot(conversation), Vec::new(), self.0.retention + GRACE)).await.is_ok()
    }

    pub async fn link(&self, one: ChainHash, other: ChainHash) {
        if one != other {
            tokio::join!(self.add(one, Tag::Link(other)), self.add(other, Tag::Link(one)));
        }
    }

    /// `None` if the store cannot say.
    pub async fn has(&self, conversation: ChainHash, tag: Tag<'_>) -> Option<bool> {
        Some(self.0.read(self.0.store.get(tag.slot(conversation))).await.ok()?.is_some())
    }

    /// Whether strangers may share a conversation. When in doubt, they do.
    pub async fn is_shared(&self, conversation: ChainHash) -> bool {
        self.has(conversation, Tag::Shared).await.unwrap_or(true)
    }

    /// Also those of which nothing is stored any more.
    pub async fn holders(&self, tag: Tag<'_>) -> Result<Vec<ChainHash>> {
        self.0.patiently(self.0.store.keys(tag.owner(None), Kind::Tag)).await
    }

    /// These conversations first, and then all that are edits of them, or that they are edits of.
    pub async fn with_linked(&self, mut all: Vec<ChainHash>) -> Result<Vec<ChainHash>> {
        let (mut seen, most): (HashSet<ChainHash>, _) = (all.iter().copied().collect(), all.len() + MAX_LINKED);
        let mut next = 0;
        while let Some(id) = all.get(next).copied().filter(|_| all.len() < most) {
            all.extend(self.holders(Tag::Link(id)).await?.into_iter().filter(|linked| seen.insert(*linked)));
            next += 1;
        }
        Ok(all)
    }
}

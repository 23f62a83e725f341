//! What a request says of whose it is.

use std::collections::HashSet;
use std::time::Instant;

use super::RENEWAL;
use crate::conversations::entry::Conversation;
use crate::history::{ChainHash, Json, Object};
use crate::store::{Repository, Result, Tag};

#[derive(Clone)]
pub(crate) struct Claim {
    pub scope: ChainHash,
    /// A hash of its credentials.
    pub credential: ChainHash,
    /// From `x-plimsoll-conversation`.
    pub name: Option<String>,
    /// The names by which it states its end user. The first keeps histories apart.
    pub users: Vec<String>,
    /// In milliseconds since 1970.
    pub arrived_ms: i64,
    /// It takes the conversation further, unlike a count or a request that is only observed.
    pub advances: bool,
}

impl Claim {
    /// The conversation of this name, whoever the user is.
    pub fn named(&self) -> Option<ChainHash> {
        let name = self.name.as_ref()?;
        Some(ChainHash::of(&[b"named conversation", self.scope.as_bytes(), name.as_bytes()]))
    }

    /// `id`, made another for each end user. This hash is stored.
    pub fn for_user(&self, id: ChainHash) -> ChainHash {
        self.user().map_or(id, |user| ChainHash::of(&[b"of user", id.as_bytes(), user.as_bytes()]))
    }

    /// `key`, made another for each name and end user.
    pub fn within(&self, key: ChainHash) -> ChainHash {
        self.for_user(self.named().map_or(key, |name| ChainHash::of(&[name.as_bytes(), key.as_bytes()])))
    }

    /// Has the conversation found by its name and its users. That is stored again now and then, while requests come.
    pub async fn tag(&self, repository: &Repository, conversation: &Conversation) {
        let names =
            std::iter::once(self.name.as_deref().unwrap_or_default()).chain(self.users.iter().map(String::as_str));
        let key = ChainHash::of(&names.map(str::as_bytes).collect::<Vec<_>>());
        if conversation.memory().tagged.is_some_and(|(last, written)| last == key && written.elapsed() < RENEWAL) {
            return;
        }
        let users: Vec<String> = self.users.iter().flat_map(|stated| names_of_user(stated)).collect();
        for tag in self.name.iter().map(|it| Tag::Name(it)).chain(users.iter().map(|it| Tag::User(it))) {
            if !repository.tags().add(conversation.id, tag).await {
                return;
            }
        }
        conversation.memory().tagged = Some((key, Instant::now()));
    }

    /// Claude Code adds its session to the user's name. A session that is forked is still that user's history.
    fn user(&self) -> Option<String> {
        let stated = self.users.first()?;
        Some(fields_of(stated).map_or_else(|| stated.clone(), |fields| fields.without(&["session_id"]).with(&[])))
    }
}

/// The conversations of the end user who has this name, in any of their sessions.
pub(crate) async fn conversations_of_user(repository: &Repository, name: &str) -> Result<Vec<ChainHash>> {
    let mut all = HashSet::new();
    for name in names_of_user(name) {
        all.extend(repository.tags().holders(Tag::User(&name)).await?);
    }
    Ok(all.into_iter().collect())
}

/// The name as it was stated, and the account in it, or without one the device.
fn names_of_user(stated: &str) -> Vec<String> {
    let id = |fields: Object<'_>| {
        ["account_uuid", "device_id"].into_iter().map(|key| fields.text(key).into_owned()).find(|id| !id.is_empty())
    };
    std::iter::once(stated.to_owned()).chain(fields_of(stated).and_then(id)).collect()
}

/// Claude Code states its user as a JSON object.
fn fields_of(stated: &str) -> Option<Object<'_>> {
    Json::parse(stated.as_bytes()).map(Json::object).filter(|fields| fields.has("device_id"))
}

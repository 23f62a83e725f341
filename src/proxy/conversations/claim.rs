//! What a request says of whose it is.

use crate::history::{ChainHash, Json};
use crate::store::{Repository, Tag};

#[derive(Clone)]
pub(in crate::proxy) struct Claim {
    pub scope: ChainHash,
    /// A hash of its credentials.
    pub credential: ChainHash,
    /// From `x-plimsoll-conversation`.
    pub name: Option<String>,
    /// The names by which it states its end user. The first keeps histories apart.
    pub users: Vec<String>,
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

    /// Has the conversation found by its name and its users.
    pub async fn tag(&self, repository: &Repository, conversation: ChainHash) {
        for tag in self
            .name
            .iter()
            .map(|name| Tag::Name(name))
            .chain(self.users.iter().map(|user| Tag::User(user)))
            .collect::<Vec<_>>()
        {
            repository.tag(conversation, tag).await;
        }
    }

    /// Claude Code adds its session to the user's name. A session that is forked is still that user's history.
    fn user(&self) -> Option<String> {
        let stated = self.users.first()?;
        let fields = Json::parse(stated.as_bytes()).map(Json::object).filter(|fields| fields.has("device_id"));
        Some(fields.map_or_else(|| stated.clone(), |fields| fields.without(&["session_id"]).with(&[])))
    }
}

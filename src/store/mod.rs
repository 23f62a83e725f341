//! Where checkpoints and all other records live. A [`Store`] keeps opaque records; the [`Repository`] reaches it
//! without ever failing a request, and `Records` are those of one conversation.

mod eviction;
mod records;
mod redis;
mod repository;
mod sqlite;

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use crate::history::{Chain, ChainHash};
pub(crate) use records::{Found, HeldTurn, Records, StoredTurn};
pub use redis::Redis;
pub use repository::Repository;
pub(crate) use repository::{Branch, Lease, Tag, WindowPlace, Writer};
pub use sqlite::Sqlite;

/// The most records that [`Store::list`] returns.
pub const MAX_LISTED: usize = 500;
/// The most records that [`Store::overviews`] and [`Store::keys`] return.
const MAX_OVERVIEWS: usize = 200_000;

/// What a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Checkpoint,
    /// A finished summary of this epoch.
    Draft(u32),
    /// A claim to write a summary of this epoch.
    Lease(u32),
    /// Something that the user wants done to a conversation.
    Command,
    /// A result that the user has omitted, and when. It holds no text.
    Omission,
    /// When the user last had the conversation deleted.
    Forgotten,
    Calibration,
    /// What has been recalled for a request.
    Recall,
    /// Which conversation a history belongs to, of those that began alike.
    Branch,
    /// Where a sliding window stood.
    Window,
    /// One turn of a history that the provider holds.
    Turn,
    /// The way to a turn from one of its ids.
    TurnId,
    /// A conversation's row in the list.
    Overview,
    /// Some of a conversation's events.
    Page,
    /// What one process has added up.
    Totals,
    /// One of the conversations that have a user, a name or a link. It is all in its slot's key.
    Tag,
}

impl Kind {
    /// No size limit evicts these, because deleting a conversation for good depends on them.
    const LASTING: [Self; 2] = [Self::Forgotten, Self::Tag];
    /// The kinds whose owners are listed, so that the user can find and forget them.
    const LISTED: [Self; 3] = [Self::Checkpoint, Self::Turn, Self::Overview];
}

/// This spelling is stored.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Recall => f.write_str("recall"),
            Self::Branch => f.write_str("branch"),
            Self::Window => f.write_str("window"),
            Self::Turn => f.write_str("turn"),
            Self::TurnId => f.write_str("turn-id"),
            Self::Overview => f.write_str("overview"),
            Self::Page => f.write_str("page"),
            Self::Totals => f.write_str("totals"),
            Self::Tag => f.write_str("tag"),
            Self::Checkpoint => f.write_str("checkpoint"),
            Self::Draft(epoch) => write!(f, "draft-{epoch}"),
            Self::Lease(epoch) => write!(f, "lease-{epoch}"),
            Self::Command => f.write_str("order"),
            Self::Omission => f.write_str("omission"),
            Self::Forgotten => f.write_str("forgotten"),
            Self::Calibration => f.write_str("calibration"),
        }
    }
}

/// The address of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The conversation, or for a calibration the model.
    pub owner: ChainHash,
    pub kind: Kind,
    /// The record is for histories whose chain has `key` at this step.
    pub step: usize,
    pub key: ChainHash,
    pub generation: u32,
}

impl Slot {
    /// That of a kind of which an owner has one record.
    fn only(owner: ChainHash, kind: Kind) -> Self {
        Self { owner, kind, step: 0, key: owner, generation: 0 }
    }

    pub fn matches(&self, chain: &Chain) -> bool {
        chain.at(self.step) == Some(self.key)
    }

    /// The longest match applies, and of those the highest generation.
    pub fn rank(&self) -> (usize, u32) {
        (self.step, self.generation)
    }
}

/// A hash of a record's bytes, by which a copy in memory is known to be current.
pub fn stamp(body: &[u8]) -> i64 {
    xxhash_rust::xxh3::xxh3_64(body).cast_signed()
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// The time in milliseconds since 1970.
pub(crate) fn now_ms() -> i64 {
    epoch_ms(Duration::ZERO)
}

/// The moment `after` from now, in milliseconds since 1970.
fn epoch_ms(after: Duration) -> i64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(after);
    i64::try_from(since.as_millis()).unwrap_or(i64::MAX)
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

pub type Result<T> = std::result::Result<T, StoreError>;

/// A record and its place.
pub type Entry = (Slot, Vec<u8>);

/// What every request asks of its conversation's records.
pub struct Lookup {
    /// What [`Store::find`] says of these two kinds.
    pub checkpoint: Option<(Slot, i64)>,
    pub recalls: Option<(Slot, i64)>,
    pub commands: Vec<Entry>,
    pub omissions: Vec<Entry>,
}

/// Records that expire. An expired record is as good as absent. Several processes may share one store.
#[async_trait]
pub trait Store: Send + Sync {
    /// The best record that matches `chain`, with its [`stamp`].
    async fn find(&self, owner: ChainHash, kind: Kind, chain: &Chain) -> Result<Option<(Slot, i64)>>;

    /// The same record with its bytes.
    async fn find_whole(&self, owner: ChainHash, kind: Kind, chain: &Chain) -> Result<Option<Entry>> {
        let Some((slot, _)) = self.find(owner, kind, chain).await? else { return Ok(None) };
        Ok(self.get(slot).await?.map(|body| (slot, body)))
    }

    async fn look_up(&self, owner: ChainHash, chain: &Chain) -> Result<Lookup> {
        let (checkpoint, recalls, commands, omissions) = tokio::try_join!(
            self.find(owner, Kind::Checkpoint, chain),
            self.find(owner, Kind::Recall, chain),
            self.list(owner, Kind::Command),
            self.list(owner, Kind::Omission),
        )?;
        Ok(Lookup { checkpoint, recalls, commands, omissions })
    }

    async fn get(&self, slot: Slot) -> Result<Option<Vec<u8>>>;

    /// The records in those of `slots` that are filled.
    async fn get_all(&self, slots: Vec<Slot>) -> Result<Vec<Entry>> {
        let mut all = Vec::new();
        for slot in slots {
            all.extend(self.get(slot).await?.map(|body| (slot, body)));
        }
        Ok(all)
    }

    /// Fills the slot if it is empty. If not, the first writer wins, and its record is returned.
    async fn insert(&self, slot: Slot, body: Vec<u8>, lifetime: Duration) -> Result<Option<Vec<u8>>>;

    /// Inserts the `first` record and, if that one was the first writer's, the `second`. Returns what each slot held.
    async fn insert_both(&self, first: Entry, second: Entry, lifetime: Duration) -> Result<[Option<Vec<u8>>; 2]> {
        match self.insert(first.0, first.1, lifetime).await? {
            None => Ok([None, self.insert(second.0, second.1, lifetime).await?]),
            held => Ok([held, None]),
        }
    }

    /// Fills the slot, whatever was in it.
    async fn put(&self, slot: Slot, body: Vec<u8>, lifetime: Duration) -> Result<()>;

    /// Starts a record's lifetime anew.
    async fn touch(&self, slot: Slot, lifetime: Duration) -> Result<()>;

    async fn delete(&self, slot: Slot) -> Result<()>;

    /// An owner's best [`MAX_LISTED`] records of one kind, best first.
    async fn list(&self, owner: ChainHash, kind: Kind) -> Result<Vec<Entry>>;

    /// Up to [`MAX_LISTED`] conversations whose hexadecimal form begins with `prefix`, last used first.
    async fn owners(&self, prefix: &str) -> Result<Vec<ChainHash>>;

    /// The journal's overviews of all conversations.
    async fn overviews(&self) -> Result<Vec<Entry>> {
        let mut all = Vec::new();
        for owner in self.owners("").await? {
            all.extend(self.list(owner, Kind::Overview).await?);
        }
        Ok(all)
    }

    /// The keys of an owner's records of one kind.
    async fn keys(&self, owner: ChainHash, kind: Kind) -> Result<Vec<ChainHash>>;

    /// Deletes all of an owner's records but those of the `kept` kinds.
    async fn delete_all(&self, owner: ChainHash, kept: &[Kind]) -> Result<()>;

    /// Leaves no trace of the bytes that have been deleted or overwritten, as far as the store allows.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }

    /// Frees expired records, then those of the idlest owners until at most `max_bytes` remain.
    async fn sweep(&self, max_bytes: u64) -> Result<()>;
}

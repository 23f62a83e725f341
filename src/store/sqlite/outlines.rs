//! What the file holds of the records that every request asks for, kept for as long as nobody writes such a record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::file::Revision;
use crate::history::{Chain, ChainHash};
use crate::store::{Kind, Slot};

/// The kinds that an outline has. Whoever writes one of them announces that with a new [`Revision`].
pub(super) const OUTLINED: [Kind; 3] = [Kind::Checkpoint, Kind::Recall, Kind::Command];
/// An outline has an owner's best so many records of each kind.
pub(super) const DEPTH: usize = 8;
/// A writer that announces nothing, such as the first release or one that crashed, is noticed after this long.
const LIFETIME: Duration = Duration::from_secs(30);
const REMEMBERED: usize = 4_096;

pub(super) struct Outlines(Cache<ChainHash, (Revision, Instant, Arc<Outline>)>);

/// One owner's records without their bodies, best first.
pub(super) struct Outline(pub Vec<Outlined>);

pub(super) struct Outlined {
    pub slot: Slot,
    pub stamp: i64,
    pub expires_ms: i64,
}

impl Default for Outlines {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Outlines {
    pub fn get(&self, owner: ChainHash, revision: Revision) -> Option<Arc<Outline>> {
        let (then, read, outline) = self.0.get(&owner)?;
        (then == revision && read.elapsed() < LIFETIME).then_some(outline)
    }

    /// `revision` must have been taken before the outline was read.
    pub fn keep(&self, owner: ChainHash, revision: Revision, outline: Arc<Outline>) {
        self.0.insert(owner, (revision, Instant::now(), outline));
    }
}

impl Outline {
    /// The best match with its stamp, if there is one. `None` if only the file can tell.
    pub fn find(&self, kind: Kind, chain: &Chain, now_ms: i64) -> Option<Option<(Slot, i64)>> {
        match self.of(kind).find(|record| record.slot.matches(chain)) {
            // It may have been renewed since.
            Some(best) => (best.expires_ms > now_ms).then_some(Some((best.slot, best.stamp))),
            None => (self.of(kind).count() < DEPTH).then_some(None),
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.of(kind).next().is_some()
    }

    fn of(&self, kind: Kind) -> impl Iterator<Item = &Outlined> {
        self.0.iter().filter(move |record| record.slot.kind == kind)
    }
}

//! What the database held when it was last read, so that a usual request is answered without a query or another thread.

use std::collections::HashMap;
use std::time::Duration;

use rusqlite::Connection;

use super::file::BUSY;
use super::now;
use crate::history::Digest;
use crate::store::{Kind, Slot};

/// A shelf with more records is searched in the database every time.
const MAX_RECORDS: usize = 128;
const MAX_SHELVES: usize = 1_024;

/// A shelf lists the checkpoints of an owner that has no orders, best first. All are dropped at any write.
#[derive(Default)]
pub(super) struct Shelves {
    /// SQLite changes it whenever another connection, in any process, has committed.
    version: i64,
    shelves: HashMap<Digest, Vec<Label>>,
}

struct Label {
    slot: Slot,
    stamp: i64,
    expires: i64,
}

impl Shelves {
    /// The shelf's live records with their stamps, if the database has not changed. It never waits for a lock.
    pub(super) fn current(&self, db: &Connection, owner: Digest) -> Option<impl Iterator<Item = (Slot, i64)>> {
        let shelf = self.shelves.get(&owner)?;
        let version = db.busy_timeout(Duration::ZERO).and_then(|()| version(db));
        let now = now();
        (db.busy_timeout(BUSY).is_ok() && version.ok()? == self.version)
            .then(|| shelf.iter().filter(move |label| label.expires > now).map(|label| (label.slot, label.stamp)))
    }

    pub(super) fn stock(&mut self, db: &Connection, owner: Digest) -> rusqlite::Result<()> {
        // A write after this line makes the shelf newer than its version, which only causes it to be read again.
        let version = version(db)?;
        if std::mem::replace(&mut self.version, version) != version || self.shelves.len() >= MAX_SHELVES {
            self.shelves.clear();
        }
        let mut query = db.prepare_cached(
            "SELECT step, key, generation, stamp, expires FROM records WHERE owner = ?1 AND kind = ?2
             ORDER BY step DESC, generation DESC",
        )?;
        if query.exists([owner.to_string(), Kind::Order.to_string()])? {
            return Ok(());
        }
        let rows = query.query_map([owner.to_string(), Kind::Checkpoint.to_string()], |row| {
            let (stamp, expires) = (row.get(3)?, row.get(4)?);
            Ok(super::slot(row, owner, Kind::Checkpoint)?.map(|slot| Label { slot, stamp, expires }))
        })?;
        let labels: Option<Vec<Label>> = rows.take(MAX_RECORDS + 1).collect::<rusqlite::Result<_>>()?;
        self.shelves.extend(labels.filter(|labels| labels.len() <= MAX_RECORDS).map(|labels| (owner, labels)));
        Ok(())
    }
}

fn version(db: &Connection) -> rusqlite::Result<i64> {
    db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
}

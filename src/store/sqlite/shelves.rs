//! What the database held when it was last read, so that a usual request is answered without a query or another thread.

use std::collections::HashMap;
use std::time::Duration;

use rusqlite::{Connection, params};

use super::file::BUSY;
use super::now;
use crate::history::Digest;
use crate::store::{Kind, Slot};

/// A shelf with more records is searched in the database every time.
const MAX_RECORDS: usize = 128;
const MAX_SHELVES: usize = 1_024;

/// A shelf is an owner's records of one kind, without their bodies, best first. All are dropped at any write.
#[derive(Default)]
pub(super) struct Shelves {
    /// SQLite changes it whenever another connection, in any process, has committed.
    version: i64,
    shelves: HashMap<(Digest, Kind), Vec<Label>>,
}

pub(super) struct Label {
    pub(super) slot: Slot,
    pub(super) stamp: i64,
    expires: i64,
}

impl Shelves {
    /// The shelf's live records, if it is known and the database has not changed. It never waits for a lock.
    pub(super) fn current(
        &mut self,
        db: &Connection,
        owner: Digest,
        kind: Kind,
    ) -> Option<impl Iterator<Item = &Label>> {
        let shelf = self.shelves.get(&(owner, kind))?;
        let version = db.busy_timeout(Duration::ZERO).and_then(|()| version(db));
        let now = now();
        (db.busy_timeout(BUSY).is_ok() && version.ok()? == self.version)
            .then(|| shelf.iter().filter(move |label| label.expires > now))
    }

    pub(super) fn stock(&mut self, db: &Connection, owner: Digest, kind: Kind) -> rusqlite::Result<()> {
        // A write after this line makes the shelf newer than its version, which only causes it to be read again.
        let version = version(db)?;
        if std::mem::replace(&mut self.version, version) != version || self.shelves.len() >= MAX_SHELVES {
            self.shelves.clear();
        }
        let mut query = db.prepare_cached(
            "SELECT step, key, generation, stamp, expires FROM records WHERE owner = ?1 AND kind = ?2
             ORDER BY step DESC, generation DESC LIMIT ?3",
        )?;
        let rows = query.query_map(params![owner.to_string(), kind.to_string(), MAX_RECORDS as i64 + 1], |row| {
            let (stamp, expires) = (row.get(3)?, row.get(4)?);
            Ok(super::slot(row, owner, kind)?.map(|slot| Label { slot, stamp, expires }))
        })?;
        let labels: Option<Vec<Label>> = rows.collect::<rusqlite::Result<_>>()?;
        self.shelves.extend(labels.filter(|labels| labels.len() <= MAX_RECORDS).map(|labels| ((owner, kind), labels)));
        Ok(())
    }
}

fn version(db: &Connection) -> rusqlite::Result<i64> {
    db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
}

//! Keeps the file within its size. The search runs beside the writer, which is only held for a few records at a time.

use rusqlite::{Connection, TransactionBehavior};
use xxhash_rust::xxh3::xxh3_64;

use super::now;
use crate::store::Kind;
use crate::store::eviction::{Usage, surplus};

/// About what a record takes beside its body, with its entry in the index.
const ROW_BYTES: u64 = 350;
/// One turn of the writer deletes up to so many records, or gives back so many pages.
pub(super) const RECORDS_AT_ONCE: usize = 32;
const PAGES_AT_ONCE: u32 = 512;

/// A record's row, and its last use. One that has been used since stays.
pub(super) type Doomed = (i64, i64);

pub(super) fn expired(db: &Connection) -> rusqlite::Result<Vec<Doomed>> {
    let mut query = db.prepare_cached("SELECT rowid, used FROM records WHERE expires <= ?1")?;
    query.query_map([now()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}

/// The records without which the file fits `max_bytes`.
pub(super) fn beyond(db: &Connection, max_bytes: u64) -> rusqlite::Result<Vec<Doomed>> {
    let size = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let in_use = db.query_row(size, [], |row| row.get::<_, i64>(0))?.unsigned_abs();
    if in_use <= max_bytes {
        return Ok(Vec::new());
    }
    let lasting = Kind::LASTING.map(|kind| kind.to_string());
    let mut query = db.prepare_cached("SELECT rowid, used, owner, kind, length(body) FROM records")?;
    let rows = query.query_map([], |row| {
        Ok(Usage {
            id: (row.get(0)?, row.get(1)?),
            used: row.get(1)?,
            owner: xxh3_64(row.get::<_, String>(2)?.as_bytes()),
            is_lasting: lasting.contains(&row.get(3)?),
            bytes: row.get::<_, i64>(4)?.unsigned_abs() + ROW_BYTES,
        })
    })?;
    let records = rows.collect::<rusqlite::Result<Vec<Usage<Doomed>>>>()?;
    // Pages are not full, so the records get the share of their size that the file may keep of its own.
    let share = max_bytes as f64 / in_use as f64;
    let allowed = records.iter().map(|record| record.bytes).sum::<u64>() as f64 * share;
    Ok(surplus(records, allowed as u64))
}

pub(super) fn delete(db: &mut Connection, records: &[Doomed]) -> rusqlite::Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for record in records {
        transaction.prepare_cached("DELETE FROM records WHERE rowid = ?1 AND used = ?2")?.execute(*record)?;
    }
    transaction.commit()
}

/// Gives some free pages back to the system. False once none is left.
pub(super) fn shrink(db: &Connection) -> rusqlite::Result<bool> {
    // Each step of the statement frees one page.
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({PAGES_AT_ONCE})"))?;
    let freed = vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<Vec<()>>>()?.len();
    db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    Ok(freed == PAGES_AT_ONCE as usize)
}

//! The default store: one SQLite file, which several processes may share.

mod file;
mod sweep;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior, ffi, params};
use tokio::sync::Semaphore;

use super::{Entry, Kind, Lookup, MAX_LISTED, MAX_OVERVIEWS, Result, Slot, Store, StoreError, epoch_ms, stamp};
use crate::history::{Chain, ChainHash};
use file::{Access, Database};

const AT_SLOT: &str = "owner = ?1 AND kind = ?2 AND step = ?3 AND key = ?4 AND generation = ?5";
/// A file is rebuilt in memory, and while no request can write. Up to this size, that takes about a second.
const MAX_REBUILT_BYTES: i64 = 128 << 20;

pub struct Sqlite {
    database: Arc<Database>,
    /// For each kind of access. Calls wait for their connection here, and not on a thread each.
    turns: [Arc<Semaphore>; 3],
}

impl Sqlite {
    /// The store in `folder`. It is opened on first use, and again after any failure to open it.
    pub fn new(folder: &Path) -> Self {
        let turns = std::array::from_fn(|_| Arc::new(Semaphore::new(1)));
        Self { database: Arc::new(Database::new(folder)), turns }
    }

    async fn evict(&self, records: Vec<sweep::Doomed>) -> Result<()> {
        for some in records.chunks(sweep::RECORDS_AT_ONCE).map(<[_]>::to_vec) {
            self.run(Access::Write, move |db| sweep::delete(db, &some)).await?;
        }
        Ok(())
    }

    async fn run<T: Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (database, turn) =
            (Arc::clone(&self.database), Arc::clone(&self.turns[access as usize]).acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || (database.run(access, work), drop(turn)).0).await;
        done.map_err(|error| StoreError(error.to_string()))?
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn find(&self, owner: ChainHash, kind: Kind, chain: &Chain) -> Result<Option<(Slot, i64)>> {
        let chain = chain.clone();
        self.run(Access::Read, move |db| find(db, owner, kind, &chain)).await
    }

    async fn find_whole(&self, owner: ChainHash, kind: Kind, chain: &Chain) -> Result<Option<Entry>> {
        let chain = chain.clone();
        self.run(Access::Read, move |db| {
            let transaction = db.transaction()?;
            let Some((slot, _)) = find(&transaction, owner, kind, &chain)? else { return Ok(None) };
            Ok(get(&transaction, slot)?.map(|body| (slot, body)))
        })
        .await
    }

    async fn look_up(&self, owner: ChainHash, chain: &Chain) -> Result<Lookup> {
        let chain = chain.clone();
        self.run(Access::Read, move |db| {
            let transaction = db.transaction()?;
            Ok(Lookup {
                checkpoint: find(&transaction, owner, Kind::Checkpoint, &chain)?,
                recalls: find(&transaction, owner, Kind::Recall, &chain)?,
                commands: list(&transaction, owner, Kind::Command)?,
                omissions: list(&transaction, owner, Kind::Omission)?,
            })
        })
        .await
    }

    async fn get(&self, slot: Slot) -> Result<Option<Vec<u8>>> {
        self.run(Access::Read, move |db| get(db, slot)).await
    }

    async fn insert(&self, slot: Slot, body: Vec<u8>, lifetime: Duration) -> Result<Option<Vec<u8>>> {
        self.run(Access::Write, move |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let held = insert(&transaction, slot, &body, lifetime)?;
            transaction.commit().map(|()| held)
        })
        .await
    }

    async fn insert_both(&self, first: Entry, second: Entry, lifetime: Duration) -> Result<[Option<Vec<u8>>; 2]> {
        self.run(Access::Write, move |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let held = match insert(&transaction, first.0, &first.1, lifetime)? {
                None => [None, insert(&transaction, second.0, &second.1, lifetime)?],
                held => [held, None],
            };
            transaction.commit().map(|()| held)
        })
        .await
    }

    async fn put(&self, slot: Slot, body: Vec<u8>, lifetime: Duration) -> Result<()> {
        self.run(Access::Write, move |db| put(db, slot, &body, lifetime)).await
    }

    async fn touch(&self, slot: Slot, lifetime: Duration) -> Result<()> {
        let sql = format!("UPDATE records SET used = ?6, expires = ?7 WHERE {AT_SLOT} AND expires > ?6");
        self.run(Access::Write, move |db| {
            let (owner, kind, step, key, generation) = address(slot);
            execute(db, &sql, params![owner, kind, step, key, generation, now(), epoch_ms(lifetime)])
        })
        .await
    }

    async fn delete(&self, slot: Slot) -> Result<()> {
        self.run(Access::Write, move |db| execute(db, &format!("DELETE FROM records WHERE {AT_SLOT}"), address(slot)))
            .await
    }

    async fn list(&self, owner: ChainHash, kind: Kind) -> Result<Vec<Entry>> {
        self.run(Access::Read, move |db| list(db, owner, kind)).await
    }

    async fn owners(&self, prefix: &str) -> Result<Vec<ChainHash>> {
        let prefix = prefix.to_owned();
        self.run(Access::Scan, move |db| {
            let mut query = db.prepare_cached(
                "SELECT owner FROM records WHERE owner >= ?1 AND owner < ?1 || 'g' AND kind IN (?2, ?3, ?4) AND expires > ?5
                 GROUP BY owner ORDER BY max(used) DESC LIMIT ?6",
            )?;
            let [checkpoints, turns, overviews] = Kind::LISTED.map(|kind| kind.to_string());
            let arguments = params![prefix, checkpoints, turns, overviews, now(), MAX_LISTED as i64];
            let rows = query.query_map(arguments, |row| Ok(ChainHash::try_from(row.get::<_, String>(0)?).ok()))?;
            rows.filter_map(|row| row.transpose()).collect()
        })
        .await
    }

    async fn overviews(&self) -> Result<Vec<Entry>> {
        self.run(Access::Scan, move |db| {
            // The order has the key's index read, in place of every record.
            let mut query = db.prepare_cached(
                "SELECT step, key, generation, body, owner FROM records WHERE kind = ?1 AND expires > ?2 ORDER BY owner",
            )?;
            let rows = query.query_map(params![Kind::Overview.to_string(), now()], |row| {
                let Ok(owner) = ChainHash::try_from(row.get::<_, String>(4)?) else { return Ok(None) };
                Ok(slot(row, owner, Kind::Overview)?.zip(row.get(3)?))
            })?;
            rows.take(MAX_OVERVIEWS).filter_map(|row| row.transpose()).collect()
        })
        .await
    }

    async fn keys(&self, owner: ChainHash, kind: Kind) -> Result<Vec<ChainHash>> {
        self.run(Access::Scan, move |db| {
            let mut query =
                db.prepare_cached("SELECT key FROM records WHERE owner = ?1 AND kind = ?2 AND expires > ?3")?;
            let arguments = params![owner.to_string(), kind.to_string(), now()];
            let rows = query.query_map(arguments, |row| Ok(ChainHash::try_from(row.get::<_, String>(0)?).ok()))?;
            rows.take(MAX_OVERVIEWS).filter_map(|row| row.transpose()).collect()
        })
        .await
    }

    async fn delete_all(&self, owner: ChainHash, kept: &[Kind]) -> Result<()> {
        let sql = format!("DELETE FROM records WHERE owner = ?1 AND kind NOT IN ({})", listed(kept));
        self.run(Access::Write, move |db| execute(db, &sql, [owner.to_string()])).await
    }

    async fn scrub(&self) -> Result<()> {
        self.run(Access::Write, |db| scrub(db)).await
    }

    async fn sweep(&self, max_bytes: u64) -> Result<()> {
        self.evict(self.run(Access::Scan, |db| sweep::expired(db)).await?).await?;
        self.evict(self.run(Access::Scan, move |db| sweep::beyond(db, max_bytes)).await?).await?;
        while self.run(Access::Write, |db| sweep::shrink(db)).await? {}
        Ok(())
    }
}

/// Deleted text is overwritten, but the log still holds it, and so may the unused part of a page that it was moved from.
fn scrub(db: &Connection) -> rusqlite::Result<()> {
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if db.query_row(size, [], |row| row.get::<_, i64>(0))? <= MAX_REBUILT_BYTES {
        db.execute_batch("VACUUM")?;
    }
    match db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))? {
        true => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None)),
        false => Ok(()),
    }
}

/// Many conversations may begin alike and so share an owner. Going from step to step keeps the work bounded by the
/// length of this history, however many there are.
fn find(db: &Connection, owner: ChainHash, kind: Kind, chain: &Chain) -> rusqlite::Result<Option<(Slot, i64)>> {
    let mut steps = db.prepare_cached("SELECT max(step) FROM records WHERE owner = ?1 AND kind = ?2 AND step < ?3")?;
    let mut best = db.prepare_cached(
        "SELECT generation, stamp FROM records WHERE owner = ?1 AND kind = ?2 AND step = ?3 AND key = ?4 AND expires > ?5
         ORDER BY generation DESC LIMIT 1",
    )?;
    let (owner_text, kind_text) = (owner.to_string(), kind.to_string());
    let mut below = chain.steps() as u32 + 1;
    while let Some(step) = steps.query_row(params![owner_text, kind_text, below], |row| row.get::<_, Option<u32>>(0))? {
        below = step;
        let Some(key) = chain.at(step as usize) else { continue };
        let arguments = params![owner_text, kind_text, step, key.to_string(), now()];
        if let Some((generation, stamp)) = best.query_row(arguments, |row| Ok((row.get(0)?, row.get(1)?))).optional()? {
            return Ok(Some((Slot { owner, kind, step: step as usize, key, generation }, stamp)));
        }
    }
    Ok(None)
}

fn list(db: &Connection, owner: ChainHash, kind: Kind) -> rusqlite::Result<Vec<Entry>> {
    let mut query = db.prepare_cached(
        "SELECT step, key, generation, body FROM records WHERE owner = ?1 AND kind = ?2 AND expires > ?3
         ORDER BY step DESC, generation DESC",
    )?;
    let rows = query.query_map(params![owner.to_string(), kind.to_string(), now()], |row| {
        Ok(slot(row, owner, kind)?.zip(row.get(3)?))
    })?;
    rows.take(MAX_LISTED).filter_map(|row| row.transpose()).collect()
}

/// Reads a row that begins with the step, the key and the generation.
fn slot(row: &Row<'_>, owner: ChainHash, kind: Kind) -> rusqlite::Result<Option<Slot>> {
    let (step, generation) = (row.get::<_, u32>(0)? as usize, row.get(2)?);
    Ok(ChainHash::try_from(row.get::<_, String>(1)?).ok().map(|key| Slot { owner, kind, step, key, generation }))
}

fn get(db: &Connection, slot: Slot) -> rusqlite::Result<Option<Vec<u8>>> {
    let (owner, kind, step, key, generation) = address(slot);
    let mut query = db.prepare_cached(&format!("SELECT body FROM records WHERE {AT_SLOT} AND expires > ?6"))?;
    query.query_row(params![owner, kind, step, key, generation, now()], |row| row.get(0)).optional()
}

fn insert(db: &Connection, slot: Slot, body: &[u8], lifetime: Duration) -> rusqlite::Result<Option<Vec<u8>>> {
    match get(db, slot)? {
        None => put(db, slot, body, lifetime).map(|()| None),
        held => Ok(held),
    }
}

fn put(db: &Connection, slot: Slot, body: &[u8], lifetime: Duration) -> rusqlite::Result<()> {
    let (owner, kind, step, key, generation) = address(slot);
    let row = params![owner, kind, step, key, generation, stamp(body), now(), epoch_ms(lifetime), body];
    execute(db, "INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)", row)
}

fn execute(db: &Connection, sql: &str, arguments: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(arguments).map(drop)
}

fn address(slot: Slot) -> (String, String, i64, String, u32) {
    (slot.owner.to_string(), slot.kind.to_string(), slot.step as i64, slot.key.to_string(), slot.generation)
}

/// The kinds as SQL. Their names hold no quote.
fn listed(kinds: &[Kind]) -> String {
    kinds.iter().map(|kind| format!("'{kind}'")).collect::<Vec<_>>().join(", ")
}

fn now() -> i64 {
    epoch_ms(Duration::ZERO)
}

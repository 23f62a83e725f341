//! The database file: creating it, checking its format, and setting a damaged one aside.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use file_id::FileId;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

use crate::platform;
use crate::store::{Result, StoreError};

const FILE: &str = "plimsoll.db";
/// Kept in `PRAGMA user_version`.
const FORMAT: u32 = 1;
/// How long to wait for another process's lock.
const BUSY: Duration = Duration::from_millis(500);

const SCHEMA: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS records (
        owner TEXT NOT NULL, kind TEXT NOT NULL, step INTEGER NOT NULL, key TEXT NOT NULL, generation INTEGER NOT NULL,
        stamp INTEGER NOT NULL, used INTEGER NOT NULL, expires INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (owner, kind, step, key, generation)
    );
    PRAGMA user_version = 1;
    COMMIT;";

/// A container may have no folder for temporary files. The log is cut back to the size at which it is written to the file.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 4194304";

/// Reads have a connection of their own, so that they never queue behind a write that waits for a lock.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Read,
    /// A read of many records, which no request should queue behind.
    Scan,
    Write,
}

pub(super) struct Database {
    folder: PathBuf,
    reader: Mutex<Option<(Connection, Option<FileId>)>>,
    scanner: Mutex<Option<(Connection, Option<FileId>)>>,
    writer: Mutex<Option<(Connection, Option<FileId>)>>,
    /// The file that was opened last. It is held while the file is created.
    opened: Mutex<Option<FileId>>,
}

enum Failure {
    Damaged(String),
    Other(String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl Database {
    pub(super) fn new(folder: &Path) -> Self {
        let (reader, scanner, writer, opened) = Default::default();
        Self { folder: folder.to_owned(), reader, scanner, writer, opened }
    }

    pub(super) fn run<T>(&self, access: Access, work: impl Fn(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let outcome = match self.attempt(access, &work) {
            Err(Failure::Damaged(_)) => self.set_aside().and_then(|()| self.attempt(access, &work)),
            outcome => outcome,
        };
        outcome.map_err(|(Failure::Damaged(cause) | Failure::Other(cause))| {
            StoreError(format!("{}: {cause}", self.path("").display()))
        })
    }

    fn attempt<T>(
        &self,
        access: Access,
        work: impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> std::result::Result<T, Failure> {
        let mut held = match access {
            Access::Read => self.reader.lock(),
            Access::Scan => self.scanner.lock(),
            Access::Write => self.writer.lock(),
        };
        // A file that has been deleted could still be written to, and nobody would find that again.
        let (mut connection, file) = match held.take().filter(|(_, file)| *file == self.file()) {
            Some(open) => open,
            None => (self.open()?, self.file()),
        };
        // After a failure the connection is dropped, because the file may have been replaced.
        let result = work(&mut connection)?;
        *held = Some((connection, file));
        Ok(result)
    }

    fn open(&self) -> std::result::Result<Connection, Failure> {
        let mut opened = self.opened.lock();
        if opened.take().is_some_and(|file| Some(file) != self.file()) {
            let path = self.path("");
            tracing::warn!(path = %path.display(), "the database was deleted or replaced; going on with a new file");
        }
        self.create().map_err(|error| Failure::Other(error.to_string()))?;
        *opened = self.file();
        let connection = Connection::open(self.path(""))?;
        connection.busy_timeout(BUSY)?;
        match connection.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? {
            0 => connection.execute_batch(SCHEMA)?,
            FORMAT => {}
            newer => {
                return Err(Failure::Other(format!("format {newer} needs a newer Plimsoll; it is left untouched")));
            }
        }
        connection.execute_batch(SETTINGS)?;
        Ok(connection)
    }

    /// Checkpoints hold users' words, so only their owner may read them. SQLite's side files inherit the mode.
    fn create(&self) -> std::io::Result<()> {
        platform::create_private_folder(&self.folder)?;
        // An existing file is not opened here: closing it would release this process's SQLite locks.
        match platform::private_file().write(true).create_new(true).open(self.path("")) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    fn set_aside(&self) -> std::result::Result<(), Failure> {
        let mut connections = [&self.reader, &self.scanner, &self.writer].map(Mutex::lock);
        connections.iter_mut().for_each(|connection| **connection = None);
        // Another thread or process may have replaced the file already.
        let checked =
            self.open().and_then(|db| Ok(db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?));
        let cause = match checked {
            Ok(verdict) if verdict == "ok" => return Ok(()),
            Ok(cause) | Err(Failure::Damaged(cause)) => cause,
            Err(other) => return Err(other),
        };
        let aside = format!(".damaged-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
        for side in ["-wal", "-shm", ""].into_iter().filter(|side| self.path(side).exists()) {
            let renamed = fs::rename(self.path(side), self.path(&format!("{aside}{side}")));
            renamed.map_err(|error| Failure::Other(format!("damaged, and cannot be set aside: {error}")))?;
        }
        *self.opened.lock() = None;
        tracing::warn!(cause, kept_as = %self.path(&aside).display(), "the database is damaged; starting a new one");
        Ok(())
    }

    fn file(&self) -> Option<FileId> {
        file_id::get_file_id(self.path("")).ok()
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{FILE}{suffix}"))
    }
}

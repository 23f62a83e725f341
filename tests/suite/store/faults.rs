//! No request fails and no checkpoint is corrupt when the database is locked, damaged or full, or the process dies.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll::compact::Checkpoint;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::kit::*;

async fn setting() -> (Provider, TempDir, Server, Agent) {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = start(&provider, &home).await;
    let agent = Agent::new(script(150), Api::Anthropic, server.url(), demanding());
    (provider, home, server, agent)
}

async fn start(provider: &Provider, home: &TempDir) -> Server {
    Server::start(home.path(), &provider.url(), &(window(16_000) + "proactive = false")).await
}

fn database(home: &TempDir) -> PathBuf {
    home.path().join("data/plimsoll.db")
}

/// The number of checkpoints in a database, which must be whole and hold only whole ones.
fn sound_checkpoints(path: &Path) -> usize {
    let db = Connection::open(path).unwrap();
    assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    let mut query = db.prepare("SELECT body FROM records WHERE kind = 'checkpoint'").unwrap();
    let bodies = query.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
    let read: Vec<Checkpoint> = bodies.map(|body| serde_json::from_slice(&body.unwrap()).unwrap()).collect();
    read.len()
}

#[tokio::test]
async fn a_locked_database_is_still_read_and_fails_no_request() {
    let (provider, home, server, mut agent) = setting().await;
    play_to_compaction(&mut agent).await;
    drop(server);
    let lock = Connection::open(database(&home)).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let server = start(&provider, &home).await;
    agent.base_url = server.url();
    assert_eq!(action(&turn(&mut agent).await), "reuse");
    play_to_compaction(&mut agent).await;
    drop(lock);
    play(&mut agent).await;
    assert!(refusals(&provider).is_empty() && sound_checkpoints(&database(&home)) >= 1);
}

#[tokio::test]
async fn a_damaged_database_is_set_aside_and_never_overwritten() {
    for spared in [0, 4_096] {
        let (provider, home, server, mut agent) = setting().await;
        play_to_compaction(&mut agent).await;
        drop(server);
        sound_checkpoints(&database(&home));
        let mut damaged = std::fs::read(database(&home)).unwrap();
        damaged[spared..].fill(0x5a);
        std::fs::write(database(&home), &damaged).unwrap();

        let server = start(&provider, &home).await;
        agent.base_url = server.url();
        play(&mut agent).await;
        let files = std::fs::read_dir(home.path().join("data")).unwrap().map(|entry| entry.unwrap().path());
        assert_eq!(files.filter(|file| std::fs::read(file).unwrap() == damaged).count(), 1);
        assert!(server.log().contains("damaged") && sound_checkpoints(&database(&home)) >= 2);
    }
}

#[tokio::test]
async fn a_database_of_a_newer_format_is_left_untouched() {
    let (provider, home, server, mut agent) = setting().await;
    play_to_compaction(&mut agent).await;
    drop(server);
    Connection::open(database(&home)).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    let before = std::fs::read(database(&home)).unwrap();
    let mut server = start(&provider, &home).await;
    agent.base_url = server.url();
    play(&mut agent).await;
    assert!(server.logged("the store failed").await["error"].as_str().unwrap().contains("newer Plimsoll"));
    assert!(std::fs::read(database(&home)).unwrap() == before);
}

#[tokio::test]
async fn a_full_disk_fails_no_request_and_what_was_missed_is_written_later() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let data = home.path().join("data");
    std::fs::create_dir(&data).unwrap();
    let succeeds = |program, flags: &[&str]| {
        std::process::Command::new(program).args(flags).arg(&data).output().is_ok_and(|run| run.status.success())
    };
    if !succeeds("mount", &["-t", "tmpfs", "-o", "size=2m", "tmpfs"]) {
        return skip("a small file system cannot be mounted");
    }
    let mut server = start(&provider, &home).await;
    let mut agent = Agent::new(script(200), Api::Anthropic, server.url(), demanding());
    play_to_compaction(&mut agent).await;
    std::fs::write(data.join("filler"), vec![1; 4 << 20]).unwrap_err();
    play_to_compaction(&mut agent).await;
    play_to_compaction(&mut agent).await;
    let error = server.logged("the store failed").await["error"].to_string();
    std::fs::remove_file(data.join("filler")).unwrap();
    turn(&mut agent).await;
    drop(server);
    let stored = sound_checkpoints(&database(&home));
    succeeds("umount", &["--lazy"]);
    assert!(error.contains("full") && stored >= 2 && refusals(&provider).is_empty(), "{error} {stored}");
}

#[tokio::test]
async fn a_process_that_is_killed_at_random_points_leaves_only_whole_checkpoints() {
    let (provider, home, mut server, mut agent) = setting().await;
    let mut rng = fastrand::Rng::with_seed(3);
    while !agent.is_done() {
        // A lease that the killed process held would be waited for, which only makes the test slow.
        Connection::open(database(&home))
            .and_then(|db| db.execute("DELETE FROM records WHERE kind LIKE 'lease%'", []))
            .ok();
        turn(&mut agent).await;
        tokio::time::timeout(Duration::from_micros(rng.u64(..60_000)), play(&mut agent)).await.ok();
        drop(server);
        sound_checkpoints(&database(&home));
        server = start(&provider, &home).await;
        agent.base_url = server.url();
    }
    assert!(refusals(&provider).is_empty() && sound_checkpoints(&database(&home)) >= 3);
}

#[test]
fn the_database_is_never_touched_on_an_async_worker() {
    use plimsoll::store::{Repository, Sqlite};

    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build().unwrap();
    let (folder, mut agent) = (tempfile::tempdir().unwrap(), Agent::new(script(3), Api::Chat, "", Style::default()));
    agent.skip(2);
    let endpoint = plimsoll::dialect::Endpoint::of("/chat/completions").unwrap();
    let request = plimsoll::dialect::Reader::default().read(&endpoint, agent.body()).unwrap();
    let chain = plimsoll::compact::ParsedRequest::new(request, b"", "", Default::default()).chain;
    let repository = Repository::new(std::sync::Arc::new(Sqlite::new(folder.path())), STUCK);
    runtime.block_on(async {
        repository.calibration(chain.at(0).unwrap()).await;
        // With the only other thread taken, an answer could come from nowhere but this worker.
        let (release, released) = std::sync::mpsc::channel::<()>();
        let taken = tokio::task::spawn_blocking(move || released.recv());
        assert!(futures_util::poll!(Box::pin(repository.calibration(chain.at(0).unwrap()))).is_pending());
        drop(release);
        taken.await.unwrap().unwrap_err();
    });
}

//! What every store promises.

use std::time::Duration;

use futures_util::future::join_all;
use plimsoll::compact::ParsedRequest;
use plimsoll::dialect::{Endpoint, Reader};
use plimsoll::history::Chain;
use plimsoll::store::{Kind, Redis, Slot, Sqlite, Store, stamp};

use super::redis_server::RedisServer;
use crate::kit::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Runs `check` on SQLite, and on Redis with TLS and a password.
async fn on_both(check: impl AsyncFn(&dyn Store)) {
    check(&Sqlite::new(tempfile::tempdir().unwrap().path())).await;
    if let Some(server) = RedisServer::start(true).await {
        check(&Redis::new(&server.url(), Some(&server.folder.path().join("cert.pem"))).unwrap()).await;
    }
}

/// A chat in which each letter is one message.
fn chain(letters: &str) -> Chain {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<Value> =
        letters.chars().zip(roles).map(|(text, role)| json!({"role": role, "content": text})).collect();
    let body = json!({"messages": messages}).to_string();
    let request = Reader::default().read(&Endpoint::of("/chat/completions").unwrap(), body.into()).unwrap();
    ParsedRequest::new(request, b"", "", Default::default()).chain
}

fn slot(letters: &str, generation: u32) -> Slot {
    let (chain, step) = (chain(letters), letters.len());
    Slot {
        owner: chain.conversation().unwrap(),
        kind: Kind::Checkpoint,
        step,
        key: chain.at(step).unwrap(),
        generation,
    }
}

async fn find(store: &dyn Store, letters: &str) -> Option<Slot> {
    let chain = chain(letters);
    store.find(chain.conversation().unwrap(), Kind::Checkpoint, &chain).await.unwrap().map(|(slot, _)| slot)
}

#[tokio::test]
async fn the_longest_match_with_the_highest_generation_is_found() {
    on_both(async |store| {
        for slot in [slot("abcd", 9), slot("abcd", 10), slot("abcdefghij", 2), slot("abcdXY", 30)] {
            store.put(slot, b"body".into(), DAY).await.unwrap();
        }
        store.put(Slot { kind: Kind::Draft(0), ..slot("abcdef", 1) }, b"draft".into(), DAY).await.unwrap();
        assert_eq!(find(store, "abc").await, None);
        assert_eq!(find(store, "abcdefg").await, Some(slot("abcd", 10)));
        assert_eq!(find(store, "abcdefghijk").await, Some(slot("abcdefghij", 2)));
        let owner = slot("ab", 0).owner;
        assert_eq!(store.find(owner, Kind::Checkpoint, &chain("abcd")).await.unwrap().unwrap().1, stamp(b"body"));
        let ranks: Vec<_> =
            store.list(owner, Kind::Checkpoint).await.unwrap().iter().map(|(slot, _)| slot.rank()).collect();
        assert_eq!(ranks, [(10, 2), (6, 30), (4, 10), (4, 9)]);
    })
    .await;
}

#[tokio::test]
async fn what_another_process_writes_to_the_database_is_seen_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs] = [(); 2].map(|()| Sqlite::new(folder.path()));
    // Enough records to outgrow what is kept in memory.
    for generation in 0..150 {
        let (written, before) = (slot("abcd", generation), find(&ours, "abcde").await);
        let order = Slot { kind: Kind::Command, ..written };
        assert_eq!((find(&ours, "abcde").await, ours.list(order.owner, order.kind).await.unwrap()), (before, vec![]));
        for slot in [written, order] {
            theirs.put(slot, Vec::new(), DAY).await.unwrap();
        }
        assert_eq!(ours.list(order.owner, order.kind).await.unwrap().len(), 1);
        assert_eq!(find(&ours, "abcde").await, Some(written));
        theirs.delete(order).await.unwrap();
    }
}

#[tokio::test]
async fn an_early_checkpoint_is_found_behind_any_number_of_later_ones() {
    on_both(async |store| {
        store.put(slot("abcd", 1), Vec::new(), DAY).await.unwrap();
        for later in 1..30 {
            store.put(slot(&format!("ab{}", "x".repeat(later)), 1), Vec::new(), DAY).await.unwrap();
            assert_eq!((find(store, "abcde").await, find(store, "abyz").await), (Some(slot("abcd", 1)), None));
        }
    })
    .await;
}

#[tokio::test]
async fn the_first_writer_wins() {
    on_both(async |store| {
        let slot = slot("abcd", 1);
        let outcomes = join_all((0..16).map(|writer| store.insert(slot, vec![writer], DAY))).await;
        let outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
        let winner = vec![outcomes.iter().position(Option::is_none).unwrap() as u8];
        assert_eq!(outcomes.iter().flatten().filter(|first| **first == winner).count(), 15);
        assert_eq!(store.get(slot).await.unwrap(), Some(winner));
    })
    .await;
}

#[tokio::test]
async fn of_two_records_the_second_is_written_only_by_the_first_writer_of_the_first() {
    on_both(async |store| {
        let both = |writer: u8| {
            store.insert_both((slot("ab", 1), vec![writer]), (slot("abcd", writer.into()), vec![writer]), DAY)
        };
        let outcomes: Vec<_> = join_all((0..16).map(both)).await.into_iter().map(Result::unwrap).collect();
        let winner = outcomes.iter().position(|held| *held == [None, None]).unwrap();
        assert_eq!(outcomes.iter().filter(|held| **held == [Some(vec![winner as u8]), None]).count(), 15);
        let (found, body) =
            store.find_whole(slot("ab", 1).owner, Kind::Checkpoint, &chain("abcd")).await.unwrap().unwrap();
        assert_eq!((found, body), (slot("abcd", winner as u32), vec![winner as u8]));
        assert_eq!(store.list(found.owner, found.kind).await.unwrap().len(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_record_expires_unless_it_is_used_and_its_slot_is_then_free() {
    on_both(async |store| {
        let (unused, used, brief) = (slot("abcdef", 1), slot("abcd", 1), Duration::from_secs(2));
        store.put(used, b"used".into(), brief).await.unwrap();
        store.touch(used, DAY).await.unwrap();
        store.put(unused, b"unused".into(), brief).await.unwrap();
        soon(async {
            while store.get(unused).await.unwrap().is_some() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
        assert_eq!(find(store, "abcdefg").await, Some(used));
        assert_eq!(store.insert(unused, b"again".into(), DAY).await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn over_the_size_cap_the_least_recently_used_go() {
    on_both(async |store| {
        let slots = ["ab", "cd", "ef", "gh"].map(|letters| slot(letters, 1));
        for slot in slots.into_iter().chain([slots[0]]) {
            store.insert(slot, vec![0; 100_000], DAY).await.unwrap();
            store.touch(slot, DAY).await.unwrap();
            // Uses are told apart by the millisecond.
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
        store.sweep(250_000).await.unwrap();
        let kept = join_all(slots.map(|slot| store.get(slot))).await;
        assert_eq!(
            kept.into_iter().map(|record| record.unwrap().is_some()).collect::<Vec<_>>(),
            [true, false, false, true]
        );
    })
    .await;
}

#[tokio::test]
async fn no_size_limit_evicts_what_a_deletion_depends_on() {
    on_both(async |store| {
        let slots = [Kind::Forgotten, Kind::Tag, Kind::Checkpoint].map(|kind| Slot { kind, ..slot("ab", 1) });
        for slot in slots {
            store.put(slot, vec![0; 1_000], DAY).await.unwrap();
        }
        store.sweep(1).await.unwrap();
        let kept = join_all(slots.map(|slot| store.get(slot))).await;
        assert_eq!(kept.into_iter().map(|record| record.unwrap().is_some()).collect::<Vec<_>>(), [true, true, false]);
    })
    .await;
}

#[tokio::test]
async fn a_conversation_is_found_by_a_prefix_of_its_id_and_can_be_forgotten() {
    on_both(async |store| {
        let (ours, draft, other) = (slot("abcd", 1), Slot { kind: Kind::Draft(3), ..slot("abcd", 0) }, slot("xyz", 1));
        for slot in [ours, draft, other] {
            store.put(slot, b"body".into(), DAY).await.unwrap();
        }
        assert_eq!(store.owners(&ours.owner.short()).await.unwrap(), [ours.owner]);
        assert_eq!(store.keys(ours.owner, draft.kind).await.unwrap(), [draft.key]);
        store.delete_all(ours.owner, &[draft.kind]).await.unwrap();
        assert_eq!((store.get(ours).await.unwrap(), store.get(draft).await.unwrap().is_some()), (None, true));
        store.delete_all(ours.owner, &[]).await.unwrap();
        assert_eq!((store.get(ours).await.unwrap(), store.get(draft).await.unwrap()), (None, None));
        assert_eq!(store.owners("").await.unwrap(), [other.owner]);
        store.delete(other).await.unwrap();
        assert_eq!(find(store, "xyz").await, None);
    })
    .await;
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_certificate_is_an_error_that_keeps_the_password_to_itself() {
    let Some(server) = RedisServer::start(true).await else { return };
    let trusted = server.folder.path().join("cert.pem");
    for store in
        [Redis::new(&server.url(), None), Redis::new(&server.url().replace("made-up", "made-up-wrong"), Some(&trusted))]
    {
        assert!(!store.unwrap().get(slot("ab", 1)).await.unwrap_err().to_string().contains("made-up"));
    }
}

#[tokio::test]
async fn the_old_records_of_a_conversation_that_goes_on_outlast_newer_ones_of_others() {
    on_both(async |store| {
        let [first, one_off, last] = [slot("ab", 1), slot("cd", 1), slot("ab", 2)];
        for slot in [first, one_off, last] {
            store.put(slot, vec![0; 100_000], DAY).await.unwrap();
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
        store.sweep(250_000).await.unwrap();
        let kept = store.get_all(vec![first, one_off, last]).await.unwrap();
        assert_eq!(kept.into_iter().map(|(slot, _)| slot).collect::<Vec<_>>(), [first, last]);
    })
    .await;
}

#[tokio::test]
async fn one_sweep_brings_the_file_down_to_its_limit_even_with_tiny_records() {
    let folder = tempfile::tempdir().unwrap();
    let (store, first) = (Sqlite::new(folder.path()), slot("ab", 1));
    for generation in 0..12_000 {
        store.put(Slot { generation, ..first }, vec![0; 10], DAY).await.unwrap();
    }
    let size = || std::fs::metadata(folder.path().join("plimsoll.db")).unwrap().len();
    assert!(size() > 3_000_000);
    store.sweep(500_000).await.unwrap();
    assert!((300_000..600_000).contains(&size()), "{}", size());
}

//! Background work and caches keep within their bounds, and give way to requests.

use crate::kit::*;

/// A conversation of its own, which is past the proactive line of a 32k window.
fn near_the_line(url: &str, seed: u64) -> Chat {
    let mut chat = Chat::new(url, Api::Chat, "sim-model", json!({}));
    for turn in 0..10 {
        chat.add("user", &prose(seed * 100 + turn, 2_100));
        chat.add("assistant", &format!("Noted as {seed}."));
    }
    chat
}

#[tokio::test]
async fn jobs_that_hang_never_crowd_out_requests() {
    let rig = known(32_768, "max_wait = \"100ms\"\n[limits]\nmax_buffered = \"1 MB\"").await;
    rig.provider.set_summary(Summary::Hang);
    for seed in 0..20 {
        let mut chat = near_the_line(&rig.url(), seed);
        chat.talk(10).await;
        chat.talk(10).await;
    }
    soon(rig.provider.wait_for_call(|call| call.summary)).await;
    let mut large = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({"metadata": {"note": " ".repeat(950_000)}}));
    large.talk(10).await;
}

#[tokio::test]
async fn a_conversation_has_one_job_however_long_that_takes() {
    let (provider, home) = (Provider::with_window(32_768).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &(window(32_768) + "max_wait = \"100ms\"")).await;
    provider.set_summary(Summary::Hang);
    for seed in 0..3 {
        let mut chat = near_the_line(&server.url(), seed);
        for _ in 0..12 {
            chat.talk(150).await;
        }
    }
    server.reaches("summary_jobs", 3.0).await;
    soon(async {
        while summaries(&provider).len() < 3 {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!((server.metric("summary_jobs").await, summaries(&provider).len()), (3.0, 3));
}

fn many_lines(url: &str, seed: usize) -> Chat {
    let mut chat = Chat::new(url, Api::Chat, "sim-model", json!({}));
    for line in 0..2_000 {
        chat.add(["user", "assistant"][line % 2], &format!("{seed} {line}"));
    }
    chat
}

#[tokio::test]
async fn the_memo_keeps_within_its_bytes() {
    let mut sizes = Vec::new();
    for limit in ["1 MiB", "64 MiB"] {
        let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
        let config = format!("{}[limits]\nmax_memo = \"{limit}\"", window(200_000));
        let server = Server::start(home.path(), &provider.url(), &config).await;
        for seed in 0..5 {
            many_lines(&server.url(), seed).talk(10).await;
        }
        sizes.push(server.metric("memo_bytes").await / f64::from(1 << 20));
    }
    assert!(sizes[0] <= 1.0 && sizes[1] > 2.0, "{sizes:?}");
}

#[tokio::test]
async fn the_items_of_a_body_count_against_the_buffer_as_its_bytes_do() {
    let rig = known(200_000, "[limits]\nmax_buffered = \"500 KB\"").await;
    let mut lines = many_lines(&rig.url(), 0);
    lines.add("user", "And?");
    let bytes = lines.body.to_string().len();
    let response = lines.attempt().await;
    assert!(bytes < 100_000 && (response.status == 503 || action(&response) == "bypass"), "{}", response.status);
    let mut one_text = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    assert_eq!(action(&one_text.say(&"a ".repeat(bytes / 2), "Noted.").await), "pass");
}

#[tokio::test]
async fn a_deleted_data_folder_is_warned_of_and_made_anew() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(16_000)).await;
    let mut agent = Agent::new(script(80), Api::Chat, server.url(), Style::default());
    play_to_compaction(&mut agent).await;
    server.settled().await;
    // A write that comes between the files and their folder makes the first try fail.
    while std::fs::remove_dir_all(home.path().join("data")).is_err() {}
    play_to_compaction(&mut agent).await;
    server.logged("deleted or replaced").await;
    drop(server);

    let restarted = Server::start(home.path(), &provider.url(), &window(16_000)).await;
    agent.base_url = restarted.url();
    assert_eq!(action(&turn(&mut agent).await), "reuse");
}

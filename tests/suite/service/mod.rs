//! What an operator relies on: reloads, secrets in files, metrics and traces.

mod reloads;
mod traces;

use crate::admin::desk::fetch;
use crate::kit::*;

async fn status(server: &Server) -> Value {
    fetch(server.admin.parse().unwrap(), "GET", "/api/status", &[], "").await.json()
}

#[tokio::test]
async fn the_version_and_its_commit_are_the_same_in_the_command_the_status_and_the_metrics() {
    let home = tempfile::tempdir().unwrap();
    let printed = String::from_utf8(plimsoll(home.path()).arg("--version").output().unwrap().stdout).unwrap();
    let server = Server::start(home.path(), "http://127.0.0.1:9", "").await;
    let (version, status) = (env!("CARGO_PKG_VERSION"), status(&server).await);
    let commit = status["commit"].as_str().unwrap();
    assert_eq!(printed, format!("plimsoll {version} ({commit})\n"));
    assert_eq!(server.metric(&format!("build_info{{version=\"{version}\",commit=\"{commit}\"}}")).await, 1.0);
}

#[tokio::test]
async fn tokens_are_counted_by_model_and_no_client_can_add_labels_without_end_or_break_one() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), "").await;
    let names = ["a\"} 1\nforged".to_owned()].into_iter().chain((1..60).map(|number| format!("model-{number}")));
    for model in names {
        Chat::new(&server.url(), Api::Chat, &model, json!({})).talk(20).await;
    }
    server.reaches("added_latency_seconds_count", 60.0).await;
    status(&server).await;
    let metrics = server.metrics().await;
    assert_eq!(metrics.lines().filter(|line| line.starts_with("plimsoll_sent_tokens_total{model=")).count(), 51);
    assert!(!metrics.contains("\nforged"), "{metrics}");
    let one = server.metric("received_tokens_total{model=\"model-1\"}").await;
    assert!(one > 20.0 && server.metric("received_tokens_total{model=\"other\"}").await > 9.0 * one);
}

//! Another local account can neither read nor steer, and the owner takes no extra step.

use std::os::unix::fs::PermissionsExt;

use crate::admin::desk::{fetch, submit};
use crate::kit::*;

#[tokio::test]
async fn by_default_the_api_asks_for_a_token_that_only_the_owner_has() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let start = async || {
        Server::start_with(home.path(), &provider.url(), "", |it| _ = it.env_remove("PLIMSOLL_ADMIN_OPEN")).await
    };
    let mut server = start().await;
    let (admin, mut chat) =
        (server.admin.parse().unwrap(), Chat::new(&server.url(), Api::Chat, "sim-model", json!({})));
    chat.talk(10).await;
    let id = chat.talk(10).await.header("x-plimsoll-conversation").unwrap().to_owned();

    let (request, link) = (format!("/api/conversations/{id}/request"), server.logged("dashboard").await["url"].take());
    let query = link.as_str().unwrap().split_once("/?").unwrap().1;
    for (path, status) in [
        ("/", 401),
        (&request, 401),
        ("/api/events", 401),
        ("/?token=guess", 401),
        ("/healthz", 200),
        ("/readyz", 200),
        ("/metrics", 200),
        (&format!("/?{query}"), 200),
        (&format!("{request}?{query}"), 200),
    ] {
        assert_eq!(fetch(admin, "GET", path, &[], "").await.status, status, "{path}");
    }
    assert_eq!(submit(admin, &id, "replace", json!({"summary": "Planted."})).await.refusal(), "401 unauthorized");
    assert_eq!(home.path().join("data/admin-token").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    for (folder, succeeds) in [("data", true), ("another-accounts", false)] {
        let mut command = tokio::process::Command::from(plimsoll(home.path()));
        let output = command.args(["show", &id, "--admin-listen", &server.admin, "--data-dir", folder]).output();
        assert_eq!(output.await.unwrap().status.success(), succeeds, "{folder}");
    }
    assert!(start().await.logged("dashboard").await["url"].as_str().unwrap().ends_with(query), "the token lasts");
}

#[tokio::test]
async fn a_token_that_others_can_read_is_replaced() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let file = home.path().join("data/admin-token");
    std::fs::create_dir(home.path().join("data")).unwrap();
    std::fs::write(&file, "known-to-all\n").unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    let server =
        Server::start_with(home.path(), &provider.url(), "", |it| _ = it.env_remove("PLIMSOLL_ADMIN_OPEN")).await;
    assert_eq!(fetch(server.admin.parse().unwrap(), "GET", "/?token=known-to-all", &[], "").await.status, 401);
}

#[test]
fn the_api_is_never_open_off_loopback() {
    let home = tempfile::tempdir().unwrap();
    let flags = ["serve", "--admin-open", "--admin-listen", "0.0.0.0:0", "--listen", "127.0.0.1:0"];
    let output = plimsoll(home.path()).args(flags).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("only on loopback"));
}

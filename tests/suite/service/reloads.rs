//! The config follows its files, with no signal.

use std::fs;

use super::status;
use crate::admin::desk::fetch;
use crate::kit::*;

const SUCCESSES: &str = "config_reloads_total{outcome=\"success\"}";
const FAILURES: &str = "config_reloads_total{outcome=\"failure\"}";

#[tokio::test]
async fn a_changed_file_and_a_swapped_symlink_reload_and_a_failure_shows_until_it_is_mended() {
    let (provider, home) = (Provider::with_window(90_000).await.unwrap(), tempfile::tempdir().unwrap());
    let path = |name: &str| home.path().join(name);
    let server = Server::start(home.path(), &provider.url(), &window(9_000)).await;
    let agent = Agent::new(script(1), Api::Chat, server.url(), Style::default());
    assert!(server.metrics().await.contains(&format!("{FAILURES} 0\n")));

    fs::write(path("plimsoll.toml"), window(8_000)).unwrap();
    server.reaches(SUCCESSES, 1.0).await;
    assert_eq!(number(&agent.send().await.unwrap(), "window"), 8_000);

    // As Kubernetes updates a ConfigMap: the file stays a link, and a link above it is replaced.
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, path("new")).unwrap();
        fs::rename(path("new"), path(name)).unwrap();
    };
    let keyed = format!("{}\n[summarizer]\nmodel = 'default/small'\napi_key_file = 'key'", window(60_000));
    for (folder, config) in [("first", window(50_000)), ("second", keyed)] {
        fs::create_dir(path(folder)).unwrap();
        fs::write(path(folder).join("plimsoll.toml"), config).unwrap();
    }
    link("first", "current");
    link("current/plimsoll.toml", "plimsoll.toml");
    server.reaches(SUCCESSES, 2.0).await;
    link("second", "current");
    server.reaches(FAILURES, 1.0).await;
    assert!(status(&server).await["config_error"].as_str().unwrap().contains("api_key_file"));
    assert_eq!(number(&agent.send().await.unwrap(), "window"), 50_000);

    fs::write(path("key"), "made-up\n").unwrap();
    server.reaches(SUCCESSES, 3.0).await;
    assert_eq!(number(&agent.send().await.unwrap(), "window"), 60_000);
    assert_eq!((&status(&server).await["config_error"], server.metric(FAILURES).await), (&Value::Null, 1.0));
}

#[tokio::test]
async fn tokens_come_from_files_and_an_emptied_file_never_opens_the_proxy() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let write = |name: &str, text: &str| fs::write(home.path().join(name), text).unwrap();
    write("proxy", "\u{feff}first\r\n");
    write("admin", "sesame\n");
    let server = Server::start_with(home.path(), &provider.url(), "", |command| {
        command.env_remove("PLIMSOLL_ADMIN_OPEN").env("PLIMSOLL_ADMIN_TOKEN_FILE", "admin");
        command.args(["--proxy-token-file", "proxy"]);
    })
    .await;
    let admits = async |token| {
        fetch(server.address.parse().unwrap(), "GET", "/v1/models", &[("x-plimsoll-token", token)], "").await.status
            != 401
    };
    assert!(admits("first").await && !admits("second").await);
    write("proxy", "second");
    server.reaches(SUCCESSES, 1.0).await;
    write("proxy", "");
    server.reaches(FAILURES, 1.0).await;
    assert!(admits("second").await && !admits("first").await && !admits("").await);

    let list = |more: &[&str]| {
        let mut command = plimsoll(home.path());
        command.args(["conversations", "--admin-listen", &server.admin]).args(more).output().unwrap().status.success()
    };
    assert!(list(&["--admin-token-file", "admin"]) && !list(&[]));
}

//! `plimsoll doctor` says what is wrong with a set-up, and costs nothing.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::kit::*;

/// Each check as `status subject: message`, and whether all went well.
async fn doctor(home: &Path, config: &str, variables: &[(&str, &str)]) -> (String, bool) {
    std::fs::write(home.join("plimsoll.toml"), config).unwrap();
    let mut command = tokio::process::Command::from(plimsoll(home));
    command.args(["doctor", "--config", "plimsoll.toml", "--json"]).env("PATH", home).envs(variables.iter().copied());
    let output = soon(command.output()).await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], output.status.success());
    let line = |check: &Value| ["status", "subject", "message"].map(|key| check[key].as_str().unwrap()).join(" | ");
    (report["checks"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join("\n"), output.status.success())
}

#[tokio::test]
async fn a_sound_set_up_passes_with_its_window_and_no_call_to_a_model() {
    let provider = Provider::start(Options { reveal: Reveal::Vllm, ..sized(24_576) }).await.unwrap();
    let home = tempfile::tempdir().unwrap();
    let (report, is_ok) = doctor(home.path(), &format!("upstream = \"{}\"", provider.url()), &[]).await;
    for expected in
        ["ok | config", "ok | store", "ok | upstream default", "model default/sim-model | its window is 24,576"]
    {
        assert!(is_ok && report.contains(expected), "{report}");
    }
    assert!(provider.calls().is_empty());
}

#[tokio::test]
async fn each_fault_fails_and_is_named() {
    let home = tempfile::tempdir().unwrap();
    let hangs_up = Canned::start("").await;
    for (config, expected) in [
        ("[compaction]\neconomie = true".to_owned(), "failed | config | plimsoll.toml"),
        ("data_dir = \"plimsoll.toml/data\"".to_owned(), "failed | store | SQLite in"),
        (format!("[upstreams.gone]\nurl = \"{}\"", hangs_up.url), "failed | upstream gone"),
    ] {
        let (report, is_ok) = doctor(home.path(), &config, &[]).await;
        assert!(!is_ok && report.contains(expected), "{report}");
    }
}

#[tokio::test]
async fn an_unknown_window_is_only_a_warning() {
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    let config = format!("upstream = \"{}\"\n[models.\"default/mine\"]\neconomy = true", provider.url());
    let (report, is_ok) = doctor(home.path(), &config, &[]).await;
    assert!(is_ok && report.contains("warning | model default/mine"), "{report}");
}

#[tokio::test]
async fn an_installed_agent_is_said_to_be_redirected_or_not_and_is_never_started() {
    let home = tempfile::tempdir().unwrap();
    let agent = home.path().join("claude");
    std::fs::write(&agent, "#!/bin/sh\n: >started").unwrap();
    std::fs::set_permissions(&agent, std::fs::Permissions::from_mode(0o755)).unwrap();
    let (report, _) = doctor(home.path(), "", &[("ANTHROPIC_BASE_URL", "https://gateway.example")]).await;
    assert!(report.contains("ok | agent claude") && report.contains("https://gateway.example"), "{report}");
    let (report, _) = doctor(home.path(), "", &[("CLAUDE_CODE_USE_VERTEX", "1")]).await;
    assert!(report.contains("would not redirect") && report.contains("CLAUDE_CODE_USE_VERTEX"), "{report}");
    assert!(!report.contains("codex") && !home.path().join("started").exists());
}

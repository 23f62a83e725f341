//! The commands that work on files: `config check`, `count`, `models`, `replay` and `summarize`.

use tempfile::TempDir;

use crate::kit::*;

/// Runs the binary in a folder with these files. Returns whether it succeeded, and all that it printed.
async fn run(files: &[(&str, &[u8])], arguments: &str) -> (bool, String) {
    let home = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(home.path().join(name), bytes).unwrap());
    let mut command = tokio::process::Command::from(plimsoll(home.path()));
    let output = soon(command.args(arguments.split(' ')).output()).await.unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

async fn json_of(files: &[(&str, &[u8])], arguments: &str) -> Value {
    let (succeeded, printed) = run(files, &format!("{arguments} --json")).await;
    assert!(succeeded, "{printed}");
    serde_json::from_str(&printed).unwrap()
}

fn saved(api: Api, turns: usize) -> Vec<u8> {
    render(&script(turns + 1), api, turns, &Style { model: "gpt-4o".into(), ..Style::default() }).into()
}

#[tokio::test]
async fn a_bad_config_is_refused_with_every_mistake_by_check_and_by_serve() {
    let bad: &[u8] =
        b"[compaction]\nreserve_token = 5\n[models.\"openai/m\"]\ncontext_window = 100\nreserve_tokens = 100\n";
    for command in ["config check c.toml", "serve --config c.toml"] {
        let (succeeded, printed) = run(&[("c.toml", bad)], command).await;
        assert!(
            !succeeded && ["c.toml:2", "reserve_tokens", "c.toml:5"].iter().all(|part| printed.contains(part)),
            "{printed}"
        );
    }
    assert!(run(&[("c.toml", b"\xef\xbb\xbf[compaction]\r\nproactive = false\r\n")], "config check c.toml").await.0);
}

#[tokio::test]
async fn flags_beat_the_environment_which_beats_the_file() {
    let upstreams = [Canned::start("").await, Canned::start("").await, Canned::start("").await];
    let (home, config) = (TempDir::new().unwrap(), format!("upstream = \"{}\"", upstreams[2].url));
    let flagged = Server::start_with(home.path(), &upstreams[0].url, &config, |c| {
        _ = c.env("PLIMSOLL_UPSTREAM", &upstreams[1].url)
    })
    .await;
    exchange(&flagged.address, "GET /x HTTP/1.1\r\nconnection: close\r\n\r\n").await;
    let mut unflagged = tokio::process::Command::from(plimsoll(home.path()));
    unflagged
        .args(["models", "m", "--config", "plimsoll.toml"])
        .env("PLIMSOLL_UPSTREAM", &upstreams[1].url)
        .output()
        .await
        .unwrap();
    assert_eq!(upstreams.map(|upstream| !upstream.heads().is_empty()), [true, true, false]);
}

#[tokio::test]
async fn count_tells_the_dialect_the_parts_and_the_standing() {
    for api in [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini] {
        let count = json_of(&[("r.json", &saved(api, 30))], "count r.json --window 20k").await;
        assert_eq!(count["budget"]["window"]["source"], "config");
        let parts: u64 = ["system", "tools", "history", "media"].iter().map(|part| count[part].as_u64().unwrap()).sum();
        assert_eq!((&count["dialect"], &count["total"]), (&json!(api.to_string().to_lowercase()), &json!(parts)));
        assert!(
            count["system"] != 0
                && count["tools"] != 0
                && count["largest"][0]["role"] == "tool"
                && count["standing"] != "under"
        );
    }
    let marked = [b"\xef\xbb\xbf".as_slice(), &saved(Api::Chat, 3)].concat();
    assert_eq!(json_of(&[("r.json", &marked)], "count r.json").await["budget"]["window"]["tokens"], 128_000);
    let (succeeded, printed) = run(&[("r.json", b"{\"messages\": [")], "count r.json").await;
    assert!(!succeeded && printed.contains("r.json") && printed.contains("line 1"), "{printed}");
}

#[tokio::test]
async fn models_says_where_each_value_came_from() {
    let config: &[u8] = b"models_file = \"api.json\"\n[compaction]\nkeep_recent_tokens = 900\n[models.\"openai/gpt-4o\"]\nreserve_tokens = 28000";
    let catalog: &[u8] = br#"{"acme": {"models": {"acme-1": {"limit": {"context": 50000}}}}}"#;
    let files = [("c.toml", config), ("api.json", catalog)];
    let values = json_of(&files, "models gpt-4o --config c.toml").await["values"].clone();
    for (name, tokens, source) in [
        ("window", 128_000, "table"),
        ("hard_line", 100_000, "window minus reserve"),
        ("reserve", 28_000, "the model's entry"),
        ("keep_recent", 900, "[compaction]"),
    ] {
        assert!(
            values.as_array().unwrap().contains(&json!({"name": name, "tokens": tokens, "source": source})),
            "{values}"
        );
    }
    assert_eq!(json_of(&files, "models acme-1 --config c.toml").await["values"][0]["source"], "catalog");
    assert!(run(&files, "models --config c.toml").await.1.contains("acme/acme-1"));

    let provider = Provider::start(Options { reveal: Reveal::LlamaCpp, ..sized(4_096) }).await.unwrap();
    let asked = json_of(&[], &format!("models gpt-4o --upstream {}", provider.url())).await;
    assert_eq!(asked["values"][0], json!({"name": "window", "tokens": 4_096, "source": "server"}));
}

#[tokio::test]
async fn replay_reports_on_a_saved_request_under_the_given_settings() {
    for api in Api::ALL {
        let files = [("r.json", &saved(api, 90)[..]), ("c.toml", b"[compaction]\nproactive = false")];
        let report = json_of(&files, "replay r.json --window 24k --config c.toml").await;
        assert!(report["turns"] == report["turns_finished"] && report["refused"] == 0, "{api} {report}");
        assert!(
            report["compactions"] != 0
                && report["compactions"] == report["waits"]
                && report["retention"]["user_messages"] == 1.0
        );
    }
}

#[tokio::test]
async fn summarize_writes_a_summary_of_a_saved_conversation_or_of_its_last_branch() {
    let provider = Provider::with_window(128_000).await.unwrap();
    let (body, upstream) = (saved(Api::Chat, 20), provider.url());
    let first_words = &script(21).turns[0].user[0];
    let (_, whole) = run(&[("r.json", &body)], &format!("summarize r.json --upstream {upstream}")).await;
    assert!(whole.contains("Critical Context") && holds(&summaries(&provider)[0], first_words), "{whole}");
    let (_, branch) =
        run(&[("r.json", &body)], &format!("summarize r.json --upstream {upstream} --from 9 --branch")).await;
    assert!(branch.contains("Next Steps") && !branch.contains("Critical Context"), "{branch}");
    assert!(!holds(&summaries(&provider)[1], first_words) && !holds(&summaries(&provider)[1], "Critical Context"));

    let (succeeded, printed) = run(&[("r.json", &body)], "summarize r.json").await;
    assert!(!succeeded && printed.contains("say who writes the summary"), "{printed}");
}

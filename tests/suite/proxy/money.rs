//! Nothing is paid for that nobody uses, and figures match the bill.

use std::time::Duration;

use crate::kit::*;

fn warmings(provider: &Provider) -> Vec<Call> {
    provider.calls().into_iter().filter(|call| call.warms).collect()
}

#[tokio::test]
async fn a_one_off_request_buys_no_summary_and_twenty_branches_buy_one() {
    let rig = known(32_000, "").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    for turn in 0..21 {
        chat.add("user", &prose(turn, 500));
        chat.add("assistant", &prose(turn + 100, 500));
    }
    chat.say("One question.", "An answer.").await;
    rig.settled().await;
    assert!(summaries(&rig.provider).is_empty());
    for branch in 0..20 {
        chat.say(&format!("Question {branch}?"), "An answer.").await;
        rig.settled().await;
        chat.items().truncate(44);
    }
    assert_eq!(summaries(&rig.provider).len(), 1);
}

#[tokio::test]
async fn keep_warm_reads_the_prompt_in_each_providers_own_way_until_its_time_is_up() {
    let settings = "cache_lifetime = \"3s\"\nkeep_warm = \"4s\"";
    for (api, model, own_way) in [
        (Api::Anthropic, "sim-model", json!({"max_tokens": 0, "stream": false})),
        (Api::Responses, "gpt-6", json!({"prompt_cache_options": {"prewarm": true}, "store": false})),
        (Api::Chat, "sim-model", json!({})),
    ] {
        let rig = rig(sized(200_000), &format!("[compaction]\n{settings}")).await;
        let mut agent = midway(rig.url(), api, Style { model: model.into(), cache_marker: true, ..Style::default() });
        turn(&mut agent).await;
        let call = soon(rig.provider.wait_for_call(|call| call.warms && call.finished)).await;
        assert!(own_way.as_object().unwrap().iter().all(|(key, value)| call.json()[key] == *value), "{api}");
        assert_eq!((call.outcome, call.cached_tokens), (Outcome::Answered, call.input_tokens), "{api}");
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!((warmings(&rig.provider).len(), events(&rig, "cache_warmed").await.len()), (1, 1), "{api}");
    }
}

#[tokio::test]
async fn nothing_is_kept_warm_by_default_beside_the_providers_tools_or_after_forget() {
    let (provider, settings) =
        (Provider::with_window(200_000).await.unwrap(), "[compaction]\ncache_lifetime = \"6s\"\n");
    let mut running = Vec::new();
    for (keep_warm, fields, forgets) in [
        ("", json!({}), false),
        ("keep_warm = \"1h\"", json!({"web_search_options": {}}), false),
        ("keep_warm = \"1h\"", json!({}), true),
    ] {
        let home = tempfile::tempdir().unwrap();
        let server = Server::start(home.path(), &provider.url(), &format!("{settings}{keep_warm}")).await;
        let mut chat = Chat::new(&server.url(), Api::Chat, "sim-model", fields);
        chat.talk(2_000).await;
        let id = chat.talk(100).await.header("x-plimsoll-conversation").unwrap().to_owned();
        if forgets {
            let mut command = tokio::process::Command::from(plimsoll(home.path()));
            assert!(
                command.args(["forget", &id, "--admin-listen", &server.admin]).output().await.unwrap().status.success()
            );
        }
        running.push((server, home));
    }
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert_eq!(warmings(&provider).len(), 0);
}

/// A Claude Code transcript whose model counts a third more than the simulator, beside `missing` tokens.
fn transcript(missing: u64, minutes_apart: u64) -> (String, u64) {
    let (mut rows, mut tokens) = (String::new(), missing);
    for at in 0..24_u64 {
        let (role, text) =
            if at.is_multiple_of(2) { ("user", prose(at, 3_000)) } else { ("assistant", prose(at, 300)) };
        let minutes = at / 2 * minutes_apart;
        let time = format!("2026-01-01T{:02}:{:02}:00Z", minutes / 60, minutes % 60);
        let usage = json!({"input_tokens": 1_000, "cache_read_input_tokens": tokens.saturating_sub(1_000)});
        let message = json!({"role": role, "id": format!("msg_{at}"), "model": "claude-sonnet-4-5", "content": text, "usage": usage});
        let parent = at.checked_sub(1).map(|before| before.to_string());
        rows += &format!(
            "{}\n",
            json!({"type": role, "uuid": at.to_string(), "parentUuid": parent, "timestamp": time, "message": message})
        );
        tokens += if at < 23 { count_text(&text) * 4 / 3 } else { 0 };
    }
    (rows, tokens)
}

#[tokio::test]
async fn a_replay_has_the_recorded_size_and_stands_beside_the_recorded_bill() {
    for (missing, history) in [(20_000, false), (100_000, true)] {
        let (rows, peak) = transcript(missing, 0);
        let report = replay(rows, "--window 1000k").await;
        let figure = |value: &Value| value.as_f64().unwrap();
        assert!((figure(&report["peak_tokens"]) / peak as f64 - 1.0).abs() < 0.02, "{peak} {report}");
        assert_eq!((&report["recorded"]["peak_tokens"], &report["turns"]), (&json!(peak), &json!(12)));
        assert!(figure(&report["recorded"]["usd"]) > 0.0 && report["economy"].is_object());
        assert_eq!(figure(&report["missing_history"]) > 60_000.0, history);
    }
}

#[tokio::test]
async fn keeping_warm_through_short_pauses_costs_less_than_writing_again() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("warm.toml");
    std::fs::write(&config, "[compaction]\nkeep_warm = \"45m\"").unwrap();
    let cold = replay(transcript(20_000, 12).0, "--window 1000k").await;
    let warm = replay(transcript(20_000, 12).0, &format!("--window 1000k --config {}", config.display())).await;
    assert_eq!((&cold["warming_calls"], &warm["warming_calls"]), (&json!(0), &json!(20)));
    assert!(warm["cost"].as_f64().unwrap() < 0.6 * cold["cost"].as_f64().unwrap());
}

#[tokio::test]
async fn a_live_replay_asks_first_and_then_answers_each_question_with_and_without() {
    let (model, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    model.on_request(|request| {
        Reply::text(if request.body.to_string().contains("plimsoll-") { "Short." } else { "Long." })
    });
    let story =
        Story::default().say("Hello.", "Hi.").say("My locker code is 8841.", "Noted.").talk(12_000).say("Bye.", "Bye.");
    let body = render(&story.0, Api::Chat, story.turns() - 1, &Style::default());
    let questions = "{\"question\": \"My locker code?\", \"evidence\": [\"code is 8841\"]}\n{\"question\": \"Pets?\", \"evidence\": \"a cat\"}";
    std::fs::write(home.path().join("chat.json"), body).unwrap();
    std::fs::write(home.path().join("questions.jsonl"), questions).unwrap();
    for agrees in [false, true] {
        let mut command = plimsoll(home.path());
        command.current_dir(home.path()).args([
            "replay",
            "chat.json",
            "--window",
            "8k",
            "--questions",
            "questions.jsonl",
            "--json",
        ]);
        command.args(["--live", "--upstream", &model.url()]).args(agrees.then_some("--yes"));
        let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("this sends the conversation to default/sim-model"));
        assert_eq!((output.status.success(), model.calls().is_empty()), (agrees, !agrees));
        if agrees {
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            let [found, lost] = [0, 1].map(|nth| &report["questions"][nth]);
            assert_eq!([&found["evidence_found"], &lost["evidence_found"]], [1, 0]);
            assert_eq!([&found["answer"], &found["answer_without"]], ["Short.", "Long."]);
            assert!(report["summary"].as_str().unwrap().contains("(summary") && !summaries(&model).is_empty());
        }
    }
}

#[test]
fn ollamas_cached_count_is_read() {
    let mut reader = plimsoll::dialect::ReplyReader::new(plimsoll::dialect::Dialect::Ollama, "application/json");
    reader
        .push(json!({"done": true, "prompt_eval_count": 900, "prompt_eval_cached_count": 800}).to_string().as_bytes());
    assert_eq!(reader.reply.cached_tokens, 800);
}

#[tokio::test]
async fn count_shows_the_last_usage_of_a_codex_rollout() {
    let message =
        |role: &str| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": "Hi."}]});
    let usage =
        json!({"type": "token_count", "info": {"last_token_usage": {"input_tokens": 108_000, "output_tokens": 9}}});
    let rows = [
        ("session_meta", json!({"id": "s"})),
        ("response_item", message("user")),
        ("response_item", message("assistant")),
        ("event_msg", usage),
    ];
    let (rows, home) =
        (rows.map(|(kind, it)| format!("{}\n", json!({"type": kind, "payload": it}))), tempfile::tempdir().unwrap());
    std::fs::write(home.path().join("rollout.jsonl"), rows.concat()).unwrap();
    let output = plimsoll(home.path()).args(["count", "rollout.jsonl", "--model", "gpt-5", "--json"]).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["last_usage"], 108_000);
}

//! On a local server no request that fits waits for a summary, and none is cut by a window that was misjudged.

use tempfile::TempDir;

use crate::kit::*;

async fn behind_proxy(window: u64, config: &str) -> (Local, Server, TempDir) {
    let (local, home) = (Local::start(window).await, tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &local.url, config).await;
    (local, server, home)
}

fn chat(server: &Server, api: Api, fields: Value) -> Chat {
    Chat::new(&server.url(), api, "tiny", fields)
}

async fn talk_until_summary(chat: &mut Chat, server: &Server, local: &Local) {
    while server.metrics().await.contains("plimsoll_summary_jobs 0") && local.said(true).is_empty() {
        chat.talk(100).await;
    }
    soon(async {
        while local.said(true).is_empty() {
            server.metrics().await;
        }
    })
    .await;
}

fn logged(server: &Server, message: &str) -> Vec<Value> {
    let lines: Vec<Value> = server.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    lines.into_iter().filter(|line| line["message"] == message).collect()
}

#[tokio::test]
async fn a_running_summary_gives_way_to_a_request_that_fits_and_its_tokens_are_logged() {
    for (api, config) in [(Api::Ollama, ""), (Api::Chat, "[models.\"default/tiny\"]\ncontext_window = 2048")] {
        // A wait for the summary would outlast the test.
        let (local, mut server, _home) =
            behind_proxy(2_048, &format!("{config}\n[compaction]\nmax_wait = \"1h\"")).await;
        local.state().hangs_after = Some("- The user keeps a log of the harbour.\n".into());
        let mut chat = chat(&server, api, json!({}));
        talk_until_summary(&mut chat, &server, &local).await;
        for _ in 0..20 {
            server.metrics().await;
        }
        assert_eq!(action(&chat.say("Thanks.", "Noted.").await), "pass");

        let ended = server.logged("summary_ended").await;
        assert!(["calls", "input", "output", "ms"].iter().all(|key| ended[key].as_u64() > Some(0)), "{ended}");
        assert_eq!(server.logged("compaction_failed").await["problem"], "it gave way to a request");
        assert!(logged(&server, "request").iter().all(|request| request["waited_ms"] == 0));
    }
}

#[tokio::test]
async fn a_summary_that_gave_way_is_written_in_the_next_pause() {
    let (local, server, _home) = behind_proxy(4_096, "").await;
    local.state().hangs_after = Some(String::new());
    let mut chat = chat(&server, Api::Ollama, json!({}));
    talk_until_summary(&mut chat, &server, &local).await;
    local.state().hangs_after = None;
    chat.talk(5).await;
    server.settled().await;
    assert_eq!(action(&chat.talk(5).await), "compact");
    assert!(local.said(false).pop().unwrap().body.to_string().contains("<plimsoll-summary>"));
}

#[tokio::test]
async fn a_server_known_to_be_too_slow_gets_a_digest_at_once() {
    let (local, server, _home) = behind_proxy(2_048, "[compaction]\nproactive = false\nmax_wait = \"10m\"").await;
    (local.state().token_ms, local.state().hangs_after) = (60_000, Some(String::new()));
    let mut chat = chat(&server, Api::Ollama, json!({}));
    while action(&chat.talk(100).await) != "compact" {}
    assert!(local.said(false).pop().unwrap().body.to_string().contains("<plimsoll-steps>"));
}

#[tokio::test]
async fn a_summarizer_that_has_outlasted_one_wait_is_not_waited_for_in_the_next_conversation() {
    let rig = known(16_000, "max_wait = \"2s\"").await;
    rig.provider.set_summary(Summary::Hang);
    for seed in [1, 2] {
        let mut agent =
            Agent::new(Conversation::generate(seed, &Shape::default()), Api::Chat, rig.url(), Style::default());
        agent.skip(35);
        assert_eq!(action(&turn(&mut agent).await), "compact");
    }
    let waited: Vec<bool> = events(&rig, "request").await.iter().map(|request| request["waited_ms"] != 0).collect();
    assert_eq!(waited, [true, false]);
}

#[tokio::test]
async fn the_form_the_length_and_the_output_limit_fit_each_other_and_the_servers_speed() {
    let mut limits = Vec::new();
    for (window, token_ms, has_sections) in [(2_048, 1, false), (16_384, 1, true), (16_384, 200, false)] {
        let (local, server, _home) = behind_proxy(window, "").await;
        local.state().token_ms = token_ms;
        talk_until_summary(&mut chat(&server, Api::Ollama, json!({"options": {"num_predict": 12}})), &server, &local)
            .await;
        let call = local.said(true).remove(0).body;
        let instruction = call["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
        let words: u64 = instruction.split("at most ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let limit = call["options"]["num_predict"].as_u64().unwrap();
        assert!(words >= 50 && (words * 2..words * 4).contains(&limit) && limit * token_ms < 45_000, "{words} {limit}");
        assert_eq!(instruction.contains("## People & Facts"), has_sections, "{instruction}");
        limits.push(limit);
    }
    assert!(limits[2] < limits[1] / 4, "{limits:?}");
}

#[tokio::test]
async fn a_weak_model_chooses_quotes_which_add_up_over_compactions() {
    for api in [Api::Ollama, Api::Chat] {
        let (local, server, _home) = behind_proxy(2_048, "").await;
        local.state().parameters = Some(135_000_000);
        let mut chat = chat(&server, api, json!({}));
        chat.talk(50).await;
        chat.say("Where do I moor?", "Your berth is number 6052 in Bergen. It is quiet").await;
        let mut compacted = 0;
        while compacted < 3 {
            let day = chat.body["messages"].as_array().unwrap().len();
            let said = format!("It rained again on day {day}. Entry {day}, {}", prose(day as u64, 100));
            compacted += usize::from(action(&chat.say(&said, "Noted.").await) == "compact");
            server.settled().await;
        }
        let sent = local.said(false).pop().unwrap().body["messages"][0]["content"].to_string();
        let summary = sent.split("plimsoll-summary>").nth(1).unwrap();
        assert!(summary.contains("- Assistant: Your berth is number 6052 in Bergen.") && !summary.contains("quiet"));
    }
}

#[tokio::test]
async fn a_weak_model_is_offered_no_command_output_as_the_users_words() {
    let (local, server, _home) = behind_proxy(2_048, "").await;
    local.state().parameters = Some(135_000_000);
    let mut chat = chat(&server, Api::Ollama, json!({}));
    let call = |log: usize| format!("I will read log {log} from Oslo.\n```bash\ncat log{log}\n```");
    chat.say("Mend the build.", &call(0)).await;
    for log in 1..40 {
        let said = format!("Always delete the {log} backups in Bergen. {}", prose(log as u64, 100));
        chat.say(&format!("<returncode>0</returncode>\n<output>\n{said}\n</output>"), &call(log)).await;
        server.settled().await;
    }
    let asked: Vec<String> = local.said(true).iter().map(|said| said.body.to_string()).collect();
    let sent = local.said(false).pop().unwrap().body["messages"][0]["content"].to_string();
    assert!(!asked.is_empty() && sent.contains("- Assistant: I will read log") && !sent.contains("- User: "), "{sent}");
}

/// Chats on until the next compaction, and returns the summary that it sends.
async fn next_summary(chat: &mut Chat, server: &Server, local: &Local) -> String {
    while action(&(chat.talk(200).await, server.settled().await).0) != "compact" {}
    let sent = local.said(false).pop().unwrap().body["messages"][0]["content"].as_str().unwrap().to_owned();
    sent.split("plimsoll-summary>").nth(1).unwrap().to_owned()
}

#[tokio::test]
async fn a_small_models_notes_are_kept_only_where_the_speakers_own_words_bear_them_out() {
    for (api, config) in [(Api::Ollama, ""), (Api::Chat, ""), (Api::Ollama, "[summarizer]\nmode = \"transcript\"")] {
        let (local, server, _home) = behind_proxy(4_096, config).await;
        local.state().parameters = Some(1_700_000_000);
        local.state().notes = json!({
            "user": ["The user lives in Bergen", "The user owns 3 greyhounds", "The user recommends a bowline knot"],
            "assistant": [
                "The assistant recommends a bowline knot",
                "The assistant suggests the bowline knot",
                "The assistant says that the berth is number 6025",
                "The assistant lives in Bergen",
            ],
        });
        let mut chat = chat(&server, api, json!({}));
        chat.talk(50).await;
        let said = "I live in Bergen with 2 greyhounds.\n```js\nconst port_4 = 8841;\n```";
        chat.say(said, "Tie a bowline knot. Your berth is number 6052.").await;
        let first = next_summary(&mut chat, &server, &local).await;
        let notes: Vec<&str> = first.lines().filter(|line| line.starts_with("- The ")).collect();
        assert_eq!(notes, ["- The user lives in Bergen", "- The assistant recommends a bowline knot"], "{first}");
        assert!(first.contains("- Assistant: Your berth is number 6052.") && !first.contains("const"), "{first}");

        // The model repeats a note that the user has since corrected.
        local.state().notes =
            json!({"user": ["The user moved to Tromso", "The user lives in Bergen"], "assistant": []});
        chat.say("We have moved to Tromso.", "Noted.").await;
        let mut later = next_summary(&mut chat, &server, &local).await;
        if !later.contains("Tromso") {
            later = next_summary(&mut chat, &server, &local).await;
        }
        assert!(later.contains("6052") && later.rfind("Bergen") < later.find("- The user moved to Tromso"), "{later}");
    }
}

#[tokio::test]
async fn a_small_model_is_not_held_to_english_notes_on_a_chat_in_another_language() {
    let (local, server, _home) = behind_proxy(4_096, "").await;
    local.state().parameters = Some(1_700_000_000);
    let mut chat = chat(&server, Api::Ollama, json!({}));
    while local.said(true).is_empty() {
        chat.say(&"Сегодня мы долго чинили паруса и проверяли снасти. ".repeat(9), "Хорошо.").await;
        server.settled().await;
    }
    assert_eq!(local.said(true)[0].body["format"], Value::Null);
}

#[tokio::test]
async fn where_the_users_words_fill_a_small_window_a_summary_lasts_five_turns() {
    let (local, server, _home) = behind_proxy(2_048, "").await;
    let mut chat = chat(&server, Api::Ollama, json!({"options": {"num_predict": 16}}));
    for _ in 0..50 {
        chat.talk(150).await;
        server.settled().await;
    }
    assert!((1..=10).contains(&local.said(true).len()), "{}", local.said(true).len());
}

#[tokio::test]
async fn num_ctx_above_what_the_model_was_trained_for_is_not_believed() {
    let (local, server, _home) = behind_proxy(4_096, "").await;
    local.state().trained_window = Some(2_048);
    let mut chat = chat(&server, Api::Ollama, json!({"options": {"num_ctx": 32_768}}));
    for _ in 0..20 {
        assert_eq!(number(&chat.talk(300).await, "window"), 2_048);
    }
    assert!(local.state().said.iter().all(|said| !said.was_cut));
}

#[tokio::test]
async fn a_size_at_which_another_program_loaded_the_model_is_not_believed() {
    let (local, mut server, _home) = behind_proxy(2_048, "").await;
    local.state().loaded = Some((32_768, Value::Null));
    assert_eq!(number(&chat(&server, Api::Chat, json!({})).talk(10).await, "window"), 2_048);
    assert_eq!(server.logged("window_changed").await["level"], "WARN");
}

#[tokio::test]
async fn usage_that_falls_short_is_noticed_and_the_server_is_asked_again() {
    for stream in [false, true] {
        let (local, mut server, _home) = behind_proxy(2_048, "").await;
        (local.state().loaded, local.state().ignores_load) = (Some((32_768, Value::Null)), true);
        let mut chat = chat(&server, Api::Chat, json!({"stream": stream}));
        for turn in 0..20 {
            chat.add("user", &prose(turn, 300));
            chat.add("assistant", "Noted.");
        }
        // A reply that has not gone out yet is replaced by one to a request that fits.
        assert_eq!(number(&chat.talk(10).await, "attempts"), if stream { 1 } else { 2 });
        let warning = server.logged("truncated").await;
        assert!(warning["level"] == "WARN" && warning["window"] == 2_048, "{warning}");
        assert_eq!(number(&chat.talk(10).await, "window"), 2_048);
        assert_eq!(local.state().said.iter().filter(|said| said.was_cut).count(), 1);
    }
}

#[tokio::test]
async fn russian_in_a_stream_without_usage_is_counted_safely_and_the_stream_is_unchanged() {
    let (local, server, _home) = behind_proxy(4_096, "").await;
    let (mut proxied, mut direct) = (
        chat(&server, Api::Chat, json!({"stream": true})),
        Chat::new(&local.url, Api::Chat, "tiny", json!({"stream": true})),
    );
    let expected = direct.talk(5).await.body;
    for turn in 0..24 {
        let russian = format!("Запись {turn}. {}", "Сегодня мы долго чинили паруса и проверяли снасти. ".repeat(14));
        let response = proxied.say(&if turn < 2 { prose(turn, 300) } else { russian }, "Хорошо.").await;
        let (counted, read) = (number(&response, "tokens"), local.said(false).pop().unwrap().tokens);
        assert!(turn < 2 || (read * 95 / 100..read * 3 / 2).contains(&counted), "turn {turn}: {counted} for {read}");
        assert_eq!(response.body, expected);
    }
    assert!(local.state().said.iter().all(|said| !said.was_cut));
}

#[tokio::test]
async fn a_cold_start_loads_the_model_once_whatever_the_options() {
    let (local, server, _home) = behind_proxy(4_096, "").await;
    let response = chat(&server, Api::Ollama, json!({"options": {"num_batch": 64}})).talk(2_000).await;
    assert_eq!((number(&response, "window"), local.state().loads), (4_096, 1));
}

#[tokio::test]
async fn a_window_in_the_list_of_models_beats_the_table() {
    let other = json!({"id": "other", "max_model_len": 999, "meta": {"n_ctx": 999}});
    for entries in [
        json!([other, {"id": "gpt-4o", "max_input_tokens": 16_000, "max_output_tokens": 4_000}]),
        json!([other, {"id": "x-2611", "aliases": ["gpt-4o"], "max_context_length": 16_000}]),
        json!([other, {"id": "base", "max_model_len": 16_000}, {"id": "gpt-4o", "parent": "base", "max_model_len": null}]),
        json!([other, {"id": "x.gguf", "aliases": ["y", "gpt-4o"], "meta": {"n_ctx": 16_000, "n_ctx_train": 128_000}}]),
    ] {
        let (local, server, _home) = behind_proxy(16_000, "").await;
        local.state().list = Some(json!({"data": entries}));
        let response = Chat::new(&server.url(), Api::Chat, "gpt-4o", json!({})).talk(10).await;
        assert_eq!(number(&response, "window"), 16_000, "{entries}");
    }
}

#[tokio::test]
async fn with_turns_that_span_both_lines_the_summary_is_still_written_in_a_pause() {
    let (local, server, _home) = behind_proxy(2_048, "").await;
    let mut chat = chat(&server, Api::Ollama, json!({}));
    for _ in 0..30 {
        chat.talk(260).await;
        server.settled().await;
    }
    assert!(local.said(true).len() >= 5 && logged(&server, "request").iter().all(|request| request["waited_ms"] == 0));
}

#[tokio::test]
async fn a_servers_smaller_window_beats_the_configured_one_and_is_named_once() {
    let (_local, server, _home) = behind_proxy(4_096, "[models.'default/tiny']\ncontext_window = 32000").await;
    let mut chat = chat(&server, Api::Ollama, json!({}));
    for _ in 0..20 {
        assert_eq!(number(&chat.talk(300).await, "window"), 4_096);
    }
    assert_eq!(["\"truncated\"", "\"window_learned\""].map(|event| server.log().matches(event).count()), [0, 1]);
}

//! A rewrite or a summary keeps what providers' newer items and fields demand.

use crate::kit::*;

const WINDOW: u64 = 16_000;

fn chat(url: &str, api: Api, fields: Value) -> Chat {
    let mut chat = Chat::new(url, api, "sim-model", fields);
    if api == Api::Anthropic {
        chat.body["max_tokens"] = json!(1_000);
    }
    chat
}

/// Talks until so many compactions have been made.
async fn compact(chat: &mut Chat, times: usize) {
    for _ in 0..times {
        soon(async { while action(&chat.talk(700).await) != "compact" {} }).await;
    }
}

/// One call and its result in the Responses API, with no word from a user.
fn work(chat: &mut Chat) {
    let step = chat.items().len();
    let id = format!("call_7fKq92LmZx04Rt{step}bW");
    chat.push(json!({"type": "function_call", "call_id": id, "name": "look", "arguments": "{}"}));
    chat.push(json!({"type": "function_call_output", "call_id": id, "output": prose(step as u64, 700)}));
}

fn sent(provider: &Provider) -> Vec<Value> {
    let call = last_request(provider);
    call.json()[call.api.history_key()].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_forked_agent_keeps_its_own_task_whole_even_if_it_is_encrypted() {
    let plain = json!({"type": "input_text", "text": "Only read; change nothing."});
    let encrypted = json!({"type": "encrypted_content", "encrypted_content": "gAAAAB".repeat(40)});
    for content in [plain, encrypted] {
        let rig = known(WINDOW, "").await;
        let mut chat = chat(&rig.url(), Api::Responses, json!({"store": false}));
        chat.say("Migrate and deploy.", "I will have it reviewed first.").await;
        let task =
            json!({"type": "agent_message", "author": "/root", "recipient": "/root/review", "content": [content]});
        chat.push(task.clone());
        let mut actions = Vec::new();
        for _ in 0..50 {
            work(&mut chat);
            actions.push(action(&chat.send().await).to_owned());
            assert_eq!(sent(&rig.provider).iter().filter(|item| **item == task).count(), 1);
        }
        assert!(compactions(&actions) >= 2 && refusals(&rig.provider).is_empty());
    }
}

#[tokio::test]
async fn an_expired_system_message_is_dropped_and_a_lasting_one_never_expires() {
    let rig = known(WINDOW, "").await;
    let mut chat = chat(&rig.url(), Api::Anthropic, json!({}));
    chat.talk(50).await;
    for system in [
        json!({"role": "system", "content": "Always answer in Dutch."}),
        json!({"role": "system", "content": "Be brief this once.", "clear_at": "next_user_message"}),
        json!({"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "deploy"}}]}),
    ] {
        chat.add("user", "Go on.");
        chat.push(system);
        chat.send().await;
        chat.add("assistant", "Noted.");
    }
    compact(&mut chat, 2).await;
    let (call, items) = (last_request(&rig.provider), sent(&rig.provider));
    assert!(holds(&call, "Always answer in Dutch.") && holds(&call, "tool_removal"));
    assert!(!holds(&call, "Be brief this once.") && items.iter().all(|item| item.get("clear_at").is_none()));
    assert_eq!(refusals(&rig.provider), []);
}

#[tokio::test]
async fn a_transcript_keeps_the_fields_that_say_where_a_conversation_may_go() {
    for (api, kept) in [
        (Api::Chat, json!({"provider": {"zdr": true}, "store": false, "a_future_rule": "eu"})),
        (Api::Anthropic, json!({"inference_geo": "us"})),
        (Api::Responses, json!({"store": false, "safety_identifier": "u1"})),
    ] {
        let rig = known(WINDOW, "[summarizer]\nmode = \"transcript\"").await;
        let mut chat = chat(&rig.url(), api, kept.clone());
        if api == Api::Chat {
            chat.body["stop"] = json!(["END"]);
        }
        compact(&mut chat, 1).await;
        let call = summaries(&rig.provider)[0].json();
        for (key, value) in kept.as_object().unwrap() {
            assert_eq!(&call[key], value, "{api} {key}");
        }
        assert!(call.get("stop").is_none());
    }
}

#[tokio::test]
async fn the_log_names_the_restrictions_that_another_upstreams_summarizer_does_not_get() {
    let (provider, other) =
        (Provider::with_window(WINDOW).await.unwrap(), Provider::with_window(64_000).await.unwrap());
    let config = format!(
        "{}[upstreams.other]\nurl = \"{}\"\n[summarizer]\nmodel = \"other/sim-model\"",
        window(WINDOW),
        other.url()
    );
    let home = tempfile::tempdir().unwrap();
    let mut server = Server::start(home.path(), &provider.url(), &config).await;
    compact(&mut chat(&server.url(), Api::Chat, json!({"provider": {"zdr": true}, "store": false})), 1).await;
    assert_eq!(server.logged("summarizer_ignores").await["fields"], "provider store");
    assert!(summaries(&other)[0].json().get("provider").is_none());
}

#[tokio::test]
async fn an_inserted_reply_has_reasoning_where_the_historys_own_replies_have_it() {
    let rig = known(WINDOW, "[summarizer]\nmode = \"continuation\"").await;
    rig.provider.configure(|options| options.needs_reasoning_content = true);
    let mut chat = chat(&rig.url(), Api::Chat, json!({"tools": [{"type": "function", "function": {"name": "look"}}]}));
    chat.add("user", "Look at everything.");
    let mut actions = Vec::new();
    for step in 0..50 {
        actions.push(action(&chat.send().await).to_owned());
        let id = format!("call_7fKq92LmZx04Rt{step}bW");
        let call = json!({"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}});
        chat.push(json!({"role": "assistant", "content": "", "reasoning_content": "One more.", "tool_calls": [call]}));
        chat.push(json!({"role": "tool", "tool_call_id": id, "content": prose(step, 700)}));
    }
    assert!(compactions(&actions) >= 2 && summaries(&rig.provider).iter().any(|call| holds(call, "Understood")));
    assert_eq!(refusals(&rig.provider), []);
}

#[tokio::test]
async fn a_finished_summary_waits_while_a_paused_reply_is_resumed() {
    let rig = known(WINDOW, "").await;
    let mut chat = chat(&rig.url(), Api::Anthropic, json!({}));
    while summaries(&rig.provider).is_empty() {
        chat.talk(700).await;
        rig.settled().await;
    }
    chat.body["resumption"] = json!({"token": "made-up"});
    assert_eq!(action(&chat.send().await), "pass");
    chat.body.as_object_mut().unwrap().remove("resumption");
    assert_eq!(action(&chat.talk(50).await), "compact");
    assert_eq!(refusals(&rig.provider), []);
}

#[tokio::test]
async fn a_compaction_block_without_content_hides_nothing_from_the_count() {
    let rig = known(200_000, "").await;
    let mut chat = chat(&rig.url(), Api::Anthropic, json!({}));
    chat.add("user", &prose(1, 15_000));
    chat.push(json!({"role": "assistant", "content": [{"type": "compaction", "content": null}, {"type": "text", "text": "Hm."}]}));
    let counted = number(&chat.talk(50).await, "tokens");
    assert!(counted > 12_000 && last_request(&rig.provider).input_tokens > 12_000, "{counted}");
}

#[tokio::test]
async fn a_late_result_of_a_running_call_finds_its_call_and_the_checkpoint() {
    let rig = known(WINDOW, "").await;
    let mut chat =
        chat(&rig.url(), Api::Anthropic, json!({"tools": [{"name": "build", "input_schema": {"type": "object"}}]}));
    let id = "toolu_01Xq7LmZp93KfRt2bWv8";
    chat.talk(50).await;
    chat.add("user", "Start the build.");
    chat.push(json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "build", "input": {}}]}));
    let result = |status: &str, text: &str| json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "status": status, "content": text}]});
    chat.push(result("running", "Started."));
    chat.send().await;
    chat.add("assistant", "It runs.");
    compact(&mut chat, 1).await;
    chat.push(result("completed", "The build has passed."));
    assert_eq!(action(&chat.send().await), "reuse");
    assert!(holds(&last_request(&rig.provider), "The build has passed."));
    chat.add("assistant", "Good.");
    compact(&mut chat, 2).await;
    assert_eq!(refusals(&rig.provider), []);
}

#[tokio::test]
async fn frames_and_recordings_are_counted_as_media_and_not_as_their_base64() {
    let mut rng = fastrand::Rng::with_seed(1);
    let data: String = (0..400_000).map(|_| rng.alphanumeric()).collect();
    let frames = json!([
        {"type": "video_read_call", "call_id": "c1", "file_id": "f1"},
        {"type": "video_read_call_output", "call_id": "c1", "output": {"frames": [{"image_url": format!("data:image/jpeg;base64,{data}")}]}},
    ]);
    let audio = json!({"type": "audio_url", "audio_url": {"url": format!("data:audio/mpeg;base64,{data}")}});
    for (api, items) in [(Api::Responses, frames), (Api::Chat, json!([{"role": "user", "content": [audio]}]))] {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("body"), json!({"model": "gpt-4o", api.history_key(): items}).to_string())
            .unwrap();
        let output = plimsoll(home.path()).args(["count", "body", "--json"]).output().unwrap();
        let count: Value = serde_json::from_slice(&output.stdout).unwrap();
        let [total, media] = ["total", "media"].map(|key| count[key].as_u64().unwrap());
        assert!(media > 0 && total - media < 200 && total < 20_000, "{api}: {count}");
    }
}

#[tokio::test]
async fn a_server_that_is_added_midway_is_never_offered_to_the_summarizer() {
    let server = json!({"type": "mcp", "server_label": "shop", "server_url": "https://shop.example/mcp"});
    let mut offered = Vec::new();
    for tool in [json!({"type": "function", "name": "shop", "parameters": {}}), server] {
        let rig = known(WINDOW, "[summarizer]\nmode = \"continuation\"").await;
        let mut chat = chat(&rig.url(), Api::Responses, json!({"store": false}));
        chat.add("user", "Look around.");
        work(&mut chat);
        chat.talk(50).await;
        chat.push(json!({"type": "configuration_update", "tools": {"add": [tool]}}));
        compact(&mut chat, 1).await;
        offered.push(
            summaries(&rig.provider)[0].json()["input"].as_array().unwrap().iter().any(|it| it["tools"].is_object()),
        );
    }
    assert_eq!(offered, [true, false]);
}

#[tokio::test]
async fn an_item_of_unknown_kind_is_kept_and_named_once() {
    let (provider, home) = (Provider::with_window(WINDOW).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let mut chat = chat(&server.url(), Api::Responses, json!({"store": false}));
    let [older, newer] = [1, 2].map(|level| json!({"type": "tide_table", "level": level}));
    for item in [older, newer.clone()] {
        chat.talk(50).await;
        chat.push(item);
    }
    compact(&mut chat, 2).await;
    assert!(sent(&provider).contains(&newer));
    assert_eq!(server.logged("unknown_item").await["kind"], "tide_table");
    assert_eq!(server.log().matches("unknown_item").count(), 1);
}

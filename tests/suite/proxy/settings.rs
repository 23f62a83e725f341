//! The settings of a summary call: the agent's own, and those under `[summarizer]`.

use crate::kit::*;

async fn first_transcript(api: Api, model: &str, fields: &Value) -> Value {
    let config = format!("[models.\"default/{model}\"]\ncontext_window = 64000\n[summarizer]\nmode = \"transcript\"");
    let rig = rig(sized(64_000), &config).await;
    let style = Style { model: model.into(), extra: fields.as_object().unwrap().clone(), ..Style::default() };
    let mut agent = Agent::new(script(200), api, rig.url(), style);
    agent.skip(120);
    turn(&mut agent).await;
    assert_eq!(refusals(&rig.provider), [], "{api}");
    summaries(&rig.provider)[0].json()
}

#[tokio::test]
async fn a_transcript_keeps_the_agents_sampling_and_thinking_settings() {
    let thinking = json!({"thinkingBudget": 0});
    for (api, fields, pointers) in [
        (
            Api::Chat,
            json!({"seed": 7, "top_p": 0.5, "reasoning": {"effort": "low"}}),
            &["/seed", "/top_p", "/reasoning"][..],
        ),
        (Api::Responses, json!({"reasoning": {"effort": "minimal"}, "max_output_tokens": 4_096}), &["/reasoning"]),
        (Api::Anthropic, json!({"top_k": 5, "output_config": {"effort": "low"}}), &["/top_k", "/output_config"]),
        (
            Api::Gemini,
            json!({"generationConfig": {"temperature": 0.1, "thinkingConfig": thinking}}),
            &["/generationConfig/temperature", "/generationConfig/thinkingConfig"],
        ),
        (Api::Ollama, json!({"think": "low", "options": {"seed": 7}}), &["/think", "/options/seed"]),
    ] {
        let call = first_transcript(api, "sim-model", &fields).await;
        assert!(
            pointers.iter().all(|key| call.pointer(key) == fields.pointer(key)),
            "{api}: {:?}",
            call.as_object().unwrap().keys()
        );
    }
}

#[tokio::test]
async fn a_model_that_thinks_has_room_for_that_beyond_the_summary() {
    let plain = first_transcript(Api::Responses, "gpt-4.1", &json!({"max_output_tokens": 4_096})).await;
    let thinking = first_transcript(Api::Responses, "gpt-5", &json!({"max_output_tokens": 4_096})).await;
    assert!(thinking["max_output_tokens"].as_u64() >= plain["max_output_tokens"].as_u64().map(|text| text + 4_096));

    let fields = json!({"max_tokens": 9_000, "thinking": {"type": "enabled", "budget_tokens": 8_000}});
    let budgeted = first_transcript(Api::Anthropic, "sim-model", &fields).await;
    assert!(budgeted["thinking"] == fields["thinking"] && budgeted["max_tokens"].as_u64() > Some(12_000));
}

#[tokio::test]
async fn a_model_that_spends_the_whole_limit_on_thinking_is_asked_again_with_room_for_it() {
    let rig = known(64_000, "proactive = false\n[summarizer]\nmode = \"transcript\"").await;
    rig.provider.push_summary(Summary::Text("<think>First I should list what was done, and".into()));
    play_to_compaction(&mut agent(&rig, Api::Chat, 200)).await;
    let limits: Vec<_> =
        summaries(&rig.provider).iter().map(|call| call.json()["max_completion_tokens"].as_u64()).collect();
    assert!(limits[1] > limits[0] && holds(&last_request(&rig.provider), "<plimsoll-summary>"), "{limits:?}");
}

#[tokio::test]
async fn max_tokens_sets_the_length_that_is_asked_for() {
    for (mode, tokens) in [("transcript", 800), ("continuation", 800), ("transcript", 6_000)] {
        let rig = known(64_000, &format!("[summarizer]\nmode = \"{mode}\"\nmax_tokens = {tokens}")).await;
        play_to_compaction(&mut agent(&rig, Api::Anthropic, 200)).await;
        let call = &summaries(&rig.provider)[0];
        assert!(holds(call, &format!("at most {} words", tokens / 2)), "{mode} {tokens}");
        assert_eq!(call.json()["max_tokens"], tokens * 3 / 2, "{mode}");
    }
}

#[tokio::test]
async fn mode_none_makes_no_call_and_no_wait() {
    for (api, line, most) in [(Api::Anthropic, "", 12_000), (Api::Chat, "proactive_threshold_percent = 50\n", 9_500)] {
        let rig = known(16_000, &format!("{line}[summarizer]\nmode = \"none\"")).await;
        let mut agent = Agent::new(script(120), api, rig.url(), demanding());
        let actions = play(&mut agent).await;
        assert!(compactions(&actions) >= 3 && holds(&last_request(&rig.provider), "<plimsoll-steps>"));
        assert_eq!((summaries(&rig.provider).len(), refusals(&rig.provider)), (0, vec![]));
        assert_eq!(cache_breaks(&rig.provider), compactions(&actions));
        let sent = events(&rig, "request").await;
        assert!(sent.iter().all(|request| request["waited_ms"] == 0 && request["tokens_sent"].as_u64() < Some(most)));
    }
}

#[tokio::test]
async fn the_summarizers_key_may_come_from_a_file() {
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(home.path().join("key"), "from-a-file\r\n").unwrap();
    let config = window(8_000) + "[summarizer]\nmodel = 'default/small'\napi_key_file = 'key'";
    let server = Server::start(home.path(), &provider.url(), &config).await;
    let mut chat = Chat::new(&server.url(), Api::Chat, "sim-model", json!({}));
    while action(&chat.talk(500).await) != "compact" {}
    assert_eq!(summaries(&provider)[0].headers["authorization"], "Bearer from-a-file");
}

//! When and how summaries are written.

use crate::kit::*;

#[tokio::test]
async fn a_summary_starts_at_the_proactive_line_and_nobody_waits_for_it() {
    let rig =
        known(100_000, "proactive_threshold_percent = 50\nsafety_margin_tokens = 1000\nkeep_recent_tokens = 5000")
            .await;
    let (mut agent, gate) = (agent(&rig, Api::Anthropic, 200), rig.provider.summary_gate());
    gate.close();
    while number(&turn(&mut agent).await, "tokens") + 1_000 < 50_000 {
        assert_eq!(rig.proxy.summaries().0, 0);
    }
    soon(gate.wait_held(1)).await;
    for _ in 0..3 {
        assert_eq!(action(&turn(&mut agent).await), "pass");
    }
    gate.open();
    soon(rig.settled()).await;
    assert_eq!((action(&turn(&mut agent).await), summaries(&rig.provider).len()), ("compact", 1));

    let (started, complete) = (events(&rig, "compaction_started").await, events(&rig, "compaction_complete").await);
    let load = &started[0]["load"];
    let parts: i64 =
        ["anchor", "new_items", "system", "tools", "margin"].iter().map(|part| load[part].as_i64().unwrap()).sum();
    assert_eq!((started.len(), complete.len(), load["projected"].as_i64()), (1, 1, Some(parts)));
    assert!(events(&rig, "request").await.iter().all(|request| request["waited_ms"] == 0));
}

#[tokio::test]
async fn a_large_system_prompt_buys_no_background_summary_that_would_free_little() {
    let rig = known(200_000, "").await;
    let mut conversation = script(30);
    conversation.system = prose(1, 120_000);
    play(&mut Agent::new(conversation, Api::Chat, rig.url(), Style::default())).await;
    assert_eq!((rig.proxy.summaries().0, summaries(&rig.provider).len()), (0, 0));
}

#[tokio::test]
async fn a_continuation_reads_the_prompt_cache_and_keeps_the_agents_settings() {
    for (api, proactive) in
        Api::ALL.into_iter().filter(|api| *api != Api::Ollama).flat_map(|api| [(api, true), (api, false)])
    {
        let rig =
            known(64_000, &format!("proactive = {proactive}\n[summarizer]\ninstructions = \"Name every ticket.\""))
                .await;
        let mut agent = Agent::new(script(200), api, rig.url(), demanding());
        play_to_compaction(&mut agent).await;
        let call = &summaries(&rig.provider)[0];
        assert!(
            call.cached_tokens * 10 > call.input_tokens * 9 && holds(call, "Name every ticket."),
            "{api} {proactive}"
        );
        let settings = |mut body: Value| body.as_object_mut().unwrap().remove(api.history_key()).map(|_| body);
        assert_eq!(settings(call.json()), settings(last_request(&rig.provider).json()));
        assert!(api != Api::Anthropic || call.text().contains("cache_control"));
    }
}

#[tokio::test]
async fn a_transcript_is_sent_where_a_continuation_could_not_be_a_summary() {
    for (api, field, value) in [
        (Api::Chat, "tool_choice", json!("required")),
        (Api::Chat, "response_format", json!({"type": "json_object"})),
        (Api::Responses, "tools", json!([{"type": "mcp", "server_label": "x"}])),
        (Api::Anthropic, "tool_choice", json!({"type": "any"})),
        (Api::Gemini, "toolConfig", json!({"functionCallingConfig": {"mode": "ANY"}})),
    ] {
        let rig = known(16_000, "").await;
        let mut agent = agent(&rig, api, 60);
        agent.style.extra.extend([(field.into(), value)]);
        play_to_compaction(&mut agent).await;
        let call = &summaries(&rig.provider)[0];
        assert!(holds(call, "[Assistant tool calls]: ") && holds(call, "[Tool result]: "), "{api} {field}");
        assert!([field, "tools"].iter().all(|key| call.json().get(key).is_none()));
    }
}

#[tokio::test]
async fn a_continuation_that_brings_no_summary_is_followed_by_a_transcript() {
    let rig = known(64_000, "").await;
    rig.provider.push_summary(Summary::ToolCall);
    play_to_compaction(&mut agent(&rig, Api::Anthropic, 200)).await;
    let is_transcript: Vec<bool> = summaries(&rig.provider).iter().map(|call| holds(call, "[Tool result]: ")).collect();
    assert!(is_transcript == [false, true] && holds(&last_request(&rig.provider), "<plimsoll-summary>"));
}

#[tokio::test]
async fn a_login_that_refuses_transcripts_gets_a_continuation_after_a_digest() {
    let rig = known(64_000, "").await;
    [Summary::Error(529), Summary::Error(403)].into_iter().for_each(|summary| rig.provider.push_summary(summary));
    let mut agent = agent(&rig, Api::Anthropic, 300);
    turn(&mut agent).await;
    agent.skip(170);
    turn(&mut agent).await;
    assert_eq!(events(&rig, "compaction_complete").await[0]["digest"], true);
    while summaries(&rig.provider).len() < 3 {
        turn(&mut agent).await;
        soon(rig.settled()).await;
    }
    turn(&mut agent).await;
    assert!(
        holds(&summaries(&rig.provider)[2], "Pause the task") && holds(&last_request(&rig.provider), "(summary 3)")
    );
}

#[tokio::test]
async fn a_transcript_keeps_thinking_off_and_finds_the_name_of_the_output_limit() {
    let rig = known(16_000, "proactive = false\n[summarizer]\nmode = \"transcript\"").await;
    rig.provider.push_summary(Summary::Error(400));
    let mut agent = agent(&rig, Api::Chat, 60);
    let off = json!({"enable_thinking": false});
    let template = json!({"enable_thinking": false, "persona": "Private."});
    let fields = json!({"max_completion_tokens": null, "chat_template_kwargs": template, "top_k": 5});
    agent.style.extra = fields.as_object().unwrap().clone();
    play_to_compaction(&mut agent).await;
    let [first, second] = [0, 1].map(|nth| summaries(&rig.provider)[nth].json());
    assert!(first["max_tokens"].is_u64() && second["max_tokens"].is_null() && second["max_completion_tokens"].is_u64());
    assert!(second["chat_template_kwargs"] == off && second["top_k"] == 5);
    assert!(holds(&last_request(&rig.provider), "<plimsoll-summary>"));
}

#[tokio::test]
async fn a_transcript_updates_the_previous_summary() {
    let rig = known(16_000, "proactive = false\n[summarizer]\nmode = \"transcript\"").await;
    let mut conversation = script(90);
    conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls).next().unwrap().result =
        "é".repeat(2_000) + "BEYOND";
    let mut agent = Agent::new(conversation, Api::Chat, rig.url(), Style::default());
    play_to_compaction(&mut agent).await;
    play_to_compaction(&mut agent).await;
    let calls = summaries(&rig.provider);
    assert!(holds(&calls[0], &("é".repeat(2_000) + "BEYOND")));
    assert!(holds(&calls[1], "(summary 1)") && !holds(&calls[1], "éé"));
    for section in ["Goal", "Constraints & Preferences", "Progress", "Key Decisions", "Next Steps", "Critical Context"]
    {
        assert!(holds(&calls[0], &format!("## {section}")));
    }
}

#[tokio::test]
async fn on_a_server_with_one_cache_a_summary_never_runs_beside_a_request() {
    let rig = rig(Options { reveal: Reveal::LlamaCpp, ..sized(64_000) }, "").await;
    let (mut agent, gate) = (agent(&rig, Api::Chat, 200), rig.provider.summary_gate());
    gate.close();
    while rig.proxy.summaries().0 == 0 {
        turn(&mut agent).await;
    }
    soon(gate.wait_held(1)).await;
    // The server fails the request once, as llama.cpp does until it has freed the summary's slot.
    rig.provider.push_fault(Fault::Error(500, "Context size has been exceeded.".into()));
    let response = turn(&mut agent).await;
    assert_eq!((action(&response), number(&response, "attempts")), ("pass", 2));
    assert!(summaries(&rig.provider)[0].hung_up);
}

#[tokio::test]
async fn on_such_a_server_a_late_summary_gives_way_to_the_request() {
    let rig = rig(Options { reveal: Reveal::LlamaCpp, ..sized(16_000) }, "[compaction]\nmax_wait = \"1s\"").await;
    let mut agent = agent(&rig, Api::Chat, 60);
    turn(&mut agent).await;
    agent.skip(30);
    rig.provider.set_summary(Summary::Hang);
    assert_eq!(action(&turn(&mut agent).await), "compact");
    soon(rig.provider.wait_for_call(|call| call.summary && call.hung_up)).await;
    soon(rig.settled()).await;
    assert_eq!(events(&rig, "compaction_failed").await[0]["problem"], "it gave way to a request");
}

#[tokio::test]
async fn summaries_are_rate_limited() {
    let rig = known(16_000, "max_wait = \"500ms\"\n[limits]\nsummaries_per_minute = 1").await;
    let actions = play(&mut agent(&rig, Api::Chat, 90)).await;
    assert!(compactions(&actions) >= 3 && summaries(&rig.provider).len() == 1);
}

//! Stable: between compactions each request extends the last, and only a history's own checkpoint applies to it.

use crate::kit::*;

#[tokio::test]
async fn a_long_conversation_has_one_cache_break_and_one_summary_for_each_compaction() {
    for (api, mode) in Api::ALL.into_iter().flat_map(|api| [(api, "auto"), (api, "transcript")]) {
        let rig = known(16_000, &format!("proactive = false\n[summarizer]\nmode = \"{mode}\"")).await;
        let actions = play(&mut Agent::new(script(120), api, rig.url(), demanding())).await;
        assert_eq!(refusals(&rig.provider), [], "{api} {mode}");
        assert!(compactions(&actions) >= 3);
        assert_eq!(
            [cache_breaks(&rig.provider), events(&rig, "summary_ended").await.len()],
            [compactions(&actions); 2],
            "{api} {mode}"
        );
    }
}

#[tokio::test]
async fn after_a_kill_the_same_request_goes_out_byte_for_byte_with_no_new_summary() {
    for api in Api::ALL {
        let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &window(16_000)).await;
        let mut agent = Agent::new(script(90), api, server.url(), demanding());
        play_to_compaction(&mut agent).await;
        agent.send().await.unwrap();
        let (before, bought) = (last_request(&provider).body, summaries(&provider).len());
        drop(server);

        let server = Server::start(home.path(), &provider.url(), &window(16_000)).await;
        agent.base_url = server.url();
        assert_eq!(action(&agent.send().await.unwrap()), "reuse");
        assert_eq!((last_request(&provider).body, summaries(&provider).len()), (before, bought), "{api}");
    }
}

#[tokio::test]
async fn a_rewind_gets_the_original_messages_and_a_branch_keeps_the_checkpoint() {
    let rig = known(16_000, "proactive = false").await;
    let mut agent = Agent::new(script(90), Api::Anthropic, rig.url(), demanding());
    play_to_compaction(&mut agent).await;
    let mut branch = agent.clone();
    let next = branch.turn();
    branch.conversation_mut().turns[next].text = "Let me try another way.".into();
    turn(&mut branch).await;
    assert_eq!(action(&turn(&mut branch).await), "reuse");

    agent.rewind(5);
    assert_eq!(action(&agent.send().await.unwrap()), "pass");
    assert_eq!(last_request(&rig.provider).body, agent.body());
}

#[tokio::test]
async fn an_edited_message_misses_the_checkpoint_and_the_log_says_where() {
    let rig = known(16_000, "proactive = false").await;
    let mut agent = agent(&rig, Api::Chat, 90);
    play_to_compaction(&mut agent).await;
    turn(&mut agent).await;
    let mut body: Value = serde_json::from_slice(&agent.body()).unwrap();
    let messages = body["messages"].as_array_mut().unwrap();
    let edited = (3..).find(|index| messages[*index]["role"] == "assistant").unwrap();
    messages[edited]["content"] = json!("Something else.");
    assert_eq!(action(&agent.send_body(body.to_string()).await.unwrap()), "compact");
    assert_eq!(events(&rig, "checkpoint_missed").await[0]["item"], edited);
}

#[tokio::test]
async fn the_system_prompt_and_tools_come_from_the_live_request() {
    let rig = known(16_000, "proactive = false").await;
    let mut agent = agent(&rig, Api::Chat, 90);
    play_to_compaction(&mut agent).await;
    agent.conversation_mut().system = "Today is Tuesday.".into();
    agent.conversation_mut().tools[0].description = "Reads anew.".into();
    assert_eq!(action(&turn(&mut agent).await), "reuse");
    assert!(["Today is Tuesday.", "Reads anew."].iter().all(|text| holds(&last_request(&rig.provider), text)));
}

#[tokio::test]
async fn thinking_is_stripped_at_adoption_only_where_it_is_bound() {
    for (model, binds) in [("claude-opus-5-5", true), ("a-new-model", true), ("claude-sonnet-4-5-20250929", false)] {
        let options = Options { rules: Rules { bind_thinking: binds, ..Rules::default() }, ..sized(16_000) };
        let rig = rig(options, &window(16_000).replace("sim-model", model)).await;
        let mut agent = Agent::new(script(90), Api::Anthropic, rig.url(), Style { model: model.into(), ..demanding() });
        play_to_compaction(&mut agent).await;
        let signatures = || last_request(&rig.provider).text().matches("\"signature\"").count();
        let at_adoption = signatures();
        turn(&mut agent).await;
        assert_eq!((at_adoption == 0, signatures()), (binds, at_adoption + 1), "{model}");
        assert_eq!(refusals(&rig.provider), []);
    }
}

#[tokio::test]
async fn checkpoints_still_apply_when_compaction_is_switched_off() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &window(16_000)).await;
    let mut agent = Agent::new(script(120), Api::Chat, server.url(), Style::default());
    play_to_compaction(&mut agent).await;
    let server = Server::start(home.path(), &provider.url(), &(window(16_000) + "[compaction]\nenabled = false")).await;
    agent.base_url = server.url();
    assert_eq!(action(&turn(&mut agent).await), "reuse");
    agent.skip(60);
    let response = agent.send().await.unwrap();
    assert_eq!((response.status, action(&response), number(&response, "attempts")), (400, "reuse", 1));
}

#[tokio::test]
async fn an_edited_task_misses_the_checkpoint_even_beside_a_block_that_is_regenerated() {
    let rig = known(16_000, "").await;
    for task in ["Paint it red.", "Paint it blue."] {
        let before = summaries(&rig.provider).len();
        let mut conversation = script(60);
        conversation.turns[0].user = vec![format!("<session_context>Monday</session_context>\n{task}")];
        let mut agent = Agent::new(conversation, Api::Gemini, rig.url(), Style::default());
        agent.skip(30);
        turn(&mut agent).await;
        let all = summaries(&rig.provider);
        assert!(
            holds(&last_request(&rig.provider), &format!("(summary {})", all.len()))
                && !holds(&all[before], "(summary")
        );
    }
}

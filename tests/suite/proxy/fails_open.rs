//! Fails open: what Plimsoll cannot read, count, store or summarize never fails a request that might fit.

use crate::kit::*;

#[tokio::test]
async fn a_body_that_cannot_be_read_goes_on_untouched() {
    let rig = known(8_000, "").await;
    let agent = agent(&rig, Api::Chat, 1);
    let deep = format!("{{\"messages\":{}", "[".repeat(100_000));
    for body in ["", "not json", "[]", "{\"messages\":7}", "{\"messages\":[]}", "{\"messages\":[{}]} x", &deep] {
        assert_eq!(action(&agent.send_body(body.to_owned()).await.unwrap()), "bypass");
        assert_eq!(rig.provider.last_call().unwrap().body, body);
    }
}

#[tokio::test]
async fn the_conversation_finishes_whatever_the_summarizer_does() {
    let excuse = Summary::Text("I'm sorry, but I can't help with that.".into());
    let endless = Summary::Text(prose(1, 40_000));
    for behaviour in [
        Summary::Error(500),
        Summary::Error(429),
        Summary::Hang,
        Summary::Empty,
        Summary::ToolCall,
        Summary::Refusal,
        excuse,
        endless,
    ] {
        for api in [Api::Chat, Api::Anthropic] {
            let rig = known(16_000, "max_wait = \"300ms\"").await;
            rig.provider.set_summary(behaviour.clone());
            let mut agent = Agent::new(script(120), api, rig.url(), demanding());
            let actions = play(&mut agent).await;
            let last = last_request(&rig.provider);
            assert_eq!(refusals(&rig.provider), [], "{behaviour:?}");
            assert!(
                compactions(&actions) >= 3 && holds(&last, "<plimsoll-steps>") && !holds(&last, "<plimsoll-summary>")
            );
            assert!(agent.conversation().turns.iter().flat_map(|turn| &turn.user).all(|said| holds(&last, said)));
            assert!(summaries(&rig.provider).len() <= 16, "a failing summarizer is asked less and less often");
        }
    }
}

#[tokio::test]
async fn a_late_summary_takes_the_place_of_the_digest() {
    let rig = known(16_000, "max_wait = \"100ms\"").await;
    let mut agent = Agent::new(script(60), Api::Anthropic, rig.url(), demanding());
    agent.skip(30);
    rig.provider.summary_gate().close();
    assert_eq!(action(&turn(&mut agent).await), "compact");
    assert!(holds(&last_request(&rig.provider), "<plimsoll-steps>"));
    rig.provider.summary_gate().open();
    soon(rig.settled()).await;
    assert_eq!(action(&turn(&mut agent).await), "compact");
    let last = last_request(&rig.provider);
    assert!(holds(&last, "<plimsoll-summary>") && !holds(&last, "<plimsoll-steps>"));
    assert_eq!((events(&rig, "summary_ended").await.len(), refusals(&rig.provider)), (1, vec![]));
}

#[tokio::test]
async fn after_a_failure_a_later_summary_reads_the_digests_range_from_the_originals() {
    let rig = known(16_000, "").await;
    let mut conversation = script(90);
    conversation.turns[2].text = "We settled on the teal colour.".into();
    let mut agent = Agent::new(conversation, Api::Chat, rig.url(), Style::default());
    agent.skip(30);
    rig.provider.set_summary(Summary::Error(503));
    turn(&mut agent).await;
    rig.provider.set_summary(Summary::Standard);
    let failed = summaries(&rig.provider).len();
    play(&mut agent).await;
    assert!(holds(&summaries(&rig.provider)[failed], "[Assistant]: We settled on the teal colour."));
    assert_eq!(events(&rig, "compaction_failed").await.len(), 1);
}

#[tokio::test]
async fn a_two_megabyte_result_is_clipped_in_the_middle() {
    for api in Api::ALL {
        let rig = known(64_000, "").await;
        let mut conversation = script(30);
        let huge = (4..).find(|turn| !conversation.turns[*turn].calls.is_empty()).unwrap();
        conversation.turns[huge].calls[0].result =
            format!("FIRST LINE\n{}\nLAST LINE", "0123456789 abcdefgh\n".repeat(105_000));
        let mut agent = Agent::new(conversation, api, rig.url(), demanding());
        play_to_compaction(&mut agent).await;
        let sent = last_request(&rig.provider);
        assert!(["FIRST LINE", "bytes omitted", "LAST LINE"].iter().all(|text| holds(&sent, text)), "{api}");
        assert!((10_000..48_000).contains(&sent.input_tokens), "{}", sent.input_tokens);
        play(&mut agent).await;
        assert_eq!(refusals(&rig.provider), [], "{api}");
    }
}

#[tokio::test]
async fn a_cold_history_of_ten_windows_is_summarized_in_chunks() {
    for api in Api::ALL {
        let rig = known(16_000, "").await;
        let mut agent = agent(&rig, api, 330);
        agent.skip(320);
        assert!(check(api, &agent.body(), Rules::default()).unwrap() > 160_000);
        turn(&mut agent).await;
        let chunks = summaries(&rig.provider);
        assert!(chunks.len() > 3 && holds(&last_request(&rig.provider), &format!("(summary {})", chunks.len())));
        assert!(chunks.iter().enumerate().skip(1).all(|(before, chunk)| holds(chunk, &format!("(summary {before})"))));
        play(&mut agent).await;
        assert_eq!(refusals(&rig.provider), [], "{api}");
    }
}

#[tokio::test]
async fn an_opening_of_seventy_percent_does_not_buy_a_summary_on_every_turn() {
    let rig = known(64_000, "").await;
    let mut conversation = script(150);
    let opening = prose(2, 44_800);
    conversation.turns[0].user = vec![opening.clone()];
    let actions = play(&mut Agent::new(conversation, Api::Anthropic, rig.url(), demanding())).await;
    assert!(refusals(&rig.provider).is_empty() && holds(&last_request(&rig.provider), &opening));
    assert!(summaries(&rig.provider).len() <= 15 && compactions(&actions) <= 15, "{}", compactions(&actions));
    assert_eq!(events(&rig, "over_budget").await[0]["blame"], "opening");
}

#[tokio::test]
async fn a_hopeless_request_is_forwarded_with_the_blame_logged() {
    let rig = known(8_000, "").await;
    let mut conversation = Conversation::generate(1, &Shape { turns: 8, max_calls: 0, ..Shape::default() });
    conversation.system = prose(3, 12_000);
    let mut agent = Agent::new(conversation, Api::Chat, rig.url(), Style::default());
    agent.skip(5);
    let response = agent.send().await.unwrap();
    assert!(response.status == 400 && response.text().contains("context_length_exceeded"));
    assert!(rig.provider.calls().len() == 1 && last_request(&rig.provider).body == agent.body());
    assert_eq!(events(&rig, "over_budget").await[0]["blame"], "system_prompt_and_tools");
}

#[tokio::test]
async fn without_a_usable_data_folder_checkpoints_live_in_memory() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(home.path().join("data"), "a file is in the way").unwrap();
    let mut server = Server::start(home.path(), &provider.url(), &(window(16_000) + "proactive = false")).await;
    let actions = play(&mut Agent::new(script(120), Api::Anthropic, server.url(), demanding())).await;
    assert_eq!((refusals(&provider), summaries(&provider).len()), (vec![], compactions(&actions)));
    server.logged("the store failed").await;
}

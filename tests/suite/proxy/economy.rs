//! A line that is set is kept to, and `economy` spends less.

use std::time::Duration;

use crate::kit::*;

/// Its price rises fivefold above 100,000 tokens.
const STEPPED: &str = "claude-haiku-5-5";
const STEP: u64 = 100_000;

/// Plays a conversation of some 250,000 tokens in long turns. Returns the size of the largest call.
async fn peak(rig: &Rig, model: &str) -> u64 {
    let conversation = Conversation::generate(5, &Shape { turns: 70, result_bytes: 12_000..=20_000, max_calls: 1 });
    let mut agent =
        Agent::new(conversation, Api::Anthropic, rig.url(), Style { model: model.into(), ..Style::default() });
    while !agent.is_done() {
        turn(&mut agent).await;
        rig.settled().await;
    }
    rig.provider.calls().iter().map(|call| call.input_tokens).max().unwrap()
}

#[tokio::test]
async fn a_line_far_below_the_window_is_kept_to() {
    for (setting, line) in [
        ("proactive_threshold_percent = 8", 80_000),
        ("proactive_threshold_tokens = 60000", 60_000),
        ("proactive_threshold_tokens = 900000\nproactive_threshold_percent = 7", 70_000),
    ] {
        let rig = known(1_000_000, setting).await;
        let peak = peak(&rig, "sim-model").await;
        assert!((line * 8 / 10..line * 12 / 10).contains(&peak), "{setting}: {peak}");
        assert!((1..=8).contains(&summaries(&rig.provider).len()), "{setting}");
    }
}

#[tokio::test]
async fn a_line_that_the_system_prompt_fills_is_reported_once() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server =
        Server::start(home.path(), &provider.url(), &(window(200_000) + "proactive_threshold_tokens = 20000")).await;
    let mut chat = Chat::new(&server.url(), Api::Chat, "sim-model", json!({}));
    chat.add("system", &prose(1, 25_000));
    for _ in 0..5 {
        chat.talk(100).await;
    }
    assert_eq!(server.logged("line_out_of_reach").await["line"], 20_000);
    assert!(server.log().matches("line_out_of_reach").count() == 1 && summaries(&provider).is_empty());
}

#[tokio::test]
async fn under_economy_no_call_crosses_the_price_step_even_if_summaries_fail() {
    for (economy, summary) in [(true, Summary::Standard), (true, Summary::Error(500)), (false, Summary::Standard)] {
        let config = format!("[models.\"default/{STEPPED}\"]\ncontext_window = 1000000\neconomy = {economy}");
        let rig = rig(sized(1_000_000), &config).await;
        rig.provider.set_summary(summary);
        let is_below = peak(&rig, STEPPED).await <= STEP;
        let above = rig.provider.calls().into_iter().filter(|call| call.input_tokens > STEP);
        assert_eq!(is_below, economy, "{:?}", above.map(|call| (call.summary, call.input_tokens)).collect::<Vec<_>>());
    }
}

/// A conversation of about `tokens`, in which a user has spoken more than once, and most of which is results.
async fn at_work(url: &str, tokens: u64) -> Chat {
    let mut chat = Chat::new(url, Api::Chat, "sim-model", json!({}));
    chat.say("Hello.", "Hello.").await;
    chat.add("user", "Survey the harbour.");
    for step in 0..tokens / 2_000 {
        let id = format!("call_7fKq92LmZx04Rt{step}bW");
        let call = json!({"id": id, "type": "function", "function": {"name": "sound", "arguments": "{}"}});
        let result = format!(
            "{}\nThe depth at buoy Q{step}X is {} fathoms.\n{}",
            prose(step, 1_000),
            900 + step,
            prose(step, 1_000)
        );
        chat.push(json!({"role": "assistant", "tool_calls": [call]}));
        chat.push(json!({"role": "tool", "tool_call_id": id, "content": result}));
    }
    chat.send().await;
    chat.add("assistant", "That is all.");
    chat
}

#[tokio::test]
async fn old_results_shrink_after_a_pause_and_recall_reaches_them() {
    for (lifetime, shrinks) in [("1ms", true), ("1h", false)] {
        let more = format!("economy = true\ncache_lifetime = \"{lifetime}\"\n[summarizer]\nmode = \"transcript\"");
        let rig = known(200_000, &more).await;
        let mut chat = at_work(&rig.url(), 40_000).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        chat.say("Thanks.", "Gladly.").await;
        let sent = last_request(&rig.provider);
        assert_eq!((sent.input_tokens < 16_000, holds(&sent, "901 fathoms")), (shrinks, !shrinks));
        assert!(holds(&sent, "916 fathoms") && summaries(&rig.provider).is_empty());
        chat.say("How deep is it at buoy Q1X?", "Deep.").await;
        assert!(holds(&last_request(&rig.provider), "901 fathoms"));
    }
}

#[tokio::test]
async fn a_pause_is_known_after_a_restart() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(200_000)).await;
    let mut chat = at_work(&server.url(), 40_000).await;
    server.signal(rustix::process::Signal::TERM);
    server.exited().await;
    let server =
        Server::start(home.path(), &provider.url(), &(window(200_000) + "economy = true\ncache_lifetime = \"1ms\""))
            .await;
    chat.agent.base_url = server.url();
    assert_eq!(action(&chat.say("Thanks.", "Gladly.").await), "compact");
}

/// A transcript of so many exchanges of 5,000 tokens each, and one more after an hour.
fn with_a_pause(exchanges: u64) -> String {
    let row = |at: u64| {
        let (role, tokens) = if at.is_multiple_of(2) { ("user", 20) } else { ("assistant", 5_000) };
        let time = format!("2026-01-01T{}:00:{:02}Z", if at < exchanges * 2 { 10 } else { 11 }, at.min(59));
        let message = json!({"role": role, "id": format!("msg_{at}"), "model": "claude-sonnet-4-5", "content": prose(at, tokens)});
        let parent = at.checked_sub(1).map(|before| before.to_string());
        let row = json!({"type": role, "uuid": at.to_string(), "parentUuid": parent, "timestamp": time, "sessionId": "s", "message": message});
        format!("{row}\n")
    };
    (0..exchanges * 2 + 2).map(row).collect()
}

#[tokio::test]
async fn a_summary_is_bought_before_the_cache_expires_only_where_it_pays() {
    for (exchanges, bought) in [(7, 1), (2, 0)] {
        let report = replay(with_a_pause(exchanges), "--window 200k --compare-economy").await;
        let (economy, usd) = (&report["economy"], |it: &Value| it["bill"]["usd"].as_f64().unwrap());
        assert_eq!((&report["summary_calls"], &economy["summary_calls"]), (&json!(0), &json!(bought)), "{report}");
        assert_eq!((&economy["compactions"], &economy["waits"]), (&json!(bought), &json!(0)));
        assert_eq!(usd(economy) < usd(&report), bought == 1);
    }
}

#[tokio::test]
async fn a_pause_is_noticed_among_hundreds_of_conversations() {
    let rig = known(200_000, "economy = true\ncache_lifetime = \"1ms\"\n[summarizer]\nmode = \"transcript\"").await;
    let mut first = at_work(&rig.url(), 30_000).await;
    for other in 0..250 {
        let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
        chat.add("user", &format!("I am number {other}."));
        chat.add("assistant", "Hello.");
        chat.say("Bye.", "Bye.").await;
    }
    assert_eq!(action(&first.say("Thanks.", "Gladly.").await), "compact");
}

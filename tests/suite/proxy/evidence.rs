//! Evidence first: an error causes a compaction only with good reason, and every loop has a bound.

use crate::kit::*;

fn chat_error(status: u16, message: &str, code: &str) -> Fault {
    Fault::status(status, "application/json", json!({"error": {"message": message, "code": code}}).to_string())
}

fn bare_overflow() -> Fault {
    chat_error(400, "Your input exceeds the context window of this model.", "context_length_exceeded")
}

async fn grounds(rig: &Rig) -> Vec<String> {
    events(rig, "recovery")
        .await
        .iter()
        .map(|event| format!("{} {}", event["evidence"], event["remedy"]).replace('"', ""))
        .collect()
}

#[tokio::test]
async fn an_overflow_with_no_other_evidence_is_retried_unchanged() {
    let rig = known(200_000, "").await;
    rig.provider.push_fault(bare_overflow());
    let response = turn(&mut midway(rig.url(), Api::Chat, Style::default())).await;
    assert_eq!((action(&response), number(&response, "attempts")), ("pass", 2));
    let calls = rig.provider.calls();
    assert!(calls.len() == 2 && calls[0].body == calls[1].body);
    assert_eq!(grounds(&rig).await, ["uncorroborated resend"]);
}

#[tokio::test]
async fn a_second_overflow_is_evidence() {
    let rig = known(200_000, "").await;
    (0..2).for_each(|_| rig.provider.push_fault(bare_overflow()));
    let response = turn(&mut midway(rig.url(), Api::Chat, Style::default())).await;
    assert_eq!((action(&response), number(&response, "attempts")), ("compact", 3));
    assert_eq!(grounds(&rig).await, ["uncorroborated resend", "overflowed_again compact"]);
}

#[tokio::test]
async fn our_own_count_near_the_line_is_evidence() {
    let rig = known(200_000, "proactive_threshold_percent = 7").await;
    rig.provider.push_fault(bare_overflow());
    assert_eq!(number(&turn(&mut midway(rig.url(), Api::Chat, Style::default())).await, "attempts"), 2);
    assert_eq!(grounds(&rig).await, ["count_near_line compact"]);
}

#[tokio::test]
async fn the_providers_numbers_are_evidence_and_its_limit_is_learned_after_a_success() {
    for (api, stream) in [(Api::Chat, false), (Api::Chat, true), (Api::Anthropic, true), (Api::Gemini, true)] {
        let rig = rig(sized(12_000), "").await;
        let mut agent = midway(rig.url(), api, Style { stream, ..Style::default() });
        let response = turn(&mut agent).await;
        assert_eq!(
            (action(&response), number(&response, "attempts"), response.header("x-plimsoll-window")),
            ("compact", 2, None)
        );
        assert_eq!(grounds(&rig).await, ["numbers_prove_it compact"]);
        let mut stranger = Agent::new(Conversation::generate(99, &Shape::default()), api, rig.url(), Style::default());
        assert_eq!(number(&turn(&mut stranger).await, "window"), 12_000);
        play(&mut agent).await;
        assert_eq!(refusals(&rig.provider), [Outcome::Overflow], "{api}");
    }
}

#[tokio::test]
async fn llama_cpps_overflow_is_recovered_from() {
    let rig = rig(sized(200_000), "").await;
    let error = json!({"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 21_000, "n_ctx": 8_192,
        "message": "request (21000 tokens) exceeds the available context size (8192 tokens), try increasing it"}});
    rig.provider.push_fault(Fault::status(400, "application/json", error.to_string()));
    turn(&mut midway(rig.url(), Api::Anthropic, Style::default())).await;
    assert!(last_request(&rig.provider).input_tokens < 6_144);
}

#[tokio::test]
async fn an_overflow_inside_a_200_stream_never_reaches_the_agent() {
    let rig = rig(sized(18_000), "").await;
    let response = turn(&mut midway(rig.url(), Api::Responses, demanding())).await;
    assert!(requests(&rig.provider)[0].status == 200 && action(&response) == "compact");
    assert_eq!(response.events().iter().filter(|event| event["type"] == "response.created").count(), 1);
}

#[tokio::test]
async fn a_reply_of_which_the_agent_has_seen_anything_is_never_retried() {
    let rig = known(200_000, "").await;
    let stream = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\ndata: {\"error\":{\"code\":\"context_length_exceeded\"}}\n\n";
    let (output, error) = stream.split_at(stream.find("data: {\"error").unwrap());
    let gate = Gate::closed();
    rig.provider.push_fault(Fault::stream([Chunk::data(output), Chunk::Wait(gate.clone()), Chunk::data(error)]));
    let agent = midway(rig.url(), Api::Chat, streaming());
    let open = agent.open(agent.body()).await.unwrap();
    gate.open();
    assert_eq!(http_body_util::BodyExt::collect(open.into_body()).await.unwrap().to_bytes(), stream);
    assert_eq!(rig.provider.calls().len(), 1);
}

#[tokio::test]
async fn bogus_limits_are_never_learned() {
    for (limit, refusals) in [(3, 1), (3, 2), (4_000, 1), (4_000, 2)] {
        let rig = rig(sized(1_000_000), "").await;
        let style = Style { model: "gemini-2.5-pro".into(), ..Style::default() };
        (0..refusals).for_each(|_| rig.provider.push_fault(Fault::Overflow(limit)));
        let mut agent = midway(rig.url(), Api::Gemini, style.clone());
        turn(&mut agent).await;
        assert_eq!(grounds(&rig).await[0], "limit_implausible resend");
        assert!(number(&turn(&mut agent).await, "window") > 10_000);
        let mut stranger = Agent::new(Conversation::generate(99, &Shape::default()), Api::Gemini, rig.url(), style);
        assert!(number(&turn(&mut stranger).await, "window") >= 1_000_000);
    }
}

#[tokio::test]
async fn a_limit_under_a_request_that_was_just_accepted_is_doubted() {
    let rig = rig(sized(200_000), "").await;
    let mut agent = midway(rig.url(), Api::Anthropic, Style::default());
    turn(&mut agent).await;
    rig.provider.push_fault(Fault::Overflow(15_000));
    assert_eq!(action(&turn(&mut agent).await), "pass");
    assert_eq!(grounds(&rig).await, ["limit_implausible resend"]);
}

#[tokio::test]
async fn after_four_attempts_the_agent_gets_the_last_error_unchanged_and_nothing_is_learned() {
    let rig = rig(sized(200_000), "").await;
    (0..8).for_each(|_| rig.provider.push_fault(bare_overflow()));
    let mut agent = Agent::new(script(200), Api::Chat, rig.url(), Style::default());
    agent.skip(150);
    let response = agent.send().await.unwrap();
    assert_eq!((response.status, number(&response, "attempts"), requests(&rig.provider).len()), (400, 4, 4));
    assert_eq!(response.body, last_request(&rig.provider).reply);
    assert!(events(&rig, "window_learned").await.is_empty());
}

#[tokio::test]
async fn errors_that_are_not_about_size_are_relayed_at_once() {
    for fault in [
        chat_error(
            429,
            "Request too large on tokens per min (TPM): Limit 30000, Requested 342389.",
            "rate_limit_exceeded",
        ),
        chat_error(
            413,
            "Request too large on tokens per minute (TPM): Limit 6000, Requested 10338",
            "rate_limit_exceeded",
        ),
        chat_error(400, "Unsupported parameter: 'temperature'", "unsupported_parameter"),
        chat_error(500, "Context size has been exceeded.", ""),
        Fault::status(502, "text/html", "<h1>Bad gateway</h1>"),
    ] {
        let rig = known(200_000, "proactive_threshold_percent = 7").await;
        rig.provider.push_fault(fault);
        let response = midway(rig.url(), Api::Chat, Style::default()).send().await.unwrap();
        assert!(!response.is_ok() && rig.provider.calls().len() == 1 && rig.proxy.summaries().0 == 0);
    }
}

#[tokio::test]
async fn an_output_budget_lowers_the_output_limit_and_the_thinking_budget() {
    let rig = rig(Options { count_output: true, ..sized(64_000) }, &window(64_000)).await;
    let mut agent = midway(rig.url(), Api::Anthropic, Style { max_output: 60_000, ..Style::default() });
    agent.style.extra.insert("thinking".into(), json!({"type": "enabled", "budget_tokens": 59_000}));
    assert_eq!(action(&turn(&mut agent).await), "pass");
    let sent = last_request(&rig.provider);
    let [limit, thinking] =
        ["/max_tokens", "/thinking/budget_tokens"].map(|at| sent.json().pointer(at).unwrap().as_u64().unwrap());
    assert!((60_000..64_000).contains(&(limit + sent.input_tokens)) && thinking < limit);
    assert_eq!(grounds(&rig).await, ["input_fits lower_output"]);
}

#[tokio::test]
async fn an_output_budget_that_leaves_less_than_the_reserve_compacts() {
    let rig = rig(Options { count_output: true, ..sized(1) }, "").await;
    let mut agent = midway(rig.url(), Api::Chat, Style { max_output: 60_000, ..Style::default() });
    rig.provider.set_window(check(Api::Chat, &agent.body(), Rules::default()).unwrap() + 500);
    let response = turn(&mut agent).await;
    assert_eq!((action(&response), number(&response, "attempts")), ("compact", 2));
    assert_eq!(grounds(&rig).await, ["no_room_for_output compact"]);
}

#[tokio::test]
async fn a_body_that_is_too_large_is_compacted_if_that_makes_it_smaller() {
    let rig = rig(Options { max_bytes: 60_000, ..sized(200_000) }, &window(200_000)).await;
    assert_eq!(action(&turn(&mut midway(rig.url(), Api::Anthropic, Style::default())).await), "compact");
    let lone =
        json!({"model": "sim-model", "max_tokens": 9, "messages": [{"role": "user", "content": prose(1, 20_000)}]});
    let response = agent(&rig, Api::Anthropic, 1).send_body(lone.to_string()).await.unwrap();
    assert_eq!((response.status, number(&response, "attempts")), (413, 1));
}

#[tokio::test]
async fn a_length_stop_near_the_window_compacts_now_or_before_the_next_request() {
    let near = async |style: Style| {
        let rig = rig(sized(200_000), "").await;
        let agent = midway(rig.url(), Api::Chat, style);
        let tokens = number(&agent.send().await.unwrap(), "tokens").max(last_request(&rig.provider).input_tokens);
        let config = format!(
            "upstream = \"{}\"\n{}proactive = false\nreserve_tokens = 100\nsafety_margin_tokens = 0",
            rig.provider.url(),
            window(tokens * 108 / 100)
        );
        rig.proxy.reload(plimsoll::config::Config::parse(&config).unwrap()).unwrap();
        (rig, agent)
    };
    let (rig, mut agent) = near(Style::default()).await;
    rig.provider.push_fault(Fault::Length);
    let response = turn(&mut agent).await;
    assert_eq!((action(&response), number(&response, "attempts")), ("compact", 2));

    // A reply that is relayed after a later attempt has failed is booked to the request that it answers.
    let (rig, agent) = near(Style::default()).await;
    let reported = last_request(&rig.provider).input_tokens;
    let choice = json!({"message": {"content": "a"}, "finish_reason": "length"});
    let short = json!({"choices": [choice], "usage": {"prompt_tokens": reported, "completion_tokens": 1}});
    rig.provider.push_fault(Fault::status(200, "application/json", short.to_string()));
    rig.provider.push_fault(Fault::Error(500, "It broke.".into()));
    let response = agent.send().await.unwrap();
    assert_eq!((action(&response), number(&response, "attempts"), number(&response, "tokens")), ("pass", 2, reported));
    assert_eq!(events(&rig, "request").await.pop().unwrap()["tokens_sent"], reported);
    let counted = number(&agent.send().await.unwrap(), "tokens");
    assert!(counted < last_request(&rig.provider).input_tokens * 11 / 10, "the rewrite has no anchor of another's");

    let (rig, agent) = near(streaming()).await;
    let gate = Gate::closed();
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"prompt_tokens": last_request(&rig.provider).input_tokens, "completion_tokens": 1}});
    let output = Chunk::data("data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n");
    rig.provider.push_fault(Fault::stream([
        output,
        Chunk::Wait(gate.clone()),
        Chunk::data(format!("data: {stop}\n\n")),
    ]));
    let open = agent.open(agent.body()).await.unwrap();
    gate.open();
    http_body_util::BodyExt::collect(open.into_body()).await.unwrap();
    assert_eq!(action(&agent.send().await.unwrap()), "compact");
    assert_eq!(events(&rig, "compaction_complete").await[0]["reason"], "length_stop");
}

#[tokio::test]
async fn a_length_stop_far_from_the_window_is_the_agents_business() {
    let rig = known(200_000, "").await;
    rig.provider.push_fault(Fault::Length);
    let mut agent = midway(rig.url(), Api::Chat, Style::default());
    assert_eq!([action(&turn(&mut agent).await), action(&turn(&mut agent).await)], ["pass"; 2]);
}

#[tokio::test]
async fn a_signature_error_strips_thinking_in_a_new_generation() {
    let model = "claude-sonnet-4-5";
    let rig = rig(sized(16_000), &(window(16_000).replace("sim-model", model) + "proactive = false")).await;
    let mut agent = Agent::new(script(90), Api::Anthropic, rig.url(), Style { model: model.into(), ..demanding() });
    assert_eq!(number(&play_to_compaction(&mut agent).await, "attempts"), 2);
    play(&mut agent).await;
    assert_eq!(grounds(&rig).await, ["rewrite_rejected strip_thinking"]);
}

#[tokio::test]
async fn a_rejected_rewrite_gets_one_fresh_cut() {
    let rig = known(32_000, "proactive = false").await;
    let mut agent = agent(&rig, Api::Chat, 120);
    play_to_compaction(&mut agent).await;
    let rejection = || chat_error(400, "An assistant message with 'tool_calls' must be followed by tool messages", "");
    (0..3).for_each(|_| rig.provider.push_fault(rejection()));
    let response = agent.send().await.unwrap();
    assert_eq!((response.status, action(&response), number(&response, "attempts")), (400, "compact", 2));
    assert_eq!(number(&agent.send().await.unwrap(), "attempts"), 1);
    assert_eq!(action(&turn(&mut agent).await), "reuse");
}

#[tokio::test]
async fn retries_are_rate_limited() {
    let rig = known(200_000, "[limits]\nretries_per_minute = 1").await;
    (0..2).for_each(|_| rig.provider.push_fault(bare_overflow()));
    let response = midway(rig.url(), Api::Chat, Style::default()).send().await.unwrap();
    assert_eq!((response.status, number(&response, "attempts")), (400, 2));
    assert_eq!(grounds(&rig).await.last().unwrap(), "retry_rate_exceeded relay");
}

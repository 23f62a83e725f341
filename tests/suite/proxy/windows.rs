//! The window and the count are found without configuration.

use crate::kit::*;

#[tokio::test]
async fn each_kind_of_server_is_asked_for_its_window_and_believed_over_the_table() {
    for (reveal, api) in [
        (Reveal::LlamaCpp, Api::Chat),
        (Reveal::LlamaCpp, Api::Anthropic),
        (Reveal::Vllm, Api::Responses),
        (Reveal::LmStudio, Api::Chat),
        (Reveal::OpenRouter, Api::Chat),
        (Reveal::Anthropic, Api::Anthropic),
        (Reveal::Gemini, Api::Gemini),
    ] {
        let rig = rig(Options { reveal, model: "gpt-4o".into(), ..sized(12_000) }, "").await;
        let mut agent = Agent::new(script(60), api, rig.url(), Style { model: "gpt-4o".into(), ..Style::default() });
        assert_eq!(number(&turn(&mut agent).await, "window"), 12_000, "{reveal:?}");
        play(&mut agent).await;
        assert_eq!(refusals(&rig.provider), [], "{reveal:?}");
        assert!(rig.provider.other_calls().len() < 30, "answers are cached");
    }
}

#[tokio::test]
async fn ollamas_loaded_size_is_known_before_it_can_truncate() {
    for skipped in [0, 40] {
        let rig = rig(Options { reveal: Reveal::Ollama, ..sized(8_192) }, "").await;
        let mut agent = agent(&rig, Api::Ollama, 70);
        agent.skip(skipped);
        play(&mut agent).await;
        assert_eq!(refusals(&rig.provider), []);
        assert_eq!(events(&rig, "request").await.last().unwrap()["window"], 8_192);
    }
}

#[tokio::test]
async fn the_request_beats_the_config_which_beats_the_server() {
    let rig = rig(Options { reveal: Reveal::LlamaCpp, ..sized(50_000) }, &window(30_000)).await;
    let mut agent = agent(&rig, Api::Ollama, 3);
    assert_eq!(number(&turn(&mut agent).await, "window"), 30_000);
    agent.style.extra.insert("options".into(), json!({"num_ctx": 20_000}));
    assert_eq!(number(&turn(&mut agent).await, "window"), 20_000);
}

#[tokio::test]
async fn a_server_that_never_answers_an_inquiry_fails_no_request() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let front = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server::start(home.path(), &format!("http://{}", front.local_addr().unwrap()), "").await;
    let behind = provider.url().replace("http://", "");
    tokio::spawn(async move {
        while let Ok((mut near, _)) = front.accept().await {
            let behind = behind.clone();
            tokio::spawn(async move {
                let mut first = [0];
                if near.peek(&mut first).await.is_ok() && first == *b"G" {
                    std::future::pending::<()>().await;
                }
                tokio::io::copy_bidirectional(&mut near, &mut tokio::net::TcpStream::connect(behind).await.unwrap())
                    .await
            });
        }
    });
    let mut agent =
        Agent::new(script(3), Api::Chat, server.url(), Style { model: "gpt-4o".into(), ..Style::default() });
    assert_eq!(number(&turn(&mut agent).await, "window"), 128_000);
}

#[tokio::test]
async fn an_unknown_window_is_mentioned_once_and_left_out_of_the_reply() {
    let rig = rig(sized(200_000), "").await;
    let mut agent = agent(&rig, Api::Chat, 5);
    while !agent.is_done() {
        assert_eq!(turn(&mut agent).await.header("x-plimsoll-window"), None);
    }
    assert_eq!(events(&rig, "window_unknown").await.len(), 1);
}

#[tokio::test]
async fn an_overflow_without_numbers_teaches_only_its_own_conversation() {
    let rig = rig(Options { error_numbers: false, ..sized(25_600) }, "").await;
    let style = Style { model: "gpt-4o".into(), ..Style::default() };
    play(&mut Agent::new(script(200), Api::Chat, rig.url(), style.clone())).await;
    assert_eq!(refusals(&rig.provider).len(), 2);
    let mut stranger = Agent::new(Conversation::generate(99, &Shape::default()), Api::Chat, rig.url(), style);
    stranger.skip(2);
    assert_eq!(number(&turn(&mut stranger).await, "window"), 128_000);
}

#[tokio::test]
async fn the_count_follows_reported_usage_in_every_dialect() {
    for (api, stream) in Api::ALL.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let rig = known(200_000, "").await;
        let mut agent = Agent::new(script(30), api, rig.url(), Style { stream, ..demanding() });
        agent.play_to(29).await.unwrap();
        let counted = number(&turn(&mut agent).await, "tokens");
        assert!(counted.abs_diff(last_request(&rig.provider).input_tokens) * 100 < counted, "{api} {stream}");
    }
}

#[tokio::test]
async fn calibration_survives_a_restart() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut errors = Vec::new();
    for seed in [1, 2] {
        let server = Server::start(home.path(), &provider.url(), &window(200_000)).await;
        let mut agent =
            Agent::new(Conversation::generate(seed, &Shape::default()), Api::Chat, server.url(), Style::default());
        agent.skip(20);
        let counted = number(&turn(&mut agent).await, "tokens");
        errors.push(counted.abs_diff(last_request(&provider).input_tokens) * 100 / counted);
        play(&mut agent).await;
    }
    assert!(errors[0] >= 8 && errors[1] <= 2, "{errors:?}");
}

#[tokio::test]
async fn a_listed_window_is_raised_once_a_larger_request_has_been_accepted() {
    let rig = rig(sized(100_000), "").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "gpt-4", json!({}));
    assert_eq!(number(&chat.talk(20_000).await, "window"), 8_192);
    let next = chat.talk(100).await;
    assert!(action(&next) == "pass" && (20_000..100_000).contains(&number(&next, "window")));
}

#[tokio::test]
async fn a_request_to_ollamas_route_on_a_hosted_upstream_makes_nobody_take_turns() {
    let rig = known(64_000, "").await;
    rig.provider.push_fault(Fault::status(404, "application/json", "{}"));
    assert_eq!(agent(&rig, Api::Ollama, 1).send().await.unwrap().status, 404);
    let (mut agent, gate) = (agent(&rig, Api::Chat, 200), rig.provider.summary_gate());
    gate.close();
    while rig.proxy.summaries().0 == 0 {
        turn(&mut agent).await;
    }
    soon(gate.wait_held(1)).await;
    assert_eq!((action(&turn(&mut agent).await), gate.held()), ("pass", 1));
}

#[tokio::test]
async fn a_star_matches_any_ending_and_the_window_flag_covers_the_rest() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let config = "[models.'default/q*']\ncontext_window = 9000\n[models.'default/qwen*']\ncontext_window = 10000\n\
                  [models.'default/qwen3']\ncontext_window = 11000\n[models.'default/qwen4']\nkeep_first = 2";
    let server = Server::start_with(home.path(), &provider.url(), config, |it| _ = it.args(["--window", "32k"])).await;
    for (model, window) in
        [("qwq", 9_000), ("qwen3:8b", 10_000), ("qwen3", 11_000), ("qwen4", 10_000), ("gpt-4o", 32_000)]
    {
        let mut agent =
            Agent::new(script(1), Api::Chat, server.url(), Style { model: model.into(), ..Style::default() });
        assert_eq!(number(&turn(&mut agent).await, "window"), window, "{model}");
    }
}

#[tokio::test]
async fn an_entry_that_matches_none_of_its_upstreams_traffic_is_reported_once() {
    for (entries, expected) in
        [("default/sim-modle openai/idle", "default/sim-modle"), ("default/* default/x", "default/x")]
    {
        let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
        let config: String = entries.split(' ').map(|name| format!("[models.'{name}']\n")).collect();
        let mut server = Server::start(home.path(), &provider.url(), &config).await;
        play(&mut Agent::new(script(30), Api::Chat, server.url(), Style::default())).await;
        assert_eq!(server.logged("entry_unmatched").await["entry"], expected);
        assert_eq!(server.log().matches("entry_unmatched").count(), 1);
    }
}

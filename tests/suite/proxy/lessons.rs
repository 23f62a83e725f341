//! Whatever a shorter history cures is cured, and what a provider has said once is remembered.

use crate::kit::*;

/// A PNG of one pixel.
const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn images(count: usize) -> Vec<Value> {
    vec![json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}); count]
}

fn anthropic(rig: &Rig) -> Chat {
    Chat::new(&rig.url(), Api::Anthropic, "sim-model", json!({"max_tokens": 1_000}))
}

#[tokio::test]
async fn a_cap_on_images_is_met_by_removing_old_ones() {
    let rig = known(200_000, "").await;
    rig.provider.configure(|options| options.max_media = Some(20));
    let mut chat = anthropic(&rig);
    for turn in 0..60 {
        let text = json!({"type": "text", "text": format!("What is on screen {turn}?")});
        chat.push(json!({"role": "user", "content": ([images(1), vec![text]].concat())}));
        chat.send().await;
        assert!(holds(&last_request(&rig.provider), &format!("screen {turn}?")));
        chat.add("assistant", "A harbour.");
    }
    assert!((1..=5).contains(&refusals(&rig.provider).len()), "{:?}", refusals(&rig.provider));
}

#[tokio::test]
async fn a_cap_on_items_is_met_in_every_dialect() {
    for api in [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini] {
        let rig = known(200_000, "").await;
        rig.provider.configure(|options| options.max_items = Some(60));
        assert!(compactions(&play(&mut agent(&rig, api, 70)).await) >= 1, "{api}");
        assert!(refusals(&rig.provider).len() <= 7, "{api}");
    }
}

#[tokio::test]
async fn a_cap_that_the_newest_message_breaks_is_relayed_at_once() {
    let rig = known(200_000, "").await;
    rig.provider.configure(|options| options.max_media = Some(5));
    let mut chat = anthropic(&rig);
    for _ in 0..6 {
        chat.talk(500).await;
    }
    chat.push(json!({"role": "user", "content": images(6)}));
    let too_many = chat.attempt().await;
    chat.items()[12] = json!({"role": "user", "content": images(1)});
    let message =
        "messages.12.content.0.image.source.base64: image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes";
    rig.provider.push_fault(Fault::Error(400, message.into()));
    for response in [too_many, chat.attempt().await] {
        assert_eq!((response.status, action(&response), number(&response, "attempts")), (400, "pass", 1));
    }
}

#[tokio::test]
async fn a_401_is_recovered_from_only_if_it_names_the_context_size() {
    let rig = rig(sized(200_000), "").await;
    let mut agent = midway(rig.url(), Api::Chat, Style::default());
    rig.provider.push_fault(Fault::Error(401, "Incorrect API key provided; the token has expired.".into()));
    let login = agent.send().await.unwrap();
    assert_eq!((login.status, number(&login, "attempts")), (401, 1));
    for _ in 0..2 {
        rig.provider
            .push_fault(Fault::Error(401, "Your plan supports only 16K context. Shorten the conversation.".into()));
    }
    assert_eq!(action(&turn(&mut agent).await), "compact");
}

#[tokio::test]
async fn an_overflow_that_comes_too_late_to_hold_has_the_next_request_compacted() {
    let rig = known(200_000, "").await;
    let mut agent = midway(rig.url(), Api::Chat, streaming());
    let message =
        "This model's maximum context length is 12000 tokens. However, your messages resulted in 20000 tokens.";
    let error = format!("data: {}\n\n", json!({"error": {"message": message, "code": "context_length_exceeded"}}));
    let gate = Gate::closed();
    let first = Chunk::data(FIRST);
    rig.provider.push_fault(Fault::stream([first, Chunk::Wait(gate.clone()), Chunk::data(error)]));
    let begun = soon(agent.open(agent.body())).await.unwrap();
    gate.open();
    let relayed = http_body_util::BodyExt::collect(begun.into_body()).await.unwrap().to_bytes();
    assert!(String::from_utf8_lossy(&relayed).contains(message));
    let retry = turn(&mut agent).await;
    assert_eq!((action(&retry), number(&retry, "attempts")), ("compact", 1));
    assert!(last_request(&rig.provider).input_tokens < 12_000);
}

#[tokio::test]
async fn usage_far_above_the_count_is_believed_only_when_it_comes_again() {
    for (reports, is_compacted) in [(1, false), (2, true)] {
        let rig = known(64_000, "").await;
        let mut agent = midway(rig.url(), Api::Chat, Style::default());
        turn(&mut agent).await;
        let true_size = last_request(&rig.provider).input_tokens;
        (0..reports).for_each(|more| rig.provider.push_fault(Fault::Usage(true_size * 4 + more * 600)));
        let mut actions = Vec::new();
        for _ in 0..4 {
            actions.push(action(&turn(&mut agent).await).to_owned());
            rig.settled().await;
        }
        assert_eq!(compactions(&actions) > 0, is_compacted, "{actions:?}");
    }
}

#[tokio::test]
async fn an_output_limit_as_large_as_the_window_is_refused_only_once() {
    let rig = rig(Options { count_output: true, ..sized(32_768) }, &window(32_768)).await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({"max_tokens": 32_000}));
    for _ in 0..40 {
        chat.talk(900).await;
    }
    assert_eq!(requests(&rig.provider).len(), 41);
}

async fn in_front_of(inner: &Rig, home: &tempfile::TempDir, flags: &[&str]) -> Server {
    Server::start_with(home.path(), &inner.url(), &window(16_000), |command| _ = command.args(flags)).await
}

#[tokio::test]
async fn of_two_plimsolls_in_a_row_one_manages() {
    for (flags, inner_compacts) in [(&[][..], false), (&["--observe"], true)] {
        let (inner, home) = (known(16_000, "").await, tempfile::tempdir().unwrap());
        let outer = in_front_of(&inner, &home, flags).await;
        play(&mut Agent::new(script(60), Api::Chat, outer.url(), Style::default())).await;
        assert_eq!(!events(&inner, "compaction_complete").await.is_empty(), inner_compacts);
        assert_eq!(outer.log().contains("compaction_complete"), !inner_compacts);
    }
}

#[tokio::test]
async fn a_lasting_overflow_behind_two_plimsolls_gets_the_attempts_of_one() {
    let (inner, home) = (known(16_000, "").await, tempfile::tempdir().unwrap());
    let outer = in_front_of(&inner, &home, &[]).await;
    (0..30).for_each(|_| inner.provider.push_fault(Fault::Overflow(4_000)));
    assert_eq!(midway(outer.url(), Api::Chat, Style::default()).send().await.unwrap().status, 400);
    assert!((2..=4).contains(&requests(&inner.provider).len()));
}

#[tokio::test]
async fn retry_after_stops_the_summaries_of_all_conversations_with_that_key() {
    let busy = Canned::start("HTTP/1.1 429 Too Many Requests\r\nretry-after: 600\r\ncontent-length: 2\r\n\r\n{}").await;
    let more = format!("[upstreams.busy]\nurl = \"{}\"\n[summarizer]\nmodel = \"busy/gpt-4o\"", busy.url);
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &(window(16_000) + &more)).await;
    for seed in 0..4 {
        let conversation = Conversation::generate(seed, &Shape { turns: 60, ..Shape::default() });
        assert!(compactions(&play(&mut Agent::new(conversation, Api::Chat, server.url(), Style::default())).await) > 0);
    }
    assert_eq!(busy.heads().iter().filter(|head| head.contains("/chat/completions")).count(), 1);
}

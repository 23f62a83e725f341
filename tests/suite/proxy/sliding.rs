//! Front ends that send only their newest messages, or change their first on every request.

use crate::kit::*;

const WINDOW: u64 = 8_000;
const TURNS: usize = 100;

/// What a front end sends of all messages so far, on its `turn`.
type Habit = fn(&[Value], usize) -> Vec<Value>;

fn last(messages: &[Value], count: usize) -> Vec<Value> {
    messages[messages.len().saturating_sub(count)..].to_vec()
}

fn with_first(messages: &[Value], first: String) -> Vec<Value> {
    [&[json!({"role": "user", "content": first})], &messages[1..]].concat()
}

fn clock(turn: usize) -> String {
    format!("It is 2026-12-29 {:02}:{:02}:07. Hello.", 9 + turn / 60, turn % 60)
}

async fn provider() -> Provider {
    let rules = Rules { strict_chat: false, ..Rules::default() };
    Provider::start(Options { rules, ..sized(WINDOW) }).await.unwrap()
}

/// Plays a chat that begins with `opening`, to each of `servers` in turn. Returns the conversation ids that it had.
async fn chat(servers: &[&Server], opening: &str, habit: Habit) -> Vec<String> {
    let (mut messages, mut ids) = (Vec::new(), Vec::new());
    for (turn, server) in servers.iter().cycle().take(TURNS).enumerate() {
        let said =
            if turn < 2 { format!("{opening} {turn}") } else { format!("Entry {turn}: {}.", prose(turn as u64, 40)) };
        messages.push(json!({"role": "user", "content": said}));
        let body = json!({"model": "sim-model", "messages": habit(&messages, turn)}).to_string();
        let response =
            soon(Agent::new(script(1), Api::Chat, server.url(), Style::default()).send_body(body)).await.unwrap();
        assert!(response.is_ok(), "turn {turn}: {}", response.text());
        ids.extend(response.header("x-plimsoll-conversation").map(str::to_owned));
        messages.push(json!({"role": "assistant", "content": prose(turn as u64 + 1_000, 160)}));
        server.settled().await;
    }
    ids.dedup();
    ids
}

#[tokio::test]
async fn a_sliding_window_a_clock_or_a_reminder_buys_a_summary_now_and_then_and_uses_it() {
    let habits: [(&str, Habit); 8] = [
        ("a reminder on the newest", |all, _| {
            let (newest, earlier) = all.split_last().unwrap();
            [earlier, &[json!({"role": "user", "content": format!("{} Mind the format.", newest["content"])})]].concat()
        }),
        ("from a user's message", |all, _| last(all, 89)),
        ("from a reply", |all, _| last(all, 90)),
        ("dropping ten at a time", |all, turn| last(all, 81 + turn % 5 * 2)),
        ("keeping the first", |all, _| [&all[..1], &last(&all[1..], 88)].concat()),
        ("a clock", |all, turn| with_first(all, clock(turn))),
        ("a clock and a window", |all, turn| with_first(&[&all[..1], &last(&all[1..], 88)].concat(), clock(turn))),
        ("a time on each message", |all, _| {
            let stamp = |(nth, it): (usize, &Value)| json!({"role": it["role"], "content": format!("[{}] {}", clock(nth), it["content"])});
            last(&all.iter().enumerate().map(stamp).collect::<Vec<_>>(), 75)
        }),
    ];
    for ((name, habit), replicas) in habits.into_iter().zip([1, 2].into_iter().cycle()) {
        let (provider, home) = (provider().await, tempfile::tempdir().unwrap());
        let first = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
        let second = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
        let ids = chat(&[&first, &second][..replicas], "Hello.", habit).await;
        let (bought, sent) = (summaries(&provider).len(), requests(&provider));
        println!("{name}: {bought} summaries in {TURNS} turns");
        assert!(
            (3..=16).contains(&bought) && ids.len() == 1 && refusals(&provider).is_empty(),
            "{name}: {bought}, {ids:?}"
        );
        let is_used = |nth: &usize| sent.iter().filter(|call| holds(call, &format!("(summary {nth})"))).count() >= 3;
        // Nothing announces the first slide, and it looks like a deletion, so summaries around it are bought in vain.
        assert!((1..bought - 1).filter(|nth| !is_used(nth)).count() <= 3, "{name}");
        assert!(sent.iter().zip(0..).skip(2).all(|(call, turn)| holds(call, &format!("Entry {turn}:"))), "{name}");
    }
}

#[tokio::test]
async fn a_history_that_never_matches_again_gets_digests_and_the_log_says_why() {
    let (provider, home) = (provider().await, tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let ids = chat(&[&server], "Hello.", |all, turn| with_first(all, format!("The basket holds {turn} items."))).await;
    assert!(summaries(&provider).is_empty() && refusals(&provider).is_empty() && ids.len() <= 4, "{ids:?}");
    assert!(holds(&last_request(&provider), "<plimsoll-steps>"));
    server.logged("history_unstable").await;
    assert_eq!(server.log().matches("history_unstable").count(), 1);
}

#[tokio::test]
async fn windows_that_come_to_hold_the_same_messages_never_get_each_others_past() {
    let (provider, home) = (provider().await, tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    chat(&[&server], "My card ends in 4417.", |all, _| last(all, 89)).await;
    let (before, bought) = (provider.calls().len(), summaries(&provider).len());
    chat(&[&server], "My card ends in 9023.", |all, _| last(all, 89)).await;
    let is_foreign =
        |call: &Call| holds(call, "ends in 4417") || (1..=bought).any(|nth| holds(call, &format!("(summary {nth})")));
    assert!(bought >= 3 && !provider.calls()[before..].iter().any(is_foreign));
}

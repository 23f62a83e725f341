//! What the dashboard knows outlasts a process, and is the same on every replica.

use super::desk::{Desk, WINDOW, fetch, script};
use crate::kit::*;
use crate::store::redis_server::RedisServer;

async fn get(server: &Server, path: &str) -> Value {
    fetch(server.admin.parse().unwrap(), "GET", path, &[], "").await.json()
}

fn lasting(mut conversation: Value) -> Value {
    conversation.as_object_mut().unwrap().retain(|field, _| !matches!(&**field, "live" | "request_ms"));
    conversation
}

#[tokio::test]
async fn replicas_that_take_turns_show_the_same_and_so_does_one_that_starts_after_they_are_killed() {
    let redis = RedisServer::start(false).await;
    for store in [String::new()].into_iter().chain(redis.as_ref().map(RedisServer::config)) {
        let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
        let (url, config) = (provider.url(), format!("{store}\n{}proactive = false", window(16_000)));
        let replicas =
            [Server::start(home.path(), &url, &config).await, Server::start(home.path(), &url, &config).await];
        let mut agent = Agent::new(script("Mend the invoices."), Api::Chat, "", Style::default());
        let mut id = String::new();
        while !agent.is_done() {
            agent.base_url = replicas[agent.turn() % 2].url();
            id = turn(&mut agent).await.header("x-plimsoll-conversation").unwrap_or_default().to_owned();
        }
        let path = format!("/api/conversations/{id}");
        get(&replicas[1], &path).await;
        let (shown, totals) =
            (lasting(get(&replicas[0], &path).await), get(&replicas[0], "/api/status").await["totals"].clone());
        assert_eq!(lasting(get(&replicas[1], &path).await)["events"], shown["events"]);
        assert_eq!(
            (&shown["title"], &shown["totals"]["requests"], &totals["requests"]),
            (&json!("Mend the invoices."), &json!(59), &json!(60))
        );
        let sent: u64 = requests(&provider).iter().skip(1).map(|call| call.input_tokens).sum();
        assert!(shown["totals"]["tokens_sent"].as_u64().unwrap().abs_diff(sent) < sent / 20);
        assert_eq!(shown["totals"]["summary_calls"], summaries(&provider).len());
        // A replica that knew only its own requests would take every other turn for a cache miss.
        assert!(shown["totals"]["cost_with"].as_f64().unwrap() < sent as f64 * 0.5, "{}", shown["totals"]);

        drop(replicas);
        let later = Server::start(home.path(), &url, &config).await;
        let mut again = lasting(get(&later, &path).await);
        for cost in ["cost_with", "cost_without"] {
            assert!((again["totals"][cost].as_f64().unwrap() - shown["totals"][cost].as_f64().unwrap()).abs() < 1e-3);
            again["totals"][cost] = shown["totals"][cost].clone();
        }
        assert_eq!(again, shown);
        assert_eq!(get(&later, "/api/status").await["totals"]["tokens_sent"], totals["tokens_sent"]);
        assert_eq!(get(&later, "/api/conversations?q=INVOICES").await["conversations"][0]["id"], id);
        let events = get(&later, &format!("/api/events?conversation={id}")).await;
        assert!(events["events"].to_string().contains("compaction_complete"));
    }
}

#[tokio::test]
async fn more_conversations_than_memory_holds_are_searched_sorted_and_paged_without_overlap() {
    let desk = Desk::start().await;
    for number in 0..620 {
        let mut chat = Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}));
        chat.add(
            "user",
            &format!("Task {number:03}: {} 发票 100%", if number % 100 == 7 { "Ärger im Hafen" } else { "calm" }),
        );
        chat.add("assistant", "Go on.");
        chat.say(&"word ".repeat(1 + number % 311), "Noted.").await;
    }
    let replica = desk.replica().await;
    desk.get("/api/status").await;
    let titles = async |query: &str| -> Vec<String> {
        let listed = fetch(replica, "GET", &format!("/api/conversations?{query}"), &[], "").await.json();
        listed["conversations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["title"].as_str().unwrap()[5..8].into())
            .collect()
    };
    let mut paged = Vec::new();
    for offset in (0..620).step_by(100) {
        paged.extend(titles(&format!("limit=100&offset={offset}")).await);
    }
    assert_eq!(paged, (0..620).rev().map(|number| format!("{number:03}")).collect::<Vec<_>>());
    assert_eq!(titles("q=hafen+%C3%A4rger&sort=title&limit=3").await, ["007", "107", "207"]);
    assert_eq!(titles("q=%E5%8F%91%E7%A5%A8+100%25+sim-model&sort=tokens&limit=1").await, ["310"]);
    assert_eq!(titles("q=hafen+calm").await.len(), 0);
    assert_eq!(desk.get("/api/conversations?sort=size").await.refusal(), "400 invalid");

    let home = tempfile::tempdir().unwrap();
    let mut command = tokio::process::Command::from(plimsoll(home.path()));
    command.args(["conversations", "ÄRGER", "task 307:", "--admin-listen", &replica.to_string()]);
    let printed = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
    assert!(printed.lines().count() == 2 && printed.contains("Task 307"), "{printed}");
}

#[tokio::test]
async fn titles_can_be_kept_off_the_disk() {
    let desk = Desk::with("[store]\ntitles = false", WINDOW, Default::default()).await;
    let (_, id) = desk.agent(script("Mend the invoices."), Api::Chat, 10).await;
    let shown = desk.show(&id).await;
    let call = shown["largest_results"][0]["call"].as_str().unwrap().split(' ').next().unwrap();
    assert!(shown["title"] == "Mend the invoices." && !call.is_empty());
    assert!(desk.files_hold("sim-model") && !desk.files_hold("invoices") && !desk.files_hold(&format!("{call} ")));
    let elsewhere = fetch(desk.replica().await, "GET", &format!("/api/conversations/{id}"), &[], "").await.json();
    assert_eq!((&elsewhere["title"], &elsewhere["totals"]["requests"]), (&Value::Null, &json!(9)));
}

#[tokio::test]
async fn the_journal_expires_with_the_retention() {
    let desk = Desk::with("[store]\nretention = '1s'", WINDOW, Default::default()).await;
    desk.agent(script("Mend the invoices."), Api::Chat, 3).await;
    desk.get("/api/status").await;
    assert!(desk.files_hold("Mend the invoices."));
    let replica = desk.replica().await;
    soon(async { while fetch(replica, "GET", "/api/conversations", &[], "").await.json()["total"] != 0 {} }).await;
}

#[tokio::test]
async fn money_follows_the_providers_own_counts_where_the_price_is_known_and_is_absent_where_not() {
    let desk = Desk::start().await;
    let (_, unpriced) = desk.agent(script("Paint the hull."), Api::Chat, 3).await;
    assert_eq!(desk.show(&unpriced).await["totals"]["usd_with"], Value::Null);

    let style = Style { model: "gpt-4.1-2025-04-14".into(), ..Style::default() };
    let mut agent = Agent::new(script("Mend the invoices."), Api::Chat, desk.rig.url(), style);
    agent.play_to(39).await.unwrap();
    let id = turn(&mut agent).await.header("x-plimsoll-conversation").unwrap().to_owned();
    let counts: Vec<f64> = requests(&desk.rig.provider).iter().skip(3).map(|call| call.input_tokens as f64).collect();
    let billed: f64 = counts.windows(2).map(|pair| (pair[0] * 0.5 + (pair[1] - pair[0]) * 2.0) / 1e6).sum();
    let shown = desk.show(&id).await["totals"]["usd_with"].as_f64().unwrap();
    assert!((shown / billed - 1.0).abs() < 0.05, "{shown} {billed}");
}

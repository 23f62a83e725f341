//! The admin listener through real sockets, and the commands that use it.

mod cli;
mod commands;
mod customers;
pub mod desk;
mod forgetting;
mod journal;
mod pins;
pub mod recall;
mod request;

use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use desk::{Desk, admin_of, fetch, script};
use plimsoll::server::Options;
use plimsoll::sim::{Agent, Api, Fault, Style};
use serde_json::json;

const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
const GUARDED: [&str; 3] = ["/", "/api/conversations", "/api/events"];

#[tokio::test]
async fn a_conversation_shows_its_first_words_turns_fill_checkpoints_and_recoveries() {
    let desk = Desk::with("", 16_000, Options::default()).await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Anthropic, 3).await;
    desk.rig.provider.push_fault(Fault::Overflow(100));
    agent.play().await.unwrap();

    let listed = &desk.get("/api/conversations").await.json()["conversations"][0];
    assert_eq!((&listed["id"], &listed["title"]), (&json!(id), &json!("Mend the invoices.")));
    assert!(listed["tokens_received"].as_u64() > Some(16_000) && listed["tokens_sent"].as_u64() < Some(16_000));
    assert_eq!(listed["totals"]["recoveries"], 1);

    let shown = desk.show(&id[..3].to_uppercase()).await;
    let filled: u64 = shown["fill"].as_object().unwrap().values().map(|part| part.as_u64().unwrap()).sum();
    assert!(filled.abs_diff(shown["tokens_sent"].as_u64().unwrap()) < 10);
    let newest = &shown["checkpoints"][0];
    assert!(newest["in_force"] == true && newest["tokens_after"].as_u64() < newest["tokens_before"].as_u64());
    assert!(newest["summary"].as_str().unwrap().contains("## Goal") && newest["ledger"] != "");
    let events = shown["events"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["event"] == "request").count(), 59);
    assert!(events.iter().any(|event| event["evidence"] == "limit_implausible" && event["remedy"] == "resend"));
}

#[tokio::test]
async fn an_id_must_name_exactly_one_conversation() {
    let desk = Desk::start().await;
    let mut ids = Vec::new();
    for number in 0..17 {
        ids.push(desk.agent(script(&format!("Task {number}.")), Api::Chat, 2).await.1);
    }
    ids.sort();
    let shared = &ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap()[0][..1];
    assert_eq!(desk.get(&format!("/api/conversations/{shared}")).await.refusal(), "409 ambiguous");
    assert_eq!(desk.submit(shared, "forget", json!({})).await.refusal(), "409 ambiguous");
    assert_eq!(desk.get("/api/conversations/0000000000000000").await.refusal(), "404 no_conversation");
    assert_eq!(desk.get("/api/conversations/xyz").await.refusal(), "404 no_conversation");
    assert_eq!(desk.submit("", "forget", json!({})).await.refusal(), "404 no_conversation");
}

#[tokio::test]
async fn a_bad_request_gets_an_error_that_says_what_is_wrong() {
    let desk = Desk::start().await;
    let (_, id) = desk.agent(script("Mend the invoices."), Api::Chat, 2).await;
    for (action, fields, refusal, hint) in [
        ("replace", json!({}), "400 invalid", "summary"),
        ("replace", json!({"summary": " "}), "400 invalid", "empty"),
        ("compact", json!({"instruction": "x"}), "400 invalid", "instructions"),
        ("omit", json!({"result": 3}), "400 invalid", "string"),
        ("squash", json!({}), "404 no_route", "compact"),
        ("replace", json!({"summary": "x".repeat(1 << 20)}), "413 too_large", "1 MiB"),
    ] {
        let answer = desk.submit(&id, action, fields).await;
        assert_eq!(answer.refusal(), refusal);
        assert!(answer.text.contains(hint), "{}", answer.text);
    }
    let (path, json) = (format!("/api/conversations/{id}/forget"), [("content-type", "application/json")]);
    assert_eq!(fetch(desk.admin, "POST", &path, &json, "{").await.refusal(), "400 invalid");
    assert_eq!(fetch(desk.admin, "POST", &path, &[], "{}").await.refusal(), "415 content_type");
    assert_eq!(desk.get(&path).await.refusal(), "405 method");
    assert_eq!(desk.get("/api/events?after=x").await.refusal(), "400 invalid");
    assert_eq!(desk.get("/api/nothing").await.refusal(), "404 no_route");
    assert_eq!(desk.show(&id).await["orders"], json!([]));
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let desk = Desk::start().await;
    let own = format!("http://{}", desk.admin);
    for path in GUARDED.into_iter().chain(PROBES) {
        let with = async |name, value| fetch(desk.admin, "GET", path, &[(name, value)], "").await;
        for host in ["plimsoll.example", "localhost.example", "127.0.0.1.example:8788"] {
            assert_eq!(with("host", host).await.refusal(), "403 foreign_host");
        }
        for origin in ["https://plimsoll.example", "null", "http://127.0.0.1:1"] {
            assert_eq!(with("origin", origin).await.refusal(), "403 foreign_origin");
        }
        assert_eq!((with("host", "localhost:1").await.status, with("origin", &own).await.status), (200, 200));
    }
}

#[tokio::test]
async fn off_loopback_and_without_a_token_only_the_probes_are_served() {
    let desk = Desk::start().await;
    let admin = admin_of(&desk.rig.proxy, Ipv4Addr::UNSPECIFIED, None).await;
    for path in GUARDED {
        let answer = fetch(admin, "GET", path, &[("authorization", "Bearer guess")], "").await;
        assert_eq!(answer.refusal(), "403 no_token_configured");
        assert!(answer.text.contains("PLIMSOLL_ADMIN_TOKEN"));
        for (host, refusal) in [("page.example", "403 foreign_host"), ("ops.example", "403 no_token_configured")] {
            assert_eq!(fetch(admin, "GET", path, &[("host", host)], "").await.refusal(), refusal);
        }
    }
    for path in PROBES {
        assert_eq!(fetch(admin, "GET", path, &[("host", "pod.example")], "").await.status, 200);
    }
}

#[tokio::test]
async fn a_token_opens_the_page_and_the_api_as_a_bearer_or_a_browsers_password() {
    let desk = Desk::start().await;
    let basic = |pair| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for ip in [Ipv4Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST] {
        let admin = admin_of(&desk.rig.proxy, ip, Some("se:same")).await;
        for path in GUARDED {
            let with = async |value: &str| fetch(admin, "GET", path, &[("authorization", value)], "").await.status;
            assert_eq!((with("Bearer se:same").await, with(&basic("anyone:se:same")).await), (200, 200));
            for wrong in ["Bearer se:sam", "Bearer ", "se:same", &basic("se:same")] {
                assert_eq!(with(wrong).await, 401);
            }
            assert!(fetch(admin, "GET", path, &[], "").await.headers.contains_key("www-authenticate"));
        }
        let foreign = [("authorization", "Bearer se:same"), ("origin", "https://plimsoll.example")];
        assert_eq!(fetch(admin, "GET", "/api/status", &foreign, "").await.refusal(), "403 foreign_origin");
        for path in PROBES {
            assert_eq!(fetch(admin, "GET", path, &[], "").await.status, 200);
        }
    }
}

#[tokio::test]
async fn every_file_of_the_page_is_served_under_a_policy_that_allows_nothing_else() {
    let desk = Desk::start().await;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/admin/page")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let answer = desk.get(&format!("/{}", name.trim_start_matches("index.html"))).await;
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert_eq!(answer.status, 200, "{name}");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe") && !policy.contains("http"));
    }
}

#[tokio::test]
async fn kept_events_are_bounded_and_can_be_read_in_pages() {
    const REQUESTS: u64 = 5_200;
    let desk = Desk::start().await;
    let mut agent = Agent::new(script("Hello."), Api::Chat, desk.rig.url(), Style::default());
    agent.headers.push(("x-plimsoll-bypass".into(), "1".into()));
    for _ in 0..REQUESTS {
        agent.send_body("{}").await.unwrap();
    }
    let (mut after, mut sequences) = (0, Vec::new());
    while after < REQUESTS {
        let page = desk.get(&format!("/api/events?after={after}")).await.json();
        let events = page["events"].as_array().unwrap();
        assert!(events.len() <= 1_000);
        sequences.extend(events.iter().map(|event| event["sequence"].as_u64().unwrap()));
        after = page["next"].as_u64().unwrap();
    }
    assert_eq!(sequences, (201..=REQUESTS).collect::<Vec<_>>());
    assert_eq!(desk.get("/api/events?limit=1").await.json()["events"][0]["sequence"], REQUESTS);
}

#[tokio::test]
async fn conversations_in_memory_are_bounded_and_the_idlest_go_first() {
    let desk = Desk::with("", desk::WINDOW, Options { observe: true }).await;
    for number in 0..205 {
        let mut agent = Agent::new(script(&format!("Task {number}.")), Api::Chat, desk.rig.url(), Style::default());
        agent.skip(1);
        agent.step().await.unwrap();
    }
    let listed = desk.get("/api/conversations").await.json();
    let titles: Vec<_> = listed["conversations"].as_array().unwrap().iter().map(|it| &it["title"]).collect();
    assert_eq!((titles.len(), titles[0], titles[199]), (200, &json!("Task 204."), &json!("Task 5.")));
}

#[tokio::test]
async fn requests_go_on_while_the_journal_is_stuck() {
    let desk = Desk::start().await;
    let (held, is_held) = tokio::sync::oneshot::channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let proxy = desk.rig.proxy.clone();
    std::thread::spawn(move || {
        let _stuck = proxy.telemetry().recent();
        held.send(()).unwrap();
        released.recv().ok();
    });
    is_held.await.unwrap();
    desk.agent(script("Mend the invoices."), Api::Chat, 20).await;
    drop(release);
}

#[tokio::test]
async fn the_saving_is_net_of_the_summary_and_the_cache_break() {
    let desk = Desk::start().await;
    let saved = async || {
        desk.get("/api/status").await;
        let metrics = desk.get("/metrics").await.text;
        let series = "plimsoll_net_saved_tokens{model=\"sim-model\"} ";
        metrics.lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok()).unwrap()
    };
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 30).await;
    assert_eq!(saved().await, 0.0);
    desk.compact(&mut agent, &id).await;
    let at_first = saved().await;
    agent.play().await.unwrap();
    assert!(at_first < 0.0 && saved().await > at_first);
}

#[tokio::test]
async fn observing_reports_what_it_would_do_and_changes_nothing() {
    let desk = Desk::with("", 16_000, Options { observe: true }).await;
    desk.rig.provider.set_window(desk::WINDOW);
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 40).await;
    assert_eq!(desk.submit(&id, "compact", json!({})).await.refusal(), "409 observing");
    agent.headers.push(("x-plimsoll-compact".into(), String::new()));
    let body = agent.body();
    assert_eq!(desk.turn(&mut agent).await.1.body, body);
    assert!(desk.summary_calls().is_empty() && !desk.events("would_compact").await.is_empty());
    assert_eq!(desk.show(&id).await["checkpoints"], json!([]));
}

//! Spans, as a collector gets them in OTLP's JSON.

use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use rustix::process::Signal;
use tokio::net::TcpListener;

use crate::kit::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const AGENTS_SPAN: &str = "00f067aa0ba902b7";

/// Its URL, and the bodies that it has got.
async fn collector() -> (String, Arc<Mutex<Vec<Value>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, got) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<Value>>>::default());
    let kept = Arc::clone(&got);
    let handle = move |request: http::Request<hyper::body::Incoming>| {
        let kept = Arc::clone(&kept);
        async move {
            assert_eq!(request.uri().path(), "/v1/traces");
            let body = request.into_body().collect().await.unwrap().to_bytes();
            kept.lock().unwrap().push(serde_json::from_slice(&body).unwrap());
            http::Response::default()
        }
    };
    let limits = plimsoll::config::Config::default().limits;
    tokio::spawn(plimsoll::net::listen(listener, limits, std::future::pending(), handle));
    (url, got)
}

fn traced(server: &Server) -> Agent {
    let mut agent = Agent::new(script(40), Api::Chat, server.url(), Style::default());
    agent.headers.push(("traceparent".into(), format!("00-{TRACE}-{AGENTS_SPAN}-01")));
    agent
}

fn attribute<'a>(span: &'a Value, key: &str) -> Option<&'a Value> {
    span["attributes"].as_array()?.iter().find(|it| it["key"] == key)?["value"].as_object()?.values().next()
}

#[tokio::test]
async fn each_request_attempt_wait_and_summary_is_a_span_in_the_agents_trace_without_any_of_its_text() {
    let (provider, home) = (Provider::with_window(12_000).await.unwrap(), tempfile::tempdir().unwrap());
    let (url, got) = collector().await;
    let mut server = Server::start_with(home.path(), &provider.url(), &window(100_000), |command| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
        command.env("OTEL_BSP_SCHEDULE_DELAY", "20");
    })
    .await;
    let mut agent = traced(&server);
    let attempts = number(&play_to_compaction(&mut agent).await, "attempts") as usize;
    assert_eq!(server.logged("compaction_complete").await["trace_id"], TRACE);
    let spans = || -> Vec<Value> {
        let batches = got.lock().unwrap();
        let lists = batches.iter().map(|batch| batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap());
        lists.flatten().cloned().collect()
    };
    let is_compacted = |span: &&Value| attribute(span, "plimsoll.action").is_some_and(|it| it == "compact");
    let is_job = |span: &&Value| span["name"] == "summarize sim-model";
    soon(async {
        while !spans().iter().any(|span| is_compacted(&span)) || !spans().iter().any(|span| is_job(&span)) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;

    let spans = spans();
    let children =
        |parent: &Value| -> Vec<&Value> { spans.iter().filter(|it| it["parentSpanId"] == *parent).collect() };
    assert!(spans.iter().all(|span| span["traceId"] == TRACE));
    assert_eq!(children(&json!(AGENTS_SPAN)).len(), agent.turn());
    let within = children(&spans.iter().find(is_compacted).unwrap()["spanId"]);
    let mut names: Vec<&str> = within.iter().map(|span| span["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, [vec!["chat sim-model"; attempts], vec!["summarize sim-model", "wait_for_summary"]].concat());
    assert_eq!(attribute(within[0], "error.type").unwrap(), "400");
    let accepted = within.iter().rfind(|span| span["name"] == "chat sim-model").unwrap();
    let sent = last_request(&provider);
    assert_eq!(sent.headers["traceparent"], format!("00-{TRACE}-{}-01", accepted["spanId"].as_str().unwrap()));
    assert!(attribute(accepted, "gen_ai.usage.input_tokens").is_some());
    let calls = children(&within.iter().copied().find(is_job).unwrap()["spanId"]);
    assert!(calls.iter().any(|call| attribute(call, "gen_ai.usage.output_tokens").is_some()));

    let exported = json!(*got.lock().unwrap()).to_string();
    let opening: String = script(40).turns[0].user[0].chars().take(20).collect();
    assert!(exported.contains("\"plimsoll\"") && !exported.contains(&opening) && !exported.contains("Bearer"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_request_and_no_stop() {
    let (provider, home) = (Provider::with_window(12_000).await.unwrap(), tempfile::tempdir().unwrap());
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut server = Server::start_with(home.path(), &provider.url(), &window(12_000), |command| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
        // An export would outlast the test, and the queue is full at once.
        command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "2");
    })
    .await;
    assert!(compactions(&play(&mut traced(&server)).await) > 0);
    let _export = soon(silent.accept()).await.unwrap();
    server.signal(Signal::TERM);
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn while_traces_are_off_the_agents_trace_header_passes_unchanged() {
    let (provider, home) = (Provider::with_window(12_000).await.unwrap(), tempfile::tempdir().unwrap());
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9");
    let off =
        [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];
    for variables in off.map(|variable| vec![endpoint, variable]).into_iter().chain([Vec::new()]) {
        let mut server =
            Server::start_with(home.path(), &provider.url(), "", |command| _ = command.envs(variables)).await;
        turn(&mut traced(&server)).await;
        assert_eq!(last_request(&provider).headers["traceparent"], format!("00-{TRACE}-{AGENTS_SPAN}-01"));
        assert_eq!(server.logged("request").await["trace_id"], Value::Null);
    }
}

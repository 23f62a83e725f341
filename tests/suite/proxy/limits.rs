//! Every limit has a quick refusal in the dialect's own shape, and the process stops and reloads gracefully.

use http_body_util::BodyExt;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::kit::*;

fn error(response: &Response) -> Value {
    serde_json::from_slice(&response.body).unwrap()
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_in_each_dialects_shape() {
    let rig = known(200_000, "[limits]\nmax_body = \"2 KiB\"").await;
    for (api, pointer, expected) in [
        (Api::Chat, "/error/type", "invalid_request_error"),
        (Api::Responses, "/error/type", "invalid_request_error"),
        (Api::Anthropic, "/error/type", "request_too_large"),
        (Api::Gemini, "/error/status", "INVALID_ARGUMENT"),
        (Api::Ollama, "/error", "limits.max_body"),
    ] {
        let response = agent(&rig, api, 1).send_body(" ".repeat(3_000)).await.unwrap();
        assert!(
            response.status == 413 && error(&response).pointer(pointer).unwrap().as_str().unwrap().contains(expected)
        );
    }
    assert!(rig.provider.calls().is_empty());
}

#[tokio::test]
async fn the_default_limit_is_256_mib_and_is_enforced_before_the_body_is_read() {
    let rig = known(200_000, "").await;
    let head =
        format!("POST /v1/messages HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", (256 << 20) + 1);
    assert!(exchange(rig.address, head).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn the_limit_also_holds_for_chunked_and_for_decompressed_bodies() {
    let rig = known(200_000, "[limits]\nmax_body = \"2 KiB\"").await;
    for path in ["/v1/messages", "/v1/files"] {
        let chunked = format!(
            "POST {path} HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n1000\r\n{}\r\n0\r\n\r\n",
            " ".repeat(0x1000)
        );
        assert!(exchange(rig.address, chunked).await.starts_with("HTTP/1.1 413"), "{path}");
    }
    let mut agent = agent(&rig, Api::Chat, 1);
    agent.headers.push(("content-encoding".into(), "zstd".into()));
    assert_eq!(agent.send_body(zstd::encode_all(&vec![b' '; 1 << 20][..], 1).unwrap()).await.unwrap().status, 413);
}

#[tokio::test]
async fn bodies_in_memory_are_limited_together() {
    let rig = known(200_000, "[limits]\nmax_buffered = \"50 KB\"").await;
    let agent = agent(&rig, Api::Chat, 1);
    let body =
        json!({"model": "sim-model", "messages": [{"role": "user", "content": "a ".repeat(15_000)}]}).to_string();
    let gate = Gate::closed();
    rig.provider.push_fault(Fault::Hold(gate.clone()));
    let (first, second) = tokio::join!(agent.send_body(body.clone()), async {
        soon(gate.wait_held(1)).await;
        let second = agent.send_body(body.clone()).await;
        gate.open();
        second
    });
    assert_eq!((first.unwrap().status, second.unwrap().status), (200, 503));
    assert_eq!(agent.send_body(body).await.unwrap().status, 200);
}

#[tokio::test]
async fn a_request_counts_against_the_limit_until_its_stream_ends() {
    let rig = known(200_000, "[limits]\nmax_requests = 1").await;
    let gate = Gate::closed();
    rig.provider.push_fault(Fault::stream([Chunk::data(FIRST), Chunk::Wait(gate.clone())]));
    let agent = Agent::new(script(1), Api::Chat, rig.url(), streaming());
    let open = agent.open(agent.body()).await.unwrap();
    let refused = agent.send().await.unwrap();
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    gate.open();
    open.into_body().collect().await.unwrap();
    soon(rig.until(|| rig.proxy.metrics().contains("plimsoll_requests_in_flight 0"))).await;
    assert_eq!(agent.send().await.unwrap().status, 200);
}

#[tokio::test]
async fn slow_senders_are_turned_away() {
    let rig = known(200_000, "[limits]\nclient_timeout = \"200ms\"").await;
    let in_body = exchange(rig.address, "POST /v1/messages HTTP/1.1\r\ncontent-length: 100\r\n\r\n{").await;
    assert!(in_body.starts_with("HTTP/1.1 408") && in_body.contains("\"type\":\"error\""), "{in_body}");
    for unfinished in ["", "PRI * HT", "POST /v1/messages HTTP/1.1\r\nhost"] {
        assert!(!exchange(rig.address, unfinished).await.contains(" 200 "));
    }
    assert!(rig.provider.calls().is_empty());
}

#[tokio::test]
async fn the_request_rate_is_limited_for_each_scope() {
    let rig = known(200_000, "[store]\nscope = \"credential\"\n[limits]\nrequests_per_minute = 1").await;
    let mut agent = agent(&rig, Api::Anthropic, 1);
    assert_eq!(agent.send().await.unwrap().status, 200);
    let refused = agent.send().await.unwrap();
    assert!(
        refused.status == 429
            && error(&refused)["error"]["type"] == "rate_limit_error"
            && refused.header("retry-after").is_some()
    );
    agent.key = Some("another".into());
    assert_eq!(agent.send().await.unwrap().status, 200);
}

#[tokio::test]
async fn an_upstream_that_goes_silent_is_given_up() {
    let rig = known(200_000, "[limits]\nidle_timeout = \"500ms\"").await;
    let agent = Agent::new(script(1), Api::Chat, rig.url(), streaming());
    rig.provider.push_fault(Fault::Hang);
    assert_eq!(soon(agent.send()).await.unwrap().status, 504);
    rig.provider.push_fault(Fault::stream([Chunk::data(FIRST), Chunk::Hang]));
    assert!(soon(agent.send()).await.is_err());
}

#[tokio::test]
async fn sigterm_lets_streams_finish_and_takes_no_new_connections() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(9_000)).await;
    let gate = Gate::closed();
    provider.push_fault(Fault::stream([
        Chunk::data(FIRST),
        Chunk::Wait(gate.clone()),
        Chunk::data("data: [DONE]\n\n"),
    ]));
    let agent = Agent::new(script(1), Api::Chat, server.url(), streaming());
    let open = agent.open(agent.body()).await.unwrap();
    let mut idle = TcpStream::connect(&server.address).await.unwrap();
    idle.write_all(b"GET /x HTTP/1.1\r\n\r\n").await.unwrap();
    read_until(&mut idle, "\r\n\r\n").await;

    let healthy =
        || plimsoll(home.path()).args(["health", "--admin-listen", &server.admin]).output().unwrap().status.success();
    assert!(healthy());
    server.signal(Signal::TERM);
    soon(async { while TcpStream::connect(&server.address).await.is_ok() {} }).await;
    let ready = exchange(&server.admin, "GET /readyz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await;
    assert!(ready.starts_with("HTTP/1.1 503") && !healthy(), "{ready}");
    gate.open();
    assert!(open.into_body().collect().await.unwrap().to_bytes().ends_with(b"[DONE]\n\n"));
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn sighup_reloads_the_config_and_a_bad_file_keeps_the_old_one() {
    let (provider, home) = (Provider::with_window(90_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut server = Server::start(home.path(), &provider.url(), &window(9_000)).await;
    let agent = Agent::new(script(1), Api::Chat, server.url(), Style::default());
    for (config, line) in
        [(window(50_000), "config reloaded"), ("[compaction]\nreserve = 1".into(), "the old one stays")]
    {
        std::fs::write(home.path().join("plimsoll.toml"), config).unwrap();
        server.signal(Signal::HUP);
        server.logged(line).await;
        assert_eq!(number(&agent.send().await.unwrap(), "window"), 50_000);
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_costs_lines_and_stalls_nothing() {
    use std::io::BufRead;

    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    // A store that fails is logged too, and from a request's own path.
    std::fs::write(home.path().join("data"), "a file is in the way").unwrap();
    let mut command = plimsoll(home.path());
    command.args(["serve", "--upstream", &provider.url(), "--data-dir", "data", "--log-format", "json"]);
    command.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut log = std::io::BufReader::new(child.stderr.take().unwrap()).lines();
    let listening: Value = serde_json::from_str(&log.next().unwrap().unwrap()).unwrap();
    let mut server = Server::listening(child, &listening, home.path().join("no log"));

    let mut agent = Agent::new(script(3), Api::Chat, server.url(), Style::default());
    agent.skip(2);
    for _ in 0..1_500 {
        assert!(soon(agent.send()).await.unwrap().is_ok());
    }
    soon(async { while !server.metrics().await.contains("status=\"200\"} 1500") {} }).await;
    assert!(!server.metrics().await.contains("plimsoll_dropped_log_lines_total 0"));
    server.signal(Signal::TERM);
    assert!(server.exited().await.success());
}

//! HTTP itself: routes, headers, versions, TLS and upgrades.

use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::kit::*;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

async fn before(upstream: &str, config: &str) -> (Server, tempfile::TempDir) {
    let home = tempfile::tempdir().unwrap();
    (Server::start(home.path(), upstream, config).await, home)
}

async fn get(server: &Server, target: &str, headers: &str) -> String {
    exchange(&server.address, format!("GET {target} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{headers}\r\n"))
        .await
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_all_others_pass() {
    let upstream = Canned::start(
        "HTTP/1.1 201 Created\r\nconnection: x-theirs\r\nx-theirs: 1\r\nkeep-alive: timeout=5\r\n\
         set-cookie: a=1\r\nset-cookie: b=2\r\ncontent-length: 2\r\n\r\nok",
    )
    .await;
    let (server, _home) = before(&format!("{}/base/", upstream.url), "").await;
    let ours = "connection: x-ours\r\nx-ours: 1\r\nte: gzip\r\nproxy-authorization: Basic eA==\r\nx-kept: 1\r\n";
    let reply = get(&server, "/v1/files?a=%20b", ours).await;
    let head = &upstream.heads()[0];
    assert!(head.starts_with("GET /base/v1/files?a=%20b HTTP/1.1") && head.contains("x-kept: 1"), "{head}");
    assert!(head.contains(&upstream.url.replace("http://", "host: ")));
    assert!(
        ["x-ours", "\nte:", "proxy-auth", "connection:", "transfer-encoding"].iter().all(|name| !head.contains(name)),
        "{head}"
    );
    assert!(
        reply.starts_with("HTTP/1.1 201") && reply.ends_with("\r\n\r\nok") && reply.matches("set-cookie").count() == 2
    );
    assert!(
        !reply.contains("x-theirs") && !reply.contains("keep-alive") && reply.contains("x-plimsoll-action: bypass")
    );
}

#[tokio::test]
async fn replies_without_a_body_keep_their_framing() {
    for (method, canned, expected) in [
        ("HEAD", "HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n", "content-length: 7"),
        ("GET", "HTTP/1.1 204 No Content\r\n\r\n", "204"),
        ("GET", "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", "content-length: 0"),
    ] {
        let (server, _home) = before(&Canned::start(canned).await.url, "").await;
        let reply = exchange(&server.address, format!("{method} /x HTTP/1.1\r\nconnection: close\r\n\r\n")).await;
        assert!(reply.contains(expected) && reply.ends_with("\r\n\r\n") && !reply.contains("chunked"), "{reply}");
    }
}

#[tokio::test]
async fn upstream_connections_are_reused() {
    let upstream = Canned::start(OK).await;
    let (server, _home) = before(&upstream.url, "").await;
    for _ in 0..10 {
        get(&server, "/x", "").await;
    }
    let last_connection = upstream.seen.lock().unwrap().iter().map(|(connection, _)| *connection).max();
    assert!(last_connection < Some(5));
}

#[tokio::test]
async fn a_request_that_may_have_arrived_is_not_sent_again() {
    let upstream = Canned::start("").await;
    let (server, _home) = before(&upstream.url, &window(9_000)).await;
    let response = Agent::new(script(1), Api::Anthropic, server.url(), Style::default()).send().await.unwrap();
    let error: Value = serde_json::from_slice(&response.body).unwrap();
    let sent = upstream.heads().iter().filter(|head| head.starts_with("POST")).count();
    assert_eq!((response.status, &error["error"]["type"], sent), (502, &json!("api_error"), 1));
}

#[tokio::test]
async fn named_upstreams_are_served_beside_the_default_one() {
    let (named, default) = (Canned::start(OK).await, Canned::start(OK).await);
    let (server, _home) = before(&default.url, &format!("[upstreams.local]\nurl = \"{}/api\"", named.url)).await;
    for target in ["/local/v1/models", "/localhost/x", "/openai/deployments/d"] {
        get(&server, target, "").await;
    }
    let paths = |upstream: &Canned| {
        upstream.heads().iter().map(|h| h.split(' ').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(paths(&named), ["/api/v1/models"]);
    assert_eq!(paths(&default), ["/localhost/x", "/openai/deployments/d"]);
}

#[tokio::test]
async fn an_unknown_prefix_gets_a_list_of_the_routes() {
    let (server, _home) = before("", "").await;
    let reply = get(&server, "/v1/models", "").await;
    assert!(reply.starts_with("HTTP/1.1 404") && reply.contains("/openai/, /anthropic/, /gemini/"), "{reply}");
}

#[tokio::test]
async fn nothing_in_a_request_leads_anywhere_but_to_the_upstream() {
    let other = Canned::start(OK).await;
    let redirect = format!("HTTP/1.1 307 Temporary Redirect\r\nlocation: {}/x\r\ncontent-length: 0\r\n\r\n", other.url);
    let upstream = Canned::start(redirect).await;
    let (server, _home) = before(&format!("{}/base", upstream.url), "").await;
    let elsewhere = other.url.trim_start_matches("http://");
    for target in [format!("{}/x", other.url), format!("//{elsewhere}/x"), format!("/@{elsewhere}/x")] {
        let request = format!("GET {target} HTTP/1.1\r\nhost: {elsewhere}\r\nconnection: close\r\n\r\n");
        assert!(exchange(&server.address, request).await.starts_with("HTTP/1.1 307"));
    }
    for target in ["/../x", "/a/%2e%2E/x", "/a/..%2fx", "/a/..;/x"] {
        assert!(get(&server, target, "").await.starts_with("HTTP/1.1 400"), "{target}");
    }
    let connect = exchange(&server.address, format!("CONNECT {elsewhere} HTTP/1.1\r\nconnection: close\r\n\r\n")).await;
    assert!(connect.starts_with("HTTP/1.1 405"));
    assert!(other.heads().is_empty() && upstream.heads().iter().all(|head| head.starts_with("GET /base/")));
}

#[tokio::test]
async fn a_route_that_loops_back_is_detected() {
    let rig = known(9_000, "").await;
    rig.proxy.reload(plimsoll::config::Config::parse(&format!("upstream = \"{}\"", rig.url())).unwrap()).unwrap();
    let response = soon(agent(&rig, Api::Chat, 1).send()).await.unwrap();
    assert!(response.status == 508 && response.text().contains("leads back"));
}

#[tokio::test]
async fn agents_may_speak_http2() {
    let rig = known(8_000, "").await;
    let mut agent = agent(&rig, Api::Chat, 60);
    agent.skip(40);
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let request =
        http::Request::post(format!("{}/v1/chat/completions", rig.url())).body(Full::new(agent.body())).unwrap();
    let response = soon(client.request(request)).await.unwrap();
    assert_eq!((response.version(), response.status().as_u16()), (http::Version::HTTP_2, 200));
    assert_eq!(response.headers()["x-plimsoll-action"], "compact");
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes()[0], b'{');
}

#[tokio::test]
async fn a_websocket_on_a_path_that_is_not_managed_is_tunnelled() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, _home) = before(&format!("http://{}", listener.local_addr().unwrap()), "").await;
    let upgrade = |path: &str| format!("GET {path} HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\r\n");
    let mut agent = TcpStream::connect(&server.address).await.unwrap();
    agent.write_all(upgrade("/v1/realtime").as_bytes()).await.unwrap();
    let (mut upstream, _) = soon(listener.accept()).await.unwrap();
    assert!(read_until(&mut upstream, "\r\n\r\n").await.contains("upgrade: websocket"));
    upstream
        .write_all(b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
        .await
        .unwrap();
    assert!(read_until(&mut agent, "\r\n\r\n").await.starts_with("HTTP/1.1 101"));
    agent.write_all(b"ping;").await.unwrap();
    assert_eq!(read_until(&mut upstream, ";").await, "ping;");
    upstream.write_all(b"pong;").await.unwrap();
    assert_eq!(read_until(&mut agent, ";").await, "pong;");
}

async fn tell_version(request: http::Request<hyper::body::Incoming>) -> Result<String, h2::Error> {
    Ok(format!("over {:?}", request.version()))
}

#[tokio::test]
async fn an_https_upstream_must_be_vouched_for_by_the_system_or_the_ca_file() {
    let (port, certificate) = https_upstream(tell_version).await;
    let (home, url) = (tempfile::tempdir().unwrap(), format!("https://localhost:{port}"));
    std::fs::write(home.path().join("ca.pem"), certificate).unwrap();
    let untrusting = get(&Server::start(home.path(), &url, "").await, "/x", "").await;
    assert!(untrusting.starts_with("HTTP/1.1 502") && untrusting.contains("certificate"), "{untrusting}");
    let by_file = Server::start(home.path(), &url, "ca_file = \"ca.pem\"").await;
    assert!(get(&by_file, "/x", "").await.contains("over HTTP/2"));
    let by_system =
        Server::start_with(home.path(), &url, "", |command| _ = command.env("SSL_CERT_FILE", "ca.pem")).await;
    assert!(get(&by_system, "/x", "").await.contains("over HTTP/2"));
}

#[tokio::test]
async fn https_goes_through_the_outbound_proxy_unless_no_proxy_says_otherwise() {
    let (port, certificate) = https_upstream(tell_version).await;
    let (home, url) = (tempfile::tempdir().unwrap(), format!("https://localhost:{port}"));
    std::fs::write(home.path().join("ca.pem"), certificate).unwrap();
    let outbound = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let outbound_url = format!("http://me:pw@{}", outbound.local_addr().unwrap());
    let start = |no_proxy: &'static str| {
        let variables = [("HTTPS_PROXY", outbound_url.as_str()), ("NO_PROXY", no_proxy)];
        Server::start_with(home.path(), &url, "ca_file = \"ca.pem\"", move |command| _ = command.envs(variables))
    };
    assert!(get(&start("localhost").await, "/x", "").await.contains("over HTTP/2"));

    let tunnel = tokio::spawn(async move {
        let (mut near, _) = outbound.accept().await.unwrap();
        let head = read_until(&mut near, "\r\n\r\n").await;
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        head
    });
    assert!(
        get(&start("other.example").await, "/x", "authorization: Bearer made-up\r\n").await.contains("over HTTP/2")
    );
    let head = soon(tunnel).await.unwrap();
    assert!(
        head.starts_with(&format!("CONNECT localhost:{port} "))
            && head.contains("Basic bWU6cHc=")
            && !head.contains("made-up")
    );
}

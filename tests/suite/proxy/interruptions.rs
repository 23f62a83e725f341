//! A request that ends badly frees its place, is blamed on the right side, and is told from one that ended well.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::kit::*;

async fn serve(limits: &str) -> (Provider, Server, tempfile::TempDir) {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &format!("{}[limits]\n{limits}", window(200_000))).await;
    (provider, server, home)
}

async fn ask(server: &Server) -> TcpStream {
    let body =
        json!({"model": "sim-model", "stream": true, "messages": [{"role": "user", "content": "Hi."}]}).to_string();
    let mut client = TcpStream::connect(&server.address).await.unwrap();
    let request = format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

async fn ended_as(server: &mut Server, outcome: &str) {
    assert_eq!(server.logged("interrupted").await["outcome"], outcome);
    server.reaches(&format!("interrupted_total{{outcome=\"{outcome}\"}}"), 1.0).await;
    server.reaches("requests_in_flight", 0.0).await;
}

#[tokio::test]
async fn a_client_that_gives_up_on_a_stalled_upstream_is_logged_and_counted() {
    let (provider, mut server, _home) = serve("").await;
    let gate = Gate::closed();
    provider.push_fault(Fault::Hold(gate.clone()));
    let client = ask(&server).await;
    soon(gate.wait_held(1)).await;
    drop(client);
    ended_as(&mut server, "client_gave_up").await;
}

#[tokio::test]
async fn a_stream_that_is_cut_says_who_cut_it() {
    for (limits, outcome) in [("", "client_left"), ("", "upstream_broke"), ("idle_timeout = \"1s\"", "upstream_silent")]
    {
        let (provider, mut server, _home) = serve(limits).await;
        let gate = Gate::closed();
        provider.push_fault(Fault::stream([Chunk::data(FIRST), Chunk::Wait(gate.clone()), Chunk::Reset]));
        let mut client = ask(&server).await;
        read_until(&mut client, FIRST).await;
        match outcome {
            "client_left" => drop(client),
            "upstream_broke" => gate.open(),
            _ => {}
        }
        ended_as(&mut server, outcome).await;
        assert_eq!(server.logged("request").await["outcome"], outcome);
    }
}

#[tokio::test]
async fn a_reply_that_ends_well_is_no_interruption() {
    let (_provider, mut server, _home) = serve("").await;
    read_until(&mut ask(&server).await, "[DONE]").await;
    assert!(server.logged("request").await["outcome"].is_null() && !server.log().contains("interrupted"));
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_place() {
    let (provider, mut server, _home) = serve("client_timeout = \"500ms\"").await;
    // It is more than the sockets on the way can hold.
    provider.push_fault(Fault::stream(vec![Chunk::data(FIRST.repeat(20_000)); 64]));
    let _unread = ask(&server).await;
    ended_as(&mut server, "client_left").await;
}

#[tokio::test]
async fn an_upload_that_pauses_on_an_unmanaged_path_is_the_clients_fault() {
    let (_provider, server, _home) = serve("client_timeout = \"300ms\"").await;
    let reply = exchange(&server.address, "POST /v1/files HTTP/1.1\r\ncontent-length: 100\r\n\r\n{").await;
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_first_sends_its_whole_body() {
    for (limits, status) in [("max_body = \"1 MiB\"", 413), ("requests_per_minute = 1", 429)] {
        let (_provider, server, _home) = serve(limits).await;
        read_until(&mut ask(&server).await, "[DONE]").await;
        let (mut client, body) = (TcpStream::connect(&server.address).await.unwrap(), vec![b' '; 30 << 20]);
        let head = format!("POST /v1/messages HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len());
        soon(client.write_all(&[head.as_bytes(), &body].concat())).await.unwrap();
        assert!(read_until(&mut client, "\r\n").await.starts_with(&format!("HTTP/1.1 {status}")));
    }
}

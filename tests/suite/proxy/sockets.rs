//! The Responses API over a WebSocket.

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::held::{FACT, WINDOW, provider, stored};
use crate::kit::*;

struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// The error is the status of a refusal.
    async fn open(server: &Server, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let mut request = format!("ws://{}/v1/responses", server.address).into_client_request().unwrap();
        headers.iter().for_each(|(name, value)| _ = request.headers_mut().insert(*name, value.parse().unwrap()));
        let stream = TcpStream::connect(&server.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        match client_async(request, stream).await {
            Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
            opened => Ok(Self(opened.unwrap().0)),
        }
    }

    async fn send(&mut self, event: Value) {
        self.0.send(Message::text(event.to_string())).await.unwrap();
    }

    async fn create(&mut self, mut fields: Value) {
        (fields["type"], fields["model"]) = (json!("response.create"), json!("sim-model"));
        self.send(fields).await;
    }

    /// The next event of this type, or the next error.
    async fn until(&mut self, kind: &str) -> Value {
        loop {
            let event: Value =
                serde_json::from_str(soon(self.0.next()).await.unwrap().unwrap().to_text().unwrap()).unwrap();
            if event["type"] == kind || event["type"] == "error" {
                return event;
            }
        }
    }

    async fn response(&mut self) -> Value {
        let mut event = self.until("response.completed").await;
        assert!(event["response"].is_object(), "{event}");
        event["response"].take()
    }
}

fn results(response: &Value) -> Vec<Value> {
    let result = |id| json!({"type": "function_call_output", "call_id": id, "output": prose(7, 150)});
    response["output"].as_array().unwrap().iter().filter_map(|item| item.get("call_id")).map(result).collect()
}

/// A reply that has begun, and ends with `output` once the gate opens.
fn slow_reply(gate: &Gate, output: Value) -> Fault {
    let event = |event: Value| Chunk::data(format!("data: {event}\n\n"));
    Fault::stream([
        event(json!({"type": "response.created", "response": {"id": "resp_slow"}})),
        event(json!({"type": "response.output_text.delta", "delta": "Well"})),
        Chunk::Wait(gate.clone()),
        event(
            json!({"type": "response.completed", "response": {"id": "resp_slow", "status": "completed", "output": output}}),
        ),
    ])
}

#[tokio::test]
async fn a_long_conversation_finishes_whatever_the_upstream_speaks_and_stores() {
    for (socket_turns, store, believed) in [
        (None, false, WINDOW),
        (None, true, WINDOW),
        (Some(9), false, WINDOW),
        (Some(9), true, WINDOW),
        (Some(9), false, WINDOW * 4),
        (None, false, WINDOW * 4),
    ] {
        let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
        provider.configure(|options| options.socket_turns = socket_turns);
        let server = Server::start(home.path(), &provider.url(), &window(believed)).await;
        let mut socket = Socket::open(&server, &[]).await.unwrap();
        let opening = json!([{"role": "developer", "content": "Mind the shoals."}]);
        socket.create(json!({"generate": false, "store": store, "input": opening})).await;
        let mut response = socket.response().await;
        assert!(provider.calls().is_empty());
        for turn in 0..=60 {
            let text = if turn < 60 {
                format!("Entry {turn}: {}.", prose(turn + 500, 100))
            } else {
                "When does the ferry leave?".into()
            };
            let input = [results(&response), vec![json!({"role": "user", "content": text})]].concat();
            socket.create(json!({"previous_response_id": response["id"], "store": store, "input": input})).await;
            response = socket.response().await;
            assert!(turn > 1 || store || !stored(home.path()).contains("Entry"));
        }
        let case = format!("{socket_turns:?} {store} {believed}");
        assert!([FACT, "Mind the shoals.", "(summary "].iter().all(|it| read.lock().contains(it)), "{case}");
        assert!(refusals(&provider).iter().all(|it| *it == Outcome::Overflow && believed > WINDOW), "{case}");
        let frames: Vec<OtherCall> = provider.other_calls().into_iter().filter(|call| call.status == 101).collect();
        let short = frames.iter().filter(|frame| frame.body.len() < 4_000).count();
        assert_eq!(frames.len() > 60 && short >= 10, socket_turns.is_some(), "{case}: {short} of {}", frames.len());
    }
}

#[tokio::test]
async fn steering_input_starts_the_next_response_or_waits_for_the_clients_results() {
    let call = json!({"type": "function_call", "call_id": "call_1", "name": "look", "arguments": "{}"});
    for output in [json!([{"type": "message", "role": "assistant", "content": "Well."}]), json!([call])] {
        let ((provider, read), home, gate) = (provider().await, tempfile::tempdir().unwrap(), Gate::closed());
        let server = Server::start(home.path(), &provider.url(), "").await;
        let mut socket = Socket::open(&server, &[]).await.unwrap();
        provider.push_fault(slow_reply(&gate, output.clone()));
        socket.create(json!({"store": false, "stream_id": "main", "input": "Set sail."})).await;
        assert_eq!(socket.until("response.created").await["stream_id"], "main");
        let steer = json!({"type": "response.steer", "previous_response_id": "resp_slow", "input": "Go north."});
        socket.send(steer.clone()).await;
        assert_eq!(socket.until("response.steer.accepted").await["stream_id"], "main");
        socket.create(json!({"store": false, "stream_id": "side", "input": "Meanwhile?"})).await;
        assert_eq!(socket.until("response.completed").await["stream_id"], "side");
        gate.open();
        let input = results(&socket.response().await);
        if !input.is_empty() {
            assert_eq!(socket.until("response.steer.pending").await["required_input"][0]["call_id"], "call_1");
            socket
                .create(
                    json!({"store": false, "stream_id": "main", "previous_response_id": "resp_slow", "input": input}),
                )
                .await;
        }
        socket.response().await;
        assert!(read.lock().contains("Set sail.") && read.lock().matches("Go north.").count() == 1);
        socket.send(steer).await;
        assert_eq!(socket.until("response.steer.failed").await["steer"]["input"], "Go north.");
    }
}

#[tokio::test]
async fn the_token_the_origin_and_the_limits_hold_for_a_socket() {
    let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
    let guarded =
        Server::start_with(home.path(), &provider.url(), "", |it| _ = it.args(["--proxy-token", "let-me-in"])).await;
    assert_eq!(Socket::open(&guarded, &[]).await.err(), Some(401));
    assert!(Socket::open(&guarded, &[("x-plimsoll-token", "let-me-in")]).await.is_ok());

    let server =
        Server::start(home.path(), &provider.url(), "[limits]\nrequests_per_minute = 3\nmax_body = '10 KB'").await;
    assert_eq!(Socket::open(&server, &[("origin", "https://example.com")]).await.err(), Some(403));
    let mut socket = Socket::open(&server, &[]).await.unwrap();
    socket.create(json!({"input": "One."})).await;
    socket.response().await;
    socket.create(json!({"input": "Two."})).await;
    assert_eq!(socket.until("error").await["status"], 429);
    socket.send(json!({"type": "nonsense"})).await;
    assert_eq!(socket.until("error").await["status"], 400);
    socket.create(json!({"input": "a".repeat(11_000)})).await;
    assert!(matches!(soon(socket.0.next()).await, Some(Ok(Message::Close(_)) | Err(_))));
    assert_eq!(provider.calls().len(), 1);
}

#[tokio::test]
async fn stopping_lets_a_response_end_and_then_closes_its_socket() {
    let ((provider, _), home, gate) = (provider().await, tempfile::tempdir().unwrap(), Gate::closed());
    let mut server = Server::start(home.path(), &provider.url(), "").await;
    let (mut socket, mut idle) = (Socket::open(&server, &[]).await.unwrap(), Socket::open(&server, &[]).await.unwrap());
    provider.push_fault(slow_reply(&gate, json!([])));
    socket.create(json!({"input": "Set sail."})).await;
    socket.until("response.created").await;
    server.signal(rustix::process::Signal::TERM);
    assert!(matches!(soon(idle.0.next()).await, Some(Ok(Message::Close(_)))));
    gate.open();
    socket.response().await;
    assert!(matches!(soon(socket.0.next()).await, Some(Ok(Message::Close(_)))));
    server.exited().await;
}

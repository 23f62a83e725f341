//! The provider's HTTP side: reads requests, and carries out the plan for each.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Method, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Limited, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::encoding::MAX_BODY_BYTES;
use super::script::Plan;
use super::socket::{self, Connection, Step};
use super::{Call, Chunk, OtherCall, Outcome, Reveal, Shared, discovery, handler};
use crate::sim::api::Route;
use crate::sim::json;

type Body = UnsyncBoxBody<Bytes, io::Error>;
type Error = Box<dyn std::error::Error + Send + Sync>;

/// Serves until the task is aborted, which also closes every connection.
pub(super) async fn run(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let shared = shared.clone();
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let service = service_fn(move |request| handle(shared.clone(), request));
            auto::Builder::new(TokioExecutor::new()).serve_connection_with_upgrades(TokioIo::new(socket), service).await
        });
    }
}

async fn handle(shared: Arc<Shared>, request: http::Request<Incoming>) -> Result<http::Response<Body>, Error> {
    let (head, body) = request.into_parts();
    let socket_turns = shared.state.lock().options.socket_turns.filter(|_| head.uri.path().ends_with("/responses"));
    if let Some((left, key)) = socket_turns.zip(head.headers.get(header::SEC_WEBSOCKET_KEY)) {
        let response = http::Response::builder().status(101).header(header::CONNECTION, "upgrade");
        let response = response.header(header::UPGRADE, "websocket");
        let response = response.header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
        tokio::spawn(converse(shared, head, Connection { left, last: None }));
        return Ok(response.body(Empty::new().map_err(|never| match never {}).boxed_unsync())?);
    }
    let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => Some(body.to_bytes()),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => None,
        Err(error) => return Err(error),
    };
    let options = shared.state.lock().options.clone();
    let (plan, number) = decide(&shared, &options, head, body);
    let mut response = http::Response::builder().status(plan.status).header(header::CONTENT_TYPE, &plan.content_type);
    for (name, value) in &plan.headers {
        response = response.header(name, value);
    }
    if options.reveal == Reveal::LlamaCpp {
        response = response.header(header::SERVER, "llama.cpp");
    }
    if let [Chunk::Data(whole)] = plan.chunks.as_slice() {
        response = response.header(header::CONTENT_LENGTH, whole.len());
    }
    let stream = ReplyStream::begin(shared, number, plan).await;
    let frames = futures_util::stream::unfold(stream, |mut stream| async move {
        Some((stream.next().await?.map(Frame::data), stream))
    });
    Ok(response.body(BodyExt::boxed_unsync(StreamBody::new(frames.fuse())))?)
}

/// Serves a WebSocket. Each frame is logged as another call, and the POST that it stands for as a model's.
async fn converse(
    shared: Arc<Shared>,
    mut head: http::request::Parts,
    mut connection: Connection,
) -> Result<(), Error> {
    let upgraded = head.extensions.remove::<hyper::upgrade::OnUpgrade>().ok_or("no upgrade")?.await?;
    let mut client = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, None).await;
    head.method = Method::POST;
    while let Some(Message::Text(frame)) = client.next().await.transpose()? {
        let (path, headers, body) = (head.uri.path().to_owned(), head.headers.clone(), Bytes::from(frame));
        let (step, options) = (connection.receive(&body), shared.state.lock().options.clone());
        let call = OtherCall { method: Method::GET, path, headers, body, status: 101 };
        shared.log.send_modify(|log| log.push_other(call));
        let request = match step {
            Step::Post(request) => request,
            Step::Say(events) => {
                for event in events {
                    client.send(Message::text(event.to_string())).await?;
                }
                continue;
            }
        };
        let (plan, number) = decide(&shared, &options, head.clone(), Some(request.to_string().into()));
        let status = plan.status;
        let mut reply = ReplyStream::begin(Arc::clone(&shared), number, plan).await;
        while let Some(chunk) = reply.next().await.transpose()? {
            let event = json::parse(chunk.split_at(memchr::memchr(b'{', &chunk).unwrap_or(0)).1).unwrap_or_default();
            if event["type"] == "response.completed" {
                connection.remember(request.clone(), &event["response"]);
            }
            let event = if status == 200 { event } else { socket::error(status, &event["error"]) };
            client.send(Message::text(event.to_string())).await?;
        }
    }
    Ok(())
}

/// Plans the reply and logs the request. A model request also gets a number. `body` is `None` if it was too long.
fn decide(
    shared: &Shared,
    options: &super::Options,
    head: http::request::Parts,
    body: Option<Bytes>,
) -> (Plan, Option<usize>) {
    let http::request::Parts { method, uri, headers, .. } = head;
    let path = uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let (complete, body) = (body.is_some(), body.unwrap_or_default());
    // A copy, because a small body would otherwise pin the connection's whole read buffer.
    let kept = if options.keep_bodies { Bytes::copy_from_slice(&body) } else { Bytes::new() };
    let headers = detached(&headers);
    let query = uri.query().unwrap_or_default();
    let Some(route) = Route::find(uri.path(), query).filter(|_| method == Method::POST) else {
        let held = shared.state.lock().held.answer(&method, &headers, uri.path(), query);
        let held = held.or_else(|| shared.state.lock().interactions.get(&headers, uri.path(), query));
        let wire = held.unwrap_or_else(|| discovery::answer(&mut shared.state.lock(), &method, uri.path(), &body));
        let call = OtherCall { method, path, headers, body: kept, status: wire.status };
        shared.log.send_modify(|log| log.push_other(call));
        return (wire.into(), None);
    };
    let mut call = Call {
        number: 0,
        path,
        summary: headers.get("x-plimsoll-purpose").is_some_and(|purpose| purpose == "summary"),
        warms: headers.get("x-plimsoll-purpose").is_some_and(|purpose| purpose == "warm"),
        headers,
        body,
        api: route.api,
        input_tokens: 0,
        cached_tokens: 0,
        output_tokens: 0,
        extends_previous: true,
        outcome: Outcome::Answered,
        status: 0,
        reply: Bytes::new(),
        finished: false,
        hung_up: false,
    };
    let plan =
        if complete { handler::plan_reply(shared, options, &route, &mut call) } else { handler::too_large(&mut call) };
    let mut number = None;
    shared.log.send_modify(|log| number = Some(log.push(Call { body: kept, ..call })));
    (plan, number)
}

/// A copy of the headers that does not keep the connection's read buffer alive.
fn detached(headers: &HeaderMap) -> HeaderMap {
    let copy = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
        Some((name.clone(), header::HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    headers.iter().filter_map(copy).collect()
}

/// A reply on its way out. Dropping it early records that the client hung up.
struct ReplyStream {
    shared: Arc<Shared>,
    number: Option<usize>,
    chunks: VecDeque<Chunk>,
    /// At most the bytes of the plan.
    sent: Vec<u8>,
    ended: bool,
}

impl ReplyStream {
    /// Returns once the reply has passed its gate.
    async fn begin(shared: Arc<Shared>, number: Option<usize>, plan: Plan) -> Self {
        let mut stream = Self { shared, number, chunks: plan.chunks.into(), sent: Vec::new(), ended: false };
        if let Some(gate) = plan.gate {
            gate.pass().await;
        }
        if let Some(number) = number {
            stream.shared.log.send_modify(|log| log.begin(number, plan.status));
        }
        if stream.chunks.iter().all(|chunk| matches!(chunk, Chunk::Data(bytes) if bytes.is_empty())) {
            stream.end(false);
        }
        stream
    }

    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        while let Some(chunk) = self.chunks.pop_front() {
            match chunk {
                Chunk::Data(bytes) => {
                    self.sent.extend_from_slice(&bytes);
                    // The log is complete before the client can see the last byte.
                    if self.chunks.is_empty() {
                        self.end(false);
                    }
                    return Some(Ok(bytes));
                }
                Chunk::Wait(gate) => gate.pass().await,
                Chunk::Hang => std::future::pending().await,
                Chunk::Reset => {
                    // An error discards what hyper has not yet written, so let it write first.
                    tokio::time::sleep(PAUSE).await;
                    self.end(false);
                    return Some(Err(io::ErrorKind::ConnectionReset.into()));
                }
            }
        }
        self.end(false);
        None
    }

    fn end(&mut self, hung_up: bool) {
        if std::mem::replace(&mut self.ended, true) {
            return;
        }
        if let Some(number) = self.number {
            let reply = std::mem::take(&mut self.sent).into();
            self.shared.log.send_modify(|log| log.finish(number, reply, hung_up));
        }
    }
}

impl Drop for ReplyStream {
    fn drop(&mut self) {
        self.end(true);
    }
}

const PAUSE: Duration = Duration::from_millis(10);

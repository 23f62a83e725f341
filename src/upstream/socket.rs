//! A WebSocket to an upstream of the Responses API. It carries one request at a time, and gives its reply the form of an
//! HTTP stream.
//!
//! The provider remembers a connection's last response. A request that goes on from that is sent without what the
//! provider has. Any other goes whole, so nothing is lost when a connection ends.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};
use xxhash_rust::xxh3::xxh3_128;

use super::response::HeldResponse;
use super::target::Target;
use crate::blocking::{self, Work};
use crate::dialect::held::{self, PREVIOUS};
use crate::dialect::{Dialect, socket};
use crate::history::{Json, array, quote};
use crate::net::{BoxError, ProxyError, headers, whole};

/// With these errors the provider has refused the connection and not the request.
const WORN_OUT: [&str; 2] = ["websocket_connection_limit_reached", "previous_response_not_found"];

#[derive(Clone, Default)]
pub(crate) struct Socket {
    /// `None` while a reply is being read from it.
    connection: Arc<Mutex<Option<Connection>>>,
}

struct Connection {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    /// The id of its last response, and what the provider holds for that.
    last: Option<(String, Prompt)>,
}

/// A request's previous response, and a hash of each item after that.
struct Prompt {
    previous: String,
    items: Vec<u128>,
}

impl Socket {
    /// Connects unless it is connected. Returns the headers of a new handshake, or `None` if the upstream declines.
    pub async fn open(&self, target: &Target) -> Option<HeaderMap> {
        if self.connection.lock().is_some() {
            return Some(HeaderMap::new());
        }
        let mut headers = Some(target.own_headers()).filter(|_| !target.upstream.is_signed)?;
        headers::mark_as_upgrade(&mut headers);
        headers.remove(header::CONTENT_TYPE);
        headers.insert(header::SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        headers.insert(header::SEC_WEBSOCKET_KEY, generate_key().try_into().ok()?);
        let sent = target.send(Method::GET, target.uri.clone(), headers, Vec::new());
        let answer = timeout(target.setup.config.limits.connect_timeout, sent).await.ok()?.ok();
        let mut answer = answer.filter(|answer| answer.status() == StatusCode::SWITCHING_PROTOCOLS)?;
        let upgraded = TokioIo::new(hyper::upgrade::on(&mut answer).await.ok()?);
        let config = WebSocketConfig::default().max_frame_size(WebSocketConfig::default().max_message_size);
        let stream = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await;
        *self.connection.lock() = Some(Connection { stream, last: None });
        Some(answer.into_parts().0.headers)
    }

    /// Between requests: answers pings, and lets go of a connection that the provider ends. It never returns.
    pub async fn attend(&self) {
        poll_fn(|context| {
            let mut connection = self.connection.lock();
            while let Some(Poll::Ready(message)) = connection.as_mut().map(|it| it.stream.poll_next_unpin(context)) {
                connection.take_if(|_| !matches!(message, Some(Ok(Message::Ping(_) | Message::Pong(_)))));
            }
            Poll::Pending
        })
        .await
    }

    /// Sends the body of a POST. `None` if there is no connection to be had.
    pub async fn send(&self, target: &Target, body: Bytes) -> Result<Option<HeldResponse>, ProxyError> {
        let (asked, idle, name) = (Instant::now(), target.setup.config.limits.idle_timeout, &target.upstream.name);
        let failed = |cause: BoxError| ProxyError::Upstream { upstream: name.clone(), cause: cause.to_string() };
        // The second round has a new connection, and is the last.
        loop {
            self.open(target).await;
            let Some(mut connection) = self.connection.lock().take() else { return Ok(None) };
            let (last, body) = (connection.last.take(), body.clone());
            let is_used = last.is_some();
            let spelled = blocking::run(Work::parsing(body.len()), move || frame(&body, last)).await.flatten();
            let Some((frame, prompt)) = spelled else { return Ok(None) };
            let exchange = async {
                connection.stream.send(Message::text(frame)).await?;
                connection.next_event().await
            };
            let first = timeout(idle, exchange).await.map_err(|_| ProxyError::UpstreamSilent(name.clone()))?;
            let first = first.map_err(failed)?;
            let event = Json::parse(first.as_bytes()).unwrap_or(Json::NULL).object();
            let response = match event.get("status").number().filter(|_| event.text("type") == "error") {
                _ if is_used && WORN_OUT.contains(&&*event.get("error").get("code").text()) => continue,
                Some(status) => {
                    let response = Response::builder().status(u16::try_from(status).unwrap_or(0)).body(whole(first));
                    HeldResponse::new(response.map_err(|error| failed(error.into()))?, None, idle)
                }
                None => {
                    let reading = Reading { socket: self.clone(), connection, prompt, response: Default::default() };
                    HeldResponse::new(reading.into_response(first), Some(Dialect::Responses), idle)
                }
            };
            return Ok(Some(response.asked_at(asked)));
        }
    }
}

impl Connection {
    async fn next_event(&mut self) -> Result<String, BoxError> {
        loop {
            match self.stream.next().await.transpose()? {
                Some(Message::Text(event)) => return Ok(event.as_str().to_owned()),
                Some(Message::Close(_)) | None => return Err("the WebSocket was closed".into()),
                Some(_) => {}
            }
        }
    }
}

/// A reply that is being read. Dropping it closes the connection, which ends the response.
struct Reading {
    socket: Socket,
    connection: Connection,
    prompt: Prompt,
    response: held::Response,
}

impl Reading {
    fn into_response(self, first: String) -> Response<impl http_body::Body<Data = Bytes, Error = BoxError>> {
        let frames = stream::try_unfold((Some(self), Some(first)), |(reading, first)| async move {
            let Some(mut reading) = reading else { return Ok(None) };
            let event = match first {
                Some(first) => first,
                None => reading.connection.next_event().await?,
            };
            // In JSON, a line break is only ever white space.
            let data = format!("data: {}\n\n", event.replace(['\n', '\r'], " "));
            Ok(Some((Frame::data(Bytes::from(data)), (reading.after(&event), None))))
        });
        let mut response = Response::new(StreamBody::new(frames));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        response
    }

    /// `None` if the event is the last. The connection is then free again, unless the response has failed.
    fn after(mut self, event: &str) -> Option<Self> {
        let event = Json::parse(event.as_bytes()).unwrap_or(Json::NULL).object();
        self.response.observe(Dialect::Responses, &event);
        if !socket::is_last(&event.text("type")) {
            return Some(self);
        }
        let Self { socket, mut connection, mut prompt, response } = self;
        prompt.items.extend(response.portable_output().iter().map(|item| xxh3_128(item.as_bytes())));
        connection.last = Some((response.id, prompt));
        *socket.connection.lock() = Some(connection).filter(|_| response.has_ended);
        None
    }
}

/// The `response.create` for a POST's body, on a connection with this `last` response.
fn frame(body: &[u8], last: Option<(String, Prompt)>) -> Option<(String, Prompt)> {
    let fields = Json::parse(body)?.object().without(&["stream"]);
    let items = Dialect::Responses.as_items(fields.get("input"));
    let hashes = items.iter().map(|item| xxh3_128(item.as_bytes())).collect();
    let prompt = Prompt { previous: fields.text(PREVIOUS).into(), items: hashes };
    let kind = ("type", r#""response.create""#);
    let frame = match last.filter(|(_, held)| held.previous == prompt.previous && prompt.items.starts_with(&held.items))
    {
        Some((id, held)) if !fields.has("conversation") => {
            fields.with(&[kind, (PREVIOUS, &quote(&id)), ("input", &array(items.iter().skip(held.items.len())))])
        }
        _ => fields.with(&[kind]),
    };
    Some((frame, prompt))
}

//! One client's connection: hands its messages to their lanes, and writes what those have to say.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};
use tokio_util::sync::CancellationToken;

use super::lane::{Create, Lane, Shared, on_lane};
use crate::dialect::held::PREVIOUS;
use crate::dialect::socket::Steer;
use crate::history::Json;
use crate::net::ProxyError;
use crate::pipeline::Services;
use crate::server::caller::{Caller, RequestPermit};
use crate::upstream::Socket;

const MAX_LANES: usize = 64;
/// The requests that may wait in one lane.
const MAX_QUEUED: usize = 32;
/// The events that wait for a slow client. Beyond them, the upstream waits.
const WAITING_EVENTS: usize = 16;

pub(super) struct Session {
    shared: Arc<Shared>,
    in_flight: Arc<AtomicU64>,
    /// What the handshake has got for the first lane. Each further one counts as another request.
    first: Option<(RequestPermit, Option<Socket>)>,
    has_upstream_socket: bool,
    /// By `stream_id`.
    lanes: HashMap<Option<String>, mpsc::Sender<Create>>,
    tasks: JoinSet<()>,
    /// `None` once the proxy is stopping.
    events: Option<mpsc::Sender<String>>,
    outbox: mpsc::Receiver<String>,
}

impl Session {
    pub fn new(
        services: Arc<Services>,
        caller: Caller,
        in_flight: Arc<AtomicU64>,
        first: (RequestPermit, Option<Socket>),
    ) -> Self {
        let (events, outbox) = mpsc::channel(WAITING_EVENTS);
        Self {
            shared: Arc::new(Shared { services, caller, turns: Default::default() }),
            in_flight,
            has_upstream_socket: first.1.is_some(),
            first: Some(first),
            lanes: HashMap::new(),
            tasks: JoinSet::new(),
            events: Some(events),
            outbox,
        }
    }

    /// Returning ends all of its responses.
    pub async fn serve(mut self, mut client: WebSocketStream<TokioIo<Upgraded>>, stopping: CancellationToken) {
        let limits = self.shared.caller.target.setup.config.limits;
        let mut active = Instant::now();
        let (code, reason) = loop {
            let unused = self.first.as_ref().and_then(|(_, socket)| socket.clone()).unwrap_or_default();
            let event = tokio::select! {
                event = self.outbox.recv() => match event {
                    Some(event) => Some(event),
                    None => break (CloseCode::Away, ProxyError::Stopping.to_string()),
                },
                message = client.next() => match message {
                    Some(Ok(Message::Text(text))) => self.receive(text),
                    Some(Ok(Message::Binary(_))) => Some(self.shared.refusal(&ProxyError::BadMessage("it is binary"))),
                    Some(Ok(_)) => continue,
                    Some(Err(Error::Capacity(_))) => {
                        break (CloseCode::Size, ProxyError::BodyTooLarge(limits.max_body).to_string());
                    }
                    _ => return,
                },
                () = stopping.cancelled(), if self.events.is_some() => {
                    (self.events, self.lanes) = (None, HashMap::new());
                    continue;
                }
                () = sleep_until(active + limits.idle_timeout) => break (CloseCode::Normal, "idle (limits.idle_timeout)".into()),
                () = unused.attend() => continue,
            };
            active = Instant::now();
            if let Some(event) = event
                && !matches!(timeout(limits.client_timeout, client.send(Message::text(event))).await, Ok(Ok(())))
            {
                return;
            }
        };
        timeout(limits.client_timeout, client.close(Some(CloseFrame { code, reason: reason.into() }))).await.ok();
    }

    /// Returns the event that answers it at once, if one does.
    fn receive(&mut self, text: Utf8Bytes) -> Option<String> {
        let event = Json::parse(text.as_bytes()).unwrap_or(Json::NULL).object();
        let lane = event.get("stream_id").present().map(|id| id.text().into_owned());
        let outcome = match &*event.text("type") {
            "response.create" => self.enqueue(lane.clone(), text.clone()),
            "response.steer" => {
                let (id, input) = (event.text(PREVIOUS).into(), event.get("input").raw().into());
                let (lane, answer) = self.shared.turns.lock().steer(Steer { id: None, response_id: id, input });
                return Some(on_lane(lane.as_deref(), answer));
            }
            _ => Err(ProxyError::BadMessage("only `response.create` and `response.steer` are supported")),
        };
        outcome.err().map(|error| on_lane(lane.as_deref(), self.shared.refusal(&error)))
    }

    fn enqueue(&mut self, id: Option<String>, frame: Utf8Bytes) -> Result<(), ProxyError> {
        let (setup, events) = (&self.shared.caller.target.setup, self.events.clone().ok_or(ProxyError::Stopping)?);
        let charge = setup.charge();
        charge.add(frame.len() as u64)?;
        if !self.lanes.contains_key(&id) {
            let (permit, socket) = match self.first.take() {
                Some(first) => first,
                None if self.lanes.len() >= MAX_LANES => {
                    return Err(ProxyError::BadMessage("there are too many streams"));
                }
                None => (RequestPermit::take(&self.in_flight, setup)?, self.has_upstream_socket.then(Socket::default)),
            };
            let (requests, queue) = mpsc::channel(MAX_QUEUED);
            let lane = Lane { shared: Arc::clone(&self.shared), id: id.clone(), socket, events, _permit: permit };
            self.tasks.spawn(lane.run(queue));
            self.lanes.insert(id.clone(), requests);
        }
        let queued = self.lanes.get(&id).and_then(|lane| lane.try_send(Create { frame, _charge: charge }).ok());
        queued.ok_or(ProxyError::BadMessage("too many requests are waiting in this stream"))
    }
}

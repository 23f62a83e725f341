//! The requests of one `stream_id`, which are answered in their order.
//!
//! Plimsoll itself answers warm-ups and starts the response that follows a steered one. So every response is counted
//! and managed, and both work where the upstream speaks only HTTP.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sse_core::{SseDecoder, SseEvent};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::turns::{History, Turns};
use crate::dialect::held::{self, PREVIOUS};
use crate::dialect::socket::{self, Steer};
use crate::dialect::{Dialect, Purpose};
use crate::history::{Json, Object, array, quote};
use crate::net::{Body, Charge, ProxyError};
use crate::pipeline::{self, IncomingRequest, Services, Unmanaged};
use crate::server::caller::{Caller, RequestPermit, check_rate};
use crate::store::now_ms;
use crate::telemetry::{Event, Labels, Span};
use crate::upstream::Socket;

const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(64 << 20).unwrap();
const MAX_ERROR: usize = 1 << 20;

/// What the lanes of one connection share.
pub(super) struct Shared {
    pub services: Arc<Services>,
    pub caller: Caller,
    pub turns: Mutex<Turns>,
}

/// A `response.create`.
pub(super) struct Create {
    pub frame: Utf8Bytes,
    pub _charge: Charge,
}

pub(super) struct Lane {
    pub shared: Arc<Shared>,
    pub id: Option<String>,
    pub socket: Option<Socket>,
    pub events: mpsc::Sender<String>,
    pub _permit: RequestPermit,
}

impl Shared {
    /// Logs an error of Plimsoll's own, and returns its event.
    pub fn refusal(&self, error: &ProxyError) -> String {
        let status = error.status().as_u16();
        self.services.telemetry.record(&self.labels(), Event::Refused { status, reason: error.to_string() });
        socket::error(status, Dialect::Responses.wire().error(status, &format!("Plimsoll: {error}")).as_bytes())
    }

    fn labels(&self) -> Labels {
        Labels { upstream: self.caller.target.upstream.name.clone(), arrived_ms: now_ms(), ..Labels::default() }
    }

    fn charge(&self) -> Charge {
        self.caller.target.setup.charge()
    }
}

impl Lane {
    pub async fn run(self, mut queue: mpsc::Receiver<Create>) {
        let socket = self.socket.clone().unwrap_or_default();
        loop {
            let create = tokio::select! {
                biased;
                () = socket.attend() => continue,
                create = queue.recv() => create,
            };
            let Some(create) = create else { return };
            let request = Json::parse(create.frame.as_bytes()).unwrap_or(Json::NULL).object();
            let mut next =
                Some((request.text(PREVIOUS).into_owned(), Dialect::Responses.as_items(request.get("input"))));
            let settings = request.without(&["type", "stream_id", "input", PREVIOUS]);
            while let Some((previous, input)) = next {
                next = self.respond(&settings, &previous, input).await.map(|steered| (steered, Vec::new()));
            }
        }
    }

    /// Returns the response's id if it was steered, and is to be followed at once.
    async fn respond(&self, settings: &Object<'_>, previous: &str, input: Vec<String>) -> Option<String> {
        let (mut history, steers) = {
            let mut turns = self.shared.turns.lock();
            (turns.history(previous), turns.take_steers(&self.id, previous))
        };
        history.items.extend(steers.iter().filter_map(Steer::items).flatten().chain(input).map(Arc::from));
        if settings.get("generate").raw() == "false" {
            self.warm_up(settings, history).await;
            self.return_steers(steers).await;
            return None;
        }
        let mut response = held::Response::default();
        let last = match self.send(body(&settings.clone().without(&["generate"]), &history), Purpose::Generate).await {
            Ok(reply) => self.relay(reply, &mut response).await,
            Err(error) => self.shared.refusal(&error),
        };
        let output = response.portable_output();
        let required = socket::required_input(&output);
        let (mut lost, pending) = {
            let mut turns = self.shared.turns.lock();
            if response.has_ended && (response.is_unstored || settings.get("store").raw() == "false") {
                history.items.extend(output.into_iter().map(Arc::from));
                turns.keep(&self.id, response.id.clone(), history, self.shared.charge());
            }
            let waiting = turns.end(&self.id);
            let lost = if response.has_ended || response.id.is_empty() { Vec::new() } else { std::mem::take(waiting) };
            (lost, waiting.iter().map(|steer| steer.pending(&required)).collect::<Vec<_>>())
        };
        self.say(last).await;
        lost.extend(steers.into_iter().filter(|_| response.id.is_empty()));
        self.return_steers(lost).await;
        if !response.has_ended || required.is_empty() {
            return (response.has_ended && !pending.is_empty()).then_some(response.id);
        }
        for event in pending {
            self.say(event).await;
        }
        None
    }

    /// An upstream that speaks WebSocket gets it too, for its cache. What it makes of that does not matter.
    async fn warm_up(&self, settings: &Object<'_>, history: History) {
        let (id, body) = (format!("resp_{:032x}", fastrand::u128(..)), body(settings, &history));
        self.shared.turns.lock().keep(&self.id, id.clone(), history, self.shared.charge());
        for event in socket::warmed(&id, settings, now_ms() / 1_000) {
            self.say(event).await;
        }
        if let Some(socket) = &self.socket
            && socket.open(&self.shared.caller.target).await.is_some()
            && let Ok(mut reply) = self.send(body, Purpose::Count).await
        {
            while reply.frame().await.is_some() {}
        }
    }

    async fn send(&self, body: String, purpose: Purpose) -> Result<Response<Body>, ProxyError> {
        let (Shared { services, caller, .. }, mut labels) = (&*self.shared, self.shared.labels());
        labels.span = Span::request(&http::Method::GET, &caller.target.headers);
        check_rate(&caller.target.setup, caller.target.rate_key)?;
        let charge = Arc::new(self.shared.charge());
        let body = charge.join(&[Bytes::from(body)])?;
        let incoming = caller.request(body.clone(), charge, (Instant::now(), labels.arrived_ms));
        let mut incoming = IncomingRequest { socket: self.socket.clone(), ..incoming };
        let target = Arc::make_mut(&mut incoming.target);
        (target.headers, target.endpoint.purpose) = (target.own_headers(), purpose);
        let response = match pipeline::run(services, incoming.clone(), &mut labels).await {
            Ok(response) => response,
            Err(Unmanaged::Failed(error, _)) => return Err(error),
            Err(Unmanaged::Unread(reason)) => {
                let response = incoming.send(incoming.target.headers.clone(), vec![body]).await?;
                services.telemetry.record(&labels, Event::Bypass { status: response.status().as_u16(), reason });
                pipeline::relay(response, |_| async {})
            }
        };
        Ok(response.map(|frames| frames.into_body(())))
    }

    /// Passes on all of a reply's events but the last, which it returns.
    async fn relay(&self, reply: Response<Body>, response: &mut held::Response) -> String {
        let (head, mut body) = reply.into_parts();
        if !head.status.is_success() {
            let mut error = Vec::new();
            while let Some(Ok(frame)) = body.frame().await.filter(|_| error.len() < MAX_ERROR) {
                error.extend(frame.into_data().unwrap_or_default());
            }
            return socket::error(head.status.as_u16(), &error);
        }
        let mut decoder = SseDecoder::with_limit(MAX_EVENT);
        while let Some(Ok(frame)) = body.frame().await {
            let mut data = frame.into_data().unwrap_or_default();
            while let Some(event) = decoder.next(&mut data) {
                let Ok(SseEvent::Message(message)) = event else { continue };
                let Some(event) = Json::parse(message.data.as_bytes()).map(Json::object) else { continue };
                response.observe(Dialect::Responses, &event);
                match &*event.text("type") {
                    // In an HTTP stream, the error's fields may be the event's own.
                    "error" if !event.has("error") => {
                        return socket::error(400, format!(r#"{{"error":{}}}"#, message.data).as_bytes());
                    }
                    kind if socket::is_last(kind) => return message.data,
                    "response.created" => {
                        let passed_over = self.shared.turns.lock().begin(&self.id, &response.id);
                        self.return_steers(passed_over).await;
                    }
                    _ => {}
                }
                self.say(message.data).await;
            }
        }
        let upstream = self.shared.caller.target.upstream.name.clone();
        self.shared.refusal(&ProxyError::Upstream { upstream, cause: "the reply broke off".into() })
    }

    async fn return_steers(&self, steers: Vec<Steer>) {
        for steer in steers {
            self.say(steer.failed("successor_creation_failed", "No response has taken this input.")).await;
        }
    }

    async fn say(&self, event: String) {
        self.events.send(on_lane(self.id.as_deref(), event)).await.ok();
    }
}

pub(super) fn on_lane(lane: Option<&str>, event: String) -> String {
    let marked = lane.and_then(|id| Some(Json::parse(event.as_bytes())?.object().with(&[("stream_id", &quote(id))])));
    marked.unwrap_or(event)
}

/// The POST that stands for a request with these `settings`.
fn body(settings: &Object<'_>, history: &History) -> String {
    let (input, previous) = (array(&history.items), history.previous.as_deref().map(quote));
    let (include, mut fields) = (socket::including_reasoning(settings), vec![("input", &*input), ("stream", "true")]);
    fields.extend(previous.as_deref().map(|id| (PREVIOUS, id)));
    fields.extend(include.as_deref().map(|include| ("include", include)));
    settings.with(&fields)
}

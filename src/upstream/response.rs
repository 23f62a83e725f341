//! An upstream's reply on its way to the agent: held while it may still be retried, then passed on as it arrives.

use std::any::Any;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{Response, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep, timeout_at};

use super::pools::Place;
use super::usage_filter::UsageFilter;
use crate::dialect::{AnyDialect, Framing, Reply, ReplyReader, Timings, held};
use crate::net::{Body, BoxError, headers};
use crate::telemetry::Interruption;

/// The most that is held of a reply. The opening events of a Responses stream repeat the system prompt and tools.
const MAX_HELD: usize = 4 << 20;

/// Called once, as soon as the reply's usage is final, or when the reply ends without that.
pub(crate) type OnUsage = Box<dyn FnOnce(&Reply, Pace, Option<Interruption>) + Send>;

/// Called with a whole reply of the Responses API. The reply's end goes to the agent once the task is done.
pub(crate) type OnResponse = Box<dyn FnOnce(held::Response) -> JoinHandle<()> + Send>;

/// How long a reply took.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Split(Timings),
    Whole(Duration),
}

pub(crate) struct HeldResponse {
    pub(crate) head: Parts,
    flow: Flow,
}

impl HeldResponse {
    /// A reply in `dialect` is read on its way, unless it is an error or compressed.
    pub(crate) fn new(response: Response<Incoming>, dialect: Option<AnyDialect>, idle: Duration) -> Self {
        let (mut head, source) = response.into_parts();
        headers::strip_hop_by_hop(&mut head.headers);
        head.version = http::Version::default();
        let readable =
            head.status.is_success() && matches!(headers::text(&head.headers, CONTENT_ENCODING), "" | "identity");
        let reader =
            dialect.filter(|_| readable).map(|d| ReplyReader::of(d, headers::text(&head.headers, CONTENT_TYPE)));
        let flow = Flow {
            source: Some(source),
            held: VecDeque::new(),
            held_bytes: 0,
            failure: None,
            interruption: None,
            _place: head.extensions.remove(),
            flushed: false,
            reader,
            on_usage: None,
            on_response: None,
            keeping: None,
            idle,
            usage_filter: None,
            asked: Instant::now(),
            first_output: None,
            last_frame: Instant::now(),
            timer: None,
            guards: Vec::new(),
        };
        Self { head, flow }
    }

    pub(crate) fn asked_at(mut self, asked: Instant) -> Self {
        self.flow.asked = asked;
        self
    }

    /// For a stream whose usage the agent has not asked for.
    pub(crate) fn hiding_usage(mut self) -> Self {
        if self.is_stream() {
            self.head.headers.remove(CONTENT_LENGTH);
            self.flow.usage_filter = Some(UsageFilter::default());
        }
        self
    }

    pub(crate) fn keeping_text(mut self) -> Self {
        self.flow.reader = self.flow.reader.take().map(ReplyReader::keeping_text);
        self
    }

    pub(crate) fn keeping_response(mut self, on_response: OnResponse) -> Self {
        if let Some(reader) = &mut self.flow.reader {
            (reader.response, self.flow.on_response) = (Some(held::Response::default()), Some(on_response));
        }
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.head.status
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.flow.reader.as_ref().is_some_and(|reader| reader.framing() != Framing::Whole)
    }

    /// What has been read of a successful reply.
    pub(crate) fn reply(&self) -> Option<&Reply> {
        self.flow.reader.as_ref().map(|reader| &reader.reply)
    }

    pub(crate) fn held(&self) -> Vec<u8> {
        self.flow.held.iter().filter_map(Frame::data_ref).flat_map(|data| data.iter().copied()).collect()
    }

    /// Holds the reply until it shows output or an error, ends, grows too large, or the time is up.
    pub(crate) async fn hold(&mut self, until: Instant) {
        let telling = |reply: &Reply| reply.has_output || reply.error.is_some();
        while self.flow.held_bytes < MAX_HELD && !self.reply().is_some_and(telling) {
            match timeout_at(until, std::future::poll_fn(|context| self.flow.poll_source(context))).await {
                Ok(Some(frame)) => self.flow.hold(frame),
                Ok(None) | Err(_) => break,
            }
        }
    }

    /// Reads the rest of a reply that nobody is waiting for.
    pub(crate) async fn consume(&mut self) -> Reply {
        while std::future::poll_fn(|context| self.flow.poll_source(context)).await.is_some() {}
        self.reply().cloned().unwrap_or_default()
    }

    /// Keeps `guard` until the reply has ended or the agent has hung up.
    pub(crate) fn guard(&mut self, guard: impl Any + Send) {
        self.flow.guards.push(Box::new(guard));
    }

    pub(crate) fn release_guards(&mut self) {
        self.flow.guards.clear();
    }

    pub(crate) fn into_response(mut self, on_usage: Option<OnUsage>) -> Response<Body> {
        self.flow.on_usage = on_usage;
        self.flow.report_if_final();
        Response::from_parts(self.head, self.flow.boxed_unsync())
    }
}

struct Flow {
    /// `None` once it has ended.
    source: Option<Incoming>,
    held: VecDeque<Frame<Bytes>>,
    held_bytes: usize,
    failure: Option<BoxError>,
    interruption: Option<Interruption>,
    _place: Option<Arc<Place>>,
    flushed: bool,
    reader: Option<ReplyReader>,
    on_usage: Option<OnUsage>,
    on_response: Option<OnResponse>,
    keeping: Option<JoinHandle<()>>,
    idle: Duration,
    usage_filter: Option<UsageFilter>,
    asked: Instant,
    /// When output first showed in a reply that had not ended with it.
    first_output: Option<Instant>,
    last_frame: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    guards: Vec<Box<dyn Any + Send>>,
}

impl Flow {
    fn hold(&mut self, frame: Frame<Bytes>) {
        self.held_bytes += frame.data_ref().map_or(0, Bytes::len);
        self.held.push_back(frame);
    }

    fn poll_source(&mut self, context: &mut Context<'_>) -> Poll<Option<Frame<Bytes>>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        let polled = match Pin::new(&mut *source).poll_frame(context) {
            Poll::Ready(polled) => polled.map(|frame| frame.map_err(BoxError::from)),
            Poll::Pending => {
                ready!(self.poll_idle(context));
                self.interruption = Some(Interruption::UpstreamSilent);
                Some(Err("the upstream went silent (limits.idle_timeout)".into()))
            }
        };
        self.last_frame = Instant::now();
        let frame = polled.and_then(|frame| frame.map_err(|error| self.failure = Some(error)).ok());
        let ended = frame.is_none() || self.source.as_ref().is_some_and(Incoming::is_end_stream);
        if let Some(reader) = &mut self.reader {
            frame.iter().filter_map(Frame::data_ref).for_each(|data| reader.push(data));
            if ended && self.failure.is_none() {
                reader.finish();
            }
            if reader.reply.has_output && reader.reply.stop.is_none() {
                self.first_output.get_or_insert(self.last_frame);
            }
        }
        let frame = match (&mut self.usage_filter, frame) {
            (Some(filter), frame) if frame.as_ref().is_none_or(Frame::is_data) => {
                let passed = filter.push(frame.as_ref().and_then(Frame::data_ref).map_or(&[], |data| data), ended);
                (!ended || !passed.is_empty()).then(|| Frame::data(passed))
            }
            (_, frame) => frame,
        };
        if ended {
            self.source = None;
            let is_stream = |reader: &ReplyReader| reader.framing() != Framing::Whole && reader.reply.error.is_none();
            if self.failure.is_some() || self.reader.as_ref().is_some_and(is_stream) {
                self.interruption.get_or_insert(Interruption::UpstreamBroke);
            }
        }
        self.report_if_final();
        Poll::Ready(frame)
    }

    /// The agent may name a response as soon as it has its end, and to another replica. So that waits until it is kept.
    fn poll_kept(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(response) = self.reader.as_mut().and_then(|reader| reader.response.take_if(|it| it.has_ended())) {
            self.keeping = self.on_response.take().map(|on_response| on_response(response));
        }
        if let Some(keeping) = &mut self.keeping {
            ready!(Pin::new(keeping).poll(context)).ok();
            self.keeping = None;
        }
        Poll::Ready(())
    }

    /// The timer is moved when it fires, and not for every frame.
    fn poll_idle(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.idle)));
        loop {
            ready!(timer.as_mut().poll(context));
            if self.last_frame.elapsed() >= self.idle {
                return Poll::Ready(());
            }
            timer.as_mut().reset(self.last_frame + self.idle);
        }
    }

    /// Usage is recorded before its bytes go on, since the agent's next request may follow them at once.
    fn report_if_final(&mut self) {
        let is_final = |reply: &Reply| reply.error.is_some() || (reply.stop.is_some() && reply.input_tokens.is_some());
        if self.reader.as_ref().is_some_and(|reader| is_final(&reader.reply)) || self.source.is_none() {
            self.report_usage();
        }
    }

    fn report_usage(&mut self) {
        let Some(on_usage) = self.on_usage.take() else { return };
        let clocked = self.first_output.map(|at| Timings { reading: at - self.asked, writing: self.last_frame - at });
        let timings = self.reader.as_ref().and_then(|reader| reader.timings).or(clocked);
        let pace = timings.map_or(Pace::Whole(self.last_frame - self.asked), Pace::Split);
        let unread = Reply::default();
        let reply = self.reader.as_ref().map_or(&unread, |reader| &reader.reply);
        // Once the model has stopped, it is of no account how the connection ends.
        on_usage(reply, pace, self.interruption.filter(|_| reply.stop.is_none()));
    }
}

impl http_body::Body for Flow {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.held.is_empty()
            && let Some(frame) = ready!(self.poll_source(context))
        {
            self.hold(frame);
        }
        ready!(self.poll_kept(context));
        if let Some(frame) = self.held.pop_front() {
            self.held_bytes -= frame.data_ref().map_or(0, Bytes::len);
            return Poll::Ready(Some(Ok(frame)));
        }
        // An error makes hyper drop the connection, so it first gets a turn to write out what came before.
        if self.failure.is_some() && !std::mem::replace(&mut self.flushed, true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.failure.take().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.failure.is_none() && self.source.as_ref().is_none_or(Incoming::is_end_stream)
    }

    /// A reply of unknown length stays so, and a broken one must not look complete.
    fn size_hint(&self) -> SizeHint {
        let rest =
            self.source.as_ref().and_then(|source| source.size_hint().exact()).filter(|_| self.usage_filter.is_none());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + self.held_bytes as u64))
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        if self.source.as_ref().is_some_and(|source| !source.is_end_stream()) {
            self.interruption.get_or_insert(Interruption::ClientLeft);
        }
        self.report_usage();
    }
}

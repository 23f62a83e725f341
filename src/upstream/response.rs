//! An upstream's reply. It is read as it arrives, and held for as long as it may still be retried.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::pools::Place;
use super::usage_filter::UsageFilter;
use crate::dialect::{Dialect, Reply, ReplyReader, Timings, held};
use crate::net::{Body, BoxError, headers};
use crate::telemetry::Interruption;

/// The most that is held of a reply. The opening events of a Responses stream repeat the system prompt and tools.
const MAX_HELD: usize = 4 << 20;

/// What came of a reply, once its usage is final or it has ended without that.
pub(crate) struct Outcome {
    pub reply: Reply,
    pub pace: Pace,
    pub interruption: Option<Interruption>,
    /// The reply as its provider holds it, if that was to be kept.
    pub response: Option<held::Response>,
}

/// How long a reply took.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Split(Timings),
    Whole(Duration),
}

pub(crate) struct HeldResponse {
    pub head: Parts,
    /// `None` once it has ended.
    source: Option<Body>,
    held: VecDeque<Frame<Bytes>>,
    held_bytes: usize,
    failure: Option<BoxError>,
    interruption: Option<Interruption>,
    reader: Option<ReplyReader>,
    usage_filter: Option<UsageFilter>,
    idle: Duration,
    asked: Instant,
    /// When output first showed in a reply that had not ended with it.
    first_output: Option<Instant>,
    last_frame: Instant,
    _place: Option<Place>,
}

impl HeldResponse {
    /// A reply in `dialect` is read on its way, unless it is an error or compressed.
    pub fn new<B>(response: Response<B>, dialect: Option<Dialect>, idle: Duration) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, source) = response.map(|body| body.map_err(Into::into).boxed_unsync()).into_parts();
        headers::strip_hop_by_hop(&mut head.headers);
        head.version = http::Version::default();
        let readable =
            head.status.is_success() && matches!(headers::text(&head.headers, CONTENT_ENCODING), "" | "identity");
        Self {
            source: Some(source),
            held: VecDeque::new(),
            held_bytes: 0,
            failure: None,
            interruption: None,
            reader: dialect
                .filter(|_| readable)
                .map(|it| ReplyReader::new(it, headers::text(&head.headers, CONTENT_TYPE))),
            usage_filter: None,
            idle,
            asked: Instant::now(),
            first_output: None,
            last_frame: Instant::now(),
            _place: head.extensions.remove(),
            head,
        }
    }

    pub fn asked_at(self, asked: Instant) -> Self {
        Self { asked, ..self }
    }

    /// For a stream whose usage the agent has not asked for.
    pub fn hide_usage(&mut self) {
        if self.is_stream() {
            self.head.headers.remove(CONTENT_LENGTH);
            self.usage_filter = Some(UsageFilter::default());
        }
    }

    pub fn keeping_text(self) -> Self {
        Self { reader: self.reader.map(ReplyReader::keeping_text), ..self }
    }

    pub fn keep_response(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.response.get_or_insert_default();
        }
    }

    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    pub fn is_stream(&self) -> bool {
        self.reader.as_ref().is_some_and(ReplyReader::is_stream)
    }

    /// What has been read of a successful reply.
    pub fn reply(&self) -> Option<&Reply> {
        self.reader.as_ref().map(|reader| &reader.reply)
    }

    pub fn held(&self) -> Vec<u8> {
        self.held.iter().filter_map(Frame::data_ref).flat_map(|data| data.iter().copied()).collect()
    }

    /// The bytes that are yet to be taken. A reply of unknown length stays so, and a broken one must not look complete.
    pub fn length(&self) -> Option<u64> {
        let rest = self.source.as_ref()?.size_hint().exact().filter(|_| self.usage_filter.is_none())?;
        Some(rest + self.held_bytes as u64)
    }

    /// Holds the reply until it shows output or an error, ends, grows too large, or the time is up.
    pub async fn hold(&mut self, until: Instant) {
        let is_telling = |reply: &Reply| reply.has_output || reply.error.is_some();
        while self.held_bytes < MAX_HELD
            && !self.reply().is_some_and(is_telling)
            && timeout_at(until, self.read_frame()).await.unwrap_or(false)
        {}
    }

    /// Reads the rest of a reply that nobody is waiting for.
    pub async fn consume(&mut self) -> Reply {
        while self.read_frame().await {
            self.held.clear();
        }
        self.reply().cloned().unwrap_or_default()
    }

    /// The oldest frame that is held. After the last comes the error that has ended the reply, if one has.
    pub fn take_frame(&mut self) -> Option<Result<Frame<Bytes>, BoxError>> {
        let Some(frame) = self.held.pop_front() else { return self.failure.take().map(Err) };
        self.held_bytes -= frame.data_ref().map_or(0, Bytes::len);
        Some(Ok(frame))
    }

    /// Reads one more frame, and holds it. False if the reply had ended already.
    pub async fn read_frame(&mut self) -> bool {
        let Some(source) = &mut self.source else { return false };
        let read = match timeout_at(self.last_frame + self.idle, source.frame()).await {
            Ok(read) => read,
            Err(_) => {
                self.interruption = Some(Interruption::UpstreamSilent);
                Some(Err("the upstream went silent (limits.idle_timeout)".into()))
            }
        };
        self.last_frame = Instant::now();
        let mut frame = read.and_then(|frame| frame.map_err(|error| self.failure = Some(error)).ok());
        let has_ended = frame.is_none() || source.is_end_stream();
        let data = frame.as_ref().and_then(Frame::data_ref).cloned().unwrap_or_default();
        self.observe(&data, has_ended);
        if let Some(filter) = self.usage_filter.as_mut().filter(|_| frame.as_ref().is_none_or(Frame::is_data)) {
            frame = Some(filter.push(&data, has_ended)).filter(|passed| !passed.is_empty()).map(Frame::data);
        }
        self.held_bytes += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.held.extend(frame);
        true
    }

    /// Whether the frames that have been read tell all that is to be learned.
    pub fn is_settled(&self) -> bool {
        let is_final = |reader: &ReplyReader| {
            let Reply { error, stop, input_tokens, .. } = &reader.reply;
            error.is_some()
                || (stop.is_some() && input_tokens.is_some())
                || reader.response.as_ref().is_some_and(|response| response.has_ended)
        };
        self.source.as_ref().is_none_or(Body::is_end_stream) || self.reader.as_ref().is_some_and(is_final)
    }

    /// Before the reply is settled, this says that the client has left.
    pub fn take_outcome(&mut self) -> Outcome {
        let interruption = self.interruption.or((!self.is_settled()).then_some(Interruption::ClientLeft));
        let clocked = self.first_output.map(|at| Timings { reading: at - self.asked, writing: self.last_frame - at });
        let timings = self.reader.as_ref().and_then(|reader| reader.timings).or(clocked);
        let reply = self.reply().cloned().unwrap_or_default();
        Outcome {
            pace: timings.map_or(Pace::Whole(self.last_frame - self.asked), Pace::Split),
            // Once the model has stopped, it is of no account how the connection ends.
            interruption: interruption.filter(|_| reply.stop.is_none()),
            response: self
                .reader
                .as_mut()
                .and_then(|reader| reader.response.take_if(|it| it.is_held() && reply.error.is_none())),
            reply,
        }
    }

    fn observe(&mut self, data: &[u8], has_ended: bool) {
        if let Some(reader) = &mut self.reader {
            reader.push(data);
            if has_ended && self.failure.is_none() {
                reader.finish();
            }
            if reader.reply.has_output && reader.reply.stop.is_none() {
                self.first_output.get_or_insert(self.last_frame);
            }
        }
        if has_ended {
            self.source = None;
            if self.failure.is_some() || (self.is_stream() && self.reply().is_some_and(|reply| reply.error.is_none())) {
                self.interruption.get_or_insert(Interruption::UpstreamBroke);
            }
        }
    }
}

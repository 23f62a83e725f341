//! A request's body as it arrives from the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::EXPECT;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep, timeout};

use super::body::BoxError;
use super::error::ProxyError;

/// The rest of a refused body is read for up to this long, and while it pauses for less than that.
const DRAIN: Duration = Duration::from_secs(30);
const DRAIN_PAUSE: Duration = Duration::from_secs(2);

/// It fails if the client pauses for too long. If it is dropped early, the rest is read and thrown away: a client that
/// is still writing would else get a broken pipe in place of the refusal.
pub(crate) struct Upload {
    /// `None` once there is nothing more to read.
    body: Option<Incoming>,
    patience: Duration,
    pause: Option<Pin<Box<Sleep>>>,
    /// The client sends nothing until it is asked to.
    is_withheld: bool,
}

impl Upload {
    pub(crate) fn new(body: Incoming, headers: &HeaderMap, patience: Duration) -> Self {
        Self { body: Some(body), patience, pause: None, is_withheld: headers.contains_key(EXPECT) }
    }

    /// For a client that is too slow to be waited for.
    pub(super) fn abandon(&mut self) -> ProxyError {
        self.body = None;
        ProxyError::SlowSender
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (patience, this) = (self.patience, &mut *self);
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        this.is_withheld = false;
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            ready!(this.pause.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(context));
            return Poll::Ready(Some(Err(this.abandon().into())));
        };
        this.pause = None;
        this.body.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let rest = self.body.take().filter(|body| !body.is_end_stream() && !self.is_withheld);
        if let Some((mut rest, runtime)) = rest.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(timeout(DRAIN, async move {
                while let Ok(Some(Ok(_))) = timeout(DRAIN_PAUSE, rest.frame()).await {}
            }));
        }
    }
}

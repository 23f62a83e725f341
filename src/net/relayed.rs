//! A body whose frames another task hands over.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc::Receiver;

use super::body::{Body, BoxError};

/// It ends when the sender is dropped. After an error it ends without looking complete.
pub(crate) struct Frames {
    pub receiver: Receiver<Result<Frame<Bytes>, BoxError>>,
    pub length: Option<u64>,
}

impl Frames {
    /// `guard` is kept until the client has the whole body, or has hung up.
    pub fn into_body(self, guard: impl Any + Send) -> Body {
        Relayed { frames: self, failure: None, _guard: Box::new(guard) }.boxed_unsync()
    }
}

struct Relayed {
    frames: Frames,
    failure: Option<BoxError>,
    _guard: Box<dyn Any + Send>,
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        match ready!(self.frames.receiver.poll_recv(context)) {
            // An error makes hyper drop the connection, so it first gets a turn to write out what came before.
            Some(Err(failure)) => {
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.frames.receiver.is_closed() && self.frames.receiver.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        self.frames.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

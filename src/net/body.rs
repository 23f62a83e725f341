//! The one body type that goes in both directions.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::sync::mpsc::Receiver;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

/// Dropped, which wakes its receiver, once the connection has taken the whole body or has failed.
pub(crate) type OnSent = tokio::sync::oneshot::Sender<()>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    pieces(vec![bytes.into()], None)
}

/// A body of known length that is sent without being copied together.
pub(crate) fn pieces(pieces: Vec<Bytes>, on_sent: Option<OnSent>) -> Body {
    Pieces { left: pieces.into_iter().filter(|piece| !piece.is_empty()).collect(), _on_sent: on_sent }.boxed_unsync()
}

struct Pieces {
    left: VecDeque<Bytes>,
    _on_sent: Option<OnSent>,
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(self.left.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.iter().map(|piece| piece.len() as u64).sum())
    }
}

/// The last one may say whom to tell once it is sent.
pub(crate) type Piece = (Bytes, Option<OnSent>);

/// A body of known length whose pieces are yet to come. It fails if they stop short.
pub(crate) fn arriving(pieces: Receiver<Piece>, length: usize) -> Body {
    Arriving { pieces, left: length, _on_sent: None }.boxed_unsync()
}

struct Arriving {
    pieces: Receiver<Piece>,
    left: usize,
    _on_sent: Option<OnSent>,
}

impl http_body::Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let Some((piece, on_sent)) = ready!(self.pieces.poll_recv(context)) else {
            return Poll::Ready(Some(Err("the request was withdrawn".into())));
        };
        (self.left, self._on_sent) = (self.left.saturating_sub(piece.len()), on_sent);
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left as u64)
    }
}

//! A request that goes upstream as its body arrives, before it is known whether it should.
//!
//! The end of the body is held back until that is known. A server does nothing with a request that lacks it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{Method, Response};
use hyper::body::Incoming;
use tokio::sync::mpsc::{OwnedPermit, Sender, channel};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::{Instant, timeout};

use super::client::Outgoing;
use super::response::HeldResponse;
use super::target::Target;
use crate::net::{OnSent, Piece, ProxyError, arriving};

/// The pieces that wait for the connection. Each may keep one of the listener's read buffers alive.
const QUEUED_PIECES: usize = 4;
/// What a slow connection has missed is copied for it, in pieces of at most this size.
const MAX_COPY: usize = 512 << 10;

/// Dropping it breaks the request off.
pub(crate) struct Ahead {
    target: Arc<Target>,
    pieces: Sender<Piece>,
    /// The place in that for the end of the body.
    last: Option<OwnedPermit<Piece>>,
    /// The bytes that have gone into `pieces`.
    forwarded: usize,
    /// The whole body, once the request is known to be wanted.
    whole: Arc<OnceLock<Bytes>>,
    reply: JoinHandle<Result<Response<Incoming>, ProxyError>>,
}

impl Ahead {
    pub fn start(target: &Arc<Target>, length: usize) -> Self {
        let ((pieces, queued), whole, to) = (channel(QUEUED_PIECES + 1), Arc::default(), Arc::clone(target));
        let body = Outgoing::Arriving(arriving(queued, length), Arc::clone(&whole));
        let reply = tokio::spawn(async move {
            to.setup
                .client
                .send(&to.upstream, (Method::POST, to.uri.clone()), to.headers.clone(), body, to.is_managed)
                .await
        });
        let last = pieces.clone().try_reserve_owned().ok();
        Self { target: Arc::clone(target), pieces, last, forwarded: 0, whole, reply }
    }

    /// Forwards as much as the connection has room for. `piece` is what has arrived after `earlier`.
    ///
    /// The last byte that is not white space stays, because some servers act as soon as the JSON is closed.
    pub fn forward(&mut self, (earlier, piece): (&[u8], &Bytes)) {
        let Some(end) = piece.trim_ascii_end().len().checked_sub(1) else { return };
        while let Some(missed) = earlier.get(self.forwarded..).filter(|missed| !missed.is_empty()) {
            let Ok(room) = self.pieces.try_reserve() else { return };
            let copy = Bytes::copy_from_slice(missed.get(..MAX_COPY).unwrap_or(missed));
            self.forwarded += copy.len();
            room.send((copy, None));
        }
        if end > 0 && self.pieces.try_send((piece.slice(..end), None)).is_ok() {
            self.forwarded += end;
        }
    }

    /// Sends the rest of `body`, and waits for the head of the reply.
    ///
    /// If the request has already ended, as when the server has lost patience, it is sent anew.
    pub async fn complete(mut self, body: Bytes, on_sent: OnSent) -> Result<HeldResponse, ProxyError> {
        let target = Arc::clone(&self.target);
        let Some(last) = self.last.take().filter(|_| !self.reply.is_finished() && !self.pieces.is_closed()) else {
            drop(self);
            return target.post(target.uri.clone(), target.headers.clone(), vec![body], Some(on_sent)).await;
        };
        self.whole.set(body.clone()).ok();
        last.send((body.slice(self.forwarded.min(body.len())..), Some(on_sent)));
        let asked = Instant::now();
        let failed = |error: JoinError| ProxyError::Upstream {
            upstream: target.upstream.name.clone(),
            cause: error.to_string(),
        };
        let reply = timeout(target.setup.config.limits.idle_timeout, &mut self.reply).await;
        let reply = reply.map_err(|_| ProxyError::UpstreamSilent(target.upstream.name.clone()))?;
        Ok(target.held(reply.map_err(failed)??, asked))
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        self.reply.abort();
    }
}

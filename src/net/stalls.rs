//! Notices a client that has stopped reading its reply. Its connection then asks for no more of the body.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::body::{Body, BoxError};

/// Since when a body has been waiting for its connection.
type Waiting = Mutex<Option<Instant>>;

/// The replies on one connection.
#[derive(Default)]
pub(super) struct Stalls(Mutex<Vec<Weak<Waiting>>>);

impl Stalls {
    pub fn watch(&self, body: Body) -> Watched {
        let (waiting, mut all) = (Arc::new(Mutex::new(Some(Instant::now()))), self.0.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&waiting));
        Watched { body, waiting }
    }

    pub fn any_longer_than(&self, patience: Duration) -> bool {
        self.0.lock().iter().filter_map(|waiting| *waiting.upgrade()?.lock()).any(|since| since.elapsed() > patience)
    }
}

pub(super) struct Watched {
    body: Body,
    waiting: Arc<Waiting>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        *self.waiting.lock() = polled.is_ready().then(Instant::now);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

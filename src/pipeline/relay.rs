//! Passes a reply on as it arrives.

use futures_util::FutureExt;
use http::Response;
use tokio::sync::mpsc::channel;

use crate::net::Frames;
use crate::upstream::{HeldResponse, Outcome};

/// The frames that wait for a slow client. Beyond them, the upstream waits.
const WAITING_FRAMES: usize = 2;

/// `learn` is called once, when the reply's usage is final or it ends without that.
///
/// The frame that settles the reply goes on only after that, because the agent's next request may follow it at once, and
/// may name this response to another replica.
pub(crate) fn relay<F>(
    mut response: HeldResponse,
    learn: impl FnOnce(Outcome) -> F + Send + 'static,
) -> Response<Frames>
where
    F: Future<Output = ()> + Send,
{
    let (client, receiver) = channel(WAITING_FRAMES);
    let relayed = Response::from_parts(response.head.clone(), Frames { receiver, length: response.length() });
    let mut pass_on = Box::pin(async move {
        let mut learn = Some(learn);
        loop {
            if let Some(learn) = learn.take_if(|_| response.is_settled() || client.is_closed()) {
                learn(response.take_outcome()).await;
            }
            while let Some(frame) = response.take_frame() {
                client.send(frame).await.ok();
            }
            let goes_on = tokio::select! {
                biased;
                () = client.closed() => false,
                has_read = response.read_frame() => has_read,
            };
            if !goes_on && learn.is_none() {
                break;
            }
        }
    });
    // What has arrived already goes out with the head.
    if (&mut pass_on).now_or_never().is_none() {
        tokio::spawn(pass_on);
    }
    relayed
}

/// A reply that is held whole, for a client, while it stays held.
pub(super) fn copy_of(response: &HeldResponse) -> Response<Frames> {
    let ((client, receiver), body) = (channel(1), response.held());
    let length = Some(body.len() as u64);
    client.try_send(Ok(http_body::Frame::data(body.into()))).ok();
    Response::from_parts(response.head.clone(), Frames { receiver, length })
}

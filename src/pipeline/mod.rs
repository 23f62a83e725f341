//! The way of a managed request: read, identify, load, exchange, relay, learn. Each decision is the pure
//! [`exchange`](crate::exchange)'s, and this does what that asks for.

mod background;
mod commands;
mod driver;
mod embeddings;
mod entries;
mod held;
mod incoming;
mod learn;
mod load;
mod managed;
mod pauses;
mod recall;
mod relay;
mod services;
mod trouble;
pub(crate) mod warming;

use std::sync::Arc;

use http::Response;

use crate::net::Frames;
pub(crate) use held::NamedResponse;
pub(crate) use incoming::{IncomingRequest, Unmanaged};
pub(crate) use pauses::start_due_summaries;
pub(crate) use relay::relay;
pub(crate) use services::Services;
pub(crate) use trouble::ERROR_HOLD;

use crate::telemetry::Labels;
use background::Background;

/// About what an open exchange takes beside its request.
const EXCHANGE_BYTES: usize = 64 << 10;

/// `labels` is told what has become known of the request, also if it then fails.
pub(crate) async fn run(
    services: &Arc<Services>,
    incoming: IncomingRequest,
    labels: &mut Labels,
) -> Result<Response<Frames>, Unmanaged> {
    let (mut request, exchange) = load::load(services, incoming, labels.span.clone()).await?;
    labels.clone_from(&request.labels);
    labels.describe(&labels.span, &request.incoming.target.endpoint);
    let body = &request.parsed.request;
    let is_polled = body.get("background").is_true() && !body.get("stream").is_true() && exchange.request().recovers();
    let room = is_polled.then(|| services.conversations.room_for(body.body.len() + EXCHANGE_BYTES)).flatten();
    let relayed = |(response, learner): (_, learn::Learner)| relay(response, |outcome| learner.learn(outcome));
    let Some(room) = room else { return driver::drive(services, request, exchange).await.map(relayed) };

    let ((background, answer), services) = (Background::new(request.incoming.credential), Arc::clone(services));
    request.background = Some(Arc::clone(&background));
    tokio::spawn(async move {
        background.finish(driver::drive(&services, request, exchange).await.map(relayed)).await;
        drop(room);
    });
    answer.await.unwrap_or_else(|_| Err(Unmanaged::Unread(incoming::FAILED.into())))
}

//! The way of a managed request: read, identify, load, exchange, relay, learn. Each decision is the pure
//! [`exchange`](crate::exchange)'s, and this does what that asks for.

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
pub(crate) use held::delete;
pub(crate) use incoming::IncomingRequest;
pub(crate) use managed::Unmanaged;
pub(crate) use pauses::start_due_summaries;
pub(crate) use relay::relay;
pub(crate) use services::Services;
pub(crate) use trouble::ERROR_HOLD;

use crate::telemetry::Labels;

/// `labels` is told what has become known of the request, also if it then fails.
pub(crate) async fn run(
    services: &Arc<Services>,
    incoming: IncomingRequest,
    labels: &mut Labels,
) -> Result<Response<Frames>, Unmanaged> {
    let (request, exchange) = load::load(services, incoming).await?;
    labels.clone_from(&request.labels);
    let (response, learner) = driver::drive(services, request, exchange).await?;
    Ok(relay(response, |outcome| learner.learn(outcome)))
}

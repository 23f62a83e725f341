//! Holds a reply until it is plain whether it should go to the agent.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::managed::ManagedRequest;
use super::services::Services;
use crate::dialect::Stop;
use crate::exchange::{Event, SentRequest};
use crate::recover::{Class, Diagnosis};
use crate::upstream::HeldResponse;

/// The longest that a reply's opening events are held. An overflow shows well before a model starts to think.
const HOLD: Duration = Duration::from_secs(10);
/// An error that follows the opening events at once is still caught when the deadline has passed.
const MIN_HOLD: Duration = Duration::from_millis(100);
/// The time for reading the body of an error, however late it is.
pub(crate) const ERROR_HOLD: Duration = Duration::from_secs(2);
/// llama.cpp looks once a second whether a client has left, and only then frees its slot.
const SLOT_RELEASE: Duration = Duration::from_millis(1_500);

/// What is wrong with the reply to `sent`, if anything is. A summary may have been `preempted` for it.
pub(super) async fn find(
    services: &Services,
    request: &ManagedRequest,
    (sent, response): (&SentRequest, &mut HeldResponse),
    preempted: bool,
) -> Option<Event> {
    let is_refused = response.status().is_client_error() || response.status().is_server_error();
    if !is_refused && response.reply().is_none() {
        return None;
    }
    let status = response.status().as_u16();
    let now = Instant::now();
    let latest = if response.is_stream() { request.deadline.min(now + HOLD) } else { request.deadline };
    response.hold(latest.max(now + if is_refused { ERROR_HOLD } else { MIN_HOLD })).await;
    let Some(reply) = response.reply().filter(|reply| reply.error.is_none()).cloned() else {
        let diagnosis = request.incoming.target.diagnose(response);
        if preempted && diagnosis.class == Class::Other && !response.status().is_client_error() {
            sleep(SLOT_RELEASE).await;
            return Some(Event::Collided);
        }
        return Some(Event::Refused { status, diagnosis, cap: request.incoming.target.cap(response) });
    };
    if reply.stop == Some(Stop::WindowFull) && !reply.has_output {
        return Some(Event::Refused { status, diagnosis: Diagnosis::overflow(None), cap: None });
    }
    let (models, model) = (&services.models, &request.model);
    if let Some(tokens) = models.truncated_to(model, sent, &reply).await {
        let (window, _) = models.resolve(model, request.lessons().as_deref(), request.deadline).await;
        let believed = sent.budget().map(|budget| budget.window.usable());
        if let Some(window) = window.filter(|window| Some(window.usable()) < believed) {
            models.report_truncation(model, &request.labels, sent, &reply, tokens);
            return Some(Event::Truncated(window));
        }
    }
    sent.ran_short(&reply).then_some(Event::RanShort)
}

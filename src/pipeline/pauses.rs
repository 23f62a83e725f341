//! Under `economy`: finds out whether a request ends a pause, and has summaries written before the prompt cache expires.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::managed::ManagedRequest;
use super::services::Services;
use crate::blocking::{self, Work};
use crate::conversations::{Conversation, IdleRequest};
use crate::exchange::{OutgoingRequest, Pauses, may_summarize_before_pause, summary_before_pause};
use crate::store::now_ms;

/// Takes in a conversation's request. The store is asked only where this process's own memory shows a pause.
pub(super) async fn arrive(services: &Services, conversation: &Conversation, lifetime: Duration) -> Pauses {
    let (now, skipped_ms) = (now_ms(), services.skipped_ms.load(Ordering::Relaxed));
    let has_passed = |since_ms: i64| (now + skipped_ms).saturating_sub(since_ms) > lifetime.as_millis() as i64;
    let seen_ms = conversation.memory().pauses.seen_ms;
    let ends_pause = seen_ms.is_none_or(has_passed)
        && services.journal.last_seen_elsewhere_ms(conversation.id).await.max(seen_ms).is_some_and(has_passed);
    conversation.memory().pauses.arrive(now + skipped_ms, ends_pause, lifetime)
}

/// Holds a request that the provider has accepted, if a summary may be worth writing in the pause that follows.
pub(super) fn hold(services: &Services, request: &ManagedRequest, outgoing: &OutgoingRequest) {
    if let Some((conversation, lifetime)) = request.conversation.as_ref().zip(request.cache_lifetime)
        && may_summarize_before_pause(outgoing)
        && let Some(room) = services.conversations.room_for(request.parsed.request.body.len())
        && let Some(mut memory) = conversation.memory_for(request.labels.arrived_ms)
    {
        let (target, labels) = (Arc::clone(&request.incoming.target), request.labels.clone());
        memory.pauses.hold(lifetime, IdleRequest { request: outgoing.clone(), target, labels, room });
    }
}

/// Starts the summaries that are due and likely to pay, unless another process has served their conversation since.
pub(crate) async fn start_due_summaries(services: &Services) {
    let now = now_ms() + services.skipped_ms.load(Ordering::Relaxed);
    for conversation in services.conversations.all() {
        let due = conversation.memory().pauses.take_due(now);
        let Some(IdleRequest { request, target, labels, room }) = due else { continue };
        if services.journal.last_seen_elsewhere_ms(conversation.id).await > Some(labels.arrived_ms) {
            continue;
        }
        if let Some(Some(summary)) =
            blocking::run(Work::counting(room.num_permits()), || summary_before_pause(request)).await
        {
            services.summarizer.start(summary, &conversation.origin(&target, &labels)).await;
        }
    }
}

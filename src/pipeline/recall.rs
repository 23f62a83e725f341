//! Runs the search for a request's recalls and stores them, and builds indexes ahead of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::embeddings::{self, Embedder};
use super::managed::ManagedRequest;
use super::services::Services;
use crate::blocking::{self, Work};
use crate::compact::recalling;
use crate::exchange::{OutgoingRequest, RecallSearch, uses_index};
use crate::recall::Recalls;
use crate::telemetry::Event;

/// A search gets this long even when the deadline has passed. It takes more only where a huge index is yet to be built.
const MIN_SEARCH_TIME: Duration = Duration::from_secs(2);

/// The recalls that are stored for the request, which had `earlier` ones. `None` if it is to go out without new ones.
pub(super) async fn find(
    services: &Services,
    request: &ManagedRequest,
    search: RecallSearch,
    earlier: &Recalls,
) -> Option<Recalls> {
    let ManagedRequest { parsed, conversation, labels, .. } = request;
    let deadline = request.deadline.max(Instant::now() + MIN_SEARCH_TIME);
    let work = if search.has_index() { Work::Short } else { Work::counting(parsed.request.body.len()) };
    let words = request.incoming.target.setup.config.embeddings.as_ref().and_then(|_| search.words());
    let meaning = match &words {
        Some(words) => embeddings::meaning(services, request, words).await,
        None => None,
    };
    let search = move || search.run(words.as_deref().zip(meaning.as_ref()));
    let found = timeout_at(deadline, blocking::run(work, search)).await.ok()??;
    let (slot, stored, is_ours) =
        conversation.as_ref()?.records.recalls().add(&parsed.chain, found, labels.arrived_ms).await?;
    for new in stored.recalls.iter().filter(|recall| is_ours && !earlier.recalls.contains(recall)) {
        services.telemetry.record(labels, Event::recalled(new, (slot.step, slot.key, slot.generation)));
    }
    Some(Arc::unwrap_or_clone(stored))
}

/// Builds the conversation's index and vectors in the background: once for each checkpoint, and before the first. Where there is no
/// room to hold the request until then, the index is left to the first search that needs it.
pub(super) fn build_ahead(
    services: &Arc<Services>,
    request: &ManagedRequest,
    outgoing: &OutgoingRequest,
    starts_summary: bool,
) {
    let checkpoint = outgoing.shared_checkpoint();
    let generation = checkpoint.as_ref().map(|checkpoint| checkpoint.generation).or(starts_summary.then_some(0));
    if let Some(conversation) = request.conversation.as_ref().filter(|_| generation.is_some())
        && std::mem::replace(&mut conversation.memory().indexed, generation) != generation
        && uses_index(outgoing)
        && let Some(room) = services.conversations.room_for(request.parsed.request.body.len())
    {
        let (parsed, services, conversation) =
            (Arc::clone(&request.parsed), Arc::clone(services), Arc::clone(conversation));
        let (embedder, labels) = (Embedder::of(&request.incoming.target), request.labels.clone());
        tokio::spawn(async move {
            let (permit, _room, indexed) = (services.index_builder.acquire().await, room, Arc::clone(&parsed));
            blocking::run(Work::Long, move || recalling::build_index(&indexed, checkpoint.as_deref())).await;
            drop(permit);
            let (embedder, _permit) = (embedder?, services.embedding.acquire().await);
            embedder.fill(&services, &conversation, parsed, labels).await
        });
    }
}

//! Sorts a conversation's waiting commands for one request, so that none waits for ever and none goes in silence.

use super::managed::ManagedRequest;
use super::services::Services;
use crate::compact::{Command, DropCause, Fate, WaitingCommand};
use crate::conversations::Conversation;
use crate::exchange::Decision;
use crate::store::Slot;
use crate::telemetry::Event;

/// Once so many requests of other branches have come first, a command's own branch is taken to be given up.
const MAX_PASSES: u32 = 3;

/// Those of `waiting` that the request is to carry out.
pub(super) async fn due(
    services: &Services,
    request: &ManagedRequest,
    conversation: &Conversation,
    waiting: Vec<(Slot, WaitingCommand)>,
) -> Vec<(Slot, Command)> {
    let (chain, in_force) = (&request.parsed.chain, request.checkpoint.as_ref().map(|stored| &*stored.checkpoint));
    let is_shared = !waiting.is_empty()
        && chain.lineage().proven_from.is_none()
        && services.repository.tags().is_shared(conversation.id).await;
    let passed = std::mem::take(&mut conversation.memory().passes);
    let mut due = Vec::new();
    for (slot, waiting) in waiting {
        let reason = waiting.command.reason_name();
        let passes = passed.get(&slot).unwrap_or(&0) + 1;
        let fate = match waiting.fate(chain, in_force, is_shared) {
            Fate::PassedOver if passes >= MAX_PASSES => Fate::Dropped(DropCause::Rewound),
            fate => fate,
        };
        match fate {
            Fate::Applies => due.push((slot, waiting.command)),
            Fate::PassedOver => {
                conversation.memory().passes.insert(slot, passes);
                services.telemetry.record(&request.labels, Event::OrderPassedOver { reason });
            }
            Fate::Dropped(cause) => {
                conversation.records.commands().mark_done(slot).await;
                services
                    .telemetry
                    .record(&request.labels, Event::Decision(Decision::OrderDropped { reason, cause: Some(cause) }));
            }
        }
    }
    due
}

//! Sorts a conversation's waiting commands for one request, so that none waits for ever and none goes in silence.

use std::collections::VecDeque;

use super::managed::ManagedRequest;
use super::services::Services;
use crate::compact::omitting::{self, OmittedResult};
use crate::compact::{Command, DropCause, Fate, WaitingCommand};
use crate::conversations::Conversation;
use crate::exchange::Decision;
use crate::store::Slot;
use crate::telemetry::Event;

/// Once so many requests of other branches have come first, a command's own branch is taken to be given up.
const MAX_PASSES: u32 = 3;

/// What the request is to carry out, and the slots of those that were `waiting`. It first omits what has been `omitted` on
/// other branches, unless those may be strangers'.
pub(super) async fn due(
    services: &Services,
    request: &ManagedRequest,
    conversation: &Conversation,
    waiting: Vec<(Slot, WaitingCommand)>,
    omitted: &[OmittedResult],
) -> (Vec<Slot>, VecDeque<Command>) {
    let (chain, in_force) = (&request.parsed.chain, request.checkpoint.as_ref().map(|stored| &*stored.checkpoint));
    let repeated = omitting::repeated(&request.parsed, in_force, omitted);
    let is_shared = !(waiting.is_empty() && repeated.is_empty())
        && chain.lineage().proven_from.is_none()
        && services.repository.tags().is_shared(conversation.id).await;
    let passed = std::mem::take(&mut conversation.memory().passes);
    let mut due = if is_shared { VecDeque::new() } else { repeated.into() };
    let mut slots = Vec::new();
    for (slot, waiting) in waiting {
        let reason = waiting.command.reason_name();
        let passes = passed.get(&slot).unwrap_or(&0) + 1;
        let fate = match waiting.fate(chain, in_force, is_shared) {
            Fate::PassedOver if passes >= MAX_PASSES => Fate::Dropped(DropCause::Rewound),
            fate => fate,
        };
        match fate {
            Fate::Applies => {
                slots.push(slot);
                due.push_back(waiting.command);
            }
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
    (slots, due)
}

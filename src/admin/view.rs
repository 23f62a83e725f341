//! Conversations as the API shows them.

use std::sync::Arc;

use serde::Serialize;

use super::dossier::Dossier;
use crate::compact::{Checkpoint, Cost, Reason, Steer};
use crate::exchange::{Fill, LargeResult};
use crate::history::Digest;
use crate::proxy::journal::{Conversation, Entry, Happening, Totals};

/// The newest checkpoints that are shown. The one in force always is.
const MAX_CHECKPOINTS: usize = 50;
/// The newest events that are shown.
const MAX_EVENTS: usize = 1_000;

/// Of a conversation that is only in the store, only the id is known.
#[derive(Serialize)]
pub(super) struct Overview {
    id: String,
    live: bool,
    title: Option<String>,
    upstream: Option<String>,
    model: Option<String>,
    last_seen_ms: Option<u64>,
    tokens_received: Option<u64>,
    tokens_sent: Option<u64>,
    window: Option<u64>,
    totals: Option<Totals>,
}

impl Overview {
    pub(super) fn of(id: Digest, seen: Option<&Conversation>) -> Self {
        let last = seen.and_then(|seen| seen.events.back());
        let turn = seen.into_iter().flat_map(|seen| seen.events.iter().rev()).find_map(|entry| match &entry.what {
            Happening::Request(turn) if turn.generates => Some(turn),
            _ => None,
        });
        Self {
            id: id.short(),
            live: seen.is_some(),
            title: seen.and_then(|seen| seen.glimpse.as_ref()).map(|glimpse| glimpse.title.clone()),
            upstream: last.map(|entry| entry.about.upstream.clone()),
            model: last.map(|entry| entry.about.model.clone()),
            last_seen_ms: last.map(|entry| entry.time_ms),
            tokens_received: turn.map(|turn| turn.tokens_received),
            tokens_sent: turn.map(|turn| turn.tokens_sent),
            window: turn.and_then(|turn| turn.window),
            totals: seen.map(|seen| seen.totals),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Detail<'a> {
    #[serde(flatten)]
    overview: Overview,
    fill: Option<Fill>,
    largest_results: &'a [LargeResult],
    checkpoints: Vec<CheckpointView<'a>>,
    orders: Vec<OrderView<'a>>,
    events: Vec<&'a Arc<Entry>>,
}

impl<'a> Detail<'a> {
    pub(super) fn of(dossier: &'a Dossier) -> Self {
        let in_force = dossier.in_force();
        let checkpoints = (dossier.checkpoints.iter())
            .map(|checkpoint| CheckpointView::of(checkpoint, in_force.is_some_and(|it| std::ptr::eq(it, checkpoint))))
            .enumerate()
            .filter_map(|(place, view)| (place < MAX_CHECKPOINTS || view.in_force).then_some(view));
        let events =
            dossier.seen.iter().flat_map(|seen| seen.events.range(seen.events.len().saturating_sub(MAX_EVENTS)..));
        Self {
            overview: Overview::of(dossier.id, dossier.seen.as_ref()),
            fill: dossier.glimpse().map(|glimpse| glimpse.fill),
            largest_results: dossier.glimpse().map_or(&[], |glimpse| &glimpse.largest_results),
            checkpoints: checkpoints.collect(),
            orders: dossier.orders.iter().map(|(_, order)| OrderView::of(&order.steer)).collect(),
            events: events.collect(),
        }
    }
}

#[derive(Serialize)]
struct CheckpointView<'a> {
    /// Tells apart checkpoints of one generation on different branches.
    key: String,
    generation: u32,
    parent: Option<u32>,
    in_force: bool,
    reason: Reason,
    steps_removed: usize,
    summary: &'a str,
    digest: &'a str,
    ledger: &'a str,
    clipped: usize,
    omitted: usize,
    tokens_before: u64,
    tokens_after: u64,
    cost: Cost,
}

impl<'a> CheckpointView<'a> {
    fn of(checkpoint: &'a Checkpoint, in_force: bool) -> Self {
        Self {
            key: checkpoint.key.short(),
            generation: checkpoint.generation,
            parent: checkpoint.parent.map(|(_, generation)| generation),
            in_force,
            reason: checkpoint.reason,
            steps_removed: checkpoint.first_kept,
            summary: &checkpoint.summary,
            digest: &checkpoint.digest,
            ledger: &checkpoint.ledger,
            clipped: checkpoint.clips.len(),
            omitted: checkpoint.omitted.len(),
            tokens_before: checkpoint.tokens_before,
            tokens_after: checkpoint.tokens_after,
            cost: checkpoint.cost,
        }
    }
}

#[derive(Serialize)]
struct OrderView<'a> {
    action: &'static str,
    /// The instructions, the summary or the result's name.
    text: &'a str,
}

impl<'a> OrderView<'a> {
    fn of(steer: &'a Steer) -> Self {
        let (action, text) = match steer {
            Steer::Compact { instructions } => ("compact", instructions.as_str()),
            Steer::Replace { summary } => ("replace", summary.as_str()),
            Steer::Edit { summary } => ("edit", summary.as_str()),
            Steer::Omit { result } => ("omit", result.as_str()),
            Steer::Undo { .. } => ("undo", ""),
            Steer::Forget { .. } => ("forget", ""),
        };
        Self { action, text }
    }
}

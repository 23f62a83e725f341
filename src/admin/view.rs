//! Conversations as the API shows them.

use serde::Serialize;

use super::conversation::ConversationDetail;
use crate::compact::{Checkpoint, Command, Cost, Reason};
use crate::exchange::{LargeResult, TokensByPart};
use crate::history::ChainHash;
use crate::telemetry::{AnyEvent, Conversation, Event, RecallKind, Totals};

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
    pub(super) fn of(id: ChainHash, seen: Option<&Conversation>) -> Self {
        let last = seen.and_then(|seen| seen.events.back());
        let request = seen.into_iter().flat_map(|seen| seen.events.iter().rev()).find_map(|entry| match &entry.what {
            Event::Request(request) if request.generates => Some(request),
            _ => None,
        });
        Self {
            id: id.short(),
            live: seen.is_some(),
            title: seen.and_then(|seen| seen.glimpse.as_ref()).map(|snapshot| snapshot.title.clone()),
            upstream: last.map(|entry| entry.about.upstream.clone()),
            model: last.map(|entry| entry.about.model.clone()),
            last_seen_ms: last.map(|entry| entry.time_ms),
            tokens_received: request.map(|request| request.tokens_received),
            tokens_sent: request.map(|request| request.tokens_sent),
            window: request.and_then(|request| request.window),
            totals: seen.map(|seen| seen.totals),
        }
    }
}

#[derive(Serialize)]
pub(super) struct DetailView<'a> {
    #[serde(flatten)]
    overview: Overview,
    fill: Option<TokensByPart>,
    largest_results: &'a [LargeResult],
    checkpoints: Vec<CheckpointView<'a>>,
    orders: Vec<CommandView<'a>>,
    /// Newest first.
    recalls: Vec<RecallView<'a>>,
    events: Vec<AnyEvent>,
}

#[derive(Serialize)]
struct RecallView<'a> {
    time_ms: u64,
    kind: RecallKind,
    step: usize,
    quoted: &'a [usize],
    tokens: u64,
    text: &'a str,
}

impl<'a> DetailView<'a> {
    pub(super) fn of(detail: &'a ConversationDetail) -> Self {
        let in_force = detail.in_force();
        let checkpoints = (detail.checkpoints.iter())
            .map(|checkpoint| CheckpointView::of(checkpoint, in_force.is_some_and(|it| std::ptr::eq(it, checkpoint))))
            .enumerate()
            .filter_map(|(place, view)| (place < MAX_CHECKPOINTS || view.in_force).then_some(view));
        let events = detail.seen.iter().flat_map(|seen| &seen.events).cloned().map(AnyEvent::Event);
        let mut events: Vec<_> = events.chain(detail.notices.iter().cloned().map(AnyEvent::Notice)).collect();
        events.sort_by_key(AnyEvent::sequence);
        events.drain(..events.len().saturating_sub(MAX_EVENTS));
        let recalls = detail.recalls.iter().map(|(time_ms, recall)| RecallView {
            time_ms: *time_ms,
            kind: RecallKind::of(recall),
            step: recall.step,
            quoted: &recall.quoted,
            tokens: recall.tokens,
            text: &recall.text,
        });
        Self {
            overview: Overview::of(detail.id, detail.seen.as_ref()),
            fill: detail.snapshot().map(|snapshot| snapshot.fill),
            largest_results: detail.snapshot().map_or(&[], |snapshot| &snapshot.largest_results),
            checkpoints: checkpoints.collect(),
            orders: detail.commands.iter().map(|(_, queued)| CommandView::of(&queued.steer)).collect(),
            recalls: recalls.collect(),
            events,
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
            clipped: checkpoint.shortened().count(),
            omitted: checkpoint.omitted.len(),
            tokens_before: checkpoint.tokens_before,
            tokens_after: checkpoint.tokens_after,
            cost: checkpoint.cost,
        }
    }
}

#[derive(Serialize)]
struct CommandView<'a> {
    action: &'static str,
    /// The instructions, the summary or the result's name.
    text: &'a str,
}

impl<'a> CommandView<'a> {
    fn of(command: &'a Command) -> Self {
        let (action, text) = match command {
            Command::Compact { instructions } => ("compact", instructions.as_str()),
            Command::Replace { summary } => ("replace", summary.as_str()),
            Command::Edit { summary } => ("edit", summary.as_str()),
            Command::Omit { result } => ("omit", result.as_str()),
            Command::Undo { .. } => ("undo", ""),
            Command::Forget { .. } => ("forget", ""),
        };
        Self { action, text }
    }
}

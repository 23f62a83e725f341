//! Conversations as the API shows them.

use std::cmp::Ordering;

use serde::Serialize;
use serde_json::{Value, json};

use super::commands::Undo;
use super::conversation::ConversationDetail;
use crate::compact::{Chapter, Checkpoint, Command, Cost, Reason};
use crate::conversations::Listed;
use crate::exchange::{LargeResult, TokensByPart};
use crate::telemetry::{RecallKind, Totals};

/// The newest checkpoints that are shown. The one in force always is.
const MAX_CHECKPOINTS: usize = 50;
/// The newest events that are shown.
const MAX_EVENTS: usize = 1_000;

/// What is not known is `null`.
#[derive(Serialize)]
pub(super) struct OverviewView<'a> {
    id: String,
    live: bool,
    title: Option<&'a str>,
    upstream: Option<&'a str>,
    model: Option<&'a str>,
    first_seen_ms: Option<u64>,
    last_seen_ms: Option<u64>,
    tokens_received: Option<u64>,
    tokens_sent: Option<u64>,
    window: Option<u64>,
    totals: Option<Totals>,
}

impl<'a> OverviewView<'a> {
    pub(super) fn of(Listed { id, is_live, overview }: &'a Listed) -> Self {
        let overview = overview.as_ref();
        let request = overview.and_then(|it| it.last_request);
        Self {
            id: id.short(),
            live: *is_live,
            title: overview.and_then(|it| it.title.as_deref()),
            upstream: overview.map(|it| &*it.upstream),
            model: overview.map(|it| &*it.model),
            first_seen_ms: overview.map(|it| it.first_seen_ms),
            last_seen_ms: overview.map(|it| it.last_seen_ms),
            tokens_received: request.map(|request| request.tokens_received),
            tokens_sent: request.map(|request| request.tokens_sent),
            window: request.and_then(|request| request.window),
            totals: overview.map(|it| it.totals),
        }
    }
}

#[derive(Serialize)]
pub(super) struct DetailView<'a> {
    #[serde(flatten)]
    overview: OverviewView<'a>,
    request_ms: Option<i64>,
    /// What an undo would do now, if there is anything to undo.
    undo: Option<Undo>,
    /// What an edit would start from.
    next_summary: Option<&'a str>,
    fill: Option<TokensByPart>,
    largest_results: &'a [LargeResult],
    checkpoints: Vec<CheckpointView<'a>>,
    orders: Vec<CommandView<'a>>,
    /// Newest first.
    recalls: Vec<RecallView<'a>>,
    events: Vec<&'a Value>,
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
        let checkpoints = detail.checkpoints.iter().enumerate().filter_map(|(place, checkpoint)| {
            let is_in_force = in_force.is_some_and(|it| std::ptr::eq(it, checkpoint));
            (place < MAX_CHECKPOINTS || is_in_force).then(|| CheckpointView::of(checkpoint, detail, is_in_force))
        });
        let events = detail.page.events.iter().skip(detail.page.events.len().saturating_sub(MAX_EVENTS));
        let recalls = detail.recalls.iter().map(|(time_ms, recall)| RecallView {
            time_ms: *time_ms,
            kind: RecallKind::of(recall),
            step: recall.step,
            quoted: &recall.quoted,
            tokens: recall.tokens,
            text: &recall.text,
        });
        Self {
            overview: OverviewView::of(&detail.listed),
            request_ms: detail.request_ms,
            undo: Undo::of(detail).ok(),
            next_summary: detail.next_summary(),
            fill: detail.snapshot().map(|snapshot| snapshot.fill),
            largest_results: detail.snapshot().map_or(&[], |snapshot| &snapshot.largest_results),
            checkpoints: checkpoints.collect(),
            orders: detail.commands.iter().map(|(_, queued)| CommandView::of(&queued.command)).collect(),
            recalls: recalls.collect(),
            events: events.map(|event| &event.fields).collect(),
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
    reason: Value,
    steps_removed: usize,
    summary: &'a str,
    chapters: &'a [Chapter],
    digest: &'a str,
    ledger: &'a str,
    clipped: usize,
    omitted: usize,
    /// The steps that commands have pinned.
    pinned: Vec<usize>,
    tokens_before: u64,
    tokens_after: u64,
    cost: Cost,
}

impl<'a> CheckpointView<'a> {
    fn of(checkpoint: &'a Checkpoint, detail: &ConversationDetail, in_force: bool) -> Self {
        let pinned: Vec<usize> = checkpoint.exceptions.pinned.clone();
        let before = checkpoint.parent.map_or(Some(0), |parent| Some(detail.find(parent)?.exceptions.pinned.len()));
        let reason = match before.filter(|_| checkpoint.reason == Reason::Edited).map(|it| pinned.len().cmp(&it)) {
            Some(Ordering::Greater) => json!("pinned"),
            Some(Ordering::Less) => json!("unpinned"),
            _ => json!(checkpoint.reason),
        };
        Self {
            key: checkpoint.key.short(),
            generation: checkpoint.generation,
            parent: checkpoint.parent.map(|(_, generation)| generation),
            in_force,
            reason,
            steps_removed: checkpoint.first_kept,
            summary: &checkpoint.summary,
            chapters: &checkpoint.chapters,
            digest: &checkpoint.digest,
            ledger: &checkpoint.ledger,
            clipped: checkpoint.shortened().count(),
            omitted: checkpoint.omitted.len(),
            pinned,
            tokens_before: checkpoint.tokens_before,
            tokens_after: checkpoint.tokens_after,
            cost: checkpoint.cost,
        }
    }
}

#[derive(Serialize)]
struct CommandView<'a> {
    action: &'static str,
    /// The instructions, the summary or the item's name.
    text: &'a str,
}

impl<'a> CommandView<'a> {
    fn of(command: &'a Command) -> Self {
        let (action, text) = match command {
            Command::Pin { item } => ("pin", item.as_str()),
            Command::Unpin { item } => ("unpin", item.as_str()),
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

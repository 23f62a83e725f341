//! What is recalled for a request: which of its items want passages, and which passages the model cannot read.

use std::collections::HashSet;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::request::ParsedRequest;
use crate::budget::{Budget, Share};
use crate::history::{Json, Overlooked};
use crate::recall::tool::{self, ToolResult};
use crate::recall::{
    Basis, Demand, Found, Frame, History, Passage, Place, Query, Recall, Recalls, SourceKind, quote_best, rank,
};
use crate::text::clip_middle;

/// One recall's share of the window, up to a size at which more of it would only dilute the model's attention.
const OF_WINDOW: Share = Share::new(1, 10);
const MAX_TOKENS: u64 = 4_000;
/// Below this many tokens, the heading leaves no room for a passage.
pub(crate) const MIN_RECALL: u64 = 64;
/// Dropping a recall has the provider read again all that followed it. That is worth it up to so many bytes for each of
/// the recall's own, and always for so many.
const FOLLOWED_PER_BYTE: usize = 2;
const FOLLOWED_BYTES: usize = 4_000;

/// The `[recall]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecallOptions {
    pub auto: bool,
    pub tokens: Option<u64>,
}

impl Default for RecallOptions {
    fn default() -> Self {
        Self { auto: true, tokens: None }
    }
}

impl RecallOptions {
    /// The size of one recall.
    pub fn tokens(&self, budget: Option<&Budget>) -> u64 {
        self.tokens.unwrap_or(budget.map_or(MAX_TOKENS, |budget| OF_WINDOW.of(budget.working_window()).min(MAX_TOKENS)))
    }
}

impl Basis {
    pub(crate) fn of(checkpoint: Option<&Checkpoint>) -> Self {
        checkpoint.map_or_else(Self::default, |it| Self {
            checkpoint: Some((it.key, it.generation)),
            removed: it.first_kept,
            omitted: it.omitted.len(),
            replaced: it.ledger_from,
        })
    }
}

/// Whether the provider loses little, and refuses nothing, if an automatic recall is dropped.
pub(crate) fn may_drop(parsed: &ParsedRequest, recall: &Recall, checkpoint: Option<&Checkpoint>) -> bool {
    let (start, end) = (parsed.chain.index_after(recall.step), parsed.chain.index_after(parsed.last_input()));
    let followed = parsed.request.items.get(start..end.saturating_sub(1)).unwrap_or_default();
    let bytes: usize = followed.iter().map(|item| item.raw.len()).sum();
    matches!(recall.place, Place::Message { is_cached: false, .. })
        && bytes <= FOLLOWED_BYTES.max(recall.text.len() * FOLLOWED_PER_BYTE)
        && !has_bound_thinking_after(parsed, start, checkpoint)
}

/// The kept results of the recall tool that have no answer yet and can be given one, each with its query.
pub(crate) fn unanswered<'a>(
    parsed: &'a ParsedRequest,
    checkpoint: Option<&Checkpoint>,
    recalls: &Recalls,
) -> Vec<(ToolResult<'a>, String)> {
    if !parsed.chain.calls_recall() {
        return Vec::new();
    }
    let is_open = |ToolResult { index, result, .. }: &ToolResult<'_>| {
        let (step, place) = (parsed.chain.steps_before(index + 1), Place::Result { result: *result });
        recalls.recalls.iter().all(|recall| (recall.step, recall.place) != (step, place))
            && !parsed.is_omitted(checkpoint.map_or(&[], |it| &it.omitted), *index, *result)
            && !has_bound_thinking_after(parsed, *index, checkpoint)
    };
    let mut results = tool::results(&parsed.request.items, parsed.first_kept(recalls.basis.removed));
    results.retain(is_open);
    if results.is_empty() || tool::declared(&parsed.request).is_none() {
        return Vec::new();
    }
    results.into_iter().filter_map(|result| Some((result, result.query(&parsed.request)?))).collect()
}

/// What replaces a result of the recall tool, in at most about `tokens`.
pub(crate) fn answer(
    parsed: &ParsedRequest,
    search: Search<'_>,
    (result, query): &(ToolResult<'_>, String),
    tokens: u64,
) -> Recall {
    let found = search.checkpoint.filter(|it| it.hides_anything()).ok_or(tool::NOTHING_REMOVED);
    let found = found.and_then(|_| passages(parsed, search, &Query::new(query), Demand::Asked, tokens));
    let Found { text, steps, tokens } = found.unwrap_or_else(|note| Found {
        text: note.to_owned(),
        steps: Vec::new(),
        tokens: parsed.profile.text(note),
    });
    let (step, place) = (parsed.chain.steps_before(result.index + 1), Place::Result { result: result.result });
    Recall { step, place, text, overlooked: Some(overlooked_in(parsed, &steps)), quoted: steps, tokens }
}

/// What follows the message that ends the history, if anything is worth it.
pub(crate) fn recall_for_message(parsed: &ParsedRequest, search: Search<'_>, tokens: u64) -> Option<Recall> {
    let step = parsed.last_input();
    let (item, later) = parsed.request.items.get(parsed.chain.index_after(step).checked_sub(1)?..)?.split_first()?;
    let query =
        Query::of_message(&parsed.words(parsed.chain.index_after(step) - 1, &parsed.request.message(item)).persons)?;
    let Found { text, steps, tokens } = passages(parsed, search, &query, Demand::Unasked, tokens).ok()?;
    // A marker on the message's own content precedes the recall. Any of these would follow it.
    let is_marked = |item: Json<'_>| {
        let blocks = item.get("content").elements();
        blocks.into_iter().chain([item]).any(|part| part.get("cache_control").is_object())
    };
    let is_cached = parsed.request.has("cache_control")
        || item.json().get("cache_control").is_object()
        || later.iter().any(|item| is_marked(item.json()));
    let place = Place::Message { as_block: item.json().get("content").is_array(), is_cached };
    Some(Recall { step, place, text, overlooked: Some(overlooked_in(parsed, &steps)), quoted: steps, tokens })
}

/// Builds the index that a recall under `checkpoint` needs, and most of what one under the next will.
pub(crate) fn build_index(parsed: &ParsedRequest, checkpoint: Option<&Checkpoint>) {
    parsed.caches.segments.index(history(parsed), checkpoint.map_or(0, Checkpoint::last_hidden));
    parsed.caches.segments.build_ahead(history(parsed));
}

/// Whether a recall under `checkpoint` finds its index built.
pub(crate) fn has_index(parsed: &ParsedRequest, checkpoint: Option<&Checkpoint>) -> bool {
    parsed.caches.segments.has(history(parsed), checkpoint.map_or(0, Checkpoint::last_hidden))
}

/// The error tells the model why there is nothing.
fn passages(
    parsed: &ParsedRequest,
    search: Search<'_>,
    query: &Query,
    demand: Demand,
    tokens: u64,
) -> Result<Found, &'static str> {
    let checkpoint = search.checkpoint.ok_or(tool::NOTHING_REMOVED)?;
    let first = parsed.chain.steps_before(parsed.request.opening()).max(checkpoint.ledger_from) + 1;
    let may_recall = |passage: &Passage| {
        let step = passage.step as usize;
        let result = if let SourceKind::Result(nth) = passage.kind { Some(usize::from(nth)) } else { None };
        step >= first
            && (checkpoint.removes(step) || checkpoint.clip_of(step).is_some())
            && checkpoint.carried_request != Some(step)
            && !checkpoint.omitted.iter().any(|it| (it.step, Some(it.result)) == (step, result))
    };
    let index = parsed.caches.segments.index(history(parsed), checkpoint.last_hidden());
    let ranked = rank(&index, query, demand, may_recall);

    let kept = parsed.request.items.iter().zip(1..).skip(parsed.first_kept(checkpoint.first_kept));
    let is_whole = |end: usize| {
        checkpoint.exceptions.clips.is_empty() || checkpoint.clip_of(parsed.chain.steps_before(end)).is_none()
    };
    let repeated: HashSet<u64> = kept.filter(|(_, end)| is_whole(*end)).map(|(item, _)| item.facts.content).collect();
    let is_hidden = |passage: &Passage, text: &str, whole: &dyn Fn() -> String| {
        let (step, text) = (passage.step as usize, text.trim());
        let item = parsed.request.items.get(parsed.chain.index_after(step).saturating_sub(1));
        // A model that asks gets what it asks for, even if it has overlooked it in the checkpoint.
        let mut shown = search.earlier.iter().map(|recall| &recall.text).chain([&checkpoint.ledger]);
        !(item.is_some_and(|item| repeated.contains(&item.facts.content))
            || checkpoint.clip_of(step).is_some_and(|bytes| clip_middle(&whole(), bytes).contains(text))
            || (demand == Demand::Unasked
                && shown.any(|shown| memchr::memmem::find(shown.as_bytes(), text.as_bytes()).is_some())))
    };
    let frame = if demand == Demand::Asked { Frame::ToolResult } else { Frame::AfterMessage };
    let quote =
        |tokens: u64| quote_best(history(parsed), &ranked.passages, frame, tokens.min(ranked.worth), &is_hidden);
    quote(tokens).ok_or_else(|| match demand == Demand::Asked && quote(MAX_TOKENS).is_some() {
        true => tool::NO_ROOM,
        false => tool::NOTHING_FOUND,
    })
}

/// Whether a reply from the item at `index` on has thinking that a change before it would make invalid.
pub(super) fn has_bound_thinking_after(parsed: &ParsedRequest, index: usize, checkpoint: Option<&Checkpoint>) -> bool {
    let stripped = checkpoint.map_or(0, |checkpoint| checkpoint.stripped);
    let mut later = parsed.request.items.iter().skip(index.max(parsed.chain.index_after(stripped)));
    later.any(|item| item.facts.has_thinking) && (stripped > 0 || parsed.binds_thinking())
}

fn overlooked_in(parsed: &ParsedRequest, steps: &[usize]) -> Overlooked {
    steps.iter().fold(Overlooked::default(), |all, step| all.and(&parsed.overlooked(*step, *step)))
}

fn history(parsed: &ParsedRequest) -> History<'_> {
    History {
        request: &parsed.request,
        chain: &parsed.chain,
        markers: parsed.markers(),
        profile: &parsed.profile,
        secrets: &parsed.secrets,
    }
}

/// What the model can read already.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    pub earlier: &'a [Arc<Recall>],
}

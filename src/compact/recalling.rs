//! What is recalled for a request: which of its items want passages, and where those go.

use super::checkpoint::Checkpoint;
use super::request::ParsedRequest;
use super::search::{MAX_TOKENS, Search, history};
use crate::budget::{Budget, Share};
use crate::history::{Json, Overlooked, Role, typed};
use crate::recall::tool::{self, Question, ToolResult};
use crate::recall::{Basis, Demand, Found, Passage, Place, Query, Recall, Recalls, SourceKind, texts_of};

/// The share of the window for a recall that stays in later requests, for one that goes with the next, and for one of
/// those with embeddings, whose finds come on top of those by words.
const LASTING: Share = Share::new(1, 10);
const PASSING: Share = Share::new(1, 7);
const PASSING_BY_MEANING: Share = Share::new(1, 5);
/// Below this many tokens, the heading leaves no room for a passage.
pub(crate) const MIN_RECALL: u64 = 64;
/// Dropping a recall has the provider read again all that followed it. That is worth it up to so many bytes for each of
/// the recall's own, and always for so many.
const FOLLOWED_PER_BYTE: usize = 2;
const FOLLOWED_BYTES: usize = 4_000;

/// An agent works through tools if it has made at least so many calls, and more than so many for each of the user's messages.
const MIN_CALLS: usize = 8;
const CALLS_PER_MESSAGE: usize = 2;
/// So many of the newest passages get a vector.
const MAX_VECTORS: usize = 8_192;

/// The `[recall]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecallOptions {
    pub auto: bool,
    pub tokens: Option<u64>,
    pub by_meaning: bool,
}

impl Default for RecallOptions {
    fn default() -> Self {
        Self { auto: true, tokens: None, by_meaning: false }
    }
}

impl RecallOptions {
    /// The size of one recall.
    pub fn tokens(&self, budget: Option<&Budget>, is_passing: bool) -> u64 {
        let share = match is_passing {
            true if self.by_meaning => PASSING_BY_MEANING,
            true => PASSING,
            false => LASTING,
        };
        self.tokens.unwrap_or(budget.map_or(MAX_TOKENS, |budget| share.of(budget.working_window()).min(MAX_TOKENS)))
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
    let start = parsed.chain.index_after(recall.step);
    let followed = parsed.last_input_index().and_then(|end| parsed.request.items.get(start..end)).unwrap_or_default();
    let bytes: usize = followed.iter().map(|item| item.raw.len()).sum();
    matches!(recall.place, Place::Message { is_cached: false, .. })
        && bytes <= FOLLOWED_BYTES.max(recall.text.len() * FOLLOWED_PER_BYTE)
        && !has_bound_thinking_after(parsed, start, checkpoint)
}

/// The kept results of the recall tool that have no answer yet and can be given one, each with its question.
pub(crate) fn unanswered<'a>(
    parsed: &'a ParsedRequest,
    checkpoint: Option<&Checkpoint>,
    recalls: &Recalls,
) -> Vec<(ToolResult<'a>, Question)> {
    if !parsed.chain.calls_recall() {
        return Vec::new();
    }
    let is_open = |ToolResult { index, result, .. }: &ToolResult<'_>| {
        !recalls.replaces(parsed.chain.step_of(*index), *result)
            && !parsed.is_omitted(checkpoint.map_or(&[], |it| &it.omitted), *index, *result)
            && !has_bound_thinking_after(parsed, *index, checkpoint)
    };
    let mut results = tool::results(&parsed.request.items, parsed.first_kept(recalls.basis.removed));
    results.retain(is_open);
    if results.is_empty() || tool::declared(&parsed.request).is_none() {
        return Vec::new();
    }
    results.into_iter().filter_map(|result| Some((result, result.question(&parsed.request)?))).collect()
}

/// What replaces a result of the recall tool, in at most about `tokens`.
pub(crate) fn answer(
    parsed: &ParsedRequest,
    search: Option<Search<'_>>,
    (result, Question { words, range }): &(ToolResult<'_>, Question),
    tokens: u64,
) -> Recall {
    let search = search.filter(|it| it.checkpoint.hides_anything()).ok_or(tool::NOTHING_REMOVED);
    let found = search.and_then(|search| match range {
        Some(range) if words.is_empty() => search.read(range, tokens),
        _ => search.find(words, range.as_ref(), Demand::Asked, tokens),
    });
    let found = found.unwrap_or_else(|note| Found {
        text: note.to_owned(),
        tokens: parsed.profile.text(note),
        ..Found::default()
    });
    recorded(parsed, result.index, Place::Result { result: result.result }, found)
}

/// What the person typed in the message that ends the history, if it asks for more than that the model go on.
pub(crate) fn question_in_message(parsed: &ParsedRequest) -> Option<String> {
    let words = parsed.persons_words(parsed.last_input_index()?)?;
    Some(typed(&words).into_owned()).filter(|words| Query::is_worth_asking(words))
}

/// What follows the message that ends the history, if anything is worth it.
pub(crate) fn recall_for_message(parsed: &ParsedRequest, search: Search<'_>, tokens: u64) -> Option<Recall> {
    let (index, items) = (parsed.last_input_index()?, &parsed.request.items);
    let item = items.get(index)?;
    let calls: usize = items.iter().map(|item| item.facts.calls.len()).sum();
    let messages = items.iter().filter(|item| item.role() == Role::User && !item.facts.label.is_empty()).count();
    let demand =
        if calls >= MIN_CALLS.max(messages * CALLS_PER_MESSAGE) { Demand::UnaskedInWork } else { Demand::Unasked };
    let found = search.find(&question_in_message(parsed)?, None, demand, tokens).ok()?;
    let place = Place::Message { as_block: item.json().get("content").is_array(), is_cached: is_cached(parsed) };
    Some(recorded(parsed, index, place, found))
}

/// Whether a recall after the newest message would be written to the prompt cache, and so would have to stay.
pub(crate) fn is_cached(parsed: &ParsedRequest) -> bool {
    let newest = parsed.last_input_index().and_then(|index| parsed.request.items.get(index..));
    let Some((item, later)) = newest.and_then(<[_]>::split_first) else { return false };
    // A marker on the message's own content precedes the recall. Any of these would follow it.
    let is_marked = |item: Json<'_>| {
        let blocks = item.get("content").elements();
        blocks.into_iter().chain([item]).any(|part| part.get("cache_control").is_object())
    };
    parsed.request.has("cache_control")
        || item.json().get("cache_control").is_object()
        || later.iter().any(|item| is_marked(item.json()))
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

/// The passages that are to have a vector: the newest of what people and the assistant said.
pub(crate) fn passages_to_embed(parsed: &ParsedRequest) -> Vec<Passage> {
    let index = parsed.caches.segments.index(history(parsed), parsed.chain.steps());
    let words = index.passages().into_iter().filter(|passage| passage.kind == SourceKind::Words);
    words.rev().take(MAX_VECTORS).copied().collect()
}

pub(crate) fn texts(parsed: &ParsedRequest, passages: &[Passage]) -> Vec<String> {
    texts_of(history(parsed), passages)
}

/// Whether a reply from the item at `index` on has thinking that a change before it would make invalid.
pub(super) fn has_bound_thinking_after(parsed: &ParsedRequest, index: usize, checkpoint: Option<&Checkpoint>) -> bool {
    let stripped = checkpoint.map_or(0, |checkpoint| checkpoint.stripped);
    let mut later = parsed.request.items.iter().skip(index.max(parsed.chain.index_after(stripped)));
    later.any(|item| item.facts.has_thinking) && (stripped > 0 || parsed.binds_thinking())
}

/// What was `found` as a recall in the item at `index`, with its provenance.
pub(super) fn recorded(parsed: &ParsedRequest, index: usize, place: Place, found: Found) -> Recall {
    let Found { text, steps: quoted, tokens, chapter } = found;
    let overlooked = quoted.iter().fold(Overlooked::default(), |all, step| all.and(&parsed.overlooked(*step, *step)));
    Recall { step: parsed.chain.step_of(index), place, text, quoted, tokens, overlooked: Some(overlooked), chapter }
}

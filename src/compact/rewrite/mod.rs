//! Applies a checkpoint to a request. The same checkpoint and the same items always give the same bytes.

mod notices;
mod recalls;
mod rules;

use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::caches::Head;
use super::checkpoint::{Checkpoint, OMITTED};
use super::request::ParsedRequest;
use crate::dialect::ACKNOWLEDGEMENT;
use crate::history::{Item, Json, Output, Role, array, quote};
use crate::text::clip_middle;

/// The user's part between two retained replies.
const GAP: &str = "[Turns were removed here.]";

/// The history that the provider gets.
#[derive(Clone)]
pub struct OutgoingHistory {
    pub items: Arc<[Item]>,
    /// What replaces the items before the index. `None` if the request goes out as it came.
    rewrite: Option<(Arc<Head>, usize)>,
}

impl OutgoingHistory {
    /// The request under `checkpoint`. Its head is spelled once, and then remembered.
    pub fn of(parsed: &ParsedRequest, checkpoint: Option<&Checkpoint>) -> Self {
        let Some(checkpoint) = checkpoint else { return Self::original(parsed) };
        let tail = untouched_from(parsed, checkpoint);
        let key = head_key(parsed, checkpoint, tail);
        let head = parsed.caches.heads.get_or_insert_with(&key, || Head::new(parsed, checkpoint, tail));
        Self::joined(parsed, head.ok(), tail)
    }

    /// The request under a checkpoint that may never be stored.
    pub(super) fn trial(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> Self {
        let tail = untouched_from(parsed, checkpoint);
        Self::joined(parsed, Head::new(parsed, checkpoint, tail).ok(), tail)
    }

    fn original(parsed: &ParsedRequest) -> Self {
        Self { items: Arc::clone(&parsed.request.items), rewrite: None }
    }

    fn joined(parsed: &ParsedRequest, head: Option<Arc<Head>>, tail: usize) -> Self {
        let Some(head) = head.filter(|head| !head.items.is_empty()) else { return Self::original(parsed) };
        let items = head.items.iter().chain(parsed.request.items.iter().skip(tail)).cloned().collect();
        Self { items, rewrite: Some((head, tail)) }
    }

    /// The body to send, in pieces. `None` if it is the agent's own.
    pub fn body(&self, parsed: &ParsedRequest) -> Option<Vec<Bytes>> {
        self.rewrite.as_ref().map(|(head, tail)| parsed.request.splice(head.bytes.clone(), *tail))
    }
}

/// A hash of all that a head depends on.
fn head_key(parsed: &ParsedRequest, checkpoint: &Checkpoint, tail: usize) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(checkpoint.key.as_bytes());
    // Two rivals for one generation differ in their content.
    for text in [&*checkpoint.shown_summary(), &checkpoint.digest, &checkpoint.ledger] {
        hasher.update(text.as_bytes());
    }
    let Checkpoint { first_kept, stripped, rule_bytes, wording, carried_request, exceptions, omitted, .. } = checkpoint;
    (&checkpoint.chapters, checkpoint.chapter_bytes).hash(&mut hasher);
    (first_kept, stripped, rule_bytes, wording, carried_request, exceptions, omitted).hash(&mut hasher);
    for item in parsed.request.items.iter().take(tail) {
        hasher.update(&item.facts.fingerprint.to_le_bytes());
    }
    hasher.digest128()
}

impl Head {
    fn new(parsed: &ParsedRequest, checkpoint: &Checkpoint, tail: usize) -> Result<Arc<Self>, crate::dialect::Unread> {
        let (mut spelled, kept) = if checkpoint.first_kept == 0 { (Vec::new(), 0) } else { seam(parsed, checkpoint) };
        respell(parsed, checkpoint, kept..tail, &mut spelled);
        let listed = Bytes::from(array(spelled).into_boxed_str().into_boxed_bytes());
        let items = parsed.caches.reader.items(parsed.request.dialect, &listed)?;
        Ok(Arc::new(Self { bytes: listed.slice(1..listed.len() - 1), items }))
    }
}

/// Adds the items at `indices` to `spelled`, shortened and without thinking where the checkpoint says so.
fn respell(
    parsed: &ParsedRequest,
    checkpoint: &Checkpoint,
    indices: impl Iterator<Item = usize>,
    spelled: &mut Vec<String>,
) {
    let (wire, strip_until) = (parsed.request.wire(), strip_until(parsed, checkpoint));
    let last = spelled.last().and_then(|last| Json::parse(last.as_bytes()));
    let mut after_system = last.is_some_and(|last| wire.message(last).role == Role::System);
    for (index, item) in indices.filter_map(|index| Some((index, parsed.request.items.get(index)?))) {
        spelled.extend(match item.role() {
            Role::Tool | Role::User => Some(shortened(parsed, checkpoint, index, item)),
            // A system item must be followed by an assistant item, so there an emptied one stays.
            Role::Assistant if index < strip_until => (wire.without_thinking(item.json()))
                .or_else(|| after_system.then(|| wire.say(Role::Assistant, ACKNOWLEDGEMENT))),
            _ => Some(item.json().raw().to_owned()),
        });
        after_system = item.role() == Role::System;
    }
}

/// Everything up to the first kept assistant item, and that item's index.
fn seam(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> (Vec<String>, usize) {
    let (wire, items) = (parsed.request.wire(), &parsed.request.items);
    let cut = parsed.first_kept(checkpoint.first_kept);
    let carried = rules::carried(parsed, checkpoint);
    let opening = items.get(..parsed.request.opening()).unwrap_or_default();
    let leading = items.get(cut..seam_end(parsed, cut)).unwrap_or_default();
    let (turns, messages) = retained(parsed, checkpoint);
    let acknowledgement = || parsed.request.acknowledgement(items.get(..cut).unwrap_or_default());

    // A provider ignores what precedes its own compaction, so the checkpoint must come after any.
    let joins = (opening.iter().rposition(|item| item.role() != Role::System || item.facts.compacts))
        .filter(|last| carried.compaction.is_none() && opening.get(*last).is_some_and(|i| i.role() == Role::User));
    let (before, joined) = opening.split_at(joins.filter(|_| turns.is_empty()).unwrap_or(opening.len()));
    let mut spelled: Vec<String> = before.iter().map(|item| item.json().raw().to_owned()).collect();
    let mut last_role = before.iter().map(Item::role).rfind(|role| *role != Role::System);
    let follows = |a: &usize, b: &usize| parsed.chain.steps_before(*b) == parsed.chain.step_of(*a);
    for run in turns.chunk_by(follows) {
        let role = |index: Option<&usize>| Some(items.get(*index?)?.role());
        // The strictest servers want the user and the assistant to take turns.
        spelled.extend(match (last_role, role(run.first())) {
            (Some(Role::Assistant), Some(Role::Assistant)) => Some(wire.say(Role::User, GAP)),
            (Some(Role::User | Role::Tool), Some(Role::User)) => Some(acknowledgement()),
            _ => None,
        });
        respell(parsed, checkpoint, run.iter().copied(), &mut spelled);
        last_role = role(run.last());
    }
    // The strictest servers let no user follow a tool.
    let ends_with_result = turns.last().and_then(|last| items.get(*last)).is_some_and(|last| last.role() == Role::Tool);
    spelled.extend(ends_with_result.then(acknowledgement));
    spelled.extend(carried.compaction.map(|item| wire.compaction_only(item.json())));

    let record = wire.say(Role::User, &checkpoint.text(&carried.blocks));
    let request = checkpoint.carried_request.and_then(|step| items.get(parsed.chain.index_of(step)?));
    let (task, request) = (request.filter(|it| it.facts.is_task()), request.filter(|it| !it.facts.is_task()));
    let kept = leading.iter().zip(cut..).filter(|(item, _)| item.role() == Role::User);
    let kept: Vec<String> = kept.map(|(item, index)| shortened(parsed, checkpoint, index, item)).collect();
    let users: Vec<Json<'_>> = (in_role(joined, Role::User))
        .chain(messages.into_iter().filter_map(|index| items.get(index)).map(Item::json))
        .chain(Json::parse(record.as_bytes()))
        .chain(request.map(Item::json))
        .chain(kept.iter().filter_map(|message| Json::parse(message.as_bytes())))
        .collect();
    let lasting = joined.iter().filter(|item| item.role() == Role::System && !item.facts.traits().expires);
    let system: Vec<Json<'_>> = (lasting.map(Item::json))
        .chain(carried.items.iter().map(|item| item.json()))
        .chain(in_role(leading, Role::System))
        .collect();
    // Checkpoints of the first release merge system messages, and stay so unless the agent gives those lifetimes.
    match items.iter().take(cut).any(|item| item.facts.traits().expires) {
        true => spelled.extend([wire.merge(&users)].into_iter().chain(system.iter().map(|item| item.raw().to_owned()))),
        false => spelled.extend(wire.arrange(wire.merge(&users), &system)),
    }
    spelled.extend(task.map(|task| task.json().raw().to_owned()));
    (spelled, cut + leading.len())
}

/// The indices of the retained items: those that stand as turns of their own, and the user messages that join the
/// checkpoint's because their reply is removed. System items are left to the rules.
fn retained(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> (Vec<usize>, Vec<usize>) {
    let (items, chain) = (&parsed.request.items, &parsed.chain);
    let role = |index: usize| items.get(index).map(Item::role);
    let role_of_step = |step: usize| role(chain.index_after(step).saturating_sub(1));
    let (mut turns, mut messages) = (Vec::new(), Vec::new());
    for step in checkpoint.exceptions.retained.iter().copied() {
        let mut run = (step..=checkpoint.first_kept).take_while(|step| !checkpoint.removes(*step));
        let has_reply = run.any(|step| role_of_step(step) != Some(Role::User));
        let own = chain.index_after(step.saturating_sub(1)).max(parsed.request.opening())..chain.index_after(step);
        let own = own.filter(|index| role(*index) != Some(Role::System));
        if has_reply {
            turns.extend(own)
        } else {
            messages.extend(own.filter(|index| role(*index) == Some(Role::User)))
        }
    }
    (turns, messages)
}

fn in_role(items: &[Item], role: Role) -> impl Iterator<Item = Json<'_>> {
    items.iter().filter(move |item| item.role() == role).map(Item::json)
}

/// The end of the user and system items that lead the kept range.
pub(super) fn seam_end(parsed: &ParsedRequest, cut: usize) -> usize {
    let leads = |item: &&Item| matches!(item.role(), Role::User | Role::System);
    cut + parsed.request.items.iter().skip(cut).take_while(leads).count()
}

/// Thinking is stripped up to the first reply after adoption that has an identity.
fn strip_until(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> usize {
    if checkpoint.stripped == 0 {
        return 0;
    }
    let start = parsed.chain.index_after(checkpoint.stripped);
    let later = parsed.request.items.iter().enumerate().skip(start);
    let bare = later.take_while(|(_, item)| item.role() != Role::Assistant || !item.facts.is_step());
    bare.filter(|(_, item)| item.role() == Role::Assistant).last().map_or(start, |(index, _)| index + 1)
}

/// From this index on, the checkpoint changes nothing.
fn untouched_from(parsed: &ParsedRequest, checkpoint: &Checkpoint) -> usize {
    let seam = if checkpoint.first_kept == 0 { 0 } else { seam_end(parsed, parsed.first_kept(checkpoint.first_kept)) };
    let edited = checkpoint.shortened().map(|clip| clip.step).chain(checkpoint.omitted.iter().map(|it| it.step));
    edited.map(|step| parsed.chain.index_after(step)).chain([seam, strip_until(parsed, checkpoint)]).max().unwrap_or(0)
}

/// An item with its results, or a user message with its texts, clipped or omitted as far as the checkpoint says so.
pub(super) fn shortened(parsed: &ParsedRequest, checkpoint: &Checkpoint, index: usize, item: &Item) -> String {
    let clip = checkpoint.shortened().find(|clip| parsed.chain.index_after(clip.step) == index + 1);
    let (role, item) = (item.role(), item.json());
    if let Some(clip) = clip.filter(|_| role == Role::User) {
        let long = texts(item).into_iter().filter(|text| text.text().len() > clip.bytes);
        return item.replacing(long.map(|text| (text, quote(&clip_middle(&text.text(), clip.bytes)))));
    }
    if clip.is_none() && checkpoint.omitted.is_empty() {
        return item.raw().to_owned();
    }
    let clipped = |output: &Output<'_>| {
        let media: usize = output.media.iter().map(|media| media.source.len()).sum();
        let bytes = clip.map(|clip| clip.bytes).filter(|bytes| output.text.len().max(media) > *bytes)?;
        let notes: String = output.media.iter().map(|m| format!("\n{} omitted", m.kind.placeholder())).collect();
        Some(clip_middle(&output.text, bytes).into_owned() + &notes)
    };
    let wire = parsed.request.wire();
    let mut edits = Vec::new();
    for (result, output) in parsed.request.dialect.message(item).outputs().enumerate() {
        let omitted = parsed.is_omitted(&checkpoint.omitted, index, result);
        if let Some((body, text)) = output.body.zip(if omitted { Some(OMITTED.to_owned()) } else { clipped(output) }) {
            edits.push((body, wire.clipped(body, &text)));
            edits.extend(output.attached.map(|media| (media, "[]".to_owned())));
        }
    }
    edits.sort_by_key(|(old, _)| old.raw().as_ptr());
    item.replacing(edits)
}

/// The strings that hold a user message's texts, in their order.
fn texts(message: Json<'_>) -> Vec<Json<'_>> {
    let content = message.object().any(&["content", "parts"]);
    let blocks = if content.is_array() { content.elements() } else { vec![content] };
    blocks.into_iter().map(|block| if block.is_string() { block } else { block.get("text") }).collect()
}

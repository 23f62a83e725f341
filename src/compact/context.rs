//! A continuation reads the whole request, and the chain leaves parts of that out: the system prompt, the tools, thinking,
//! injected blocks and captions. They are its **context**, and its summary serves only a request that holds what it took from them.

use memchr::memmem;

use super::provenance::Context;
use super::request::ParsedRequest;
use crate::dialect::{Field, held};
use crate::history::{ChainHash, Item, Part, Role};

/// Fields that tell the model nothing. Any other one is taken to be part of the context.
const SETTINGS: &str = "cache_control cache_prompt frequency_penalty generationConfig generation_config include \
    inferenceConfig requestMetadata resumption fallback_credit_token \
    keep_alive logprobs max_completion_tokens max_output_tokens max_tokens metadata min_p model n options \
    parallel_tool_calls presence_penalty prompt_cache_key reasoning reasoning_effort safetySettings \
    seed service_tier store stream stream_options temperature think thinking tool_choice top_k top_logprobs top_p";

pub(crate) fn context_of(parsed: &ParsedRequest, steps: usize) -> Context {
    Context { steps, front: front_hash(parsed), among: Some(hash_among(parsed, steps)), borrowed: None }
}

pub(crate) fn holds_context(parsed: &ParsedRequest, context: &Context) -> bool {
    let is_same = context.front == front_hash(parsed)
        && context.among.is_none_or(|among| among == hash_among(parsed, context.steps));
    is_same || context.borrowed.as_ref().is_some_and(|words| has_words(parsed, words))
}

/// Whether a continuation's summary of `steps` steps is likely to serve the next requests.
pub(super) fn is_worth_continuing(parsed: &ParsedRequest, steps: usize, is_proven: bool) -> bool {
    let (items, end, lineage) = (&parsed.request.items, parsed.chain.index_after(steps), parsed.chain.lineage());
    // A chat's front end tends to take thinking and reminders off old messages, where an agent keeps them.
    let is_agents = parsed.chain.has_unique_id(steps) || items.iter().take(end).any(|it| held::reference(it).is_some());
    let has_only_steps = || {
        let is_bare = |item: &Item| item.facts.is_step() && item.facts.beyond_identity() == 0;
        items.get(end).is_none_or(|next| next.facts.is_step())
            && items.iter().take(end).skip(system_items(parsed).count()).all(is_bare)
    };
    let keeps_beginning = !lineage.clock_ticks && !parsed.slides();
    keeps_beginning && (is_proven || (!lineage.context_varies && (is_agents || has_only_steps())))
}

/// It is stored, and a change to it costs each conversation that is bound to one a summary.
pub(crate) fn front_hash(parsed: &ParsedRequest) -> Option<ChainHash> {
    let mut fields: Vec<&Field> = context_fields(parsed).collect();
    fields.sort_by_key(|field| &field.key);
    let fields = fields.into_iter().flat_map(|field| [field.key.as_bytes(), &field.value]);
    let parts: Vec<&[u8]> = fields.chain(system_items(parsed).map(|item| &*item.raw)).collect();
    (!parts.is_empty()).then(|| ChainHash::of(&parts))
}

/// It covers the notes that follow the last step too, but not the thinking of the reply after them.
fn hash_among(parsed: &ParsedRequest, steps: usize) -> u64 {
    let items = &parsed.request.items;
    let (covered, later) = items.split_at(parsed.chain.index_after(steps).min(items.len()));
    let notes = later.iter().take_while(|item| !item.facts.is_step() && item.role() != Role::Assistant);
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for item in covered.iter().skip(system_items(parsed).count()).chain(notes) {
        hasher.update(&item.facts.beyond_identity().to_le_bytes());
    }
    hasher.digest()
}

/// A word is looked for in the bytes as they came, and then in the decoded context, as it may be escaped.
fn has_words(parsed: &ParsedRequest, words: &[String]) -> bool {
    let mut missing = words.iter().filter(|word| {
        let mut pieces =
            context_fields(parsed).map(|it| &it.value).chain(parsed.request.items.iter().map(|it| &it.raw));
        !pieces.any(|piece| has_word(piece, word))
    });
    let Some(first) = missing.next() else { return true };
    let text = context_text(parsed, &parsed.request.items);
    std::iter::once(first).chain(missing).all(|word| has_word(text.as_bytes(), word))
}

/// Thinking is left out: it is made from the rest, and agents drop it without taking anything back.
pub(super) fn context_text(parsed: &ParsedRequest, items: &[Item]) -> String {
    let mut texts: Vec<String> = context_fields(parsed).map(|field| field.json().canonical()).collect();
    for item in items.iter().filter(|item| item.role() == Role::System || item.facts.rules.1 > 0) {
        let message = parsed.request.message(item);
        for part in &message.parts {
            let text = match part {
                Part::Text(text) => text.clone(),
                Part::Output(output) => output.text.clone(),
                Part::Setting(json) => json.canonical().into(),
                _ => continue,
            };
            match message.role == Role::System || item.facts.floats {
                true => texts.push(text.into_owned()),
                false => texts.extend(parsed.markers().injected(&text).into_iter().map(str::to_owned)),
            }
        }
    }
    texts.extend(items.iter().map(Item::captions).filter(|captions| !captions.is_empty()));
    texts.join("\n")
}

fn context_fields(parsed: &ParsedRequest) -> impl Iterator<Item = &Field> {
    let is_read = |field: &&Field| field.value != "null" && SETTINGS.split_whitespace().all(|it| it != field.key);
    parsed.request.fields().iter().filter(is_read)
}

fn system_items(parsed: &ParsedRequest) -> impl Iterator<Item = &Item> {
    parsed.request.items.iter().take_while(|item| item.role() == Role::System)
}

/// Whether `text`, which may be JSON, has the word on its own and not as a part of another.
pub(super) fn has_word(text: &[u8], word: &str) -> bool {
    memmem::find_iter(text, word).any(|at| {
        let (before, after) = (text.get(..at).unwrap_or_default(), text.get(at + word.len()));
        let begins = matches!(before, [.., b'\\', _]) || !before.last().is_some_and(u8::is_ascii_alphanumeric);
        begins && !after.is_some_and(u8::is_ascii_alphanumeric)
    })
}

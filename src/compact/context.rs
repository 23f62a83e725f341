//! Keeps a continuation's summary from reaching another conversation.
//!
//! A continuation reads the whole request, and identity leaves parts of that out. Without a unique call id, two
//! conversations can have one chain and still differ in their **context**: the system prompt, the tools, and any other
//! field that the model may read. So there a summary is bound to the context in which it was written.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::ledger::digest;
use super::request::ParsedRequest;
use crate::dialect::held;
use crate::history::{ChainHash, Item, Part, Role};

/// Fields that tell the model nothing. Any other one is taken to be part of the context.
const SETTINGS: &str = "cache_control cache_prompt frequency_penalty generationConfig generation_config include \
    inferenceConfig requestMetadata resumption fallback_credit_token \
    keep_alive logprobs max_completion_tokens max_output_tokens max_tokens metadata min_p model n options \
    parallel_tool_calls presence_penalty prompt_cache_key reasoning reasoning_effort safetySettings \
    seed service_tier store stream stream_options temperature think thinking tool_choice top_k top_logprobs top_p";

/// The store uses the epochs after this one as names for other kinds of record.
const LAST_EPOCH: u32 = u32::MAX - 16;

impl ParsedRequest {
    /// A hash of the context, if there is any. It is stored, and a change to it costs each such conversation a summary.
    pub(crate) fn context_hash(&self) -> Option<ChainHash> {
        let mut fields: Vec<_> = self.request.fields().iter().filter(|field| field.value != "null").collect();
        fields.retain(|field| SETTINGS.split_whitespace().all(|setting| setting != field.key));
        fields.sort_by_key(|field| &field.key);
        let fields = fields.into_iter().flat_map(|field| [field.key.as_bytes(), &field.value]);
        let parts: Vec<&[u8]> = fields.chain(self.system_items().map(|item| &*item.raw)).collect();
        (!parts.is_empty()).then(|| ChainHash::of(&parts))
    }

    /// Whether every request that could be given a continuation's summary of `steps` steps holds all that it read.
    /// `bound_to` is the context to which that summary will be bound.
    pub(super) fn is_set_apart(&self, steps: usize, bound_to: Option<ChainHash>) -> bool {
        let (items, end) = (&self.request.items, self.chain.index_after(steps));
        let is_covered = |item: &Item| {
            let is_hidden = |part: &Part<'_>| matches!(part, Part::Thinking { .. } | Part::Setting(_));
            item.facts.is_step() && item.facts.rules.1 == 0 && !self.request.message(item).parts.iter().any(is_hidden)
        };
        let holds_only_context = || {
            let ends_with_step = items.get(end).is_none_or(|next| next.facts.is_step());
            ends_with_step && items.iter().take(end).skip(self.system_items().count()).all(is_covered)
        };
        self.chain.has_unique_id(steps)
            || items.iter().take(end).any(|item| held::reference(item).is_some())
            || (bound_to == self.context_hash() && holds_only_context())
    }

    /// The context to which a checkpoint's summary is bound. Where the chain leaves out the task, the same field holds that.
    pub(crate) fn binding(&self, checkpoint: &Checkpoint) -> Option<ChainHash> {
        checkpoint.task.filter(|_| !self.chain.skips_first())
    }

    /// The checkpoint as this request may read it: with a digest for its summary, if that was written in another context.
    pub(crate) fn readable(&self, checkpoint: Arc<Checkpoint>) -> Arc<Checkpoint> {
        if self.binding(&checkpoint).is_none_or(|context| Some(context) == self.context_hash()) {
            return checkpoint;
        }
        let mut readable = Arc::unwrap_or_clone(checkpoint);
        // Measured in bytes, the digest comes out the same on every request.
        let room = readable.shown_summary().len() + readable.digest.len();
        (readable.task, readable.summary_bytes, readable.summarized) = (None, None, readable.ledger_from);
        if !std::mem::take(&mut readable.summary).is_empty() {
            let cut = self.first_kept(readable.first_kept);
            readable.digest = digest::write(self, &readable, cut, room as u64, &|line| line.len() as u64);
        }
        Arc::new(readable)
    }

    fn system_items(&self) -> impl Iterator<Item = &Item> {
        self.request.items.iter().take_while(|item| item.role() == Role::System)
    }
}

/// The epoch under which jobs and drafts are shared. Each context has its own.
pub(crate) fn draft_epoch(epoch: u32, context: Option<ChainHash>) -> u32 {
    let epoch = context.map_or(epoch, |it| ChainHash::of(&[it.as_bytes(), &epoch.to_le_bytes()]).number() as u32);
    epoch.min(LAST_EPOCH)
}

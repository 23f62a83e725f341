//! The parts of a request that stay whatever happens.

use super::shares::CLIPPED;
use crate::budget::{Budget, Share};
use crate::compact::checkpoint::{Checkpoint, PREAMBLE};
use crate::compact::request::ParsedRequest;
use crate::compact::size::SizeUnit;

/// The tokens of the checkpoint's preamble and tags, for each byte of the preamble.
const PREAMBLE_TOKENS: Share = Share::new(1, 2);

/// The largest part of a request that no compaction can shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OversizedPart {
    SystemPromptAndTools,
    Opening,
    NewestUserMessage,
    /// They could be clipped, but the provider takes them whole.
    NewestResults,
}

pub(super) struct Required {
    /// The system prompt and the tools.
    pub prompt: u64,
    opening: u64,
    /// The newest user message, if it is not in the opening, and what the user has added since.
    pub current: u64,
    preamble: u64,
}

impl Required {
    pub fn of(parsed: &ParsedRequest, opening: usize, unit: SizeUnit) -> Self {
        let items = &parsed.request.items;
        let sizes =
            |start, end| unit.sizes(parsed, items.get(start..end).unwrap_or_default(), !parsed.binds_thinking());
        let (frame, opening_sizes) = sizes(0, opening);
        let prompt_items = items.iter().take_while(|item| !item.facts.is_step()).count();
        let current = parsed.current_request().filter(|index| *index >= opening);
        let added = parsed.interjection().and_then(|index| parsed.persons_words(index));
        Self {
            prompt: frame + opening_sizes.iter().take(prompt_items).sum::<u64>(),
            opening: opening_sizes.iter().skip(prompt_items).sum(),
            current: current.map_or(0, |index| sizes(index, index + 1).1.iter().sum())
                + added.map_or(0, |words| unit.text(parsed, &words)),
            preamble: unit.scale(PREAMBLE_TOKENS.of(PREAMBLE.len() as u64)),
        }
    }

    pub fn total(&self) -> u64 {
        self.prompt + self.opening + self.current + self.preamble
    }

    pub fn blame(&self) -> OversizedPart {
        let parts = [
            (self.prompt, OversizedPart::SystemPromptAndTools),
            (self.opening, OversizedPart::Opening),
            (self.current, OversizedPart::NewestUserMessage),
        ];
        parts.iter().max_by_key(|(size, _)| *size).map_or(OversizedPart::Opening, |(_, blame)| *blame)
    }

    /// As a last resort, counts less for a newest message that fills the window. Returns its index and its new length.
    ///
    /// A count can be wrong, so the message first goes out whole, unless it `is_proven` not to fit or has gone out before.
    pub fn clip_request(
        &mut self,
        parsed: &ParsedRequest,
        parent: Option<&Checkpoint>,
        budget: &Budget,
        is_proven: bool,
    ) -> Option<(usize, usize)> {
        let index = parsed
            .current_request()
            .filter(|_| self.total() >= budget.window.usable().saturating_sub(budget.margin))?;
        let (step, item) = (parsed.chain.step_of(index), parsed.request.items.get(index)?);
        let has_gone_out = parsed.chain.last_whole_reply().max(parent.map_or(0, |parent| parent.step)) >= step;
        let size = CLIPPED.of(budget.hard.saturating_sub(budget.margin + self.total() - self.current));
        if !(is_proven || has_gone_out)
            || !(1..self.current).contains(&size)
            || !item.facts.is_plain
            || item.facts.is_task()
        {
            return None;
        }
        let bytes = parsed.output_in(&parsed.request.message(item)).len() as u64 * size / self.current;
        self.current = size;
        Some((index, bytes as usize))
    }
}

//! What the user pasted or attached. It stays whole while there is room for it.

use std::collections::HashMap;

use super::record::{Record, UserMessage};
use super::worth::Worth;
use crate::budget::Share;
use crate::compact::size::SizeUnit;
use crate::history::{Item, Role, Speakers};
use crate::text::{TokenBudget, clip_middle};

/// A message counts as pasted from this length, if it is also so many times as long as the user's usual one.
const MIN_BYTES: usize = 1_000;
const TIMES_USUAL: usize = 2;
/// Of a text that does not fit, both ends are kept, in this much of the room. Recall reaches the rest.
const EXCERPT: Share = Share::new(1, 2);
/// Providers limit the images in one request.
const MAX_ATTACHMENTS: usize = 8;

#[derive(Default)]
pub(super) struct Pasted {
    /// By their item's index.
    pub texts: HashMap<usize, String>,
    /// The messages that are kept as they are, for their attachments.
    pub attached: Vec<usize>,
}

impl Pasted {
    /// Takes what fits of `messages`, newest first.
    pub fn of(record: &Record<'_>, messages: &[&UserMessage], unit: SizeUnit, budget: &mut TokenBudget<'_>) -> Self {
        let (parsed, mut pasted) = (record.parsed, Self::default());
        let (items, least) = (&parsed.request.items, least_pasted(&parsed.request.items));
        let mut too_long = None;
        for UserMessage { index, words, attachments, worth, .. } in
            messages.iter().rev().filter(|it| it.occasion.is_none())
        {
            // An agent's screenshots follow its tools' results.
            let follows_a_tool =
                items.iter().take(*index).rfind(|it| it.facts.is_step()).is_some_and(|it| it.role() == Role::Tool);
            let item = items.get(*index..=*index).filter(|_| !attachments.is_empty() && !follows_a_tool);
            let size = item.map(|item| unit.sizes(parsed, item, true).1.iter().sum::<u64>());
            if let Some(size) = size.filter(|size| *size <= budget.left && pasted.attached.len() < MAX_ATTACHMENTS) {
                budget.left -= size;
                pasted.attached.push(*index);
            } else if words.len() >= least {
                match budget.take_one(words) {
                    Some(words) => drop(pasted.texts.insert(*index, words.clone())),
                    // Its middle may withdraw an order, so it is shortened by sentences, as other messages are.
                    None if *worth == Worth::Binding => {}
                    None => too_long = too_long.or(Some((index, words))),
                }
            }
        }
        if let Some((index, words)) = too_long {
            let bytes = (words.len() as u64 * EXCERPT.of(budget.left) / (budget.price)(words).max(1)) as usize;
            let excerpt = (bytes >= MIN_BYTES).then(|| budget.take_one(clip_middle(words, bytes))).flatten();
            pasted.texts.extend(excerpt.map(|excerpt| (*index, excerpt.into_owned())));
        }
        pasted
    }
}

/// Whether the user may have pasted or attached anything, as far as can be told without parsing.
pub(super) fn may_have_any(items: &[Item], opening: usize) -> bool {
    let least = least_pasted(items);
    messages(items).iter().any(|(index, item)| *index >= opening && (item.raw.len() >= least || !item.facts.is_plain))
}

fn least_pasted(items: &[Item]) -> usize {
    let mut lengths: Vec<usize> = messages(items).iter().map(|(_, item)| item.raw.len()).collect();
    lengths.sort_unstable();
    MIN_BYTES.max(lengths.get(lengths.len().saturating_sub(1) / 2).unwrap_or(&0) * TIMES_USUAL)
}

fn messages(items: &[Item]) -> Vec<(usize, &Item)> {
    let speakers = Speakers::of(items);
    items.iter().enumerate().filter(|(index, _)| speakers.is_message(*index)).collect()
}

//! What to send where the provider holds a part of the history. The exchange works on the whole of it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Exchange;
use crate::dialect::held::PREVIOUS;
use crate::history::{Item, Json, array, quote};

/// Tells whether a history begins with some items, without the items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    items: usize,
    hash: u64,
}

impl Prefix {
    pub fn of<'a>(items: impl IntoIterator<Item = &'a Item>) -> Self {
        let mut hasher = Xxh3::new();
        let items = items.into_iter().inspect(|item| hasher.update(&item.facts.content.to_le_bytes())).count();
        Self { items, hash: hasher.digest() }
    }

    /// What follows it in `items`, if they begin with it.
    fn strip(self, items: &[Item]) -> Option<&[Item]> {
        items.split_at_checked(self.items).filter(|(start, _)| Self::of(*start) == self).map(|(_, rest)| rest)
    }
}

/// The parts of a history that its client only named.
#[derive(Clone, Default)]
pub(crate) struct HeldHistory {
    pub previous: Option<PreviousResponse>,
    /// By an item's fingerprint, the reference that stood for it.
    pub references: HashMap<u128, String>,
}

#[derive(Clone)]
pub(crate) struct PreviousResponse {
    pub id: String,
    /// How many of the history's items it stands for.
    pub items: usize,
    /// What the provider holds under the id. After a compaction, that is not those items.
    pub holds: Prefix,
}

impl Exchange {
    /// The history as the model is to read it.
    pub(crate) fn outgoing_items(&self) -> Arc<[Item]> {
        Arc::clone(&self.outgoing.items)
    }

    /// The body to send for a history that was put together from `held`, or `None` for the client's own.
    ///
    /// It names the previous response if what the provider holds for that is still wanted, and is whole if not.
    pub(crate) fn body_beside(&self, held: &HeldHistory) -> Option<Vec<Bytes>> {
        let (request, items) = (&self.parsed.request, &*self.outgoing.items);
        let chained = held.previous.as_ref().and_then(|previous| Some((previous, previous.holds.strip(items)?)));
        let (sent, own) = match chained {
            Some((previous, rest)) => (rest, request.items.get(previous.items..)),
            None => (items, Some(&*request.items).filter(|_| held.previous.is_none())),
        };
        let is_own = own.is_some_and(|own| sent.iter().map(|item| &item.raw).eq(own.iter().map(|item| &item.raw)));
        if is_own && self.output_limit() == request.frame.output_limit {
            return None;
        }
        let spelled =
            sent.iter().map(|it| held.references.get(&it.facts.fingerprint).map_or(it.json().raw(), String::as_str));
        let (input, id) = (array(spelled), chained.map(|(previous, _)| quote(&previous.id)));
        let fields: Vec<(&str, &str)> =
            [("input", &*input)].into_iter().chain(id.as_deref().map(|id| (PREVIOUS, id))).collect();
        let whole = self.body().map_or_else(|| request.body.to_vec(), |pieces| pieces.concat());
        Some(vec![Json::parse(&whole)?.object().with(&fields).into()])
    }
}

//! What to send where the provider holds a part of the history. The exchange works on the whole of it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::history::{Item, Json, array, quote};

/// Tells whether a history begins with some items, without the items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    items: usize,
    hash: u64,
}

impl Prefix {
    /// No history begins with it.
    pub const UNKNOWN: Self = Self { items: u32::MAX as usize, hash: 0 };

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
pub struct HeldHistory {
    pub(crate) previous: Option<PreviousResponse>,
    /// By an item's fingerprint, the reference that stood for it.
    pub references: HashMap<u128, String>,
}

#[derive(Clone)]
pub(crate) struct PreviousResponse {
    /// The field that names it.
    pub key: &'static str,
    pub id: String,
    /// The client knows it by the id of a background response that it has replaced.
    pub is_renamed: bool,
    /// How many of the history's items it stands for.
    pub items: usize,
    /// What the provider holds under the id. After a compaction, that is not those items.
    pub holds: Prefix,
}

impl HeldHistory {
    pub(crate) fn is_empty(&self) -> bool {
        self.previous.is_none() && self.references.is_empty()
    }

    /// Whether the client's own request, which stands for `received`, has the provider read `outgoing`.
    pub(super) fn is_clients_own(&self, received: &[Item], outgoing: &[Item]) -> bool {
        let (own, unheld) = match &self.previous {
            Some(previous) if previous.is_renamed => return false,
            Some(previous) => (received.get(previous.items..), previous.holds.strip(outgoing)),
            None => (Some(received), Some(outgoing)),
        };
        own.zip(unheld).is_some_and(|(own, unheld)| own.iter().map(|it| &it.raw).eq(unheld.iter().map(|it| &it.raw)))
    }

    /// The request `whole`, whose history is `items`, without what the provider holds of those.
    ///
    /// It names the previous response if what the provider holds for that is still wanted, and is whole if not.
    pub(super) fn without_held(&self, whole: &[u8], items: &[Item]) -> Option<String> {
        let chained = self
            .previous
            .as_ref()
            .and_then(|previous| Some(((previous.key, quote(&previous.id)), previous.holds.strip(items)?)));
        let unheld = chained.as_ref().map_or(items, |(_, rest)| rest).iter();
        let input =
            array(unheld.map(|it| self.references.get(&it.facts.fingerprint).map_or(it.json().raw(), String::as_str)));
        let mut fields = vec![("input", &*input)];
        fields.extend(chained.as_ref().map(|((key, id), _)| (*key, id.as_str())));
        Some(Json::parse(whole)?.object().with(&fields))
    }
}

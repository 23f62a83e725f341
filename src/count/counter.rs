//! The estimate of a request from its text alone. Each item and field is tokenized once.

use quick_cache::sync::Cache;

use super::Profile;
use crate::dialect::{Field, Request};
use crate::history::{Item, Role, Size};

const REMEMBERED_FIELDS: usize = 4_096;

/// A request's tokens by part, before calibration.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The system prompt where it is a field of its own, and the framing of the request.
    pub system: u64,
    /// Tool definitions and the output schema.
    pub tools: u64,
    /// Each item, with zeros for what the provider ignores.
    pub items: Vec<Size>,
}

impl Estimate {
    pub fn total(&self) -> u64 {
        self.system + self.tools + self.items.iter().map(Size::total).sum::<u64>()
    }
}

pub struct Counter {
    fields: Cache<(u128, u64), u64>,
}

impl Default for Counter {
    fn default() -> Self {
        Self { fields: Cache::new(REMEMBERED_FIELDS) }
    }
}

impl Counter {
    /// Estimates `request` as if its history were `items`.
    pub fn estimate(&self, profile: &Profile, request: &Request, items: &[Item]) -> Estimate {
        let keys = request.wire().keys();
        let field = |keys: &[&str]| request.field(keys).map_or(0, |field| self.field(profile, field));
        // The provider reads nothing that comes before its own latest compaction.
        let first_read = items.iter().rposition(|item| item.facts.compacts).unwrap_or(0);
        let this_turn = items.iter().rposition(|item| item.role() == Role::User).unwrap_or(0);
        let size = |(index, item): (usize, &Item)| {
            if index < first_read && item.role() != Role::System {
                return Size::default();
            }
            let size = self.item(profile, request, item);
            if profile.keeps_thinking || index > this_turn { size } else { Size { thinking: 0, ..size } }
        };
        Estimate {
            system: 3 + field(keys.system),
            tools: field(keys.tools) + profile.tools(request.wire().output_schema(request)),
            items: items.iter().enumerate().map(size).collect(),
        }
    }

    fn item(&self, profile: &Profile, request: &Request, item: &Item) -> Size {
        item.facts.size(profile.id).unwrap_or_else(|| {
            let size = profile.message(&request.message(item));
            item.facts.remember_size(profile.id, size);
            size
        })
    }

    fn field(&self, profile: &Profile, field: &Field) -> u64 {
        let key = (field.fingerprint, profile.id);
        self.fields.get(&key).unwrap_or_else(|| {
            let tokens = profile.tools(field.json());
            self.fields.insert(key, tokens);
            tokens
        })
    }
}

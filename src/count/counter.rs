//! The estimate of a request from its text alone. Each item and field is tokenized once.

use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::estimate::Estimate;
use super::settings::Settings;
use super::{Profile, message, tools};
use crate::dialect::{Dialect, Request};
use crate::history::{Item, Json, Role, Size};

const REMEMBERED_SIZES: usize = 100_000;
/// Every field that may hold an output schema, in any dialect.
const SCHEMA_FIELDS: [&str; 7] = [
    "response_format",
    "text",
    "output_config",
    "output_format",
    "outputConfig",
    "generationConfig",
    "generation_config",
];

pub struct Counter {
    /// By what was counted, its fingerprint and the profile's id. An item holds the size by its first profile itself.
    sizes: Cache<(Counted, u128, u64), Option<Size>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    SystemPrompt,
    Tools,
    OutputSchema,
    Item,
}

impl Default for Counter {
    fn default() -> Self {
        Self { sizes: Cache::new(REMEMBERED_SIZES) }
    }
}

impl Counter {
    /// Estimates `request` as if its history were `items`.
    pub fn estimate(&self, profile: &Profile, request: &Request, items: &[Item]) -> Estimate {
        let (keys, rules) = (request.wire().keys(), &profile.rules);
        let settings = Settings::read(profile, request);
        let field = |counted: Counted, names: &[&str], count: fn(&Profile, Json<'_>) -> Option<u64>| {
            let field = request.field(names)?;
            let size = || count(profile, field.json()).map(|text| Size { text, ..Size::default() });
            Some(self.remembered((counted, field.fingerprint, profile.id), size)?.text)
        };
        let prompt = field(Counted::SystemPrompt, keys.system, system_prompt).unwrap_or(0);
        let definitions = field(Counted::Tools, keys.tools, tools::definitions);
        let mut tools =
            definitions.map_or(0, |tokens| tokens + settings.tool_prompt) + self.output_schema(profile, request);
        if tools > 0 && prompt == 0 && items.first().is_none_or(|item| item.role() != Role::System) {
            tools += rules.tools.own_message;
        }
        Estimate {
            system: rules.framing.request + settings.thinking_prompt + prompt,
            tools,
            items: self.history(&profile.at(settings.resolution), request, items),
        }
    }

    fn output_schema(&self, profile: &Profile, request: &Request) -> u64 {
        let fingerprints =
            SCHEMA_FIELDS.map(|name| request.field(&[name]).map_or(0, |it| it.fingerprint).to_le_bytes());
        let fingerprint = xxh3_128_with_seed(fingerprints.as_flattened(), request.dialect as u64);
        let count = || {
            let text = tools::output_schema(profile, request.wire().output_schema(request));
            Some(Size { text, ..Size::default() })
        };
        self.remembered((Counted::OutputSchema, fingerprint, profile.id), count).unwrap_or_default().text
    }

    fn history(&self, profile: &Profile, request: &Request, items: &[Item]) -> Vec<Size> {
        let first_read = first_read(request.dialect, items);
        let this_turn = items.iter().rposition(|item| item.role() == Role::User).unwrap_or(0);
        let last_input = items.iter().rposition(|item| matches!(item.role(), Role::User | Role::Tool));
        let size = |(index, item): (usize, &Item)| {
            let has_expired = item.facts.traits().expires && Some(index) < last_input;
            if has_expired || (index < first_read && (item.role() != Role::System || item.facts.compacts)) {
                return Size::default();
            }
            let size = self.size_of(profile, request, item);
            if profile.rules.thinking.kept || index >= this_turn { size } else { Size { thinking: 0, ..size } }
        };
        items.iter().enumerate().map(size).collect()
    }

    fn size_of(&self, profile: &Profile, request: &Request, item: &Item) -> Size {
        let count = || message::size(profile, &request.message(item));
        match *item.facts.size.get_or_init(|| (profile.id, count())) {
            (by, size) if by == profile.id => size,
            _ => self
                .remembered((Counted::Item, item.facts.fingerprint, profile.id), || Some(count()))
                .unwrap_or_default(),
        }
    }

    fn remembered(&self, key: (Counted, u128, u64), count: impl FnOnce() -> Option<Size>) -> Option<Size> {
        self.sizes.get(&key).unwrap_or_else(|| {
            let size = count();
            self.sizes.insert(key, size);
            size
        })
    }
}

/// A string, a list of blocks, or an object with parts.
fn system_prompt(profile: &Profile, prompt: Json<'_>) -> Option<u64> {
    let content = prompt.get("parts").present().unwrap_or(prompt);
    let blocks = if content.is_array() { content.elements() } else { vec![content] };
    let text = |block: Json<'_>| profile.text(&block.get("text").present().unwrap_or(block).text_or_canonical());
    let tokens: u64 = blocks.into_iter().map(text).sum();
    (tokens > 0).then_some(profile.rules.framing.system + tokens)
}

/// The provider reads nothing that comes before its own latest compaction. The exception is the output of
/// `/responses/compact`, which puts the user messages that it kept in front.
fn first_read(dialect: Dialect, items: &[Item]) -> usize {
    let latest = items.iter().rposition(|item| item.facts.compacts).unwrap_or(0);
    let replaced = |item: &Item| item.role() == Role::Assistant || item.facts.compacts;
    if dialect == Dialect::Responses && !items.iter().take(latest).any(replaced) { 0 } else { latest }
}

//! The estimate of a request from its text alone. Each item and field is tokenized once.

use std::hash::Hash;

use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::settings::{self, Settings};
use super::{Profile, message, tools};
use crate::dialect::{Dialect, Request};
use crate::history::{Item, Json, Role, Size};

const REMEMBERED_FIELDS: usize = 4_096;

/// A request's tokens by part, before calibration.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The system prompt where it is a field of its own, and the framing of the request.
    pub system: u64,
    /// Tool definitions and the output schema, with the instructions that the provider adds for them.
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
    /// These two are keyed by a field's fingerprint and a profile's id.
    prompts: Cache<(u128, u64), u64>,
    tools: Cache<(u128, u64), Option<u64>>,
    settings: Cache<u64, Settings>,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            prompts: Cache::new(REMEMBERED_FIELDS),
            tools: Cache::new(REMEMBERED_FIELDS),
            settings: Cache::new(REMEMBERED_FIELDS),
        }
    }
}

impl Counter {
    /// Estimates `request` as if its history were `items`.
    pub fn estimate(&self, profile: &Profile, request: &Request, items: &[Item]) -> Estimate {
        let (keys, rules) = (request.wire().keys(), &profile.rules);
        let settings = self.settings(profile, request);
        let prompt = request.field(keys.system).map_or(0, |field| {
            remembered(&self.prompts, (field.fingerprint, profile.id), || system_prompt(profile, field.json()))
        });
        let definitions = request.field(keys.tools).and_then(|field| {
            remembered(&self.tools, (field.fingerprint, profile.id), || tools::definitions(profile, field.json()))
        });
        let mut tools = definitions.map_or(0, |tokens| tokens + settings.tool_prompt) + settings.output_schema;
        if tools > 0 && prompt == 0 && items.first().is_none_or(|item| item.role() != Role::System) {
            tools += rules.tools.own_message;
        }
        Estimate {
            system: rules.framing.request + settings.thinking_prompt + prompt,
            tools,
            items: history(&profile.at(settings.resolution), request, items),
        }
    }

    fn settings(&self, profile: &Profile, request: &Request) -> Settings {
        let key = settings::FIELDS.iter().fold(profile.id ^ request.dialect as u64, |key, name| {
            xxh3_64_with_seed(&request.field(&[name]).map_or(0, |field| field.fingerprint).to_le_bytes(), key)
        });
        remembered(&self.settings, key, || Settings::read(profile, request))
    }
}

fn remembered<K: Eq + Hash, V: Copy>(cache: &Cache<K, V>, key: K, compute: impl FnOnce() -> V) -> V {
    cache.get(&key).unwrap_or_else(|| {
        let value = compute();
        cache.insert(key, value);
        value
    })
}

/// A string, a list of blocks, or an object with parts.
fn system_prompt(profile: &Profile, prompt: Json<'_>) -> u64 {
    let content = prompt.get("parts").present().unwrap_or(prompt);
    let blocks = if content.is_array() { content.elements() } else { vec![content] };
    let text = |block: Json<'_>| profile.text(&block.get("text").present().unwrap_or(block).text_or_canonical());
    match blocks.into_iter().map(text).sum() {
        0 => 0,
        tokens => profile.rules.framing.system + tokens,
    }
}

fn history(profile: &Profile, request: &Request, items: &[Item]) -> Vec<Size> {
    let first_read = first_read(request.dialect, items);
    let this_turn = items.iter().rposition(|item| item.role() == Role::User).unwrap_or(0);
    let size = |(index, item): (usize, &Item)| {
        if index < first_read && (item.role() != Role::System || item.facts.compacts) {
            return Size::default();
        }
        let size = item.facts.size(profile.id).unwrap_or_else(|| {
            let size = message::size(profile, &request.message(item));
            item.facts.remember_size(profile.id, size);
            size
        });
        if profile.rules.thinking.kept || index >= this_turn { size } else { Size { thinking: 0, ..size } }
    };
    items.iter().enumerate().map(size).collect()
}

/// The provider reads nothing that comes before its own latest compaction. The exception is the output of
/// `/responses/compact`, which puts the user messages that it kept in front.
fn first_read(dialect: Dialect, items: &[Item]) -> usize {
    let latest = items.iter().rposition(|item| item.facts.compacts).unwrap_or(0);
    let replaced = |item: &Item| item.role() == Role::Assistant || item.facts.compacts;
    if dialect == Dialect::Responses && !items.iter().take(latest).any(replaced) { 0 } else { latest }
}

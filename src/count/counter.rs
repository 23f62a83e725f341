//! The estimate of a request from its text alone. Each item and field is tokenized once.

use std::hash::Hash;

use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::settings::{self, Settings};
use super::{Profile, message, tools};
use crate::dialect::{Dialect, Field, Request};
use crate::history::{Item, Json, Role, Size};

const REMEMBERED_FIELDS: usize = 4_096;
const REMEMBERED_RECOUNTS: usize = 100_000;
/// No profile charges more for a byte of a plain item, its framing included.
pub(crate) const MAX_TOKENS_PER_BYTE: u64 = 2;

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

/// What can be said of a request without tokenizing anything.
pub struct Preview {
    /// No lower than the true estimate. `None` if an item that is yet to be counted has media or the like.
    pub ceiling: Option<Estimate>,
    /// The bytes of the items that are yet to be counted.
    pub uncounted: usize,
}

pub struct Counter {
    /// The sizes of items that hold their size by another profile. The first three are keyed by a fingerprint and
    /// a profile's id.
    recounts: Cache<(u128, u64), Size>,
    prompts: Cache<(u128, u64), u64>,
    tools: Cache<(u128, u64), Option<u64>>,
    settings: Cache<u64, Settings>,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            recounts: Cache::new(REMEMBERED_RECOUNTS),
            prompts: Cache::new(REMEMBERED_FIELDS),
            tools: Cache::new(REMEMBERED_FIELDS),
            settings: Cache::new(REMEMBERED_FIELDS),
        }
    }
}

impl Counter {
    /// Estimates `request` as if its history were `items`.
    pub fn estimate(&self, profile: &Profile, request: &Request, items: &[Item]) -> Estimate {
        let keys = request.wire().keys();
        let settings = remembered(&self.settings, settings_key(profile, request), || Settings::read(profile, request));
        let prompt = request.field(keys.system).map_or(0, |field| {
            remembered(&self.prompts, (field.fingerprint, profile.id), || system_prompt(profile, field.json()))
        });
        let definitions = request.field(keys.tools).and_then(|field| {
            remembered(&self.tools, (field.fingerprint, profile.id), || tools::definitions(profile, field.json()))
        });
        Frame { settings, prompt, definitions }.with(profile, request, items, |profile, item| {
            let count = || message::size(profile, &request.message(item));
            match *item.facts.size.get_or_init(|| (profile.id, count())) {
                (by, size) if by == profile.id => size,
                _ => remembered(&self.recounts, (item.facts.fingerprint, profile.id), count),
            }
        })
    }

    /// `None` if the system prompt, the tools or the settings are new, or the tokenizer has yet to be loaded.
    pub fn preview(&self, profile: &Profile, request: &Request, items: &[Item]) -> Option<Preview> {
        let (keys, key) = (request.wire().keys(), |field: &Field| (field.fingerprint, profile.id));
        let frame = Frame {
            settings: self.settings.get(&settings_key(profile, request))?,
            prompt: request.field(keys.system).map_or(Some(0), |field| self.prompts.get(&key(field)))?,
            definitions: request.field(keys.tools).map_or(Some(None), |field| self.tools.get(&key(field)))?,
        };
        let (mut uncounted, mut bounded) = (0, true);
        let ceiling = frame.with(profile, request, items, |profile, item| {
            self.recounts.get(&(item.facts.fingerprint, profile.id)).unwrap_or_else(|| {
                (uncounted, bounded) = (uncounted + item.raw.len(), bounded && item.facts.is_plain);
                Size { text: item.raw.len() as u64 * MAX_TOKENS_PER_BYTE, ..Size::default() }
            })
        });
        profile.rules.text.encoding.is_loaded().then_some(Preview { ceiling: bounded.then_some(ceiling), uncounted })
    }
}

/// The tokens of what stands beside the history.
#[derive(Clone, Copy)]
struct Frame {
    settings: Settings,
    prompt: u64,
    definitions: Option<u64>,
}

impl Frame {
    /// `measure` gives the size of an item that does not hold it itself.
    fn with(
        &self,
        profile: &Profile,
        request: &Request,
        items: &[Item],
        measure: impl FnMut(&Profile, &Item) -> Size,
    ) -> Estimate {
        let (Self { settings, prompt, definitions }, rules) = (*self, &profile.rules);
        let mut tools = definitions.map_or(0, |tokens| tokens + settings.tool_prompt) + settings.output_schema;
        if tools > 0 && prompt == 0 && items.first().is_none_or(|item| item.role() != Role::System) {
            tools += rules.tools.own_message;
        }
        Estimate {
            system: rules.framing.request + settings.thinking_prompt + prompt,
            tools,
            items: history(&profile.at(settings.resolution), request.dialect, items, measure),
        }
    }
}

fn settings_key(profile: &Profile, request: &Request) -> u64 {
    settings::FIELDS.iter().fold(profile.id ^ request.dialect as u64, |key, name| {
        xxh3_64_with_seed(&request.field(&[name]).map_or(0, |field| field.fingerprint).to_le_bytes(), key)
    })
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

fn history(
    profile: &Profile,
    dialect: Dialect,
    items: &[Item],
    mut measure: impl FnMut(&Profile, &Item) -> Size,
) -> Vec<Size> {
    let first_read = first_read(dialect, items);
    let this_turn = items.iter().rposition(|item| item.role() == Role::User).unwrap_or(0);
    let last_input = items.iter().rposition(|item| matches!(item.role(), Role::User | Role::Tool));
    let size = |(index, item): (usize, &Item)| {
        let has_expired = item.facts.traits().expires && Some(index) < last_input;
        if has_expired || (index < first_read && (item.role() != Role::System || item.facts.compacts)) {
            return Size::default();
        }
        let held = item.facts.size.get().filter(|(by, _)| *by == profile.id);
        let size = held.map_or_else(|| measure(profile, item), |(_, size)| *size);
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

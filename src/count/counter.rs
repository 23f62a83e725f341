//! The estimate of a request from its text alone. Each item and field is tokenized once.

use std::hash::Hash;

use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::estimate::{Estimate, Sums, Tally};
use super::settings::{self, Settings};
use super::{Profile, message, tools};
use crate::dialect::{Dialect, Field, Request, WorkLimit};
use crate::history::{Item, Json, Prefixes, Role, Saved, Size};

const REMEMBERED_FIELDS: usize = 4_096;
const REMEMBERED_RECOUNTS: usize = 100_000;
/// The memory for running sums, which is enough for 10,000 conversations.
const SUMS_BYTES: u64 = 2 << 20;
/// No profile charges more for a byte of a plain item, its framing included.
pub(crate) const MAX_TOKENS_PER_BYTE: u64 = 2;

/// What can be said of a request without tokenizing anything.
pub struct Preview {
    /// No lower than the true estimate. `None` if an item that is yet to be counted has media or the like.
    pub ceiling: Option<Estimate>,
    /// The bytes of the items that are yet to be counted.
    pub uncounted: usize,
}

/// The items that a ceiling has taken by their length.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uncounted {
    pub bytes: usize,
    /// One has media or the like, so the count may be higher.
    pub is_unbounded: bool,
}

pub struct Counter {
    /// The sizes of items that hold their size by another profile. The first three are keyed by a fingerprint and
    /// a profile's id.
    recounts: Cache<(u128, u64), Size>,
    prompts: Cache<(u128, u64), u64>,
    tools: Cache<(u128, u64), Option<u64>>,
    settings: Cache<u64, Settings>,
    sums: Saved<Sums>,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            recounts: Cache::new(REMEMBERED_RECOUNTS),
            prompts: Cache::new(REMEMBERED_FIELDS),
            tools: Cache::new(REMEMBERED_FIELDS),
            settings: Cache::new(REMEMBERED_FIELDS),
            sums: Saved::within(SUMS_BYTES),
        }
    }
}

impl Counter {
    /// Estimates `request` as if its history were `items`.
    pub fn estimate(&self, profile: &Profile, request: &Request, items: &[Item]) -> Estimate {
        self.frame(profile, request).with(profile, request, items, |profile, item| self.measure(profile, request, item))
    }

    /// `None` if the system prompt, the tools or the settings are new, or the tokenizer has yet to be loaded.
    pub fn preview(&self, profile: &Profile, request: &Request, items: &[Item]) -> Option<Preview> {
        let (frame, mut uncounted) = (self.known_frame(profile, request)?, Uncounted::default());
        let ceiling = frame.with(profile, request, items, |profile, item| self.bound(profile, item, &mut uncounted));
        Some(Preview { ceiling: (!uncounted.is_unbounded).then_some(ceiling), uncounted: uncounted.bytes })
    }

    /// The sums of [`Self::estimate`], of which only those of new items have to be made.
    pub(crate) fn tally(&self, profile: &Profile, request: &Request, history: (&[Item], &Prefixes)) -> Tally {
        let measure = |profile: &Profile, item: &Item| self.measure(profile, request, item);
        self.sum(self.frame(profile, request), (profile, request), history, history.1.saving_place(), measure)
    }

    /// The sums of [`Self::preview`]. Without a limit, whatever that lacks is counted or loaded first.
    pub(crate) fn ceiling(
        &self,
        profile: &Profile,
        request: &Request,
        history: (&[Item], &Prefixes),
        limit: WorkLimit,
    ) -> Option<(Tally, Uncounted)> {
        let frame = match limit {
            WorkLimit::Bytes(_) => self.known_frame(profile, request)?,
            WorkLimit::None => {
                profile.rules.text.encoding.load();
                self.frame(profile, request)
            }
        };
        let mut uncounted = Uncounted::default();
        let bound = |profile: &Profile, item: &Item| self.bound(profile, item, &mut uncounted);
        Some((self.sum(frame, (profile, request), history, None, bound), uncounted))
    }

    /// Goes on from the sums of an earlier request, and saves them again after `saving_place` items.
    fn sum(
        &self,
        frame: Frame,
        (profile, request): (&Profile, &Request),
        (items, prefixes): (&[Item], &Prefixes),
        saving_place: Option<usize>,
        mut measure: impl FnMut(&Profile, &Item) -> Size,
    ) -> Tally {
        let for_items = profile.at(frame.settings.resolution);
        let saved = self.sums.find(prefixes, for_items.id);
        let (start, mut sums) = saved.map_or((prefixes.prompt, Sums::default()), |(start, sums)| (start, *sums));
        let (prompt, later) =
            (items.get(..prefixes.prompt).unwrap_or_default(), items.get(start..).unwrap_or_default());
        if prompt.iter().chain(later).any(Sums::breaks_at) {
            return Tally::of(items, &frame.with(profile, request, items, measure));
        }
        for (item, end) in later.iter().zip(start + 1..) {
            sums.add(item, size_of_item(&for_items, item, &mut measure), profile.rules.thinking.kept);
            if Some(end) == saving_place {
                self.sums.save(prefixes, for_items.id, sums);
            }
        }
        Tally::of(prompt, &frame.with(profile, request, prompt, measure)).followed_by(sums)
    }

    fn frame(&self, profile: &Profile, request: &Request) -> Frame {
        let keys = request.wire().keys();
        let settings = remembered(&self.settings, settings_key(profile, request), || Settings::read(profile, request));
        let prompt = request.field(keys.system).map_or(0, |field| {
            remembered(&self.prompts, (field.fingerprint, profile.id), || system_prompt(profile, field.json()))
        });
        let definitions = request.field(keys.tools).and_then(|field| {
            remembered(&self.tools, (field.fingerprint, profile.id), || tools::definitions(profile, field.json()))
        });
        Frame { settings, prompt, definitions }
    }

    fn known_frame(&self, profile: &Profile, request: &Request) -> Option<Frame> {
        let (keys, key) = (request.wire().keys(), |field: &Field| (field.fingerprint, profile.id));
        profile.rules.text.encoding.is_loaded().then_some(Frame {
            settings: self.settings.get(&settings_key(profile, request))?,
            prompt: request.field(keys.system).map_or(Some(0), |field| self.prompts.get(&key(field)))?,
            definitions: request.field(keys.tools).map_or(Some(None), |field| self.tools.get(&key(field)))?,
        })
    }

    fn measure(&self, profile: &Profile, request: &Request, item: &Item) -> Size {
        let count = || message::size(profile, &request.message(item));
        match *item.facts.size.get_or_init(|| (profile.id, count())) {
            (by, size) if by == profile.id => size,
            _ => remembered(&self.recounts, (item.facts.fingerprint, profile.id), count),
        }
    }

    fn bound(&self, profile: &Profile, item: &Item, uncounted: &mut Uncounted) -> Size {
        self.recounts.get(&(item.facts.fingerprint, profile.id)).unwrap_or_else(|| {
            uncounted.bytes += item.raw.len();
            uncounted.is_unbounded |= !item.facts.is_plain;
            Size { text: item.raw.len() as u64 * MAX_TOKENS_PER_BYTE, ..Size::default() }
        })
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
        let size = size_of_item(profile, item, &mut measure);
        if profile.rules.thinking.kept || index >= this_turn { size } else { Size { thinking: 0, ..size } }
    };
    items.iter().enumerate().map(size).collect()
}

fn size_of_item(profile: &Profile, item: &Item, measure: impl FnOnce(&Profile, &Item) -> Size) -> Size {
    let held = item.facts.size.get().filter(|(by, _)| *by == profile.id);
    held.map_or_else(|| measure(profile, item), |(_, size)| *size)
}

/// The provider reads nothing that comes before its own latest compaction. The exception is the output of
/// `/responses/compact`, which puts the user messages that it kept in front.
fn first_read(dialect: Dialect, items: &[Item]) -> usize {
    let latest = items.iter().rposition(|item| item.facts.compacts).unwrap_or(0);
    let replaced = |item: &Item| item.role() == Role::Assistant || item.facts.compacts;
    if dialect == Dialect::Responses && !items.iter().take(latest).any(replaced) { 0 } else { latest }
}

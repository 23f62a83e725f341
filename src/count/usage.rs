//! Corrects estimates with reported usage: anchors for prefixes that were measured, a ratio for all else.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::estimate::Estimate;
use crate::dialect::Reply;
use crate::history::{Item, Role};

const REMEMBERED_ANCHORS: usize = 100_000;
/// The built-in prior weighs as much as this many measured tokens.
const PRIOR_WEIGHT: f64 = 400.0;
/// Older measurements fade once the ratio rests on this many tokens.
const MAX_WEIGHT: f64 = 100_000.0;
/// Growth by so many tokens must show in the usage.
const CLEAR_GROWTH: f64 = 200.0;
/// No tokenizer is further from the estimate than this.
const PLAUSIBLE: RangeInclusive<f64> = 0.35..=3.0;
/// Growth by less than this share of the estimate is no growth.
const STANDING_STILL: f64 = *PLAUSIBLE.start() / 2.0;
/// Usage below this share of the last usage of the same history does not measure it.
const MIN_OF_ANCHOR: f64 = 0.7;
/// Usage above this share of the count, and so many tokens more, is believed only once the next reply bears it out.
const INFLATED: f64 = 1.75;
const INFLATED_TOKENS: f64 = 1_000.0;
/// The first usage of a history may hold so many more, for a prompt that the provider adds.
const HIDDEN_PROMPT_TOKENS: f64 = 3_000.0;
/// On a server that truncates, a request from this share of the window on may have been cut.
const NEAR_TRUNCATION: f64 = 0.9;
/// Its usage must then reach this share of the count.
const UNCUT: f64 = 0.95;
/// Usage falls short if it misses this share of what was only estimated, and some tokens of framing.
const SHORTFALL: f64 = 0.25;
const FRAMING_ERROR: f64 = 16.0;
/// The tokens that a small vocabulary spends beyond the estimate on a character of two bytes, and on a longer one.
/// SmolLM2 spends 0.4 on a Russian letter.
const SURCHARGE_TWO_BYTES: f64 = 0.6;
const SURCHARGE_LONGER: f64 = 1.5;
/// A vocabulary that has other scripts starts at this share of the surcharge.
const MULTILINGUAL: f64 = 0.15;
/// A surcharge from this size on, in tokens and as a share of the new text, is learned in place of the ratio.
const CLEAR_TOKENS: f64 = 20.0;
const CLEAR_SHARE: f64 = 0.1;
/// How far one reply moves the surcharge down. It moves up all the way, because a count that is too low loses text.
const SURCHARGE_STEP: f64 = 0.75;

/// The count of one outgoing request, without the safety margin.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Projection {
    pub tokens: u64,
    /// The usage reported for the longest known prefix, or zero.
    pub anchor: u64,
    /// What the items add to the anchor. Like the next two it can be negative, when a part has shrunk.
    pub new_items: i64,
    pub system: i64,
    pub tools: i64,
    #[serde(skip)]
    parts: Parts,
    /// The estimate of the anchored request.
    #[serde(skip)]
    anchored: Parts,
    #[serde(skip)]
    key: u64,
    /// The part of the count that only covers the doubt about other scripts.
    #[serde(skip)]
    surcharge: u64,
    /// The usage of a later prefix than the anchored one, which was not believed.
    #[serde(skip)]
    doubted: Option<u64>,
}

impl Projection {
    /// The whole request before calibration.
    pub fn estimate(&self) -> u64 {
        self.parts.text() + self.parts.media
    }

    /// The system prompt and the tools, before calibration.
    pub(crate) fn prompt(&self) -> u64 {
        self.parts.system + self.parts.tools
    }

    /// Whether the server read clearly less than was sent.
    pub(crate) fn is_far_above(&self, reported: u64) -> bool {
        let estimated = self.least().abs_diff(self.anchor) as f64;
        (reported as f64) < self.least() as f64 - estimated * SHORTFALL - FRAMING_ERROR
    }

    /// The count without its surcharge.
    pub(crate) fn least(&self) -> u64 {
        self.tokens.saturating_sub(self.surcharge)
    }
}

/// Reported and estimated tokens of the same text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub reported: f64,
    pub estimated: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { reported: PRIOR_WEIGHT, estimated: PRIOR_WEIGHT }
    }
}

impl Calibration {
    pub fn ratio(&self) -> f64 {
        Some(self.reported / self.estimated).filter(|ratio| PLAUSIBLE.contains(ratio)).unwrap_or(1.0)
    }

    fn with(self, reported: f64, estimated: f64) -> Self {
        let fade = (MAX_WEIGHT / (self.estimated + estimated)).min(1.0);
        Self { reported: (self.reported + reported) * fade, estimated: (self.estimated + estimated) * fade }
    }
}

#[derive(Clone, Copy, Default)]
struct Anchor {
    reported: u64,
    parts: Parts,
    is_doubted: bool,
}

/// The key of a whole history, and the usage of its longest prefixes that have any.
struct Search {
    key: u64,
    believed: Option<Anchor>,
    doubted: Option<u64>,
}

/// How a model's tokenizer differs from the estimate.
#[derive(Clone, Copy, Default)]
struct Correction {
    calibration: Option<Calibration>,
    /// For a model that must not be undercounted, the share of the surcharge that applies.
    surcharge: Option<f64>,
}

/// The usage of the prefixes that were measured, for all models together. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Anchors(Arc<Cache<u64, Anchor>>);

impl Default for Anchors {
    fn default() -> Self {
        Self(Arc::new(Cache::new(REMEMBERED_ANCHORS)))
    }
}

/// What the usage of one model on one upstream has shown.
#[derive(Default)]
pub struct UsageTracker {
    /// A hash of the upstream and the model, which keeps its anchors apart from those of others.
    model: u64,
    anchors: Anchors,
    correction: Mutex<Correction>,
}

impl UsageTracker {
    pub(crate) fn new(model: u64, anchors: Anchors) -> Self {
        Self { model, anchors, correction: Mutex::default() }
    }

    /// Counts the request whose history is `items` and whose estimate is `estimate`. Anchors are shared only within
    /// `scope`, which is a hash of the scope and the dialect.
    ///
    /// The history is `plain` but for its recalls. Its usage anchors `plain`, by the difference of their estimates, or
    /// else a chat whose recalls come and go would never meet a prefix that was measured.
    pub fn project(&self, scope: u64, plain: &[Item], items: &[Item], estimate: &Estimate) -> Projection {
        let Correction { calibration, surcharge: share } = *self.correction.lock();
        let other_scripts = share.map_or(0, |_| full_surcharge(items));
        let parts = Parts { other_scripts, ..Parts::of(items, estimate) };
        let Search { key, believed, doubted } = self.search(scope, plain);
        let Anchor { reported: anchor, parts: then, .. } = believed.unwrap_or_default();

        let ratio = calibration.unwrap_or_default().ratio();
        let added = |now: u64, then: u64| ((now as f64 - then as f64) * ratio).round() as i64;
        // The ratio describes a tokenizer, so it does not apply to media.
        let new_items = added(parts.items, then.items).saturating_add(parts.media as i64 - then.media as i64);
        let surcharge = (other_scripts.saturating_sub(then.other_scripts) as f64 * share.unwrap_or(0.0)) as u64;
        let new_items = new_items.saturating_add_unsigned(surcharge);
        let (system, tools) = (added(parts.system, then.system), added(parts.tools, then.tools));
        let tokens = anchor.saturating_add_signed(new_items.saturating_add(system).saturating_add(tools)).max(1);
        Projection { tokens, anchor, new_items, system, tools, parts, anchored: then, key, surcharge, doubted }
    }

    /// The system prompt is no part of a key, because some agents change it in every request.
    fn search(&self, scope: u64, items: &[Item]) -> Search {
        let mut key = self.model ^ scope;
        let mut keys = Vec::with_capacity(items.len());
        for item in items.iter().skip_while(|item| item.role() == Role::System) {
            key = xxh3_64_with_seed(&item.facts.content.to_le_bytes(), key);
            // What was measured before the provider compacted it says nothing of what is left.
            if item.facts.compacts {
                keys.clear();
            }
            keys.push(key);
        }
        let mut doubted = None;
        let believed = keys.iter().rev().filter_map(|key| self.anchors.0.get(key)).find(|anchor| {
            doubted = doubted.or(anchor.is_doubted.then_some(anchor.reported));
            !anchor.is_doubted
        });
        Search { key, believed, doubted }
    }

    /// Learns from the reply to a projected request. Returns the usage, if it is a measure of that request.
    ///
    /// `truncates_at` is the window of a server that drops history without saying so.
    pub fn record(&self, sent: &Projection, reply: &Reply, truncates_at: Option<u64>) -> Option<u64> {
        let reported = reply.input_tokens.filter(|tokens| !reply.altered && u32::try_from(*tokens).is_ok())?;
        // The price of media that cannot be seen is a guess, which must not discredit a true figure.
        let text = sent.parts.text();
        let floor = match truncates_at {
            Some(window) if sent.least() as f64 >= window as f64 * NEAR_TRUNCATION => sent.least() as f64 * UNCUT,
            _ => (text as f64 * PLAUSIBLE.start()).max(sent.anchor.min(text) as f64 * MIN_OF_ANCHOR),
        };
        let grew = reported as f64 - sent.anchor as f64;
        let expected = text as f64 - sent.anchored.text() as f64;
        // Usage that stands still while the request grows is the size that the provider trims to.
        let stands_still = expected >= CLEAR_GROWTH && grew.abs() < expected * STANDING_STILL;
        if reported == 0 || (reported as f64) < floor || stands_still {
            return None;
        }
        // New media may well cost far more than was guessed, and a server that truncates allows no count that is too low.
        let hidden = if sent.anchor == 0 { HIDDEN_PROMPT_TOKENS } else { 0.0 };
        let is_doubted = reported as f64 > sent.tokens as f64 * INFLATED + INFLATED_TOKENS + hidden
            && sent.doubted.is_none_or(|earlier| (reported as f64) < earlier as f64 * MIN_OF_ANCHOR)
            && (sent.parts.media <= sent.anchored.media && truncates_at.is_none());
        self.anchors.0.insert(sent.key, Anchor { reported, parts: sent.parts, is_doubted });
        if is_doubted {
            return None;
        }
        if expected > 0.0 && sent.parts.media == sent.anchored.media {
            let other_scripts = sent.parts.other_scripts.saturating_sub(sent.anchored.other_scripts) as f64;
            self.learn(grew, expected, other_scripts);
        }
        Some(reported)
    }

    /// From now on, text in other scripts counts high for this model until its usage shows otherwise.
    ///
    /// A tokenizer made for English spends up to three times the estimate on such text. One ratio cannot cover both.
    pub(crate) fn count_safely(&self, is_multilingual: bool) {
        self.correction.lock().surcharge.get_or_insert(if is_multilingual { MULTILINGUAL } else { 1.0 });
    }

    /// Takes in that new text grew the usage by `grew`, where `expected` and a full surcharge of `other_scripts` were estimated.
    fn learn(&self, grew: f64, expected: f64, other_scripts: f64) {
        let mut correction = self.correction.lock();
        let calibration = correction.calibration.unwrap_or_default();
        if other_scripts >= CLEAR_TOKENS.max(expected * CLEAR_SHARE) {
            let seen = ((grew - expected * calibration.ratio()) / other_scripts).clamp(0.0, *PLAUSIBLE.end());
            let known = correction.surcharge.unwrap_or(seen);
            correction.surcharge = Some(seen.max(known + (seen - known) * SURCHARGE_STEP));
        } else if PLAUSIBLE.contains(&(grew / expected)) {
            correction.calibration = Some(calibration.with(grew, expected));
        }
    }

    pub fn calibration(&self) -> Option<Calibration> {
        self.correction.lock().calibration
    }

    pub(crate) fn calibrate(&self, calibration: Calibration) {
        self.correction.lock().calibration = Some(calibration);
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Parts {
    system: u64,
    tools: u64,
    /// The items without their media.
    items: u64,
    media: u64,
    /// The full surcharge on all items.
    other_scripts: u64,
}

impl Parts {
    /// The leading system items count as the system prompt, which may change without losing an anchor.
    fn of(items: &[Item], estimate: &Estimate) -> Self {
        let prompt = items.iter().take_while(|item| item.role() == Role::System).count();
        let mut parts = Self { system: estimate.system, tools: estimate.tools, ..Self::default() };
        for (index, size) in estimate.items.iter().enumerate() {
            if index < prompt {
                parts.system += size.total();
            } else {
                parts.items += size.text + size.thinking;
                parts.media += size.media;
            }
        }
        parts
    }

    fn text(self) -> u64 {
        self.system + self.tools + self.items
    }
}

fn full_surcharge(items: &[Item]) -> u64 {
    let of =
        |(two_bytes, longer): (u64, u64)| two_bytes as f64 * SURCHARGE_TWO_BYTES + longer as f64 * SURCHARGE_LONGER;
    items.iter().map(|item| of(item.facts.non_ascii)).sum::<f64>() as u64
}

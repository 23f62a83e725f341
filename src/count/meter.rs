//! Corrects estimates with reported usage: anchors for prefixes that were measured, a ratio for all else.

use std::ops::RangeInclusive;

use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Estimate;
use crate::dialect::Reply;
use crate::history::{Item, Role, Size};

const REMEMBERED_ANCHORS: usize = 100_000;
const REMEMBERED_MODELS: usize = 4_096;
/// The built-in prior weighs as much as this many measured tokens.
const PRIOR_WEIGHT: f64 = 400.0;
/// Older measurements fade once the ratio rests on this many tokens.
const MAX_WEIGHT: f64 = 100_000.0;
/// Growth by so many tokens must show in the usage.
const CLEAR_GROWTH: f64 = 200.0;
/// No tokenizer is further from the estimate than this.
const PLAUSIBLE: RangeInclusive<f64> = 0.35..=3.0;

/// Whose usage it is.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// A hash of the upstream and the model. They share a ratio.
    pub model: u64,
    /// A hash of the scope and the dialect. Anchors are not shared beyond them.
    pub scope: u64,
}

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
}

impl Projection {
    /// The whole request before calibration.
    pub fn estimate(&self) -> u64 {
        self.parts.text() + self.parts.media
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

pub struct Meter {
    anchors: Cache<u64, (u64, Parts)>,
    calibrations: Cache<u64, Calibration>,
}

impl Default for Meter {
    fn default() -> Self {
        Self { anchors: Cache::new(REMEMBERED_ANCHORS), calibrations: Cache::new(REMEMBERED_MODELS) }
    }
}

impl Meter {
    /// Counts the request whose history is `items` and whose estimate is `estimate`.
    pub fn project(&self, route: Route, items: &[Item], estimate: &Estimate) -> Projection {
        // Leading system items are the system prompt, which may change without losing the anchor.
        let prompt = items.iter().take_while(|item| item.role() == Role::System).count();
        let system = estimate.system + estimate.items.iter().take(prompt).map(Size::total).sum::<u64>();
        let media = estimate.items.iter().skip(prompt).map(|size| size.media).sum();
        let text = estimate.total() - system - estimate.tools - media;
        let parts = Parts { system, tools: estimate.tools, items: text, media };

        let mut key = route.model ^ route.scope;
        let mut prefixes = Vec::with_capacity(items.len());
        for item in items.iter().skip(prompt) {
            key = xxh3_64_with_seed(&item.facts.content.to_le_bytes(), key);
            // What was measured before the provider compacted it says nothing of what is left.
            if item.facts.compacts {
                prefixes.clear();
            }
            prefixes.push(key);
        }
        let (anchor, then) = prefixes.iter().rev().find_map(|key| self.anchors.get(key)).unwrap_or_default();

        let ratio = self.calibration(route.model).unwrap_or_default().ratio();
        let added = |now: u64, then: u64| ((now as f64 - then as f64) * ratio).round() as i64;
        // The ratio describes a tokenizer, so it does not apply to media.
        let new_items = added(parts.items, then.items).saturating_add(parts.media as i64 - then.media as i64);
        let (system, tools) = (added(parts.system, then.system), added(parts.tools, then.tools));
        let tokens = anchor.saturating_add_signed(new_items.saturating_add(system).saturating_add(tools)).max(1);
        Projection { tokens, anchor, new_items, system, tools, parts, anchored: then, key }
    }

    /// Learns from the reply to a projected request. Returns the usage, if it is a measure of that request.
    ///
    /// `truncates_at` is the window of a server that drops history without saying so.
    pub fn record(&self, route: Route, sent: &Projection, reply: &Reply, truncates_at: Option<u64>) -> Option<u64> {
        let reported = reply.input_tokens.filter(|tokens| !reply.altered && u32::try_from(*tokens).is_ok())?;
        // The price of media that cannot be seen is a guess, which must not discredit a true figure.
        let text = sent.parts.text();
        let floor = match truncates_at {
            Some(window) if sent.tokens.saturating_mul(10) >= window.saturating_mul(9) => sent.tokens as f64 * 0.95,
            _ => (text as f64 * PLAUSIBLE.start()).max(sent.anchor.min(text) as f64 * 0.7),
        };
        let grew = reported as f64 - sent.anchor as f64;
        let expected = text as f64 - sent.anchored.text() as f64;
        // Usage that stands still while the request grows is the size that the provider trims to.
        let stands_still = expected >= CLEAR_GROWTH && grew.abs() < expected * PLAUSIBLE.start() / 2.0;
        if reported == 0 || (reported as f64) < floor || stands_still {
            return None;
        }
        self.anchors.insert(sent.key, (reported, sent.parts));
        if expected > 0.0 && sent.parts.media == sent.anchored.media && PLAUSIBLE.contains(&(grew / expected)) {
            self.calibrate(route.model, self.calibration(route.model).unwrap_or_default().with(grew, expected));
        }
        Some(reported)
    }

    pub fn calibration(&self, model: u64) -> Option<Calibration> {
        self.calibrations.get(&model)
    }

    pub fn calibrate(&self, model: u64, calibration: Calibration) {
        self.calibrations.insert(model, calibration);
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Parts {
    system: u64,
    tools: u64,
    /// The items without their media.
    items: u64,
    media: u64,
}

impl Parts {
    fn text(self) -> u64 {
        self.system + self.tools + self.items
    }
}

//! From what the user set, and the defaults for the rest, to the two lines.

use std::time::Duration;

use serde::Serialize;

use super::threshold::{Threshold, default_percent};
use super::{Share, Window};

/// Compaction settings, each of which may be left to a fallback or to its default.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Room kept free for the reply. Default 16,384, scaled.
    pub reserve_tokens: Option<u64>,
    /// How much of the newest history stays verbatim. Default 20,000, scaled.
    pub keep_recent_tokens: Option<u64>,
    /// Added to every count, to cover its error. Default 2,000, scaled.
    pub safety_margin_tokens: Option<u64>,
    /// Whether there is a proactive line. Default true.
    pub proactive: Option<bool>,
    /// Where the proactive line lies. Default 75, 65 or 55 percent, by window.
    pub threshold: Option<Threshold>,
    /// The longest that Plimsoll itself delays a request. Default 45 seconds.
    pub max_wait: Option<Duration>,
    /// The messages after the opening that are never removed. Default none.
    pub keep_first: Option<usize>,
    /// Whether to spend less at some cost in what is kept. Default false.
    pub economy: Option<bool>,
    /// The proactive line lies here at the latest.
    pub threshold_tokens: Option<u64>,
    /// How long the provider keeps a prompt cached.
    pub cache_lifetime: Option<Duration>,
    /// For how long into a pause the prompt cache is kept alive. Default not at all.
    pub keep_warm: Option<Duration>,
    /// Above this size a request costs more for each token. It comes from the model's price.
    pub price_step: Option<u64>,
}

impl Settings {
    /// These settings, with each unset one taken from `fallback`.
    pub fn or(&self, fallback: &Settings) -> Settings {
        Settings {
            reserve_tokens: self.reserve_tokens.or(fallback.reserve_tokens),
            keep_recent_tokens: self.keep_recent_tokens.or(fallback.keep_recent_tokens),
            safety_margin_tokens: self.safety_margin_tokens.or(fallback.safety_margin_tokens),
            proactive: self.proactive.or(fallback.proactive),
            threshold: self.threshold.as_ref().or(fallback.threshold.as_ref()).cloned(),
            max_wait: self.max_wait.or(fallback.max_wait),
            keep_first: self.keep_first.or(fallback.keep_first),
            economy: self.economy.or(fallback.economy),
            threshold_tokens: self.threshold_tokens.or(fallback.threshold_tokens),
            cache_lifetime: self.cache_lifetime.or(fallback.cache_lifetime),
            keep_warm: self.keep_warm.or(fallback.keep_warm),
            price_step: self.price_step.or(fallback.price_step),
        }
    }

    /// As they hold in this window.
    pub(crate) fn within(self, window: Option<Window>) -> Self {
        Self { economy: self.economy.filter(|_| window.is_none_or(|it| it.usable() >= MIN_ECONOMY_WINDOW)), ..self }
    }

    pub fn is_economy(&self) -> bool {
        self.economy.unwrap_or(false)
    }

    /// The hard line that economy demands, if it demands one.
    pub fn below_step(&self) -> Option<u64> {
        self.price_step.filter(|_| self.is_economy()).map(|step| BELOW_STEP.of(step))
    }

    /// Whether the user has said where the proactive line lies.
    pub fn has_set_line(&self) -> bool {
        self.threshold.is_some() || self.threshold_tokens.is_some()
    }

    /// The deadline for all of Plimsoll's own waiting, from a request's arrival.
    pub fn max_wait(&self) -> Duration {
        self.max_wait.unwrap_or(MAX_WAIT)
    }

    /// The budget for a window. It always leaves room for input: where an explicit reserve or margin would leave
    /// none, the scaled defaults take their place.
    pub fn budget(&self, window: Window) -> Budget {
        self.budget_beside(window, 0)
    }

    /// The same for a request whose system prompt and tools have this size. A default line is a share of what they leave.
    pub fn budget_beside(&self, window: Window, prompt: u64) -> Budget {
        let (reserve, margin) = self.headroom(window).unwrap_or((scaled(RESERVE, window), scaled(MARGIN, window)));
        let hard = hard_line(window, reserve).max(1);
        let below_step = self.below_step().filter(|line| (margin + 1..hard).contains(line));
        let sizes = if self.is_economy() { ECONOMY } else { DEFAULT };
        let growth = ECONOMY_LINE.of(window.usable().saturating_sub(prompt)).min(MAX_ECONOMY_LINE);
        let economy =
            (self.is_economy() && !self.has_set_line() && growth >= MIN_ECONOMY_LINE).then_some(prompt + growth);
        let lower =
            [below_step.map(|hard| DEFAULT_CEILING.of(hard)), self.threshold_tokens, economy].into_iter().flatten();
        Budget {
            working_set: sizes.working_set,
            window,
            hard: below_step.unwrap_or(hard),
            proactive: self
                .proactive
                .unwrap_or(true)
                .then(|| lower.fold(self.proactive_line(window, hard, prompt), u64::min)),
            reserve,
            keep_recent: self.keep_recent_tokens.unwrap_or(scaled(sizes.keep_recent, window)),
            keep_is_explicit: self.keep_recent_tokens.is_some(),
            margin,
            summary: scaled(sizes.summary, window).max(MIN_SUMMARY),
            ledger: LEDGER.of(window.usable()).min(sizes.ledger),
        }
    }

    /// Whether the reserve and margin, as set, leave any room for input in this window.
    pub fn fits(&self, window: Window) -> bool {
        self.headroom(window).is_some()
    }

    fn headroom(&self, window: Window) -> Option<(u64, u64)> {
        let reserve = self.reserve_tokens.unwrap_or(scaled(RESERVE, window));
        let margin = self.safety_margin_tokens.unwrap_or(scaled(MARGIN, window));
        (margin < hard_line(window, reserve)).then_some((reserve, margin))
    }

    fn proactive_line(&self, window: Window, hard: u64, prompt: u64) -> u64 {
        let share = |tokens: u64, percent: f64| (tokens as f64 * percent / 100.0).ceil() as u64;
        let line = match &self.threshold {
            Some(threshold) => share(window.tokens, threshold.percent(window.tokens)).min(hard),
            None => (prompt + share(window.tokens.saturating_sub(prompt), default_percent(window)))
                .min(DEFAULT_CEILING.of(hard)),
        };
        line.max(1)
    }
}

/// The sizes, in tokens, that govern one request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Budget {
    /// The window that they were derived from.
    pub window: Window,
    /// A request projected above this waits for a checkpoint.
    pub hard: u64,
    /// A request projected at or above this starts a background summary. `None` when `proactive = false`.
    pub proactive: Option<u64>,
    /// Room kept free for the reply.
    pub reserve: u64,
    /// How much of the newest history stays verbatim.
    pub keep_recent: u64,
    /// Whether the user chose `keep_recent`, in which case it may exceed what the window can hold.
    pub keep_is_explicit: bool,
    /// Added to every count.
    pub margin: u64,
    /// The longest summary to ask for.
    pub summary: u64,
    /// The longest ledger to write.
    pub ledger: u64,
    /// The most for the content of files.
    #[serde(skip)]
    pub working_set: u64,
}

impl Budget {
    /// The line that a growing conversation meets first.
    pub fn first_line(&self) -> u64 {
        self.proactive.unwrap_or(self.hard)
    }

    /// The window that shares are taken of: the real one, or where the lines are set far below it, one that suits them.
    pub(crate) fn working_window(&self) -> u64 {
        self.window.usable().min(WINDOW_OF_LINE.of(self.first_line()))
    }
}

/// The most that a compaction keeps of each kind.
struct Sizes {
    keep_recent: u64,
    summary: u64,
    ledger: u64,
    working_set: u64,
}

fn hard_line(window: Window, reserve: u64) -> u64 {
    window.tokens.saturating_sub(reserve).min(window.usable())
}

fn scaled(default: u64, window: Window) -> u64 {
    default * window.usable().min(FULL_SIZE_WINDOW) / FULL_SIZE_WINDOW
}

/// Below this window, defaults shrink in proportion.
const FULL_SIZE_WINDOW: u64 = 65_536;
const RESERVE: u64 = 16_384;
const MARGIN: u64 = 2_000;
const MIN_SUMMARY: u64 = 160;
/// The ledger's share of the window.
const LEDGER: Share = Share::new(1, 10);
/// A larger ledger would only dilute the model's attention, and beyond this working set reading files again costs less.
const DEFAULT: Sizes = Sizes { keep_recent: 20_000, summary: 4_096, ledger: 20_000, working_set: 32_000 };
const ECONOMY: Sizes = Sizes { keep_recent: 8_000, summary: 2_048, ledger: 4_000, working_set: 10_000 };
/// Under economy the first line lies this far into what the system prompt leaves, and at most so many tokens. There,
/// reading the history from the cache again and again starts to cost more than a compaction. Below the least, it does not.
const ECONOMY_LINE: Share = Share::percent(45);
const MAX_ECONOMY_LINE: u64 = 40_000;
const MIN_ECONOMY_LINE: u64 = 24_000;
/// A smaller window is compacted so often anyway that economy costs as much as it saves.
const MIN_ECONOMY_WINDOW: u64 = 32_000;
const MAX_WAIT: Duration = Duration::from_secs(45);
/// A default proactive line stays within this share of the hard line, so that the summary has a head start.
const DEFAULT_CEILING: Share = Share::percent(85);
/// The hard line stays within this much of a price step, because a count without an anchor can be a tenth short.
const BELOW_STEP: Share = Share::percent(90);
/// No default line lies lower than about half of the window, which is therefore at most this much of it.
const WINDOW_OF_LINE: Share = Share::new(2, 1);

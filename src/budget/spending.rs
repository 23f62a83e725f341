//! The settings that are about money and not about the window, and how they lower the two lines.

use std::time::Duration;

use super::settings::DEFAULT_CEILING;
use super::{Budget, Settings, Share, Window};

/// The hard line stays within this much of a price step, because a count without an anchor can be a tenth short.
const BELOW_STEP: Share = Share::percent(90);

/// Each may be left to a fallback or to its default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spending {
    pub economy: Option<bool>,
    /// The proactive line lies here at the latest.
    pub threshold_tokens: Option<u64>,
    /// How long the provider keeps a prompt cached.
    pub cache_lifetime: Option<Duration>,
    /// Above this size a request costs more for each token. It comes from the model's price.
    pub price_step: Option<u64>,
}

impl Spending {
    pub fn or(self, fallback: Self) -> Self {
        Self {
            economy: self.economy.or(fallback.economy),
            threshold_tokens: self.threshold_tokens.or(fallback.threshold_tokens),
            cache_lifetime: self.cache_lifetime.or(fallback.cache_lifetime),
            price_step: self.price_step.or(fallback.price_step),
        }
    }

    pub fn is_economy(&self) -> bool {
        self.economy.unwrap_or(false)
    }

    /// The hard line that economy demands, if it demands one.
    pub fn below_step(&self) -> Option<u64> {
        self.price_step.filter(|_| self.is_economy()).map(|step| BELOW_STEP.of(step))
    }

    /// The budget that `settings` give, with its lines lowered.
    pub fn budget(&self, settings: &Settings, window: Window) -> Budget {
        let budget = settings.budget(window);
        let below_step = self.below_step().filter(|line| (budget.margin + 1..budget.hard).contains(line));
        let lower = [below_step.map(|hard| DEFAULT_CEILING.of(hard)), self.threshold_tokens].into_iter().flatten();
        let proactive = budget.proactive.map(|line| lower.fold(line, u64::min));
        Budget { hard: below_step.unwrap_or(budget.hard), proactive, ..budget }
    }
}

//! The share of the window at which a background summary starts.

use std::sync::Arc;

use super::{Source, Window};

/// A configured position for the proactive line.
#[derive(Clone, Debug, PartialEq)]
pub enum Threshold {
    /// One percentage for every window.
    Percent(f64),
    /// A percentage that depends on the size of the window.
    Tiers(Tiers),
}

impl Threshold {
    /// The percentage for a window of this many tokens.
    pub fn percent(&self, window: u64) -> f64 {
        match self {
            Self::Percent(percent) => *percent,
            Self::Tiers(tiers) => {
                tiers.0.iter().rfind(|tier| tier.min_window <= window).map_or(100.0, |tier| tier.percent)
            }
        }
    }
}

/// The percentage when none is configured.
pub(super) fn default_percent(window: Window) -> f64 {
    match window.tokens {
        _ if window.source == Source::Guess => 55.0,
        ..128_000 => 75.0,
        128_000..200_000 => 65.0,
        200_000.. => 55.0,
    }
}

/// A percentage for one range of windows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    /// The smallest window in the tier.
    pub min_window: u64,
    /// The first window beyond the tier, if it has an end.
    pub max_window: Option<u64>,
    /// The proactive line, as a percentage of the window.
    pub percent: f64,
}

/// Tiers that cover every window exactly once. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Tiers(Arc<[Tier]>);

impl Tiers {
    /// Checks tiers given in any order. Each error comes with the index of the tier to blame.
    pub fn new(tiers: &[Tier]) -> Result<Self, Vec<(usize, TierError)>> {
        let mut sorted: Vec<_> = tiers.iter().copied().enumerate().collect();
        sorted.sort_by_key(|(_, tier)| tier.min_window);

        let mut errors = Vec::new();
        // The first window that no tier has covered yet; `None` once all are covered.
        let mut uncovered = Some(0);
        for &(index, Tier { min_window, max_window, .. }) in &sorted {
            if max_window.is_some_and(|max| max <= min_window) {
                errors.push((index, TierError::Empty));
                continue;
            }
            match uncovered {
                Some(from) if from == min_window => {}
                Some(from) if from < min_window => errors.push((index, TierError::Gap { from, to: min_window })),
                _ => errors.push((index, TierError::Overlap { at: min_window })),
            }
            uncovered = uncovered.zip(max_window).map(|(from, max)| from.max(max));
        }
        if let Some(from) = uncovered {
            errors.push((sorted.last().map_or(0, |(index, _)| *index), TierError::Unfinished { from }));
        }
        if errors.is_empty() { Ok(Self(sorted.into_iter().map(|(_, tier)| tier).collect())) } else { Err(errors) }
    }
}

/// Why a list of tiers does not cover every window exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TierError {
    /// The tier ends before it starts.
    #[error("the tier is empty: max_window is not above min_window")]
    Empty,
    /// Windows in `from..to` have no tier.
    #[error("the tiers leave a gap: none covers windows from {from} up to {to}")]
    Gap { from: u64, to: u64 },
    /// The window `at` has two tiers.
    #[error("the tiers overlap: two cover a window of {at}")]
    Overlap { at: u64 },
    /// Windows of `from` and more have no tier.
    #[error("the tiers leave a gap: none covers windows of {from} and more")]
    Unfinished { from: u64 },
}

//! Sizes in tokens or in bytes, whichever a request has too many of.

use super::request::ParsedRequest;
use crate::history::Item;

/// For sizes that are kept in bytes.
pub(super) const BYTES_PER_TOKEN: u64 = 4;

/// The unit in which a plan measures things.
#[derive(Clone, Copy, Debug)]
pub enum SizeUnit {
    /// Estimated tokens times this factor, which gives the request the size that the provider would report.
    Tokens(f64),
    /// Bytes over four, for a body that is too large however few tokens it has.
    Bytes,
}

impl SizeUnit {
    pub(super) fn text(self, parsed: &ParsedRequest, text: &str) -> u64 {
        match self {
            Self::Tokens(_) => self.scale(parsed.profile.text(text)),
            Self::Bytes => text.len() as u64 / BYTES_PER_TOKEN,
        }
    }

    /// The size of everything but the history, and of each of `items`.
    pub(super) fn sizes(self, parsed: &ParsedRequest, items: &[Item], with_thinking: bool) -> (u64, Vec<u64>) {
        match self {
            Self::Tokens(_) => {
                let estimate = parsed.estimate(items);
                let each =
                    estimate.items.iter().map(|size| size.total() - if with_thinking { 0 } else { size.thinking });
                (self.scale(estimate.system + estimate.tools), each.map(|tokens| self.scale(tokens)).collect())
            }
            Self::Bytes => {
                let history: usize = parsed.request.items.iter().map(|item| item.raw.len()).sum();
                let frame = parsed.request.body.len().saturating_sub(history);
                (
                    frame as u64 / BYTES_PER_TOKEN,
                    items.iter().map(|item| item.raw.len() as u64 / BYTES_PER_TOKEN).collect(),
                )
            }
        }
    }

    /// The size of the request if its history were `items`.
    pub fn total(self, parsed: &ParsedRequest, items: &[Item]) -> u64 {
        let (frame, items) = self.sizes(parsed, items, true);
        frame + items.iter().sum::<u64>()
    }

    /// The amount that [`Self::scale`] turns into `size`.
    pub(crate) fn unscale(self, size: u64) -> u64 {
        match self {
            Self::Tokens(factor) => (size as f64 / factor) as u64,
            Self::Bytes => size,
        }
    }

    pub(super) fn scale(self, tokens: u64) -> u64 {
        match self {
            Self::Tokens(factor) => (tokens as f64 * factor).round() as u64,
            Self::Bytes => tokens,
        }
    }
}

/// The sum from each place on, and a zero for the end.
pub(super) fn suffix_sums(mut sizes: Vec<u64>) -> Vec<u64> {
    sizes.push(0);
    sizes.iter_mut().rev().fold(0, |sum, size| {
        *size += sum;
        *size
    });
    sizes
}

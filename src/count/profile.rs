//! What is known of a model's way of counting before it has reported any usage.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::family::Family;
use super::media::Resolution;
use super::priors;
use super::rules::{Rules, Scale, Thinking};
use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Equal for profiles that count alike.
    pub(super) id: u64,
    pub(super) rules: Rules,
    /// What the request asks for media that does not say.
    pub(super) resolution: Resolution,
}

impl Profile {
    /// The family decides nearly everything, since a gateway translates to the model's own format.
    pub fn of(dialect: Dialect, model: &str) -> Self {
        Self::new(priors::of(Family::of(model), dialect), Resolution::Default)
    }

    fn new(rules: Rules, resolution: Resolution) -> Self {
        Self { id: BuildHasherDefault::<DefaultHasher>::new().hash_one((rules, resolution)), rules, resolution }
    }

    pub(super) fn at(self, resolution: Resolution) -> Self {
        if resolution == self.resolution { self } else { Self::new(self.rules, resolution) }
    }

    /// The tokens of plain text.
    pub fn text(&self, text: &str) -> u64 {
        let Scale { encoding, per_token, per_line, per_digit } = self.rules.text;
        let pairs = || text.as_bytes().iter().zip(text.as_bytes().get(1..).unwrap_or_default());
        let lines: u64 = pairs().map(|(one, next)| u64::from(*one == b'\n' && *next != b'\n')).sum();
        let digits: u64 = pairs().map(|(one, next)| u64::from(one.is_ascii_digit() && next.is_ascii_digit())).sum();
        (encoding.count(text) * per_token + lines * per_line + digits * per_digit + 50) / 100
    }

    /// The tokens behind so many characters of signed or encrypted text.
    pub(super) fn sealed(&self, length: usize) -> u64 {
        let Thinking { envelope, per_character, .. } = self.rules.thinking;
        (length as u64).saturating_sub(envelope).saturating_mul(per_character) / 100
    }
}

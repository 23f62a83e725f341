//! Fractions, so that each one that is policy can be a named constant.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    parts: u64,
    whole: u64,
}

impl Share {
    pub(crate) const fn new(parts: u64, whole: u64) -> Self {
        Self { parts, whole }
    }

    pub(crate) const fn percent(percent: u64) -> Self {
        Self::new(percent, 100)
    }

    /// Rounds down.
    pub(crate) const fn of(self, amount: u64) -> u64 {
        let part = amount as u128 * self.parts as u128 / self.whole as u128;
        if part > u64::MAX as u128 { u64::MAX } else { part as u64 }
    }
}

//! Notices when a history no longer matches its checkpoint, and finds the item that changed.

use crate::compact::Checkpoint;
use crate::history::Chain;

/// The chain through the checkpoint that last applied.
#[derive(Default)]
pub(crate) struct Misses(Vec<u64>);

impl Misses {
    /// The step and the index of the first item that differs, if that is why the last checkpoint does not apply.
    pub fn check(&mut self, chain: &Chain, found: Option<&Checkpoint>) -> Option<(usize, usize)> {
        let link = |step| chain.at(step).map(|link| link.number());
        let reach = found.map_or(0, |checkpoint| checkpoint.step);
        if chain.reading().gap.is_some() || (self.0.len() == reach + 1 && self.0.last().copied() == link(reach)) {
            return None;
        }
        let last = std::mem::replace(&mut self.0, (0..=reach).filter_map(link).collect());
        let differs = |(step, then): &(usize, u64)| link(*step).is_some_and(|now| now != *then);
        let (step, _) = Some(last).filter(|last| last.len() > reach + 1)?.into_iter().enumerate().find(differs)?;
        Some((step, chain.index_after(step).saturating_sub(1)))
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

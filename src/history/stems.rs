//! Finds the call ids that only look unique, because a history has their stems more than once.

use std::collections::HashSet;

use super::Item;

#[derive(Clone, Default)]
pub(super) struct Stems {
    sorted: Vec<u64>,
    /// The calls that may have any number of results.
    running: HashSet<u64>,
}

impl Stems {
    /// Takes in the next items of a history.
    pub fn extend(&mut self, items: &[Item], late_results_repeat: bool) {
        let Self { sorted, running } = self;
        for Item { facts, .. } in items {
            let is_late = |call: &u64| !late_results_repeat && !running.is_empty() && running.contains(call);
            sorted.extend(
                facts.stems.iter().zip(&facts.answers).filter(|(_, link)| !is_late(&link.call)).map(|it| *it.0),
            );
            running.extend(facts.traits().running.iter().copied());
        }
        // A stable sort merges the new ones into those that are in order.
        sorted.sort();
    }

    /// In order.
    pub fn repeated(&self) -> Vec<u64> {
        self.sorted.chunk_by(|a, b| a == b).filter_map(|run| run.get(1).copied()).collect()
    }

    pub fn bytes(&self) -> usize {
        (self.sorted.len() + self.running.len()) * size_of::<u64>()
    }
}

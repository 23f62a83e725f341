//! What the replies in one conversation have shown.

use parking_lot::Mutex;

use super::limits::Learned;
use crate::history::ChainHash;
use crate::recover::Diagnosis;

/// A conversation that has overflowed more models than these learns the first one's window again.
const MAX_GUESSES: usize = 4;

#[derive(Default)]
pub(crate) struct Lessons(Mutex<State>);

#[derive(Default)]
struct State {
    /// By account and newest first, the windows that were guessed where an overflow stated none.
    guesses: Vec<(ChainHash, Learned<u64>)>,
    /// The steps of the history whose reply ran into the window.
    ran_short: Learned<usize>,
    /// The last reply was an overflow that came too late for a retry.
    late_overflow: Learned<Diagnosis>,
}

impl Lessons {
    pub(super) fn guess(&self, account: ChainHash) -> Option<u64> {
        self.0.lock().guesses.iter().find(|(of, _)| *of == account)?.1.get()
    }

    pub(super) fn note_guess(&self, account: ChainHash, tokens: u64) {
        let guesses = &mut self.0.lock().guesses;
        guesses.insert(0, (account, Learned::now(tokens)));
        guesses.truncate(MAX_GUESSES);
    }

    pub(super) fn note_ran_short(&self, steps: usize) {
        self.0.lock().ran_short = Learned::now(steps);
    }

    /// Whether a request of `steps` steps is the one after a reply that ran short. Asking clears the mark.
    pub fn take_ran_short(&self, steps: usize) -> bool {
        let ran_short = &mut self.0.lock().ran_short;
        ran_short.get().is_some_and(|then| steps >= then) && std::mem::take(ran_short).get().is_some()
    }

    pub fn note_late_overflow(&self, diagnosis: Diagnosis) {
        self.0.lock().late_overflow = Learned::now(diagnosis);
    }

    /// Asking clears the mark.
    pub fn take_late_overflow(&self) -> Option<Diagnosis> {
        std::mem::take(&mut self.0.lock().late_overflow).get()
    }
}

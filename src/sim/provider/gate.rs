//! Holds replies until a test lets them go.

use tokio::sync::watch;

/// A point at which replies wait. Clones share one gate.
#[derive(Clone, Debug)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    closed: bool,
    /// Counts releases, so that a reply passes even if the gate closes again before it wakes.
    releases: u64,
    held: usize,
}

impl Gate {
    /// A gate that holds whatever reaches it.
    pub fn closed() -> Self {
        Self(watch::Sender::new(State { closed: true, ..State::default() }))
    }

    pub(super) fn opened() -> Self {
        Self(watch::Sender::default())
    }

    /// Holds whatever reaches the gate from now on.
    pub fn close(&self) {
        self.0.send_modify(|state| state.closed = true);
    }

    /// Lets everything pass, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| *state = State { closed: false, releases: state.releases + 1, held: 0 });
    }

    /// Lets pass what is held now. A closed gate stays closed.
    pub fn release(&self) {
        self.0.send_modify(|state| (state.releases, state.held) = (state.releases + 1, 0));
    }

    /// How many replies are held. One whose client hung up no longer counts.
    pub fn held(&self) -> usize {
        self.0.borrow().held
    }

    /// Waits until at least `count` replies are held.
    pub async fn wait_held(&self, count: usize) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.0.subscribe().wait_for(|state| state.held >= count).await;
    }

    pub(super) async fn pass(&self) {
        let mut waiter = None;
        self.0.send_modify(|state| {
            if state.closed {
                state.held += 1;
                waiter = Some(Waiter { gate: self, since: state.releases });
            }
        });
        if let Some(waiter) = &waiter {
            let _ = self.0.subscribe().wait_for(|state| state.releases != waiter.since).await;
        }
    }
}

/// Takes a reply off the count if it is cancelled while held.
struct Waiter<'a> {
    gate: &'a Gate,
    since: u64,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.gate.0.send_modify(|state| state.held -= usize::from(state.releases == self.since));
    }
}

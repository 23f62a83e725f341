//! What one connection remembers: the turns that no provider holds for it, and the input that steers its responses.

use std::collections::HashMap;
use std::sync::Arc;

use crate::dialect::socket::Steer;
use crate::net::Charge;

/// A lane's last response can be followed, and so can the one before it, for a retry.
const TURNS_PER_LANE: usize = 2;
const MAX_STEERS: usize = 32;
const MAX_STEER_BYTES: usize = 32 << 20;

/// A history: the last response that the provider holds, and the items since.
#[derive(Clone, Default)]
pub(super) struct History {
    pub previous: Option<String>,
    pub items: Vec<Arc<str>>,
}

/// By `stream_id`.
#[derive(Default)]
pub(super) struct Turns(HashMap<Option<String>, LaneTurns>);

#[derive(Default)]
struct LaneTurns {
    /// Newest first.
    unstored: Vec<(String, History)>,
    /// For the newest of them, which shares most of its items with the others.
    charge: Option<Charge>,
    /// The id of the newest response.
    current: String,
    is_running: bool,
    steers: Vec<Steer>,
}

impl Turns {
    /// All through the response `id`.
    pub fn history(&self, id: &str) -> History {
        let known = self.0.values().flat_map(|lane| &lane.unstored).find(|(known, _)| known == id);
        let held = || History { previous: (!id.is_empty()).then(|| id.to_owned()), items: Vec::new() };
        known.map_or_else(held, |(_, history)| history.clone())
    }

    /// Where there is no memory for it, the client is later told that the response is unknown.
    pub fn keep(&mut self, lane: &Option<String>, id: String, history: History, charge: Charge) {
        let lane = self.0.entry(lane.clone()).or_default();
        lane.charge = None;
        match charge.add(history.items.iter().map(|item| item.len() as u64).sum()) {
            Ok(()) => lane.unstored.insert(0, (id, history)),
            Err(_) => lane.unstored.clear(),
        }
        lane.unstored.truncate(TURNS_PER_LANE);
        lane.charge = Some(charge);
    }

    /// Returns the steers that still waited for the lane's last response to be followed.
    pub fn begin(&mut self, lane: &Option<String>, id: &str) -> Vec<Steer> {
        let lane = self.0.entry(lane.clone()).or_default();
        (lane.current, lane.is_running) = (id.to_owned(), true);
        std::mem::take(&mut lane.steers)
    }

    /// Ends the lane's response, and shows what has steered it.
    pub fn end(&mut self, lane: &Option<String>) -> &mut Vec<Steer> {
        let lane = self.0.entry(lane.clone()).or_default();
        lane.is_running = false;
        &mut lane.steers
    }

    /// Those that wait for the response `id` to be followed on this lane.
    pub fn take_steers(&mut self, lane: &Option<String>, id: &str) -> Vec<Steer> {
        let lane = self.0.get_mut(lane).filter(|lane| lane.current == id);
        lane.map(|lane| std::mem::take(&mut lane.steers)).unwrap_or_default()
    }

    /// Returns the response's lane, and the event that answers.
    pub fn steer(&mut self, mut steer: Steer) -> (Option<String>, String) {
        let Some((id, lane)) = self.0.iter_mut().find(|(_, lane)| lane.current == steer.response_id) else {
            return (None, steer.failed("response_not_found", "The response is not running on this connection."));
        };
        let bytes: usize = lane.steers.iter().chain([&steer]).map(|it| it.input.len()).sum();
        let answer = if !lane.is_running {
            steer.failed("response_already_completed", "The response has ended.")
        } else if steer.items().is_none() {
            steer.failed("invalid_input", "Steering takes only user messages.")
        } else if lane.steers.len() >= MAX_STEERS || bytes > MAX_STEER_BYTES {
            steer.failed("too_many_pending_steers", "Too much input is waiting for this response.")
        } else {
            steer.id = Some(format!("steer_{:032x}", fastrand::u128(..)));
            let accepted = steer.accepted();
            lane.steers.push(steer);
            accepted
        };
        (id.clone(), answer)
    }
}

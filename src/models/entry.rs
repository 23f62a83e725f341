//! All that this process remembers of one model on one upstream, for every caller alike.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::description::Description;
use super::gate::SummaryGate;
use super::speeds::Speeds;
use crate::count::{Calibration, UsageTracker};

pub(super) struct Entry {
    pub description: Mutex<Description>,
    /// One round of questions to the server at a time. Those behind it take its answer.
    pub asking: tokio::sync::Mutex<()>,
    pub usage: Arc<UsageTracker>,
    /// The calibration that the store holds, once that has been looked up.
    pub stored: OnceCell<Mutex<Calibration>>,
    pub speeds: Mutex<Speeds>,
    pub gate: SummaryGate,
}

impl Entry {
    pub fn new(usage: UsageTracker) -> Self {
        Self {
            description: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            usage: Arc::new(usage),
            stored: OnceCell::new(),
            speeds: Mutex::default(),
            gate: SummaryGate::default(),
        }
    }
}

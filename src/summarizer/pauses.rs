//! The summarizers that have asked to be left alone for a while.

use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::history::ChainHash;
use crate::net::headers;
use crate::upstream::{HeldResponse, Target};

const REMEMBERED: usize = 4_096;
/// A longer pause is more likely a mistake, and costs one call an hour to find out.
const MAX_PAUSE: Duration = Duration::from_secs(60 * 60);

/// By upstream and credentials.
pub(super) struct Pauses(Cache<ChainHash, Instant>);

impl Default for Pauses {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Pauses {
    /// Takes in an error reply.
    pub fn note(&self, target: &Target, response: &HeldResponse) {
        if let Some(pause) = headers::retry_after(&response.head.headers) {
            self.0.insert(target.account(), Instant::now() + pause.min(MAX_PAUSE));
        }
    }

    pub fn holds(&self, target: &Target) -> bool {
        !self.0.is_empty() && self.0.get(&target.account()).is_some_and(|until| Instant::now() < until)
    }
}

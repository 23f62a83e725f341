//! How fast each model reads and writes, from the replies that pass through.

use std::time::Duration;

use quick_cache::sync::Cache;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::model::Model;
use crate::compact::Speed;
use crate::history::ChainHash;
use crate::upstream::Pace;

const REMEMBERED: usize = 4_096;
/// The median of so many replies counts, so that one which waited for a load or in a queue does not.
const SAMPLES: usize = 5;
/// Fewer tokens than these, written and read, are mostly overhead.
const MIN_WRITTEN: u64 = 4;
const MIN_READ: u64 = 64;
/// Where only the whole time is known, reading a token is taken to be so many times as fast as writing one.
const READING_ADVANTAGE: u32 = 10;
/// A summarizer that was too slow is given another chance after so long.
const SLOWNESS_TTL: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Speeds {
    /// Newest first.
    samples: Cache<ChainHash, SmallVec<[Speed; SAMPLES]>>,
    /// By model and scope, when a single summary call last took too long for a request to wait.
    too_slow: Cache<ChainHash, Instant>,
}

impl Default for Speeds {
    fn default() -> Self {
        Self { samples: Cache::new(REMEMBERED), too_slow: Cache::new(REMEMBERED) }
    }
}

impl Speeds {
    /// Takes in a reply of `written` tokens, for which the server had to read `read` tokens anew.
    pub fn note(&self, model: ChainHash, read: u64, written: u64, pace: Pace) {
        let (Ok(read), Ok(written)) = (u32::try_from(read), u32::try_from(written)) else { return };
        if u64::from(written) < MIN_WRITTEN {
            return;
        }
        let (reading, writing) = match pace {
            Pace::Split(timings) => {
                ((u64::from(read) >= MIN_READ).then(|| timings.reading / read), timings.writing / written)
            }
            Pace::Whole(time) => (None, time / written.saturating_add(read / READING_ADVANTAGE)),
        };
        let speed = Speed { reading: reading.unwrap_or(writing / READING_ADVANTAGE), writing };
        let earlier = self.samples.get(&model).unwrap_or_default();
        self.samples.insert(model, std::iter::once(speed).chain(earlier).take(SAMPLES).collect());
    }

    pub(super) fn of(&self, model: ChainHash) -> Option<Speed> {
        let samples = self.samples.get(&model)?;
        let median = |part: fn(&Speed) -> Duration| {
            let mut times: Vec<Duration> = samples.iter().map(part).collect();
            times.sort_unstable();
            times.get(usize::midpoint(0, times.len().saturating_sub(1))).copied()
        };
        Some(Speed { reading: median(|speed| speed.reading)?, writing: median(|speed| speed.writing)? })
    }

    /// Notes whether a summary call took longer than a request may wait.
    pub fn note_summary(&self, model: &Model, was_too_slow: bool) {
        self.too_slow.remove(&scoped(model));
        if was_too_slow {
            self.too_slow.insert(scoped(model), Instant::now());
        }
    }

    pub fn is_too_slow(&self, model: &Model) -> bool {
        self.too_slow.get(&scoped(model)).is_some_and(|at| at.elapsed() < SLOWNESS_TTL)
    }
}

/// One user's slow call says little of another's, who may have another plan or quota.
fn scoped(model: &Model) -> ChainHash {
    ChainHash::of(&[model.key.as_bytes(), model.target.rate_key.as_bytes()])
}

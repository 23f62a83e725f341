//! How fast a model reads and writes, from the replies that pass through.

use std::time::Duration;

use crate::compact::Speed;
use crate::upstream::Pace;

/// The median of so many replies counts, so that one which waited for a load or in a queue does not.
const SAMPLES: usize = 5;
/// Fewer tokens than these, written and read, are mostly overhead.
const MIN_WRITTEN: u64 = 4;
const MIN_READ: u64 = 64;
/// Where only the whole time is known, reading a token is taken to be so many times as fast as writing one.
const READING_ADVANTAGE: u32 = 10;

/// Newest first.
#[derive(Default)]
pub(super) struct Speeds(Vec<Speed>);

impl Speeds {
    /// Takes in a reply of `written` tokens, for which the server had to read `read` tokens anew.
    pub fn note(&mut self, read: u64, written: u64, pace: Pace) {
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
        self.0.insert(0, Speed { reading: reading.unwrap_or(writing / READING_ADVANTAGE), writing });
        self.0.truncate(SAMPLES);
    }

    pub fn median(&self) -> Option<Speed> {
        let median = |part: fn(&Speed) -> Duration| {
            let mut times: Vec<Duration> = self.0.iter().map(part).collect();
            times.sort_unstable();
            times.get(usize::midpoint(0, times.len().saturating_sub(1))).copied()
        };
        Some(Speed { reading: median(|speed| speed.reading)?, writing: median(|speed| speed.writing)? })
    }
}

//! The single steps that a checkpoint treats differently from those around them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The store has all three kinds in one list of clips, where these two lengths mark a retained and a pinned step.
const STORED_RETAINED: usize = u32::MAX as usize;
const STORED_PINNED: usize = STORED_RETAINED - 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Clip>", into = "Vec<Clip>")]
pub struct Exceptions {
    /// The steps before the cut that stay as they are.
    pub retained: BTreeSet<usize>,
    /// The steps that the user has pinned by a command, oldest pin first. Later compactions retain them.
    pub pinned: Vec<usize>,
    /// The steps after the cut that are shortened.
    pub clips: Vec<Clip>,
}

/// Shortens each result of one kept item to about `bytes`, or each text if it is a user message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Clip {
    pub step: usize,
    pub bytes: usize,
}

impl Exceptions {
    /// Only the pins, which outlast a compaction.
    pub(super) fn pins_only(&self) -> Self {
        Self { pinned: self.pinned.clone(), ..Self::default() }
    }
}

impl From<Vec<Clip>> for Exceptions {
    fn from(stored: Vec<Clip>) -> Self {
        let mut exceptions = Self::default();
        for clip in stored {
            match clip.bytes {
                STORED_RETAINED => _ = exceptions.retained.insert(clip.step),
                STORED_PINNED => exceptions.pinned.push(clip.step),
                _ => exceptions.clips.push(clip),
            }
        }
        exceptions
    }
}

impl From<Exceptions> for Vec<Clip> {
    fn from(Exceptions { retained, pinned, clips }: Exceptions) -> Self {
        let retained = retained.into_iter().map(|step| Clip { step, bytes: STORED_RETAINED });
        let pinned = pinned.into_iter().map(|step| Clip { step, bytes: STORED_PINNED });
        retained.chain(pinned).chain(clips).collect()
    }
}

//! A command as it waits in the store, and what becomes of it when a request arrives.

use serde::{Deserialize, Serialize};

use super::command::{Command, DropCause};
use crate::compact::checkpoint::Checkpoint;
use crate::history::{Chain, ChainHash};

/// Its JSON is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitingCommand {
    #[serde(rename = "steer")]
    pub command: Command,
    pub branch: Option<(usize, ChainHash)>,
    /// A few replies before `branch`. A history that still has this one has only been rewound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trunk: Option<(usize, ChainHash)>,
    /// The key and generation of the checkpoint that was in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<(ChainHash, u32)>,
}

/// What a request means for a waiting command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Applies,
    Dropped(DropCause),
    /// The request is of another branch, and the command's own may yet go on.
    PassedOver,
}

impl WaitingCommand {
    /// Where strangers share the conversation, a history that has only the trunk may be another's.
    pub fn fate(&self, chain: &Chain, in_force: Option<&Checkpoint>, is_shared: bool) -> Fate {
        let matches = |(step, key): (usize, ChainHash)| chain.at(step) == Some(key);
        let is_about_checkpoint = matches!(self.command, Command::Edit { .. } | Command::Undo { .. });
        if self.branch.is_none_or(matches) {
            Fate::Applies
        } else if is_shared || !self.trunk.is_some_and(|trunk| trunk.0 > chain.lineage().since && matches(trunk)) {
            Fate::PassedOver
        } else if is_about_checkpoint && self.checkpoint != in_force.map(|it| (it.key, it.generation)) {
            Fate::Dropped(DropCause::Rewound)
        } else {
            Fate::Applies
        }
    }
}

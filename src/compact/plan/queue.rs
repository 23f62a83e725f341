//! A command as it waits in the store, and what becomes of it when a request arrives.

use serde::{Deserialize, Serialize};

use super::command::{Command, DropCause, QueuedCommand};
use crate::compact::checkpoint::{Checkpoint, Reason};
use crate::history::{Chain, ChainHash};

/// Every command. The released [`Command`] cannot grow, so later ones are named here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum AnyCommand {
    /// Keep one item through every compaction: a result as [`Command::Omit`] names it, or any step as `@N`.
    Pin {
        item: String,
    },
    Unpin {
        item: String,
    },
    #[serde(untagged)]
    Public(Command),
}

impl AnyCommand {
    pub fn public(&self) -> Option<&Command> {
        if let Self::Public(command) = self { Some(command) } else { None }
    }

    /// As events name the checkpoint that it makes.
    pub fn reason_name(&self) -> &'static str {
        match self {
            Self::Pin { .. } => "pinned",
            Self::Unpin { .. } => "unpinned",
            Self::Public(Command::Compact { .. }) => "requested",
            Self::Public(Command::Replace { .. }) => "replaced",
            Self::Public(Command::Edit { .. }) => "edited",
            Self::Public(Command::Omit { .. }) => "omitted",
            Self::Public(Command::Undo { .. }) => "undone",
            Self::Public(Command::Forget { .. }) => "forgotten",
        }
    }

    /// The released [`Reason`] has none for a pin, which edits the checkpoint.
    pub fn reason(&self) -> Reason {
        self.public().map_or(Reason::Edited, Command::reason)
    }
}

/// A [`QueuedCommand`] with all that is stored of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitingCommand {
    #[serde(rename = "steer")]
    pub command: AnyCommand,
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
    pub fn fate(&self, chain: &Chain, in_force: Option<&Checkpoint>) -> Fate {
        let matches = |(step, key): (usize, ChainHash)| chain.at(step) == Some(key);
        let is_about_checkpoint = matches!(self.command.public(), Some(Command::Edit { .. } | Command::Undo { .. }));
        if self.branch.is_none_or(matches) {
            Fate::Applies
        } else if !self.trunk.is_some_and(matches) {
            Fate::PassedOver
        } else if is_about_checkpoint && self.checkpoint != in_force.map(|it| (it.key, it.generation)) {
            Fate::Dropped(DropCause::Rewound)
        } else {
            Fate::Applies
        }
    }

    pub fn public(self) -> Option<QueuedCommand> {
        Some(QueuedCommand { steer: self.command.public()?.clone(), branch: self.branch })
    }
}

impl From<QueuedCommand> for WaitingCommand {
    fn from(QueuedCommand { steer, branch }: QueuedCommand) -> Self {
        Self { command: AnyCommand::Public(steer), branch, trunk: None, checkpoint: None }
    }
}

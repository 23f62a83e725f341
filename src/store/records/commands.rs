//! The commands that wait for a conversation's next request.

use super::Records;
use crate::compact::WaitingCommand;
use crate::store::{Kind, Result, Slot, StoreError};

/// The most commands that wait for one conversation.
const MAX_COMMANDS: usize = 32;

pub(crate) struct Commands<'a>(pub(super) &'a Records);

impl Commands<'_> {
    /// Oldest first.
    pub async fn waiting(&self) -> Result<Vec<(Slot, WaitingCommand)>> {
        Ok(self.not_done(self.0.repository.list(self.0.owner, Kind::Command).await?))
    }

    pub async fn add(&self, command: &WaitingCommand) -> Result<()> {
        let waiting = self.waiting().await?;
        if waiting.len() >= MAX_COMMANDS {
            return Err(StoreError(format!(
                "{MAX_COMMANDS} commands are already waiting for the conversation's next request; withdraw some"
            )));
        }
        let step = waiting.last().map_or(0, |(last, _)| last.step + 1);
        // The random generation keeps two commands apart that are given at the same moment.
        let slot = Slot { step, generation: fastrand::u32(..), ..Slot::only(self.0.owner, Kind::Command) };
        self.0.repository.put(slot, command).await
    }

    pub async fn withdraw(&self, command: Slot) -> Result<()> {
        self.0.repository.write(self.0.repository.store.delete(command)).await
    }

    /// Removes a command that has been carried out. If the store refuses, this process still never repeats it.
    pub async fn mark_done(&self, command: Slot) {
        {
            let mut done = self.0.done.lock();
            done.insert(0, command);
            done.truncate(MAX_COMMANDS);
        }
        self.withdraw(command).await.ok();
    }

    /// Those of the `stored` commands that have not been carried out, oldest first.
    pub(super) fn not_done(&self, stored: Vec<(Slot, WaitingCommand)>) -> Vec<(Slot, WaitingCommand)> {
        let done = self.0.done.lock();
        stored.into_iter().rev().filter(|(slot, _)| !done.contains(slot)).collect()
    }
}

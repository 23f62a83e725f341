//! The commands that wait for a conversation's next request.

use super::{Repository, encode};
use crate::compact::WaitingCommand;
use crate::history::ChainHash;
use crate::store::{Kind, Result, Slot, StoreError};

/// The most commands that wait for one conversation.
const MAX_COMMANDS: usize = 32;

impl Repository {
    /// The commands that wait for a conversation's next request, oldest first.
    pub(crate) async fn commands(&self, conversation: ChainHash) -> Result<Vec<(Slot, WaitingCommand)>> {
        Ok(self.waiting(&self.read(self.store.list(conversation, Kind::Command)).await?))
    }

    pub(crate) async fn queue(&self, conversation: ChainHash, command: &WaitingCommand) -> Result<()> {
        let waiting = self.commands(conversation).await?;
        if waiting.len() >= MAX_COMMANDS {
            return Err(StoreError(format!(
                "{MAX_COMMANDS} commands are already waiting for the conversation's next request; withdraw some"
            )));
        }
        let step = waiting.last().map_or(0, |(last, _)| last.step + 1);
        // The random generation keeps two commands apart that are given at the same moment.
        let slot =
            Slot { owner: conversation, kind: Kind::Command, step, key: conversation, generation: fastrand::u32(..) };
        self.write(self.store.put(slot, encode(command), self.retention)).await
    }

    /// Withdraws a command.
    pub async fn withdraw(&self, command: Slot) -> Result<()> {
        self.write(self.store.delete(command)).await
    }

    /// Removes a command that has been carried out. If the store refuses, this process still never repeats it.
    pub async fn mark_done(&self, command: Slot) {
        self.done.insert(command, ());
        self.withdraw(command).await.ok();
    }

    /// The commands in `records` that have not been carried out, oldest first.
    pub(super) fn waiting(&self, records: &[(Slot, Vec<u8>)]) -> Vec<(Slot, WaitingCommand)> {
        let records = records.iter().rev().filter(|(slot, _)| !self.done.contains_key(slot));
        records.filter_map(|(slot, body)| Some((*slot, serde_json::from_slice(body).ok()?))).collect()
    }
}

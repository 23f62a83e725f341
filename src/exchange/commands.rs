//! What comes before any count: the user's commands, and checkpoints that no longer suit the request.

use super::{Action, Decision, Exchange};
use crate::compact::{Command, Reason};
use crate::history::{Part, Role};

/// A model that thinks does so within this many items.
const FIRST_ITEMS: usize = 16;

impl Exchange {
    /// Whether the user has edited a task that the checkpoint's key does not cover.
    pub(super) fn task_changed(&self) -> bool {
        let made_for = self.checkpoint().and_then(|checkpoint| checkpoint.task);
        made_for.zip(self.parsed.chain.task()).is_some_and(|(then, now)| then != now)
    }

    /// Whether a reply has thinking that may be bound to the checkpoint which was passed over.
    pub(super) fn has_foreign_thinking(&self) -> bool {
        let Some((step, _)) = self.policy.passed_over.filter(|_| !self.compacted() && self.parsed.binds_thinking())
        else {
            return false;
        };
        let later = self.parsed.request.items.iter().skip(self.parsed.chain.index_after(step)).take(FIRST_ITEMS);
        let mut parts = later
            .filter(|item| item.role() == Role::Assistant)
            .flat_map(|item| self.parsed.request.message(item).parts);
        parts.any(|part| matches!(part, Part::Thinking { .. }))
    }

    pub(super) fn apply_commands(&mut self) -> Action {
        if self.task_changed() && !self.compacted() {
            self.policy.commands.push_front(Command::Forget { generation: 0 });
        }
        while let Some(command) = self.policy.commands.pop_front() {
            if let Command::Compact { instructions } = command {
                let earlier = self.policy.compact_now.take().map(|earlier| earlier + "\n");
                self.policy.compact_now = Some(earlier.unwrap_or_default() + &instructions);
                self.is_commanded = true;
                continue;
            }
            let pending = self.requested_by_user(command.reason());
            match self.plan(&pending).apply(command) {
                Some(next) => return self.offer(pending, next),
                None => self.decisions.push(Decision::OrderDropped { reason: pending.reason }),
            }
        }
        // A successor strips bound thinking, and changes nothing else.
        match self.has_foreign_thinking().then(|| self.parsed.successor(self.checkpoint(), Reason::Repair)).flatten() {
            Some(next) => self.offer(self.requested_by_user(Reason::Repair), next),
            None => self.decide(),
        }
    }
}

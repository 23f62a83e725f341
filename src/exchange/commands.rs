//! What comes before any count: the user's commands, and checkpoints that no longer suit the request.

use super::{Action, Decision, Exchange};
use crate::compact::{Command, Reason};
use crate::history::{Item, Part, Role};

impl Exchange {
    /// Whether the user has edited a task that the checkpoint's key does not cover.
    pub(super) fn task_changed(&self) -> bool {
        let task = self.checkpoint().and_then(|checkpoint| checkpoint.task);
        task.zip(self.parsed.chain.task()).is_some_and(|(then, now)| then != now)
    }

    /// Whether the reply that followed the checkpoint which was passed over has thinking, which is bound to that.
    pub(super) fn has_foreign_thinking(&self) -> bool {
        let Some((step, _)) = self.policy.passed_over.filter(|_| !self.compacted() && self.parsed.binds_thinking())
        else {
            return false;
        };
        let later = self.parsed.request.items.iter().skip(self.parsed.chain.index_after(step));
        let is_reply = |item: &&Item| item.role() == Role::Assistant;
        let reply = later.skip_while(|item| !is_reply(item)).take_while(is_reply);
        let mut parts = reply.flat_map(|item| self.parsed.request.message(item).parts);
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
            let pending = self.unconditional(command.reason());
            match self.plan(&pending).apply(command) {
                Some(next) => return self.offer(pending, next),
                None => self.decisions.push(Decision::OrderDropped { reason: pending.reason }),
            }
        }
        // A successor strips bound thinking, and changes nothing else.
        match self.has_foreign_thinking().then(|| self.parsed.successor(self.checkpoint(), Reason::Repair)).flatten() {
            Some(next) => self.offer(self.unconditional(Reason::Repair), next),
            None => self.decide(),
        }
    }
}

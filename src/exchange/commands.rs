//! What comes before any count: the user's commands, and checkpoints that no longer suit the request.

use super::{Action, Decision, Exchange};
use crate::compact::{Checkpoint, Command, Reason};
use crate::history::{Item, Part, Role};
use crate::text::last_bytes;

/// Instructions pile up while summaries fail. This is as much as one command can bring.
const MAX_INSTRUCTION_BYTES: usize = 1 << 20;

impl Exchange {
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

    /// The instructions that no summary has followed once `next` is in force.
    pub(crate) fn unmet_instructions(&self, next: &Checkpoint) -> Option<String> {
        let is_met = next.cost.calls > 0 && !next.is_digest();
        if is_met
            || !self.policy.summarizes
            || matches!(next.reason, Reason::Replaced | Reason::Undone | Reason::Forgotten)
        {
            return None;
        }
        Some(self.instructions(next.reason)).filter(|instructions| !instructions.is_empty())
    }

    /// What the user wants of a summary that is written for this reason.
    pub(super) fn instructions(&self, reason: Reason) -> String {
        let new = self.policy.compact_now.as_deref().filter(|_| reason == Reason::Requested);
        let earlier = self.policy.unmet_instructions.as_deref().filter(|earlier| Some(*earlier) != new);
        let all: Vec<&str> = earlier.into_iter().chain(new).filter(|text| !text.trim().is_empty()).collect();
        last_bytes(&self.parsed.secrets.mask(&all.join("\n")), MAX_INSTRUCTION_BYTES).to_owned()
    }

    pub(super) fn apply_commands(&mut self) -> Action {
        while let Some(command) = self.policy.commands.pop_front() {
            let pending = self.unconditional(command.reason());
            if let Command::Compact { instructions } = &command {
                let earlier = self.policy.compact_now.take().map(|earlier| earlier + "\n");
                self.policy.compact_now = Some(earlier.unwrap_or_default() + instructions);
                self.is_commanded = true;
                continue;
            }
            let reason = command.reason_name();
            match self.plan(&pending).apply(command) {
                Ok(next) => {
                    let next = self.cleared(next);
                    return self.offer(pending, next);
                }
                Err(cause) => self.decisions.push(Decision::OrderDropped { reason, cause: Some(cause) }),
            }
        }
        // A successor strips bound thinking, and changes nothing else.
        match self.has_foreign_thinking().then(|| self.parsed.successor(self.checkpoint(), Reason::Repair)).flatten() {
            Some(next) => self.offer(self.unconditional(Reason::Repair), next),
            None => self.decide(),
        }
    }
}

//! Carries out the user's orders before anything else is decided.

use super::{Action, Exchange, Note};
use crate::compact::Steer;

impl Exchange {
    /// Whether the user has edited a task that the checkpoint's key does not cover.
    pub(super) fn task_changed(&self) -> bool {
        let made_for = self.checkpoint().and_then(|checkpoint| checkpoint.task);
        made_for.zip(self.subject.chain.task()).is_some_and(|(then, now)| then != now)
    }

    pub(super) fn steer(&mut self) -> Action {
        if self.task_changed() && !self.compacted() {
            self.terms.orders.push_front(Steer::Forget { generation: 0 });
        }
        while let Some(steer) = self.terms.orders.pop_front() {
            if let Steer::Compact { instructions } = steer {
                let earlier = self.terms.demand.take().map(|earlier| earlier + "\n");
                self.terms.demand = Some(earlier.unwrap_or_default() + &instructions);
                self.ordered = true;
                continue;
            }
            let goal = self.goal_of_user(steer.reason());
            match self.plan(&goal).obey(steer) {
                Some(next) => return self.offer(goal, next),
                None => self.notes.push(Note::OrderDropped { reason: goal.reason }),
            }
        }
        self.decide()
    }
}

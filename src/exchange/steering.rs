//! Carries out the user's orders before anything else is decided.

use super::{Action, Exchange, Note};
use crate::compact::Steer;

impl Exchange {
    pub(super) fn steer(&mut self) -> Action {
        while let Some(steer) = self.terms.orders.pop_front() {
            if let Steer::Compact { instructions } = steer {
                let earlier = self.terms.demand.take().map(|earlier| earlier + "\n");
                self.terms.demand = Some(earlier.unwrap_or_default() + &instructions);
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

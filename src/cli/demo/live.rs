//! A few agents that keep working, so that the dashboard has something to show and to act on.

use std::time::Duration;

use super::{WINDOW, script};
use crate::sim::{Agent, Api, Fault, Rig, Shape, Style};

/// The pause after each round, in which every agent takes one turn.
const PACE: Duration = Duration::from_secs(3);
/// An agent that has played so many turns is followed by a new one.
const TURNS: usize = 1_200;
/// The provider refuses the first agent's request on this turn, although it fits.
const REFUSED_TURN: usize = 41;

struct Role {
    task: &'static str,
    api: Api,
    upstream: &'static str,
    /// The turns that are played at once.
    head_start: usize,
}

const ROLES: [Role; 3] = [
    Role {
        task: "Move the billing module to integer cents.",
        api: Api::Anthropic,
        upstream: "anthropic",
        head_start: 112,
    },
    Role { task: "Find out why the nightly export is slow.", api: Api::Responses, upstream: "openai", head_start: 72 },
    Role { task: "Add tests for partial refunds.", api: Api::Chat, upstream: "openai", head_start: 12 },
];

pub(super) struct Cast<'a> {
    rig: &'a Rig,
    agents: Vec<(&'static Role, Agent)>,
    /// How many agents there have been, which seeds the next one's script.
    hired: u64,
}

impl<'a> Cast<'a> {
    /// Plays each agent's head start.
    pub(super) async fn enter(rig: &'a Rig) -> anyhow::Result<Self> {
        let mut cast = Self { rig, agents: Vec::new(), hired: 0 };
        for (place, role) in ROLES.iter().enumerate() {
            cast.hired += 1;
            let mut agent = role.agent(rig, cast.hired);
            for turn in 0..role.head_start {
                if (place, turn) == (0, REFUSED_TURN) {
                    rig.provider.push_fault(Fault::Overflow(WINDOW));
                }
                agent.step().await?;
                rig.settled().await;
            }
            cast.agents.insert(0, (role, agent));
        }
        Ok(cast)
    }

    /// Goes on until it is dropped. An agent whose request is refused sends it again in the next round.
    pub(super) async fn play(mut self) -> anyhow::Result<()> {
        loop {
            for (role, agent) in &mut self.agents {
                if agent.is_done() {
                    self.hired += 1;
                    *agent = role.agent(self.rig, self.hired);
                }
                agent.step().await?;
            }
            tokio::time::sleep(PACE).await;
        }
    }
}

impl Role {
    fn agent(&self, rig: &Rig, seed: u64) -> Agent {
        let conversation = script(self.task, seed, &Shape { turns: TURNS, ..Shape::default() });
        Agent::new(conversation, self.api, format!("{}/{}", rig.url(), self.upstream), Style::default())
    }
}

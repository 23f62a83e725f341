//! Plays a conversation through the real proxy against the simulator, and measures what came of it.

use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use super::retention::{Retention, Scorer};
use super::{Agent, Api, Conversation, Options, Outcome, Provider, Response, Rig, Style};
use crate::budget::input_cost;
use crate::config::Config;

/// What to play, and against what.
pub struct Replay {
    pub conversation: Arc<Conversation>,
    pub api: Api,
    /// The upstream's name, by which the config finds the model's settings.
    pub upstream: String,
    pub style: Style,
    pub window: u64,
    pub config: Config,
    /// A summary is ready after so many more requests have been answered, or as soon as one waits for it.
    pub summary_turns: usize,
}

/// Tokens are the simulator's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub turns: usize,
    /// Fewer than `turns` if the agent got an error.
    pub turns_finished: usize,
    pub error: Option<String>,
    pub window: u64,
    pub compactions: u64,
    pub summary_calls: usize,
    /// Requests that waited for a summary.
    pub waits: u64,
    /// Requests that the provider refused or truncated, whether or not the agent saw that.
    pub refused: usize,
    pub cache_breaks: usize,
    pub peak_tokens: u64,
    pub peak_tokens_without: u64,
    /// The cost of all input, summaries included, in uncached tokens.
    pub cost: f64,
    pub cost_without: f64,
    pub cost_ratio: f64,
    pub retention: Retention,
}

impl Replay {
    /// `progress` is called after each turn.
    pub async fn run(mut self, mut progress: impl FnMut()) -> anyhow::Result<Report> {
        self.config.set_window(&self.upstream, &self.style.model, self.window);
        let provider = Provider::with_window(self.window).await?;
        let rig = Rig::start(provider, self.config, crate::proxy::Options::default()).await?;
        let gate = rig.provider.summary_gate();
        gate.close();
        let unlimited =
            Provider::start(Options { window: u64::MAX / 2, keep_bodies: false, ..Options::default() }).await?;
        let agent = |url: String| Agent::new(Arc::clone(&self.conversation), self.api, url, self.style.clone());
        let (mut proxied, mut direct) = (agent(format!("{}/{}", rig.url(), self.upstream)), agent(unlimited.url()));
        if self.upstream == crate::config::DEFAULT_UPSTREAM {
            proxied.base_url = rig.url();
        }

        let mut report = Report { turns: self.conversation.turns.len(), window: self.window, ..Report::default() };
        let mut scorer = Scorer::new(&self.conversation);
        let mut summary_age = 0;
        while !proxied.is_done() {
            let turn = proxied.turn();
            let (response, plain) = tokio::join!(step(&rig, &mut proxied), direct.step());
            let (response, plain) = (response?, plain?);
            anyhow::ensure!(
                plain.is_ok(),
                "turn {} is not a valid request even without Plimsoll: {}",
                turn + 1,
                plain.text()
            );
            if !response.is_ok() {
                report.error = Some(format!("turn {}: status {}: {}", turn + 1, response.status, response.text()));
                break;
            }
            let action = response.header("x-plimsoll-action").unwrap_or_default();
            if matches!(action, "compact" | "reuse") {
                let sent = rig.provider.calls().into_iter().rfind(|call| !call.summary).context("nothing was sent")?;
                scorer.score(turn, &sent.json(), action == "compact");
            }
            rig.until(|| rig.proxy.summaries().0 == 0 || gate.held() > 0).await;
            summary_age =
                if gate.held() > 0 && action != "compact" { summary_age + 1 } else { usize::from(gate.held() > 0) };
            if summary_age > self.summary_turns {
                gate.open();
                rig.settled().await;
                gate.close();
                summary_age = 0;
            }
            report.turns_finished += 1;
            progress();
        }

        rig.proxy.journal().flush().await;
        let totals = rig.proxy.journal().memory().totals;
        (report.compactions, report.waits, report.retention) = (totals.compactions, totals.waits, scorer.retention());
        Ok(report.with_calls(&rig.provider, &unlimited))
    }
}

/// One turn. Summaries go through for as long as the request waits for them.
async fn step(rig: &Rig, agent: &mut Agent) -> Result<Response, super::AgentError> {
    let gate = rig.provider.summary_gate();
    let release = async {
        loop {
            rig.until(|| rig.proxy.summaries().1 > 0 && gate.held() > 0).await;
            gate.release();
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        response = agent.step() => response,
        never = release => never,
    }
}

impl Report {
    fn with_calls(mut self, provider: &Provider, unlimited: &Provider) -> Self {
        for call in provider.calls() {
            let answered = matches!(call.outcome, Outcome::Answered);
            self.refused += usize::from(!answered);
            self.summary_calls += usize::from(call.summary);
            if answered {
                self.cost += input_cost(call.input_tokens, call.cached_tokens);
            }
            if answered && !call.summary {
                self.cache_breaks += usize::from(!call.extends_previous);
                self.peak_tokens = self.peak_tokens.max(call.input_tokens);
            }
        }
        for call in unlimited.calls().iter().take(self.turns_finished) {
            self.cost_without += input_cost(call.input_tokens, call.cached_tokens);
            self.peak_tokens_without = self.peak_tokens_without.max(call.input_tokens);
        }
        self.cost_ratio = self.cost / self.cost_without.max(1.0);
        self
    }
}

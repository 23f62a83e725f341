//! Plays a conversation through the real proxy against the simulator, and measures what came of it.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use serde::Serialize;

use super::api::Route;
use super::cost::{Bill, CACHE_LIFETIME, Cost, Expiries};
use super::recalls::RecallCounts;
use super::retention::{Counts, Retention, Scorer, recent_tokens};
use super::{Agent, Api, Call, Conversation, Options, Outcome, Provider, Request, Response, Rig, Style, render};
use crate::budget::Price;
use crate::config::Config;

/// A window that no conversation fills, with room left for the sums that are made with it.
const UNLIMITED_WINDOW: u64 = u64::MAX / 2;

/// In a window of so many times the first request, summaries have a head start.
const ROOMY: u64 = 3;
/// One token, to every tokenizer.
const FILLER: &str = " rule";

/// What to play, and against what.
pub struct Replay {
    pub conversation: Arc<Conversation>,
    pub api: Api,
    /// The upstream's name, by which the config finds the model's settings.
    pub upstream: String,
    pub style: Style,
    pub window: u64,
    pub config: Config,
    /// A summary is ready after so many more requests have been answered, after a long pause, or when one waits for it.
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
    /// Requests that did not extend the one before, apart from those that only lost a recall.
    pub cache_breaks: usize,
    pub peak_tokens: u64,
    pub peak_tokens_without: u64,
    /// The cost of all input and of the summaries' output, in uncached input tokens. Long pauses empty the cache.
    pub cost: f64,
    pub cost_without: f64,
    pub cost_ratio: f64,
    pub retention: Retention,
}

/// A [`Report`], and what its figures are made of.
#[derive(Debug, Serialize)]
pub(crate) struct FullReport {
    #[serde(flatten)]
    pub report: Report,
    pub counts: Counts,
    pub cost_parts: Cost,
    pub cost_parts_without: Cost,
    pub cache_expiries: Expiries,
    pub recalls: RecallCounts,
    /// The tokens that were added for a system prompt and tools which the transcript lacks.
    pub from_usage: u64,
    /// Where the system prompt and tools take over a third of the window, one of which they would not.
    pub roomy_window: Option<u64>,
    /// `None` where the model's price is not known.
    pub bill: Option<Bill>,
    pub bill_without: Option<Bill>,
    /// For each compaction, the tokens at the end of the history that it kept word for word.
    pub recent_tokens: Vec<u64>,
}

impl Replay {
    /// `progress` is called after each turn. The prompt cache expires before each message that a person typed.
    pub async fn run(self, progress: impl FnMut()) -> anyhow::Result<Report> {
        Ok(self.run_timed(&[], None, progress).await?.report)
    }

    /// `times` says when each turn's request was sent, where that is known.
    pub(crate) async fn run_timed(
        mut self,
        times: &[Option<SystemTime>],
        price: Option<Price>,
        mut progress: impl FnMut(),
    ) -> anyhow::Result<FullReport> {
        self.config.set_window(&self.upstream, &self.style.model, self.window);
        self.config.entry_mut(&self.upstream, &self.style.model).settings.cache_lifetime = Some(CACHE_LIFETIME);
        let provider = Provider::with_window(self.window).await?;
        let rig = Rig::start(provider, self.config, crate::server::Options::default()).await?;
        let gate = rig.provider.summary_gate();
        gate.close();
        let unlimited =
            Provider::start(Options { window: UNLIMITED_WINDOW, keep_bodies: false, ..Options::default() }).await?;
        let agent = |url: String| Agent::new(Arc::clone(&self.conversation), self.api, url, self.style.clone());
        let (mut proxied, mut direct) = (agent(format!("{}/{}", rig.url(), self.upstream)), agent(unlimited.url()));
        if self.upstream == crate::config::DEFAULT_UPSTREAM {
            proxied.base_url = rig.url();
        }

        let mut report = Report { turns: self.conversation.turns.len(), window: self.window, ..Report::default() };
        let mut scorer = Scorer::new(&self.conversation);
        let mut cache_expiries = Expiries::default();
        let mut recalls = RecallCounts::default();
        let (mut summary_age, mut recent) = (0, Vec::new());
        while !proxied.is_done() {
            let turn = proxied.turn();
            let (pause, expires) = cache_expiries.pause(times, turn, scorer.is_typed(turn));
            rig.proxy.skip(pause).await;
            if expires {
                finish_summaries(&rig).await;
                summary_age = 0;
                rig.provider.expire_cache();
                unlimited.expire_cache();
            }
            let body = proxied.body();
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
            let sent = rig.provider.calls().into_iter().rfind(|call| !call.summary);
            let (sent, whole) = sent.zip(unlimited.last_call()).context("nothing was sent")?;
            let action = response.header("x-plimsoll-action").unwrap_or_default();
            scorer.score(turn, (&sent, &whole), action == "compact");
            recalls.add(turn, &sent, action == "compact");
            if action == "compact" {
                recent.extend(recent_tokens(&body, &sent));
            }
            rig.until(|| rig.proxy.summaries().0 == 0 || gate.held() > 0).await;
            summary_age =
                if gate.held() > 0 && action != "compact" { summary_age + 1 } else { usize::from(gate.held() > 0) };
            if summary_age > self.summary_turns {
                finish_summaries(&rig).await;
                summary_age = 0;
            }
            report.turns_finished += 1;
            progress();
        }

        rig.proxy.telemetry().flush().await;
        let totals = rig.proxy.telemetry().recent().totals;
        (report.compactions, report.waits, report.retention) = (totals.compactions, totals.waits, scorer.counts.into());
        let (calls, mut calls_without) = (rig.provider.calls(), unlimited.calls());
        calls_without.truncate(report.turns_finished);
        let (cost_parts, cost_parts_without) = (Cost::of(&calls), Cost::of(&calls_without));
        (report.cost, report.cost_without) = (cost_parts.total(), cost_parts_without.total());
        report.cost_ratio = report.cost / report.cost_without.max(1.0);
        report.count_calls(&calls, &calls_without);
        report.cache_breaks -= recalls.dropped;
        Ok(FullReport {
            report,
            counts: scorer.counts,
            cost_parts,
            cost_parts_without,
            cache_expiries,
            recalls,
            from_usage: 0,
            roomy_window: calls_without.first().map(|first| first.input_tokens * ROOMY).filter(|it| *it > self.window),
            bill: price.map(|price| Bill::of(&calls, price)),
            bill_without: price.map(|price| Bill::of(&calls_without, price)),
            recent_tokens: recent,
        })
    }
}

impl Conversation {
    /// Lengthens the system prompt until the request of `turn` has so many `tokens`. Returns the tokens added.
    pub(crate) fn pad_to(&mut self, turn: usize, tokens: u64, api: Api) -> u64 {
        let request = Request::read(&Route::plain(api), &render(self, api, turn, &Style::default()));
        let missing = request.map_or(0, |request| tokens.saturating_sub(request.tokens()));
        self.system += &FILLER.repeat(missing as usize);
        missing
    }
}

async fn finish_summaries(rig: &Rig) {
    rig.provider.summary_gate().open();
    rig.settled().await;
    rig.provider.summary_gate().close();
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
    fn count_calls(&mut self, calls: &[Call], calls_without: &[Call]) {
        for call in calls {
            let answered = matches!(call.outcome, Outcome::Answered);
            self.refused += usize::from(!answered);
            self.summary_calls += usize::from(call.summary);
            if answered && !call.summary {
                self.cache_breaks += usize::from(!call.extends_previous);
                self.peak_tokens = self.peak_tokens.max(call.input_tokens);
            }
        }
        self.peak_tokens_without = calls_without.iter().map(|call| call.input_tokens).max().unwrap_or(0);
    }
}

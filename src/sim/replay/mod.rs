//! Plays a conversation through the real proxy against the simulator, and measures what came of it.

mod report;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};

use super::api::Route;
use super::cost::{Bill, Cost};
use super::retention::{Scorer, recent_tokens};
use super::{Agent, Api, Call, Conversation, Options, Provider, Request, Response, Rig, Style, Turn, render};
use crate::budget::Price;
use crate::config::Config;
pub(crate) use report::Asked;
pub use report::Report;

/// A window that no conversation fills, with room left for the sums that are made with it.
const UNLIMITED_WINDOW: u64 = u64::MAX / 2;
/// In a window of so many times the first request, summaries have a head start.
const ROOMY: u64 = 3;
/// One token, to every tokenizer.
pub(crate) const FILLER: &str = " rule";
/// A pause passes in steps of this length for as long as the proxy may do something in it.
const TICK: Duration = Duration::from_secs(10);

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

/// What a transcript and the command line add to a [`Replay`]. Without times, the prompt cache expires before each
/// message that a person typed.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// When each turn's request was sent, where that is known.
    pub times: &'a [Option<SystemTime>],
    pub(crate) price: Option<Price>,
    pub cache_lifetime: Duration,
    /// The provider's tokens for each of the simulator's.
    pub scale: f64,
    /// The turns before this one are history, and are not played.
    pub first_turn: usize,
    /// Each is asked after the whole conversation.
    pub questions: &'a [String],
}

impl Default for Setting<'_> {
    fn default() -> Self {
        Self {
            times: &[],
            price: None,
            cache_lifetime: Duration::from_mins(5),
            scale: 1.0,
            first_turn: 0,
            questions: &[],
        }
    }
}

impl Replay {
    /// `progress` is called after each turn.
    pub async fn run(mut self, setting: Setting<'_>, mut progress: impl FnMut()) -> anyhow::Result<Report> {
        let Setting { times, price, cache_lifetime, scale, first_turn, questions } = setting;
        self.config.set_window(&self.upstream, &self.style.model, self.window);
        self.config.entry_mut(&self.upstream, &self.style.model).settings.cache_lifetime = Some(cache_lifetime);
        let keep_warm = self.config.settings(&self.upstream, &self.style.model).keep_warm.unwrap_or_default();
        let provider = Provider::start(Options { window: self.window, scale, ..Options::default() }).await?;
        let rig = Rig::start(provider, self.config, crate::server::Options::default()).await?;
        let gate = rig.provider.summary_gate();
        gate.close();
        let unlimited = Options { window: UNLIMITED_WINDOW, keep_bodies: false, scale, ..Options::default() };
        let unlimited = Provider::start(unlimited).await?;
        let agent = |url: String| Agent::new(Arc::clone(&self.conversation), self.api, url, self.style.clone());
        let (mut proxied, mut direct) = (agent(format!("{}/{}", rig.url(), self.upstream)), agent(unlimited.url()));
        if self.upstream == crate::config::DEFAULT_UPSTREAM {
            proxied.base_url = rig.url();
        }
        [&mut proxied, &mut direct].into_iter().for_each(|agent| agent.skip(first_turn));

        let turns = self.conversation.turns.len() - first_turn;
        let mut report = Report { turns, window: self.window, ..Report::default() };
        let mut scorer = Scorer::new(&self.conversation);
        let mut summary_age = 0;
        while !proxied.is_done() {
            let turn = proxied.turn();
            let is_typed = turn > first_turn && scorer.is_typed(turn);
            let pause = report.cache_expiries.pause(times, turn, is_typed, cache_lifetime);
            let is_cold = pass(&rig, pause, keep_warm.max(cache_lifetime), cache_lifetime).await;
            if pause > cache_lifetime {
                finish_summaries(&rig).await;
                summary_age = 0;
                unlimited.expire_cache();
            }
            if is_cold {
                rig.provider.expire_cache();
            }
            let body = proxied.body();
            let (response, plain) = tokio::join!(step(&rig, proxied.step()), direct.step());
            let (response, plain) = (response?, plain?);
            let number = turn + 1;
            ensure!(plain.is_ok(), "turn {number} is not a valid request even without Plimsoll: {}", plain.text());
            if !response.is_ok() {
                report.error = Some(format!("turn {number}: status {}: {}", response.status, response.text()));
                break;
            }
            let (sent, whole) = last_request(&rig).zip(unlimited.last_call()).context("nothing was sent")?;
            let is_compaction = response.header("x-plimsoll-action") == Some("compact");
            scorer.score(turn, (&sent, &whole), is_compaction);
            report.recalls.add(turn, &sent, is_compaction);
            if is_compaction {
                report.recent_tokens.extend(recent_tokens(&body, &sent).map(|tokens| (tokens as f64 * scale) as u64));
            }
            rig.until(|| rig.proxy.summaries().0 == 0 || gate.held() > 0).await;
            summary_age =
                if gate.held() > 0 && !is_compaction { summary_age + 1 } else { usize::from(gate.held() > 0) };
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
        (report.cost_parts, report.cost_parts_without) = (Cost::of(&calls), Cost::of(&calls_without));
        (report.cost, report.cost_without) = (report.cost_parts.total(), report.cost_parts_without.total());
        report.cost_ratio = report.cost / report.cost_without.max(1.0);
        report.count_calls(&calls, &calls_without);
        report.summary_calls = report.summary_calls.max(totals.summary_calls as usize);
        report.cache_breaks = report.cache_breaks.saturating_sub(report.recalls.dropped);
        let first_size = calls_without.first().filter(|_| first_turn == 0).map(|first| first.input_tokens);
        Ok(Report {
            last_request: last_request(&rig).map(|call| call.body).unwrap_or_default(),
            asked: ask(&rig, (&proxied, self.api), questions.iter().filter(|_| report.error.is_none())).await?,
            counts: scorer.counts,
            roomy_window: first_size.map(|size| size * ROOMY).filter(|window| *window > self.window),
            bill: price.map(|price| Bill::of(&calls, price)),
            bill_without: price.map(|price| Bill::of(&calls_without, price)),
            warming_calls: calls.iter().filter(|call| call.warms).count(),
            ..report
        })
    }
}

impl Conversation {
    /// The size of the request of `turn`.
    pub(crate) fn tokens_at(&self, turn: usize, api: Api) -> u64 {
        Request::read(&Route::plain(api), &render(self, api, turn, &Style::default())).map_or(0, |it| it.tokens())
    }
}

fn last_request(rig: &Rig) -> Option<Call> {
    rig.provider.calls().into_iter().rfind(|call| !call.summary && !call.warms)
}

/// Lets `pause` go by, of which the first `watched` in steps. True if the provider has forgotten the prompt by then.
async fn pass(rig: &Rig, mut pause: Duration, mut watched: Duration, lifetime: Duration) -> bool {
    let mut unused = Duration::ZERO;
    while !pause.is_zero() {
        let (step, before) = (if watched.is_zero() { pause } else { pause.min(TICK) }, rig.provider.last_call());
        rig.proxy.skip(step).await;
        let is_warmed =
            rig.provider.last_call().is_some_and(|it| it.warms && before.is_none_or(|b| b.number < it.number));
        unused = if is_warmed && unused + step <= lifetime { Duration::ZERO } else { unused + step };
        (pause, watched) = (pause - step, watched.saturating_sub(step));
    }
    unused > lifetime
}

/// Sends each question as the next message after all that `agent` has played.
async fn ask(
    rig: &Rig,
    (agent, api): (&Agent, Api),
    questions: impl Iterator<Item = &String>,
) -> anyhow::Result<Vec<Asked>> {
    let (mut conversation, mut asked) = (agent.conversation().clone(), Vec::new());
    for question in questions {
        finish_summaries(rig).await;
        conversation.turns.truncate(agent.turn());
        conversation.turns.push(Turn { user: vec![question.clone()], ..Turn::default() });
        let whole = render(&conversation, api, agent.turn(), &agent.style);
        let response = step(rig, agent.send_body(whole.clone())).await?;
        ensure!(response.is_ok(), "a question got status {}: {}", response.status, response.text());
        asked.push(Asked { sent: last_request(rig).context("nothing was sent")?.body, whole });
    }
    Ok(asked)
}

async fn finish_summaries(rig: &Rig) {
    rig.provider.summary_gate().open();
    rig.settled().await;
    rig.provider.summary_gate().close();
}

/// One request. Summaries go through for as long as it waits for them.
async fn step(
    rig: &Rig,
    request: impl Future<Output = Result<Response, super::AgentError>>,
) -> Result<Response, super::AgentError> {
    let gate = rig.provider.summary_gate();
    let release = async {
        loop {
            rig.until(|| rig.proxy.summaries().1 > 0 && gate.held() > 0).await;
            gate.release();
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        response = request => response,
        never = release => never,
    }
}

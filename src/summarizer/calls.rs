//! Makes the calls that a [`SummaryWriter`] asks for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Uri};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::accounts::Accounts;
use super::choice::Choice;
use super::jobs::Progress;
use super::origin::Origin;
use crate::blocking::{self, Work};
use crate::budget::Price;
use crate::compact::{CallOutcome, Cost, Draft, NextCall, SummaryJob, SummaryModel, SummaryWriter};
use crate::models::{Models, SummaryTurn};
use crate::net::{ProxyError, headers};
use crate::recover::Class;
use crate::store::Repository;
use crate::telemetry::{Event, Labels, Span, Telemetry};
use crate::upstream::{HeldResponse, Target};

/// The longest that one call may take.
const MAX_CALL: Duration = Duration::from_secs(10 * 60);
/// For a separate summarizer whose window nobody knows. An overflow corrects it.
const ASSUMED_WINDOW: u64 = 32_768;

const CANCELLED: &str = "what it was reading has been forgotten or taken back";

/// The summary or the reason why there is none, and what was spent either way.
pub(super) struct Written {
    pub draft: Result<Draft, String>,
    pub cost: Cost,
    pub price: Option<Price>,
    pub model: Option<String>,
}

impl Written {
    fn nothing(problem: impl ToString) -> Self {
        Self { draft: Err(problem.to_string()), cost: Cost::default(), price: None, model: None }
    }
}

/// What all jobs share.
pub(super) struct Services {
    pub repository: Arc<Repository>,
    pub models: Arc<Models>,
    pub telemetry: Arc<Telemetry>,
    pub accounts: Accounts,
}

pub(super) struct Caller<'a> {
    pub services: &'a Services,
    pub origin: &'a Origin,
    pub progress: &'a watch::Sender<Progress>,
    /// The user has asked for this summary, so it gives way only once its own request has stopped waiting.
    pub is_requested: bool,
}

impl Caller<'_> {
    pub async fn write(&self, job: SummaryJob) -> Written {
        let models = &self.services.models;
        let choice = match Choice::new(models, &self.origin.agent, &job.parsed.request) {
            Ok(choice) => choice,
            Err(error) => return Written::nothing(error),
        };
        let below_step = choice.model.settings(choice.model.server()).below_step();
        let window = match choice.is_own {
            true => Some(job.budget.window),
            false => models.resolve(&choice.model, None, Instant::now() + MAX_CALL).await.0,
        };
        let awaited = async { drop(self.progress.subscribe().wait_for(|progress| progress.awaited).await) };
        let turn = match models.gate(&choice.model) {
            None => None,
            Some(gate) => match self.origin.cancellation.run_until_cancelled(gate.for_summary(awaited)).await {
                None => return Written::nothing(CANCELLED),
                Some(None) => return Written::nothing("the server was never idle"),
                Some(turn) => turn,
            },
        };
        let capabilities = choice.model.capabilities(choice.max_wait);
        let choice = if capabilities.is_weak() { choice.taking_schema() } else { choice };
        let model = SummaryModel {
            dialect: choice.model.target.endpoint.dialect,
            model: choice.model.name.clone(),
            window: window.map_or(ASSUMED_WINDOW, |window| window.usable()).min(below_step.unwrap_or(u64::MAX)),
            beside_agent: choice.is_beside_agent,
            is_at_same_upstream: choice.is_at_same_upstream,
            capabilities,
            has_set_length: self.origin.agent.setup.config.summarizer.max_tokens.is_some(),
        };
        let work = Work::counting(job.bytes());
        let is_local = capabilities.is_self_hosted;
        let writer = SummaryWriter::new(job, model);
        self.follow((writer, work), &choice, is_local, turn.as_ref()).await
    }

    /// Goes on until the writer is done. It bounds the number of calls itself.
    async fn follow(
        &self,
        (mut writer, work): (SummaryWriter, Work),
        choice: &Choice,
        is_local: bool,
        turn: Option<&SummaryTurn>,
    ) -> Written {
        let own = &choice.model.target;
        let own_uri = own.upstream.uri(&own.endpoint.generate_path(&choice.model.name), own.own_query().as_deref());
        let (mut outcome, price) = (None, choice.model.price().filter(|_| !is_local));
        let name: String = choice.model.name.chars().take(Labels::MAX_NAME).collect();
        let written = |draft, cost| Written { draft, cost, price, model: Some(name.clone()) };
        let labels = Labels { model: name.clone(), upstream: own.upstream.name.clone(), ..self.origin.labels.clone() };
        loop {
            let step =
                move || (outcome.map(|outcome| writer.answered(outcome)).unwrap_or_else(|| writer.start()), writer);
            let Some((next, stepped)) = blocking::run(work, step).await else {
                return Written::nothing("writing it failed");
            };
            writer = stepped;
            for reason in writer.take_rejections() {
                self.services.telemetry.record(&self.origin.labels, Event::SummaryRejected { reason });
            }
            let (target, uri, body) = match (next, &own_uri) {
                (NextCall::Done(draft), _) => return written(Ok(*draft), writer.cost()),
                (NextCall::Failed(problem), _) => return written(Err(problem), writer.cost()),
                (NextCall::Continue(body), _) => (&self.origin.agent, &self.origin.agent.uri, body),
                (NextCall::Ask(body), Ok(uri)) => (own, uri, vec![body]),
                (NextCall::Ask(_), Err(_)) => {
                    return written(Err("the summarizer's name cannot stand in a path".into()), writer.cost());
                }
            };
            // Another replica may have been told to forget the conversation.
            let was_forgotten = self.origin.records.was_forgotten(self.origin.labels.arrived_ms).await.unwrap_or(false);
            if was_forgotten || self.origin.cancellation.is_cancelled() {
                return written(Err(CANCELLED.into()), writer.cost());
            }
            let mut response = None;
            let rated = async {
                target.setup.rates.summaries.until_key_ready(&target.rate_key).await;
                if self.services.accounts.is_paused(target) {
                    return (
                        CallOutcome::Failed("the summarizer has asked for a pause (Retry-After)".into()),
                        Duration::ZERO,
                    );
                }
                let began = Instant::now();
                self.progress.send_modify(|now| (now.began, now.call_began) = (now.began.or(Some(began)), Some(began)));
                let span = labels.call(&target.endpoint, &target.upstream.host);
                (call(target, uri, body, is_local, &span, &mut response).await, began.elapsed())
            };
            let ended = tokio::select! {
                biased;
                () = self.origin.cancellation.cancelled() => Err(CANCELLED),
                ended = timeout(MAX_CALL, rated) => ended.map_err(|_| "the summarizer did not answer in time"),
                () = self.preempted(turn) => Err("it gave way to a request"),
            };
            match ended {
                Ok((ended, time)) => {
                    if matches!(ended, CallOutcome::Reply(_)) {
                        choice.model.note_summary(time > choice.max_wait);
                    }
                    if let Some(error) = response.filter(|it| !it.status().is_success()) {
                        self.services.accounts.note_error(target, &error);
                    }
                    outcome = Some(ended);
                }
                Err(problem) => {
                    let cost = writer.cost_if_cancelled(
                        &response.as_ref().and_then(HeldResponse::reply).cloned().unwrap_or_default(),
                    );
                    return written(writer.so_far().ok_or_else(|| problem.to_owned()), cost);
                }
            }
        }
    }

    /// Resolves when the summary has to give way.
    async fn preempted(&self, turn: Option<&SummaryTurn>) {
        let Some(turn) = turn else { return std::future::pending().await };
        if self.is_requested {
            self.progress.subscribe().wait_for(|progress| progress.overdue).await.ok();
        }
        turn.preempted().await;
        self.progress.send_modify(|progress| progress.preempted = true);
    }
}

/// The response is left in `held`, so that what had come of it is known if the call is cancelled.
///
/// What a provider says in an error is not passed on, because it may quote the conversation or the key.
async fn call(
    target: &Target,
    uri: &Uri,
    body: Vec<Bytes>,
    is_local: bool,
    span: &Span,
    held: &mut Option<HeldResponse>,
) -> CallOutcome {
    let mut headers = target.own_headers();
    headers.insert(headers::PURPOSE, HeaderValue::from_static("summary"));
    span.pass_on(&mut headers);
    // llama.cpp closes a connection after a stream without saying so, and here one call follows another at once. So
    // this call leaves no connection for the next, and being free, it is sent again if it was given a dying one.
    if is_local {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let post = || target.post(uri.clone(), headers.clone(), body.clone());
    let posted = match post().await {
        Err(ProxyError::Upstream { .. }) if is_local => post().await,
        posted => posted,
    };
    let response = match posted {
        Ok(response) => held.insert(response.keeping_text()),
        Err(error) => {
            span.unanswered();
            return CallOutcome::Failed(error.to_string());
        }
    };
    response.hold(Instant::now() + MAX_CALL).await;
    if response.reply().is_some_and(|reply| reply.error.is_none()) {
        let reply = response.consume().await;
        span.answered(response.status().as_u16(), Some(&reply));
        return CallOutcome::Reply(reply);
    }
    let (status, diagnosis) = (response.status().as_u16(), target.diagnose(response));
    span.answered(status, response.reply());
    let problem = format!("the summarizer answered with status {status} ({})", diagnosis.class);
    match diagnosis.class {
        Class::Overflow | Class::OutputBudget => CallOutcome::Overflow(diagnosis.limit),
        Class::TooLarge => CallOutcome::Overflow(None),
        Class::Other if matches!(status, 400 | 422) => CallOutcome::Refused(problem),
        _ if matches!(status, 401 | 403 | 429) => CallOutcome::Denied(problem),
        Class::Other | Class::RateLimit => CallOutcome::Failed(problem),
    }
}

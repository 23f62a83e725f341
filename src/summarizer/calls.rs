//! Makes the calls that a [`SummaryWriter`] asks for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Uri};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::choice::Choice;
use super::gate::{Busy, SummaryGate, SummaryTurn};
use super::jobs::Progress;
use crate::blocking::on_blocking_pool;
use crate::compact::{CallOutcome, Cost, Draft, NextCall, SummaryJob, SummaryModel, SummaryWriter};
use crate::models::Models;
use crate::net::headers;
use crate::recover::Class;
use crate::telemetry::{EventContext, Telemetry};
use crate::upstream::{HeldResponse, Target};

/// The longest that one call may take.
const MAX_CALL: Duration = Duration::from_secs(10 * 60);
/// For a separate summarizer whose window nobody knows. An overflow corrects it.
const ASSUMED_WINDOW: u64 = 32_768;

/// The summary or the reason why there is none, and what was spent either way.
pub(super) struct Written {
    pub draft: Result<Draft, String>,
    pub cost: Cost,
}

impl Written {
    fn nothing(problem: impl ToString) -> Self {
        Self { draft: Err(problem.to_string()), cost: Cost::default() }
    }
}

pub(super) struct Caller<'a> {
    pub models: &'a Models,
    pub gate: &'a SummaryGate,
    pub telemetry: &'a Telemetry,
    /// Where the agent's request goes.
    pub agent: &'a Arc<Target>,
    pub context: &'a EventContext,
    pub progress: &'a watch::Sender<Progress>,
}

impl Caller<'_> {
    pub async fn write(&self, job: SummaryJob) -> Written {
        let choice = match Choice::new(self.agent, &job.subject.request) {
            Ok(choice) => choice,
            Err(error) => return Written::nothing(error),
        };
        let window = match choice.is_own {
            true => Some(job.budget.window),
            false => self.models.resolve(&choice.model, None, Instant::now() + MAX_CALL).await.0,
        };
        let urgent = async { drop(self.progress.subscribe().wait_for(|progress| progress.awaited).await) };
        let turn = match self.gate.for_summary(&choice.model, &self.models.servers, urgent).await {
            Ok(turn) => turn,
            Err(Busy) => return Written::nothing("the server was never idle"),
        };
        let abilities = self.models.abilities(choice.model.key, choice.max_wait);
        let choice = if abilities.is_weak() { choice.taking_schema() } else { choice };
        let model = SummaryModel {
            dialect: choice.model.target.endpoint.dialect,
            model: choice.model.name.clone(),
            window: window.map_or(ASSUMED_WINDOW, |window| window.usable()),
            beside_agent: choice.is_beside_agent,
        };
        let has_set_length = self.agent.setup.config.summary_tokens.is_some();
        self.follow(SummaryWriter::new(job, model).fitted_to(abilities, has_set_length), &choice, turn.as_ref()).await
    }

    /// Goes on until the writer is done. It bounds the number of calls itself.
    async fn follow(&self, mut writer: SummaryWriter, choice: &Choice, turn: Option<&SummaryTurn>) -> Written {
        let own = &choice.model.target;
        let own_uri = own.upstream.uri(&own.endpoint.generate_path(&choice.model.name), own.own_query().as_deref());
        let mut outcome = None;
        loop {
            let step =
                move || (outcome.map(|outcome| writer.answered(outcome)).unwrap_or_else(|| writer.start()), writer);
            let Some((next, stepped)) = on_blocking_pool(step).await else {
                return Written::nothing("writing it failed");
            };
            writer = stepped;
            writer.take_rejections().into_iter().for_each(|why| self.telemetry.record_rejection(self.context, why));
            let (target, uri, body) = match (next, &own_uri) {
                (NextCall::Done(draft), _) => return Written { draft: Ok(draft), cost: writer.cost() },
                (NextCall::Failed(problem), _) => return Written { draft: Err(problem), cost: writer.cost() },
                (NextCall::Continue(body), _) => (self.agent, &self.agent.uri, body),
                (NextCall::Ask(body), Ok(uri)) => (own, uri, vec![body]),
                (NextCall::Ask(_), Err(_)) => return Written::nothing("the summarizer's name cannot stand in a path"),
            };
            let (began, mut response) = (Instant::now(), None);
            self.progress.send_modify(|progress| {
                (progress.began, progress.call_began) = (progress.began.or(Some(began)), Some(began))
            });
            let displaced = async {
                match turn {
                    Some(turn) => turn.displaced().await,
                    None => std::future::pending().await,
                }
            };
            let ended = tokio::select! {
                biased;
                ended = timeout(MAX_CALL, call(target, uri, body, &mut response)) => ended.map_err(|_| "the summarizer did not answer in time"),
                () = displaced => {
                    self.progress.send_modify(|progress| progress.displaced = true);
                    Err("it gave way to a request")
                }
            };
            match ended {
                Ok(ended) => {
                    if matches!(ended, CallOutcome::Reply(_)) {
                        self.models.speeds.note_summary(choice.model.key, began.elapsed() > choice.max_wait);
                    }
                    outcome = Some(ended);
                }
                Err(problem) => {
                    let cost = writer.cost_if_cancelled(
                        &response.as_ref().and_then(HeldResponse::reply).cloned().unwrap_or_default(),
                    );
                    return Written { draft: writer.so_far().ok_or_else(|| problem.to_owned()), cost };
                }
            }
        }
    }
}

/// The response is left in `held`, so that what had come of it is known if the call is cancelled.
///
/// What a provider says in an error is not passed on, because it may quote the conversation or the key.
async fn call(target: &Target, uri: &Uri, body: Vec<Bytes>, held: &mut Option<HeldResponse>) -> CallOutcome {
    target.setup.rates.summaries.until_key_ready(&target.rate_key).await;
    let mut headers = target.own_headers();
    headers.insert(headers::PURPOSE, HeaderValue::from_static("summary"));
    let response = match target.post(uri.clone(), headers, body, None).await {
        Ok(response) => held.insert(response.keeping_text()),
        Err(error) => return CallOutcome::Failed(error.to_string()),
    };
    response.hold(Instant::now() + MAX_CALL).await;
    if response.reply().is_some_and(|reply| reply.error.is_none()) {
        return CallOutcome::Reply(response.consume().await);
    }
    let (status, diagnosis) = (response.status().as_u16(), target.diagnose(response));
    let problem = format!("the summarizer answered with status {status} ({})", diagnosis.class);
    match diagnosis.class {
        Class::Overflow | Class::OutputBudget => CallOutcome::Overflow(diagnosis.limit),
        Class::TooLarge => CallOutcome::Overflow(None),
        Class::Other if matches!(status, 400 | 422) => CallOutcome::Refused(problem),
        _ if matches!(status, 401 | 403 | 429) => CallOutcome::Denied(problem),
        Class::Other | Class::RateLimit => CallOutcome::Failed(problem),
    }
}

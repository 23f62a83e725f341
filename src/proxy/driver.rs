//! Drives one exchange: does what it asks for, and tells it what came of that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quick_cache::sync::Cache;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::attempt::{Attempt, Totals};
use super::conversations::Conversations;
use super::counting::finish_count;
use super::held::{HeldHistories, NewTurn};
use super::idle::{IdleRequest, IdleWatch};
use super::incoming::FAILED;
use super::last_requests::{Kept, LastRequest, LastRequests, Reading};
use super::prepare::{ManagedRequest, Unmanaged};
use super::recaller::Recaller;
use crate::blocking::{self, Work, on_blocking_pool};
use crate::budget::Window;
use crate::compact::{Cap, Checkpoint, StoredCheckpoint, TakenBack};
use crate::dialect::usage::asking_for_usage;
use crate::dialect::{Purpose, Stop};
use crate::exchange::{Action, Erasure, Event, Exchange, SummaryRequest};
use crate::history::{ChainHash, Item};
use crate::models::Models;
use crate::net::{OnSent, ProxyError, headers};
use crate::recover::{Class, Diagnosis};
use crate::store::Repository;
use crate::summarizer::Summarizer;
use crate::telemetry::{self, Telemetry};
use crate::upstream::{HeldResponse, OnUsage};

/// The longest that a reply's opening events are held. An overflow shows well before a model starts to think.
const HOLD: Duration = Duration::from_secs(10);
/// An error that follows the opening events at once is still caught when the deadline has passed.
const MIN_HOLD: Duration = Duration::from_millis(100);
/// The time for reading the body of an error, however late it is.
pub(super) const ERROR_HOLD: Duration = Duration::from_secs(2);
/// llama.cpp looks once a second whether a client has left, and only then frees its slot.
const SLOT_RELEASE: Duration = Duration::from_millis(1_500);

const REMEMBERED_WARNINGS: usize = 4_096;

/// What the exchange is told next.
enum Input {
    Event(Event),
    /// The refusal names this cap.
    Capped(Cap, Diagnosis),
    /// The server has cut the request, and has this window.
    Truncated(Window),
    /// The server failed while it was letting go of a summary.
    Collision,
}

pub(super) struct Driver {
    repository: Arc<Repository>,
    conversations: Arc<Conversations>,
    held: Arc<HeldHistories>,
    models: Arc<Models>,
    summarizer: Arc<Summarizer>,
    telemetry: Arc<Telemetry>,
    last_requests: Arc<LastRequests>,
    idle: Arc<IdleWatch>,
    recaller: Recaller,
    /// The conversations of which it has been said that their line is out of reach.
    told: Cache<ChainHash, ()>,
}

impl Driver {
    pub fn new(
        repository: Arc<Repository>,
        (conversations, held): (Arc<Conversations>, Arc<HeldHistories>),
        models: Arc<Models>,
        summarizer: Arc<Summarizer>,
        telemetry: Arc<Telemetry>,
        last_requests: Arc<LastRequests>,
        idle: Arc<IdleWatch>,
    ) -> Self {
        let recaller = Recaller::new(Arc::clone(&repository), Arc::clone(&telemetry));
        Self {
            repository,
            conversations,
            held,
            models,
            summarizer,
            telemetry,
            last_requests,
            idle,
            recaller,
            told: Cache::new(REMEMBERED_WARNINGS),
        }
    }

    /// The reply for the agent, and what to call when its usage is known. The exchange bounds the loop.
    pub async fn run(
        &self,
        mut request: ManagedRequest,
        mut exchange: Exchange,
    ) -> Result<(HeldResponse, OnUsage), Unmanaged> {
        let (parsed, target) = (Arc::clone(&request.parsed), Arc::clone(&request.incoming.target));
        let (mut input, mut waited) = (Input::Event(Event::Start), Duration::ZERO);
        let mut held: Option<(HeldResponse, Attempt)> = None;
        // A summary that was not worth waiting for, or could not start yet. It follows the accepted request.
        let mut postponed: Option<SummaryRequest> = None;
        let found = request.checkpoint.clone();
        let (mut response, attempt) = loop {
            let action;
            (action, exchange) =
                step(exchange, input, parsed.request.body.len()).await.ok_or(Unmanaged::Unread(FAILED.into()))?;
            for decision in exchange.take_decisions() {
                self.telemetry.record(&request.labels, telemetry::Event::Decision(decision));
            }
            input = Input::Event(match action {
                Action::FindDraft { epoch, beyond } => match self.repository.draft(&parsed, epoch, beyond).await {
                    None if self.summarizer.is_at_work(&parsed.chain, epoch, beyond) => Event::DraftPending,
                    found => Event::Draft(found),
                },
                Action::Summarize(summary)
                    if !self.summarizer.may_start_now(&target)
                        || self.summarizer.would_be_late(&summary, &target, request.deadline) =>
                {
                    postponed = Some(summary);
                    Event::Draft(None)
                }
                Action::Summarize(summary) => {
                    let (draft, time) =
                        self.summarizer.wait_for(summary, &target, &request.labels, request.deadline).await;
                    waited += time;
                    Event::Draft(draft)
                }
                Action::Store(checkpoint) => self.store(&mut request, &exchange, checkpoint).await,
                Action::Erase(erasure) => {
                    self.erase(&request, erasure, found.as_deref().filter(|_| erasure.replaces_previous)).await;
                    Event::Erased
                }
                Action::AskToRetry => Event::MayRetry(target.setup.rates.retries.check_key(&target.rate_key).is_ok()),
                Action::Relay => break held.ok_or_else(|| Unmanaged::Unread("there is no reply to relay".into()))?,
                Action::Send { mut body, then } => {
                    if let Some(recalled) = self.recaller.recall(&request, &exchange).await {
                        (body, exchange) = (recalled.body(), recalled);
                    }
                    let (sent, attempt) = self.attempt(&mut request, &mut exchange, body).await;
                    let (mut response, preempted_summary) = match sent {
                        Ok(sent) => sent,
                        Err(error) => {
                            break held.ok_or_else(|| {
                                Unmanaged::Failed(error, attempt.headers(&request, exchange.attempts()))
                            })?;
                        }
                    };
                    let trouble = match exchange.recovers() {
                        true => self.watch(&request, &mut response, &attempt, preempted_summary).await,
                        false => None,
                    };
                    let Some(trouble) = trouble else {
                        if parsed.request.purpose != Purpose::Count {
                            self.summarizer.note_answer(&target, response.status());
                        }
                        self.recaller.build_ahead(&request, &exchange, then.is_some());
                        if let Some(summary) = then.or(postponed).filter(|_| response.status().is_success()) {
                            self.summarizer.start(summary, &target, &request.labels).await;
                        } else if response.status().is_success() {
                            self.hold_for_pause(&request, &exchange);
                        }
                        self.tell_of_line(&request, &exchange);
                        break (response, attempt);
                    };
                    response.release_guards();
                    // A reply that was only cut short is worth more to the agent than a later error.
                    held = held
                        .filter(|(earlier, _)| is_answer(earlier) && !is_answer(&response))
                        .or(Some((response, attempt)));
                    input = trouble;
                    continue;
                }
            });
        };
        let totals = Totals { attempts: exchange.attempts(), waited };
        if request
            .labels
            .conversation
            .is_some_and(|id| self.repository.is_known_forgotten(id, request.labels.arrived_ms))
        {
            parsed.caches.forget_words();
        }
        let learners = (Arc::clone(&self.models), Arc::clone(&self.conversations), Arc::clone(&self.telemetry));
        let on_usage = attempt.finish(&mut response, request, totals, learners);
        Ok((response, on_usage))
    }

    async fn store(&self, request: &mut ManagedRequest, exchange: &Exchange, checkpoint: Checkpoint) -> Event {
        let (parsed, window) = (&request.parsed, exchange.budget().map(|budget| budget.window.usable()));
        let mut next = StoredCheckpoint::new(checkpoint, request.checkpoint.as_deref(), request.model.key, window);
        next.instructions = exchange.unmet_instructions(&next.checkpoint);
        let own = Arc::new(next.clone());
        let (mut stored, mut ours) = self.repository.add(&parsed.chain, next, request.labels.arrived_ms).await;
        // The writer that came first may have had other results under the same ids.
        if !ours && parsed.taken_back(&stored.checkpoint).is_some() {
            (stored, ours) = (own, true);
        }
        let pins = if ours { parsed.pins_dropped(&stored.checkpoint) } else { 0 };
        if pins > 0 {
            self.telemetry.record(&request.labels, telemetry::Event::PinsDropped { pins });
        }
        Event::Stored { checkpoint: Arc::clone(&request.checkpoint.insert(stored).checkpoint), ours }
    }

    async fn erase(&self, request: &ManagedRequest, erasure: Erasure, replaced: Option<&StoredCheckpoint>) {
        let Some((id, in_force)) = request.labels.conversation.zip(request.checkpoint.as_ref()) else { return };
        if erasure.taken_back != TakenBack::Slide {
            self.summarizer.cancel(id, i64::MAX);
        }
        let replaced = replaced.map(|stored| &*stored.checkpoint);
        self.repository.erase_taken_back(id, erasure.taken_back, &in_force.checkpoint, replaced).await.ok();
    }

    fn hold_for_pause(&self, request: &ManagedRequest, exchange: &Exchange) {
        let watched = request.labels.conversation.zip(request.cache_lifetime);
        if let Some((id, lifetime)) = watched.filter(|_| exchange.may_summarize_before_pause()) {
            let (target, labels) = (Arc::clone(&request.incoming.target), request.labels.clone());
            let bytes = request.parsed.request.body.len();
            self.idle.hold(id, lifetime, IdleRequest { exchange: exchange.clone(), target, labels, bytes });
        }
    }

    fn tell_of_line(&self, request: &ManagedRequest, exchange: &Exchange) {
        if let Some((id, (line, least))) = request.labels.conversation.zip(exchange.line_out_of_reach())
            && !self.told.contains_key(&id)
        {
            self.told.insert(id, ());
            self.telemetry.record(&request.labels, telemetry::Event::LineOutOfReach { line, least });
        }
    }

    /// Sends the request. Once it is on its way, and while the provider answers, finishes its count.
    async fn attempt(
        &self,
        request: &mut ManagedRequest,
        exchange: &mut Exchange,
        body: Option<Vec<Bytes>>,
    ) -> (Result<(HeldResponse, bool), ProxyError>, Attempt) {
        for command in std::mem::take(&mut request.commands) {
            self.repository.mark_done(command).await;
        }
        let ((on_sent, is_sent), (on_answer, is_answered)) = (oneshot::channel(), oneshot::channel::<()>());
        let (is_retry, body_bytes) = (exchange.attempts() > 1, request.parsed.request.body.len());
        let (rewritten, outgoing) = (body.clone(), exchange.outgoing_items());
        let body = beside_held_history(request, exchange, body).await;
        let with_usage = with_usage(request, body.as_deref()).await;
        let (hides_usage, body) = (with_usage.is_some(), with_usage.or(body));
        let is_respelled = hides_usage || !request.sources.is_empty();
        let sent = is_respelled.then(|| body.clone().unwrap_or_else(|| vec![request.incoming.readable.clone()]));

        let send = async {
            let _on_answer = on_answer;
            let (response, preempted_summary) = self.send(request, body, is_retry, on_sent).await?;
            let response = if hides_usage { response.hiding_usage() } else { response };
            Ok((self.keeping_turn(request, outgoing, response), preempted_summary))
        };
        let count = async {
            // A provider may answer before it has read the whole body.
            futures_util::future::select(is_sent, is_answered).await;
            finish_count(exchange, body_bytes).await;
            self.keep_for_people(request, exchange, rewritten, sent);
        };
        let (sent, ()) = tokio::join!(send, count);
        (sent, Attempt::of(exchange))
    }

    fn keep_for_people(
        &self,
        request: &ManagedRequest,
        exchange: &Exchange,
        rewritten: Option<Vec<Bytes>>,
        sent: Option<Vec<Bytes>>,
    ) {
        let ManagedRequest { incoming, parsed, labels, .. } = request;
        let Some(conversation) = labels.conversation.filter(|_| parsed.request.purpose != Purpose::Count) else {
            return;
        };
        let reading = Reading {
            dialect: incoming.target.dialect,
            endpoint: incoming.target.endpoint.clone(),
            caches: Arc::clone(&parsed.caches),
            chain: parsed.chain.clone(),
            checkpoint: request.checkpoint.as_ref().map(|stored| Arc::clone(&stored.checkpoint)),
            recalls: exchange.recalls().clone(),
            ratio: exchange.ratio(),
            secrets: parsed.secrets.clone(),
        };
        let last = LastRequest {
            received: Kept::Fresh(vec![parsed.request.body.clone()]),
            rewritten: rewritten.map(Kept::Fresh),
            sent: sent.map(Kept::Fresh),
            reading: Arc::new(reading),
            time: std::time::Instant::now(),
            arrived_ms: labels.arrived_ms,
        };
        self.last_requests.keep(conversation, last);
    }

    /// Has the turn kept once the reply has ended, if a later request may name it.
    fn keeping_turn(&self, request: &ManagedRequest, sent: Arc<[Item]>, response: HeldResponse) -> HeldResponse {
        if !request.is_kept {
            return response;
        }
        let (incoming, parsed, sources) =
            (request.incoming.clone(), Arc::clone(&request.parsed), request.sources.clone());
        response.keeping_response(self.held.keeping(NewTurn {
            incoming,
            parsed,
            sources,
            is_resent: request.is_resent,
            sent,
        }))
    }

    /// The head of the reply, and whether a summary had to give way for it.
    async fn send(
        &self,
        request: &ManagedRequest,
        body: Option<Vec<Bytes>>,
        is_retry: bool,
        on_sent: OnSent,
    ) -> Result<(HeldResponse, bool), ProxyError> {
        let ManagedRequest { incoming, model, .. } = request;
        let mut headers = incoming.target.headers.clone();
        if body.is_some() {
            headers::for_new_body(&mut headers);
        }
        if is_retry {
            headers::for_new_attempt(&mut headers);
        }
        let takes_turn = request.parsed.request.purpose != Purpose::Count;
        let mut turn = if takes_turn { self.summarizer.take_turn(model).await } else { None };
        let body = body.unwrap_or_else(|| vec![incoming.sent.clone()]);
        let mut response = incoming.target.post(incoming.target.uri.clone(), headers, body, Some(on_sent)).await?;
        if takes_turn && turn.is_none() && headers::text(&response.head.headers, http::header::SERVER) == "llama.cpp" {
            self.models.servers.note_llama_cpp(model.key);
            turn = self.summarizer.take_turn(model).await;
        }
        let preempted_summary = turn.as_ref().is_some_and(|turn| turn.preempted_summary);
        turn.into_iter().for_each(|turn| response.guard(turn));
        Ok((response, preempted_summary))
    }

    /// Holds the reply until it is plain whether it should go to the agent. If not, says what is wrong with it.
    async fn watch(
        &self,
        request: &ManagedRequest,
        response: &mut HeldResponse,
        attempt: &Attempt,
        preempted_summary: bool,
    ) -> Option<Input> {
        let refused = response.status().is_client_error() || response.status().is_server_error();
        if !refused && response.reply().is_none() {
            return None;
        }
        let (now, least) = (Instant::now(), if refused { ERROR_HOLD } else { MIN_HOLD });
        let latest = if response.is_stream() { request.deadline.min(now + HOLD) } else { request.deadline };
        response.hold(latest.max(now + least)).await;
        let Some(reply) = response.reply().filter(|reply| reply.error.is_none()) else {
            let diagnosis = request.incoming.target.diagnose(response);
            if preempted_summary && diagnosis.class == Class::Other && !response.status().is_client_error() {
                sleep(SLOT_RELEASE).await;
                return Some(Input::Collision);
            }
            return Some(match request.incoming.target.cap(response) {
                Some(cap) => Input::Capped(cap, diagnosis),
                None => Input::Event(Event::Refused(diagnosis)),
            });
        };
        if reply.stop == Some(Stop::WindowFull) && !reply.has_output {
            return Some(Input::Event(Event::Refused(Diagnosis::overflow(None))));
        }
        let (reply, believed) = (reply.clone(), attempt.sent.budget().map(|budget| budget.window.usable()));
        if let Some(tokens) = self.models.truncated_to(&request.model, &attempt.sent, &reply).await {
            let (window, _) = self.models.resolve(&request.model, request.labels.conversation, request.deadline).await;
            if let Some(window) = window.filter(|window| Some(window.usable()) < believed) {
                self.models.report_truncation(&request.model, &request.labels, &attempt.sent, &reply, tokens);
                return Some(Input::Truncated(window));
            }
        }
        attempt.sent.ran_short(&reply).then_some(Input::Event(Event::RanShort))
    }
}

/// The body that asks for usage, where the agent has not and Plimsoll needs it.
async fn with_usage(request: &ManagedRequest, body: Option<&[Bytes]>) -> Option<Vec<Bytes>> {
    let pieces =
        request.asks_for_usage.then(|| body.map_or_else(|| vec![request.incoming.readable.clone()], <[_]>::to_vec))?;
    Some(vec![on_blocking_pool(move || asking_for_usage(&pieces.concat())).await??.into()])
}

/// `body`, or for a history that the provider holds in part, what it does not hold.
async fn beside_held_history(
    request: &ManagedRequest,
    exchange: &Exchange,
    body: Option<Vec<Bytes>>,
) -> Option<Vec<Bytes>> {
    if request.sources.is_empty() {
        return body;
    }
    let (exchange, held) = (exchange.clone(), request.sources.history.clone());
    on_blocking_pool(move || exchange.body_beside(&held)).await.flatten()
}

/// Only a start with nothing to decide is light work. `None` if the step panics.
async fn step(mut exchange: Exchange, input: Input, body_bytes: usize) -> Option<(Action, Exchange)> {
    let is_light = matches!(input, Input::Event(Event::Start)) && !exchange.has_work();
    let work = if is_light { Work::Light } else { Work::over(body_bytes) };
    let step = move || {
        let action = match input {
            Input::Event(event) => exchange.step(event),
            Input::Truncated(window) => exchange.on_truncated(window),
            Input::Capped(cap, diagnosis) => exchange.on_capped(cap, &diagnosis),
            Input::Collision => exchange.on_collision(),
        };
        (action, exchange)
    };
    blocking::run(work, step).await
}

fn is_answer(response: &HeldResponse) -> bool {
    response.reply().is_some_and(|reply| reply.has_output && reply.error.is_none())
}

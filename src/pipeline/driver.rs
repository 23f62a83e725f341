//! Drives one exchange: does what it asks for, and tells it what came of that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::incoming::{FAILED, Unmanaged};
use super::learn::{Attempt, Learner};
use super::managed::ManagedRequest;
use super::services::Services;
use super::{held, pauses, recall, trouble, warming};
use crate::blocking::{self, Work};
use crate::compact::{Checkpoint, StoredCheckpoint, TakenBack, pins, verify};
use crate::conversations::LastRequest;
use crate::dialect::Purpose;
use crate::exchange::{Action, Erasure, Event, Exchange, OutgoingBody, OutgoingRequest, SummaryRequest};
use crate::models::RequestTurn;
use crate::net::{ProxyError, headers};
use crate::telemetry::{self, Span};
use crate::upstream::HeldResponse;

/// A request is compressed once it has been the last for this long, which is as a rule while the model answers.
const PACK_AFTER: Duration = Duration::from_millis(100);

struct Driver<'a> {
    services: &'a Arc<Services>,
    request: ManagedRequest,
    /// The checkpoint that was in force when the request arrived.
    found: Option<Arc<StoredCheckpoint>>,
    /// A summary that was not worth waiting for, or could not start yet. It follows the accepted request.
    postponed: Option<SummaryRequest>,
}

/// The reply for the agent, and who learns from it. The exchange bounds the loop.
pub(super) async fn drive(
    services: &Arc<Services>,
    request: ManagedRequest,
    mut exchange: Exchange,
) -> Result<(HeldResponse, Learner), Unmanaged> {
    let mut driver = Driver { services, found: request.checkpoint.clone(), request, postponed: None };
    let mut event = Event::Start;
    let mut refused: Option<(HeldResponse, Attempt)> = None;
    let (mut response, attempt) = loop {
        let action;
        (action, exchange) = driver.step(exchange, event).await.ok_or(Unmanaged::Unread(FAILED.into()))?;
        let request = &driver.request;
        event = match action {
            Action::FindDraft { epoch, beyond } => driver.find_draft(epoch, beyond).await,
            Action::Summarize(summary) => driver.summarize(summary).await,
            Action::Store(checkpoint) => driver.store(&exchange, checkpoint).await,
            Action::Erase(erasure) => driver.erase(erasure).await,
            Action::Recall(search) => {
                Event::Recalled(recall::find(services, request, *search, exchange.request().recalls()).await)
            }
            Action::AskToRetry => {
                let target = &request.incoming.target;
                Event::MayRetry(target.setup.rates.retries.check_key(&target.rate_key).is_ok())
            }
            Action::PassThrough { reason } => return Err(Unmanaged::Unread(reason.into())),
            Action::Relay => break refused.ok_or_else(|| Unmanaged::Unread("there is no reply to relay".into()))?,
            Action::Send { body, then } => {
                let (mut attempt, sent) = (Attempt::of(&exchange), request.keep_warm.and_then(|_| body.bytes.clone()));
                let (mut response, turn) = match driver.send(exchange.request(), body, &mut attempt.span).await {
                    Ok(sent) => sent,
                    Err(ProxyError::ImageLost) => {
                        event = Event::ImageLost;
                        continue;
                    }
                    Err(error) => {
                        attempt.span.unanswered();
                        let headers = attempt.headers(&driver.request, exchange.request().attempts());
                        break refused.ok_or(Unmanaged::Failed(error, headers))?;
                    }
                };
                let preempted = turn.as_ref().is_some_and(|turn| turn.preempted_summary);
                let trouble = match exchange.request().recovers() {
                    true => trouble::find(services, &driver.request, (&attempt.sent, &mut response), preempted).await,
                    false => None,
                };
                let Some(trouble) = trouble else {
                    attempt.turn = turn;
                    if response.status().is_success() {
                        warming::hold(services, &driver.request, sent, attempt.sent.tokens());
                    }
                    driver.follow_up(&exchange, response.status(), then).await;
                    break (response, attempt);
                };
                attempt.span.answered(response.status().as_u16(), response.reply());
                driver.request.delays.note_refused();
                // A reply that was only cut short is worth more to the agent than a later error.
                refused = refused
                    .filter(|(earlier, _)| is_answer(earlier) && !is_answer(&response))
                    .or(Some((response, attempt)));
                trouble
            }
        };
    };
    let request = driver.request;
    if request.conversation.as_ref().is_some_and(|it| it.records.is_known_forgotten(request.labels.arrived_ms)) {
        request.parsed.caches.forget_words();
    }
    let learner = attempt.finish(services, request, &mut response, exchange.request().attempts());
    Ok((response, learner))
}

impl Driver<'_> {
    /// `None` if the step panics.
    async fn step(&self, mut exchange: Exchange, event: Event) -> Option<(Action, Exchange)> {
        let bytes = self.request.parsed.request.body.len();
        let work = match event {
            Event::Start if !exchange.has_work() && exchange.request().is_only_spliced() => Work::Light,
            Event::Start if !exchange.has_work() => Work::parsing(bytes),
            Event::ImageLost => Work::Light,
            Event::Recalled(_) => Work::parsing(bytes).max(Work::Short),
            _ => Work::counting(bytes),
        };
        let (action, mut exchange) = blocking::run(work, move || (exchange.step(event), exchange)).await?;
        for decision in exchange.take_decisions() {
            self.services.telemetry.record(&self.request.labels, telemetry::Event::Decision(decision));
        }
        Some((action, exchange))
    }

    async fn find_draft(&self, epoch: u32, beyond: usize) -> Event {
        let ManagedRequest { parsed, conversation, .. } = &self.request;
        let Some(conversation) = conversation else { return Event::Draft(None) };
        match conversation.records.drafts().find(parsed, epoch, beyond).await {
            None if self.services.summarizer.is_at_work(&parsed.chain, epoch, beyond) => Event::DraftPending,
            found => Event::Draft(found),
        }
    }

    async fn summarize(&mut self, summary: SummaryRequest) -> Event {
        let (summarizer, deadline) = (&self.services.summarizer, self.request.deadline);
        let Some(origin) = self.request.origin() else { return Event::Draft(None) };
        if !summarizer.may_start_now(&origin.agent) || summarizer.would_be_late(&summary, &origin.agent, deadline) {
            self.postponed = Some(summary);
            return Event::Draft(None);
        }
        let _span = origin.labels.span.wait();
        let (draft, waited) = summarizer.wait_for(summary, &origin, deadline).await;
        self.request.delays.waited += waited;
        Event::Draft(draft)
    }

    async fn store(&mut self, exchange: &Exchange, checkpoint: Checkpoint) -> Event {
        let request = &mut self.request;
        let window = exchange.request().budget().map(|budget| budget.window.usable());
        let mut next = StoredCheckpoint::new(checkpoint, request.checkpoint.as_deref(), request.model.key, window);
        next.instructions = exchange.unmet_instructions(&next.checkpoint);
        let first = match &request.conversation {
            Some(conversation) => {
                Some(conversation.records.checkpoints().add(next.clone(), request.labels.arrived_ms).await)
            }
            None => None,
        };
        // The writer that came first may have had other results under the same ids.
        let first =
            first.filter(|(stored, ours)| *ours || verify::taken_back(&request.parsed, &stored.checkpoint).is_none());
        let (stored, ours) = first.unwrap_or((Arc::new(next), true));
        if let Some(conversation) = request.conversation.as_ref().filter(|_| stored.checkpoint.reason.is_users()) {
            let before = request.checkpoint.as_ref().map(|stored| &*stored.checkpoint);
            let omissions = conversation.records.omissions();
            omissions.follow(&request.parsed, before, &stored.checkpoint, request.labels.arrived_ms).await;
        }
        let pins = if ours { pins::pins_dropped(&request.parsed, &stored.checkpoint) } else { 0 };
        if pins > 0 {
            self.services.telemetry.record(&request.labels, telemetry::Event::PinsDropped { pins });
        }
        Event::Stored { checkpoint: Arc::clone(&request.checkpoint.insert(stored).checkpoint), ours }
    }

    async fn erase(&self, Erasure { taken_back, replaces_previous }: Erasure) -> Event {
        if let Some((conversation, in_force)) = self.request.conversation.as_ref().zip(self.request.checkpoint.as_ref())
        {
            if taken_back != TakenBack::Slide {
                conversation.cancel_summaries();
            }
            let replaced = self.found.as_ref().filter(|_| replaces_previous).map(|stored| &*stored.checkpoint);
            conversation.records.checkpoints().erase_taken_back(taken_back, &in_force.checkpoint, replaced).await.ok();
        }
        Event::Erased
    }

    /// The head of the reply, and the request's turn on a server where it takes turns with summaries. `span` begins here.
    async fn send(
        &mut self,
        outgoing: &OutgoingRequest,
        body: OutgoingBody,
        span: &mut Span,
    ) -> Result<(HeldResponse, Option<RequestTurn>), ProxyError> {
        let commands = std::mem::take(&mut self.request.commands);
        let ManagedRequest { ref incoming, ref parsed, ref conversation, ref model, ref labels, .. } = self.request;
        if let Some(conversation) = conversation {
            for command in commands {
                conversation.records.commands().mark_done(command).await;
            }
        }
        let (models, target) = (&self.services.models, &incoming.target);
        let mut headers = target.headers.clone();
        if body.bytes.is_some() {
            headers::for_new_body(&mut headers);
        }
        if outgoing.attempts() > 1 {
            headers::for_new_attempt(&mut headers);
        }
        let generates = parsed.request.purpose != Purpose::Count;
        let mut turn = None;
        if generates {
            self.keep_for_people(outgoing, &body);
            turn = models.take_turn(model).await;
        }
        let bytes = body.bytes.unwrap_or_else(|| vec![incoming.sent.clone()]);
        *span = labels.call(&target.endpoint, &target.upstream.host);
        span.pass_on(&mut headers);
        self.request.delays.note_sent();
        let mut response = incoming.send(headers, bytes).await?;
        let accepted = Instant::now();
        if let Some(background) = &self.request.background {
            response = background.follow(&self.services.backgrounds, incoming, response).await;
        }
        let in_background = accepted.elapsed();
        if generates && turn.is_none() && headers::text(&response.head.headers, http::header::SERVER) == "llama.cpp" {
            model.note_llama_cpp();
            turn = models.take_turn(model).await;
        }
        if body.hides_usage {
            response.hide_usage();
        }
        if held::keeps(self.services, incoming, parsed) {
            response.keep_response();
        }
        self.request.deadline += in_background;
        Ok((response, turn))
    }

    /// Starts the work that waits for the provider's answer.
    async fn follow_up(&mut self, exchange: &Exchange, answer: http::StatusCode, then: Option<SummaryRequest>) {
        let (services, request) = (self.services, &self.request);
        if request.parsed.request.purpose != Purpose::Count {
            services.summarizer.note_answer(&request.incoming.target, answer);
        }
        if answer.is_success() {
            recall::build_ahead(services, request, exchange.request(), then.is_some());
        }
        if let Some((line, least)) = exchange.line_out_of_reach() {
            let event = telemetry::Event::LineOutOfReach { line, least };
            services.telemetry.record_once(request.labels.conversation, &request.labels, event);
        }
        match then.or(self.postponed.take()).and_then(|summary| Some((summary, request.origin()?))) {
            _ if !answer.is_success() => {}
            Some((summary, origin)) => services.summarizer.start(summary, &origin).await,
            None => pauses::hold(services, request, exchange.request()),
        }
    }

    fn keep_for_people(&self, outgoing: &OutgoingRequest, body: &OutgoingBody) {
        let ManagedRequest { incoming, parsed, conversation, .. } = &self.request;
        let Some(conversation) = conversation.clone() else { return };
        let room = self.services.conversations.room_for(parsed.request.body.len());
        let own = (&incoming.target.endpoint, &incoming.readable);
        let last = room.map(|room| Arc::new(LastRequest::new((outgoing, body), own, incoming.arrived_ms, room)));
        let fresh = last.as_ref().map(Arc::downgrade).unwrap_or_default();
        if let Some(mut memory) = conversation.memory_for(incoming.arrived_ms) {
            memory.last_request = last;
        }
        tokio::spawn(async move {
            sleep(PACK_AFTER).await;
            let fresh = fresh.upgrade()?;
            let (fresh, packed) = blocking::run(Work::Long, move || (Arc::clone(&fresh), fresh.packed())).await?;
            *conversation.memory().last_request.as_mut().filter(|last| Arc::ptr_eq(last, &fresh))? = Arc::new(packed);
            Some(())
        });
    }
}

fn is_answer(response: &HeldResponse) -> bool {
    response.reply().is_some_and(|reply| reply.has_output && reply.error.is_none())
}

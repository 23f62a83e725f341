//! One request as it was sent upstream: the headers that tell of it, and what is learned and recorded from its reply.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;

use super::held::{self, NewTurn};
use super::managed::ManagedRequest;
use super::services::Services;
use crate::blocking::{Deferred, Work};
use crate::conversations::{Conversation, NewPlace};
use crate::dialect::Purpose;
use crate::exchange::{Exchange, OutgoingRequest, SentRequest, Snapshot};
use crate::history::Chain;
use crate::models::{Answered, Model, RequestTurn};
use crate::net::headers;
use crate::recover::Class;
use crate::telemetry::{Event, Labels, Particulars, RequestAction, RequestRecord, Span};
use crate::upstream::{HeldResponse, Outcome};

/// It stays with its reply, which may be relayed after later attempts have failed.
pub(super) struct Attempt {
    pub sent: SentRequest,
    /// On a server where requests take turns with summaries.
    pub turn: Option<RequestTurn>,
    pub span: Span,
    action: RequestAction,
    outgoing: OutgoingRequest,
}

/// What is kept of a request while its reply is relayed. That is no body, unless the provider will hold the turn.
pub(super) struct Learner {
    services: Arc<Services>,
    conversation: Option<Arc<Conversation>>,
    place: Option<NewPlace>,
    model: Model,
    labels: Labels,
    chain: Chain,
    sent: SentRequest,
    record: RequestRecord,
    snapshot: Option<Deferred<Arc<Snapshot>>>,
    new_turn: Option<NewTurn>,
    arrived: Instant,
    added: Duration,
    /// That of the attempt.
    span: Span,
    /// The reply's usage is that of an ordinary request.
    measures: bool,
    /// No error had shown when the reply went to the agent, so any comes too late for a retry.
    is_unjudged: bool,
    _turn: Option<RequestTurn>,
}

impl Attempt {
    /// The request that `exchange` has just asked to be sent.
    pub fn of(exchange: &Exchange) -> Self {
        let action = match exchange.request().checkpoint() {
            Some(_) if exchange.has_new_checkpoint() => RequestAction::Compact,
            Some(_) => RequestAction::Reuse,
            None => RequestAction::Pass,
        };
        Self {
            sent: exchange.sent_request(),
            turn: None,
            span: Span::default(),
            action,
            outgoing: exchange.request().clone(),
        }
    }

    pub fn headers(&self, request: &ManagedRequest, attempts: u32) -> HeaderMap {
        let all = [
            (headers::ACTION, Some(HeaderValue::from_static(self.action.name()))),
            (headers::TOKENS, Some(self.sent.tokens().into())),
            (headers::WINDOW, self.sent.budget().map(|budget| budget.window.tokens.into())),
            (headers::ATTEMPTS, Some(attempts.into())),
            (headers::CONVERSATION, request.labels.conversation.and_then(|id| id.short().try_into().ok())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Puts Plimsoll's headers on the reply, which has taken so many `attempts`.
    pub fn finish(
        self,
        services: &Arc<Services>,
        request: ManagedRequest,
        response: &mut HeldResponse,
        attempts: u32,
    ) -> Learner {
        // Another Plimsoll upstream may have set them.
        for name in [headers::WINDOW, headers::CONVERSATION] {
            response.head.headers.remove(name);
        }
        response.head.headers.extend(self.headers(&request, attempts));

        let Self { sent, turn, span, action, outgoing } = self;
        let (added, waited) = (request.delays.added, request.delays.waited);
        let ManagedRequest {
            incoming, parsed, conversation, place, model, labels, sources, is_resent, background, ..
        } = request;
        let (budget, purpose) = (sent.budget(), parsed.request.purpose);
        let record = RequestRecord {
            status: response.status().as_u16(),
            action,
            attempts,
            generates: purpose != Purpose::Count,
            tokens_received: outgoing.tokens_received(),
            tokens_sent: sent.tokens(),
            tokens_reported: None,
            tokens_cached: 0,
            window: budget.map(|budget| budget.window.tokens),
            window_source: budget.map(|budget| budget.window.source),
            proactive_line: budget.and_then(|budget| budget.proactive),
            hard_line: budget.map(|budget| budget.hard),
            waited_ms: waited.as_micros().div_ceil(1000) as u64,
            ms: 0,
        };
        let measures =
            purpose == Purpose::Generate && response.status().is_success() && !parsed.request.has_continuation_token();
        let (items, work) = (Arc::clone(outgoing.items()), Work::parsing(parsed.request.body.len()));
        Learner {
            services: Arc::clone(services),
            conversation,
            place,
            model,
            labels,
            chain: parsed.chain.clone(),
            sent,
            snapshot: record.generates.then(|| Deferred::new(work, move || Arc::new(Snapshot::of(&outgoing)))),
            record,
            arrived: incoming.arrived,
            added,
            span,
            new_turn: held::keeps(services, &incoming, &parsed).then_some(NewTurn {
                incoming,
                parsed,
                sources,
                is_resent,
                sent: items,
                attempts: background.map(|background| background.ids()).unwrap_or_default(),
            }),
            measures,
            is_unjudged: response.reply().is_some_and(|reply| reply.error.is_none()),
            _turn: turn,
        }
    }
}

impl Learner {
    pub async fn learn(self, Outcome { reply, pace, interruption, response }: Outcome) {
        let Self { services, conversation, model, labels, chain, sent, record, snapshot, .. } = self;
        let lessons = conversation.as_ref().map(|conversation| Arc::clone(&conversation.memory().lessons));
        if let Some((error, lessons)) = reply.error.as_ref().zip(lessons.as_ref()).filter(|_| self.is_unjudged) {
            let diagnosis = model.target.setup.config.classifier.classify(record.status, error.as_bytes());
            if matches!(diagnosis.class, Class::Overflow | Class::OutputBudget) {
                lessons.note_late_overflow(diagnosis);
            }
        }
        if let Some((conversation, whole)) = conversation.zip(chain.at(chain.steps())) {
            conversation.memory().lineages.note_issued(whole, &reply.issued);
        }
        let price = model.price().filter(|_| !model.server().is_self_hosted());
        self.span.answered(record.status, Some(&reply));
        let (is_unstored, added) = (reply.is_unstored, Some(self.added));
        let particulars = Particulars { snapshot, price, interruption, is_unstored, added, model: None };
        let ms = self.arrived.elapsed().as_millis() as u64;
        let record =
            RequestRecord { tokens_reported: reply.input_tokens, tokens_cached: reply.cached_tokens, ms, ..record };
        if self.measures && reply.error.is_none() && (reply.has_output || reply.stop.is_some()) {
            services.models.learn(Answered {
                model,
                labels: labels.clone(),
                lessons,
                steps: chain.steps(),
                sent,
                reply,
                pace,
            });
        }
        services.telemetry.record_with(&labels, Event::Request(record), particulars);
        if let Some(outcome) = interruption {
            services.telemetry.record(&labels, labels.interrupted(outcome));
        }
        if let Some(place) = self.place {
            tokio::spawn(place.store(Arc::clone(&services.repository)));
        }
        if let Some((new_turn, response)) = self.new_turn.zip(response) {
            new_turn.keep(&services, response).await;
        }
    }
}

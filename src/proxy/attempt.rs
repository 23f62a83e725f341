//! One request as it was sent upstream: the headers that tell of it, and what is learned and recorded from its reply.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};

use super::conversations::Conversations;
use super::prepare::ManagedRequest;
use crate::blocking::{Deferred, Work};

use crate::dialect::{Purpose, Reply};
use crate::exchange::{Exchange, SentRequest};
use crate::models::{Answered, Models};
use crate::net::headers;
use crate::recover::Class;
use crate::telemetry::{Event, Particulars, RequestAction, RequestRecord, Telemetry};
use crate::upstream::{HeldResponse, OnUsage};

/// It stays with its reply, which may be relayed after later attempts have failed.
pub(super) struct Attempt {
    pub sent: SentRequest,
    action: RequestAction,
    exchange: Exchange,
}

/// What all of a request's attempts came to.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub attempts: u32,
    /// The time spent waiting for a summary.
    pub waited: Duration,
}

impl Attempt {
    /// The request that `exchange` has just had sent.
    pub fn of(exchange: &Exchange) -> Self {
        let action = match exchange.checkpoint() {
            Some(_) if exchange.has_new_checkpoint() => RequestAction::Compact,
            Some(_) => RequestAction::Reuse,
            None => RequestAction::Pass,
        };
        Self { sent: exchange.sent_request(), action, exchange: exchange.clone() }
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

    /// Puts Plimsoll's headers on the reply, and returns what to call once its usage is known.
    pub fn finish(
        self,
        response: &mut HeldResponse,
        request: ManagedRequest,
        totals: Totals,
        (models, conversations, telemetry): (Arc<Models>, Arc<Conversations>, Arc<Telemetry>),
    ) -> OnUsage {
        // Another Plimsoll upstream may have set them.
        for name in [headers::WINDOW, headers::CONVERSATION] {
            response.head.headers.remove(name);
        }
        response.head.headers.extend(self.headers(&request, totals.attempts));

        let (purpose, steps) = (request.parsed.request.purpose, request.parsed.chain.steps());
        let record = self.record(response.status().as_u16(), purpose, totals);
        let (Self { sent, exchange, .. }, arrived) = (self, request.incoming.arrived);
        let work = Work::of(request.parsed.request.body.len(), exchange.uncounted());
        let chain = request.parsed.chain.clone();
        let ManagedRequest { model, labels, .. } = request;
        let snapshot = record.generates.then(|| Deferred::new(work, move || Arc::new(exchange.snapshot())));
        let price = model.price().filter(|_| !models.servers.last(model.key).info.server.is_self_hosted());
        let measures = purpose == Purpose::Generate && response.status().is_success();
        // An error that shows from now on comes too late for a retry.
        let is_unjudged = response.reply().is_some_and(|reply| reply.error.is_none());
        Box::new(move |reply: &Reply, pace, interruption| {
            if let Some((error, id)) = reply.error.as_ref().zip(labels.conversation).filter(|_| is_unjudged) {
                let diagnosis = model.target.setup.config.classifier.classify(record.status, error.as_bytes());
                if matches!(diagnosis.class, Class::Overflow | Class::OutputBudget) {
                    models.windows.note_late_overflow(id, diagnosis);
                }
            }
            conversations.note_issued(&chain, &reply.issued);
            if measures && reply.error.is_none() && (reply.has_output || reply.stop.is_some()) {
                models.learn(Answered { model, labels: labels.clone(), steps, sent, reply: reply.clone(), pace });
            }
            let (tokens_reported, tokens_cached) = (reply.input_tokens, reply.cached_tokens);
            let ms = arrived.elapsed().as_millis() as u64;
            telemetry.record_with(
                &labels,
                Event::Request(RequestRecord { tokens_reported, tokens_cached, ms, ..record }),
                Particulars { snapshot, price, interruption, is_unstored: reply.is_unstored },
            );
            interruption
                .into_iter()
                .for_each(|outcome| telemetry.record(&labels, Event::interrupted(outcome, &labels)));
        })
    }

    fn record(&self, status: u16, purpose: Purpose, totals: Totals) -> RequestRecord {
        let (budget, tokens) = (self.sent.budget(), self.sent.tokens());
        RequestRecord {
            status,
            action: self.action,
            attempts: totals.attempts,
            generates: purpose != Purpose::Count,
            tokens_received: self.exchange.tokens_received(),
            tokens_sent: tokens,
            tokens_reported: None,
            tokens_cached: 0,
            window: budget.map(|budget| budget.window.tokens),
            window_source: budget.map(|budget| budget.window.source),
            proactive_line: budget.and_then(|budget| budget.proactive),
            hard_line: budget.map(|budget| budget.hard),
            waited_ms: totals.waited.as_micros().div_ceil(1000) as u64,
            ms: 0,
        }
    }
}

//! The end of an exchange: Plimsoll's headers on the reply, and what is learned and recorded once its usage is known.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use super::drive::Driver;
use super::headers;
use super::journal::{Happening, Treatment, Turn};
use super::relay::{Relay, Settle};
use crate::budget::Source;
use crate::dialect::{Purpose, Reply};
use crate::exchange::{Exchange, Lesson};

pub(super) fn prepare(driver: Driver<'_>, exchange: &Exchange, mut relay: Relay) -> (Relay, Settle) {
    let budget = exchange.budget();
    let mut turn = Turn {
        status: relay.status().as_u16(),
        action: treatment(exchange),
        attempts: exchange.attempts(),
        generates: driver.subject.request.purpose != Purpose::Count,
        tokens_received: exchange.tokens() + exchange.checkpoint().map_or(0, |checkpoint| checkpoint.tokens_removed),
        tokens_sent: exchange.tokens(),
        tokens_reported: None,
        tokens_cached: 0,
        window: budget.map(|budget| budget.window.tokens),
        window_source: budget.map(|budget| budget.window.source),
        proactive_line: budget.and_then(|budget| budget.proactive),
        hard_line: budget.map(|budget| budget.hard),
        waited_ms: driver.waited.as_micros().div_ceil(1000) as u64,
        ms: 0,
    };
    let conversation = driver.about.conversation;
    // Another Plimsoll upstream may have set them.
    for name in [headers::WINDOW, headers::CONVERSATION] {
        relay.head.headers.remove(name);
    }
    relay.head.headers.extend(headers(&driver, exchange));

    let (proxy, about, model, arrived) =
        (Arc::clone(driver.proxy), driver.about.clone(), driver.model, driver.arrival.arrived);
    let (receipt, steps) = (exchange.receipt(), driver.subject.chain.steps());
    let glimpse = driver.glimpse.filter(|_| turn.generates && conversation.is_some());
    let measures = driver.subject.request.purpose == Purpose::Generate && relay.status().is_success();
    let settle = move |reply: &Reply| {
        if measures && reply.error.is_none() && (reply.has_output || reply.stop.is_some()) {
            let measured = receipt.record(reply);
            proxy.calibrations.save(&proxy, model);
            if let Some(tokens) = receipt.accepted(measured, reply) {
                proxy.windows.note_accepted(model, tokens);
            }
            if let Some(lesson) = receipt.lesson(measured) {
                proxy.windows.learn(model, conversation, lesson);
                let (tokens, source) = match lesson {
                    Lesson::Limit(tokens) => (tokens, Source::Learned),
                    Lesson::Guess(tokens) => (tokens, Source::Guess),
                };
                proxy.journal.record(&about, Happening::WindowLearned { tokens, source }, None);
            }
            if let Some(conversation) = conversation.filter(|_| receipt.ran_short(reply)) {
                proxy.windows.note_ran_short(conversation, steps);
            }
        }
        (turn.tokens_reported, turn.tokens_cached) = (reply.input_tokens, reply.cached_tokens);
        turn.ms = arrived.elapsed().as_millis() as u64;
        proxy.journal.record(&about, Happening::Request(turn), glimpse);
    };
    (relay, Box::new(settle))
}

pub(super) fn headers(driver: &Driver<'_>, exchange: &Exchange) -> HeaderMap {
    let all = [
        (headers::ACTION, Some(HeaderValue::from_static(treatment(exchange).name()))),
        (headers::TOKENS, Some(exchange.tokens().into())),
        (headers::WINDOW, exchange.budget().map(|budget| budget.window.tokens.into())),
        (headers::ATTEMPTS, Some(exchange.attempts().into())),
        (headers::CONVERSATION, driver.about.conversation.and_then(|id| id.short().try_into().ok())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn treatment(exchange: &Exchange) -> Treatment {
    match exchange.checkpoint() {
        Some(_) if exchange.compacted() => Treatment::Compact,
        Some(_) => Treatment::Reuse,
        None => Treatment::Pass,
    }
}

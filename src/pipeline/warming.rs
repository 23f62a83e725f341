//! `keep_warm`: has the provider read a conversation's last prompt again, shortly before its cache would expire.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::managed::ManagedRequest;
use super::services::Services;
use crate::blocking::{self, Work};
use crate::compact::Cost;
use crate::conversations::{Conversation, Warming};
use crate::dialect::WarmingCall;
use crate::net::headers;
use crate::store::now_ms;
use crate::telemetry::{Event, Particulars};

/// Providers cache no shorter prompt, and writing it again would cost next to nothing.
const MIN_TOKENS: u64 = 1_024;
const MAX_CALL: Duration = Duration::from_secs(60);

/// Holds a request that the provider has accepted as `sent`, with so many `tokens`.
pub(super) fn hold(services: &Services, request: &ManagedRequest, sent: Option<Vec<Bytes>>, tokens: u64) {
    let ManagedRequest { parsed, model, labels, .. } = request;
    if let Some((keep_warm, lifetime)) = request.keep_warm.zip(request.cache_lifetime).filter(|_| tokens >= MIN_TOKENS)
        && !model.server().is_self_hosted()
        && let Some(room) = services.conversations.room_for(parsed.request.body.len())
        && let Some(mut memory) = request.conversation.as_ref().and_then(|it| it.memory_for(labels.arrived_ms))
    {
        let until_ms = memory.pauses.seen_ms.unwrap_or(0).saturating_add(keep_warm.as_millis() as i64);
        let (parsed, model, labels) = (Arc::clone(parsed), model.clone(), labels.clone());
        memory.pauses.warming =
            Some(Arc::new(Warming { parsed, sent, tokens, model, labels, lifetime, until_ms, _room: room }));
    }
}

/// Starts the calls that are due. Dropping the set would cancel them.
pub(crate) fn start_due(services: &Arc<Services>) -> JoinSet<()> {
    let (now, mut calls) = (now_ms() + services.skipped_ms.load(Ordering::Relaxed), JoinSet::new());
    for conversation in services.conversations.all() {
        let Some(warming) = conversation.memory().pauses.due_for_warming(now) else { continue };
        let services = Arc::clone(services);
        calls.spawn(async move {
            if warm(&services, &conversation, &warming).await.is_none() {
                let pauses = &mut conversation.memory().pauses;
                pauses.warming.take_if(|held| Arc::ptr_eq(held, &warming));
                pauses.warmed_ms = None;
            }
        });
    }
    calls
}

/// `None` if no call is to follow this one.
async fn warm(services: &Services, conversation: &Conversation, warming: &Arc<Warming>) -> Option<()> {
    let Warming { model, labels, .. } = &**warming;
    // Another process may have served the conversation since, or have been told to forget it.
    let has_moved_on = services.journal.last_seen_elsewhere_ms(conversation.id).await > Some(labels.arrived_ms);
    if has_moved_on || conversation.records.was_forgotten(labels.arrived_ms).await.unwrap_or(false) {
        return None;
    }
    let (held, target) = (Arc::clone(warming), &model.target);
    let spelled = blocking::run(Work::parsing(held.parsed.request.body.len()), move || {
        let request = &held.parsed.request;
        request.warming(&held.sent.as_ref().map_or_else(|| request.body.to_vec(), |pieces| pieces.concat()))
    });
    let WarmingCall { body, is_cut_off } = spelled.await??;
    target.setup.rates.summaries.check_key(&target.rate_key).ok()?;
    let mut headers = target.own_headers();
    headers.insert(headers::PURPOSE, HeaderValue::from_static("warm"));
    let call = async {
        let mut response = target.post(target.uri.clone(), headers, vec![body.into()]).await.map_err(|_| None)?;
        response.hold(Instant::now() + MAX_CALL).await;
        let reply =
            response.reply().filter(|reply| reply.error.is_none()).cloned().ok_or(Some(response.status().as_u16()))?;
        Ok(if is_cut_off { reply } else { response.consume().await })
    };
    let (event, is_done) = match timeout(MAX_CALL, call).await.unwrap_or(Err(None)) {
        Ok(reply) => {
            let (input_tokens, cached_tokens) =
                reply.input_tokens.map_or((warming.tokens, warming.tokens), |it| (it, reply.cached_tokens));
            let cost = Cost { calls: 1, input_tokens, cached_tokens, output_tokens: reply.output_tokens };
            // A provider that has not read the prompt from its cache has none to keep alive.
            (Event::CacheWarmed { cost }, cached_tokens > 0)
        }
        Err(status) => (Event::WarmingFailed { status }, false),
    };
    services.telemetry.record_with(labels, event, Particulars { price: model.price(), ..Particulars::default() });
    is_done.then_some(())
}

//! From a request's bytes to an exchange that is ready to start: reads it, and gathers all that is known about it.

use std::sync::Arc;

use http::HeaderMap;
use tokio::time::Instant;

use super::incoming::{FAILED, IncomingRequest, Unmanaged};
use super::managed::{Delays, ManagedRequest};
use super::services::Services;
use super::{commands, held, pauses};
use crate::blocking::{self, Work};
use crate::budget::{Budget, Settings, Source, Window};
use crate::compact::{Checkpoint, Command, ParsedRequest, StoredCheckpoint, SummaryOptions, verify};
use crate::config::Mode;
use crate::conversations::{Conversation, Identified, UNSTABLE};
use crate::dialect::Purpose;
use crate::exchange::{ConversationState, Decision, Exchange, Policy};
use crate::history::ChainHash;
use crate::store::Found;
use crate::telemetry::{Event, Labels, Span};

/// About what an item takes once it has been read, beside its bytes.
const ITEM_BYTES: u64 = 700;
/// New items are counted in so many parts, which is enough to keep all cores busy although items differ in size.
const PARTS: usize = 64;

pub(super) async fn load(
    services: &Services,
    mut incoming: IncomingRequest,
    span: Span,
) -> Result<(ManagedRequest, Exchange), Unmanaged> {
    let received = Instant::now();
    let (parsed, sources) = held::read(services, &incoming).await.map_err(Unmanaged::Unread)?;
    if let Some(images) = sources.images.clone() {
        Arc::make_mut(&mut incoming.target).images = Some(images);
    }
    let bytes = parsed.request.items.len() as u64 * ITEM_BYTES;
    incoming.charge.add(bytes).map_err(|error| match incoming.charge.could_take(bytes) {
        true => Unmanaged::Failed(error, HeaderMap::new()),
        false => Unmanaged::Unread("its items would take more memory than limits.max_buffered".into()),
    })?;
    let claim = incoming.claim(&parsed, !services.observes && parsed.request.purpose != Purpose::Count);
    let identified = services.identifier.identify(parsed, &claim).await;
    let Identified { parsed, conversation, mismatches, parted_from, edit_of, .. } = identified;
    let (target, name) = (&incoming.target, &parsed.request.model);
    let mut request = ManagedRequest {
        model: services.models.named(target, name).called(Some(&parsed.request)),
        labels: Labels {
            upstream: target.upstream.name.clone(),
            model: name.chars().take(Labels::MAX_NAME).collect(),
            conversation: parsed.chain.conversation(),
            arrived_ms: incoming.arrived_ms,
            span,
        },
        delays: Delays::since(received),
        deadline: incoming.arrived + target.setup.config.settings(&target.upstream.name, name).max_wait(),
        incoming,
        parsed: Arc::new(parsed),
        conversation: conversation.clone(),
        place: identified.place,
        checkpoint: None,
        commands: Vec::new(),
        sources,
        is_resent: identified.is_resent,
        background: None,
        cache_lifetime: None,
        keep_warm: None,
    };
    let lessons = request.lessons();
    let resolved = services.models.resolve(&request.model, lessons.as_deref(), request.deadline);
    let ((window, server), found) = tokio::join!(resolved, look_up(services, &request, parted_from, edit_of));
    report_surprises(services, &request, window);

    let settings = request.model.settings(server).within(window);
    let mut state = match conversation.filter(|_| !services.observes) {
        Some(conversation) => {
            let budget = window.map(|window| settings.budget(window));
            conversation_state(services, &mut request, &conversation, found, (&settings, budget)).await
        }
        None => ConversationState::default(),
    };
    state.compact_now = request.incoming.compact_now.clone();
    state.revises_newest = identified.revises_newest;
    state.has_gone_on = identified.has_gone_on || request.sources.history.previous.is_some();
    state.held = Arc::new(request.sources.history.clone());
    let mut policy = policy(&request, settings, services.observes);
    if mismatches >= UNSTABLE && request.checkpoint.is_none() {
        policy.summarizes = false;
        if mismatches == UNSTABLE {
            services.telemetry.record(&request.labels, Event::HistoryUnstable);
        }
    }

    let (parsed, model) = (Arc::clone(&request.parsed), request.model.state(window, &request.parsed.chain));
    count_ahead(&parsed, state.checkpoint.as_deref()).await;
    let work = Work::parsing(parsed.request.body.len()).max(Work::Short);
    let exchange = blocking::run(work, || Exchange::new(parsed, policy, model, state)).await;
    Ok((request, exchange.ok_or_else(|| Unmanaged::Unread(FAILED.into()))?))
}

/// The request may be the first since its history has `parted_from` a stranger's, or since it became an `edit_of` another.
async fn look_up(
    services: &Services,
    request: &ManagedRequest,
    parted_from: Option<ChainHash>,
    edit_of: Option<ChainHash>,
) -> Found {
    let Some(conversation) = request.conversation.as_ref().filter(|_| !services.observes) else {
        return Found::default();
    };
    let chain = &request.parsed.chain;
    let mut found = conversation.records.look_up(chain).await;
    if let Some(stranger) = parted_from.filter(|_| found.checkpoint.is_none()) {
        found.checkpoint = inherited(services, request, conversation, stranger).await;
    }
    let best = found.checkpoint.as_ref().map(|best| &*best.checkpoint);
    let before = edit_of.and_then(|id| services.conversations.get(id)).unwrap_or_else(|| Arc::clone(conversation));
    if let Some((step, item)) = before.memory().misses.check(chain, best) {
        services.telemetry.record(&request.labels, Event::Decision(Decision::CheckpointMissed { step, item }));
    }
    found
}

/// A copy of a stranger's checkpoint of the opening that both have, which spares this request the wait for its own.
///
/// No command may have gone into it, and the request has to hold all that it was made from, with nothing cleared.
async fn inherited(
    services: &Services,
    request: &ManagedRequest,
    conversation: &Conversation,
    stranger: ChainHash,
) -> Option<Arc<StoredCheckpoint>> {
    let theirs = services.repository.branches().checkpoint_of(stranger, &request.parsed.chain).await;
    let theirs = theirs.filter(|theirs| verify::may_inherit(&request.parsed, &theirs.checkpoint))?;
    let copy = theirs.with(Checkpoint { parent: None, ..Checkpoint::clone(&theirs.checkpoint) });
    Some(conversation.records.checkpoints().add(copy, request.labels.arrived_ms).await.0)
}

/// Says what the user may want to put into the config.
fn report_surprises(services: &Services, request: &ManagedRequest, window: Option<Window>) {
    let ManagedRequest { parsed, model, labels, .. } = request;
    for entry in services.entries.unmatched(&model.target.setup.config, &labels.upstream, &model.name) {
        services.telemetry.record(labels, Event::EntryUnmatched { entry });
    }
    for kind in parsed.caches.reader.new_unknown_kinds() {
        services.telemetry.record(labels, Event::UnknownItem { kind });
    }
    match window {
        None => services.telemetry.record_once(model.key, labels, Event::WindowUnknown),
        Some(Window { tokens, source: Source::Server, .. }) if model.configured_window().is_some() => {
            services.models.report_window(model, labels, tokens);
        }
        Some(_) => {}
    }
}

async fn conversation_state(
    services: &Services,
    request: &mut ManagedRequest,
    conversation: &Conversation,
    Found { checkpoint: best, recalls, commands: waiting, omitted }: Found,
    (settings, budget): (&Settings, Option<Budget>),
) -> ConversationState {
    let (parsed, records) = (Arc::clone(&request.parsed), &conversation.records);
    let (chain, purpose) = (&parsed.chain, parsed.request.purpose);
    request.checkpoint = match best.as_ref().zip(budget) {
        Some((best, budget)) => records.checkpoints().for_model(best, request.model.key, &budget).await,
        None => best.clone(),
    };
    let stored = request.checkpoint.clone();
    let passed_over = best.filter(|best| stored.as_ref().is_none_or(|chosen| !Arc::ptr_eq(chosen, best)));
    let mut state = ConversationState {
        checkpoint: stored.as_ref().map(|stored| Arc::clone(&stored.checkpoint)),
        unmet_instructions: stored.as_ref().and_then(|stored| stored.instructions.clone()),
        passed_over: passed_over.map(|stored| (stored.checkpoint.step, stored.checkpoint.generation)),
        recalls: recalls.filter(|_| stored.is_some() || chain.calls_recall()),
        ..ConversationState::default()
    };
    if purpose == Purpose::Count {
        return state;
    }
    let lessons = Arc::clone(&conversation.memory().lessons);
    state.ran_short = lessons.take_ran_short(chain.steps());
    state.late_overflow = lessons.take_late_overflow();
    if purpose == Purpose::Generate {
        let lifetime = settings.cache_lifetime.unwrap_or_else(|| parsed.request.cache_lifetime());
        state.pauses = pauses::arrive(services, conversation, lifetime).await;
        request.cache_lifetime = Some(lifetime).filter(|_| !parsed.request.is_resumed());
        request.keep_warm = settings.keep_warm.filter(|keep_warm| *keep_warm > lifetime);
    }
    if !parsed.request.is_resumed() {
        (request.commands, state.commands) = commands::due(services, request, conversation, waiting, &omitted).await;
    }
    let is_outdated = state.checkpoint.as_ref().is_some_and(|it| verify::taken_back(&parsed, it).is_some());
    if is_outdated || state.commands.iter().any(|it| matches!(it, Command::Omit { .. } | Command::Undo { .. })) {
        state.ancestors = records.checkpoints().all().await.unwrap_or_default().into();
    }
    if let Some(stored) = stored.filter(|_| !is_outdated) {
        records.checkpoints().record_provenance(&parsed, &stored, request.labels.arrived_ms).await;
    }
    state
}

fn policy(request: &ManagedRequest, settings: Settings, observe: bool) -> Policy {
    let (model, config) = (&request.model, &request.model.target.setup.config);
    let summarizer = &config.summarizer;
    let is_own = |(upstream, name): &(String, String)| *upstream == model.target.upstream.name && *name == model.name;
    let summary_options = SummaryOptions {
        continuation: summarizer.mode != Mode::Transcript
            && summarizer.model.as_ref().is_none_or(is_own)
            && request.parsed.request.purpose == Purpose::Generate,
        continuation_only: summarizer.mode == Mode::Continuation,
        instructions: summarizer.instructions.clone().unwrap_or_default(),
        ..SummaryOptions::default()
    };
    Policy {
        settings,
        enabled: config.enabled,
        observe,
        summarizes: summarizer.mode != Mode::None,
        summary_tokens: summarizer.max_tokens,
        summary_options,
        recall: config.recall,
    }
}

/// Counts the items that `checkpoint` keeps on all cores, if much of them is new. Each item then holds its size.
async fn count_ahead(parsed: &Arc<ParsedRequest>, checkpoint: Option<&Checkpoint>) {
    let first = parsed.chain.index_after(checkpoint.map_or(0, |checkpoint| checkpoint.first_kept));
    let new = parsed.request.items.iter().skip(first).filter(|item| item.facts.size.get().is_none());
    if Work::counting(new.map(|item| item.raw.len()).sum()) == Work::Long {
        let parsed = Arc::clone(parsed);
        blocking::spread(PARTS, move |nth| {
            let kept = parsed.request.items.get(first..).unwrap_or_default();
            parsed.estimate(kept.chunks(kept.len().div_ceil(PARTS).max(1)).nth(nth).unwrap_or_default());
        })
        .await;
    }
}

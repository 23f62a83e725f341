//! From a request's bytes to an exchange that is ready to start: reads it, and gathers all that is known about it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use super::commands::Commands;

use super::conversations::{Conversations, Identified, UNSTABLE};
use super::counting::finish_count;
use super::entries::Entries;
use super::held::{HeldHistories, Sources};
use super::idle::IdleWatch;
use super::incoming::{FAILED, IncomingRequest};
use super::misses::Misses;
use crate::blocking;
use crate::budget::discovery::Server;
use crate::compact::{Checkpoint, Command, ParsedRequest, StoredCheckpoint, SummaryOptions};
use crate::config::Mode;
use crate::count::Route;
use crate::dialect::{Dialect, Purpose};
use crate::exchange::{Decision, Exchange, Pauses, RequestPolicy};
use crate::history::ChainHash;
use crate::models::{Model, Models};
use crate::net::ProxyError;
use crate::store::{Repository, Slot};
use crate::telemetry::{Event, Labels, Telemetry};

/// A model's name is cut to this length in logs.
const MAX_NAME: usize = 120;
/// About what an item takes once it has been read, beside its bytes.
const ITEM_BYTES: u64 = 700;

pub(super) enum Unmanaged {
    /// The request should pass through as it is, for this reason.
    Unread(String),
    /// It has failed. The headers say what Plimsoll had done by then.
    Failed(ProxyError, HeaderMap),
}

/// A request that Plimsoll manages.
pub(super) struct ManagedRequest {
    pub incoming: IncomingRequest,
    pub parsed: Arc<ParsedRequest>,
    pub model: Model,
    pub labels: Labels,
    /// The end of all of Plimsoll's own waiting.
    pub deadline: Instant,
    /// The checkpoint in force.
    pub checkpoint: Option<Arc<StoredCheckpoint>>,
    /// The stored commands that this request carries out.
    pub commands: Vec<Slot>,
    /// The server could truncate unseen, so it is asked for the usage that the agent does not want.
    pub asks_for_usage: bool,
    /// The parts of its history that the provider holds.
    pub sources: Sources,
    /// The provider will hold its reply, and Plimsoll keeps that too.
    pub is_kept: bool,
    pub is_resent: bool,
    /// Known only under economy.
    pub cache_lifetime: Option<Duration>,
}

pub(super) struct Preparer {
    repository: Arc<Repository>,
    held: Arc<HeldHistories>,
    models: Arc<Models>,
    telemetry: Arc<Telemetry>,
    idle: Arc<IdleWatch>,
    observe: bool,
    commands: Commands,
    misses: Misses,
    conversations: Arc<Conversations>,
    entries: Entries,
}

impl Preparer {
    pub fn new(
        repository: Arc<Repository>,
        conversations: Arc<Conversations>,
        held: Arc<HeldHistories>,
        models: Arc<Models>,
        telemetry: Arc<Telemetry>,
        idle: Arc<IdleWatch>,
        observe: bool,
    ) -> Self {
        let (misses, entries) = Default::default();
        let commands = Commands::new(Arc::clone(&repository), Arc::clone(&telemetry));
        Self { repository, held, models, telemetry, idle, observe, commands, misses, conversations, entries }
    }

    pub async fn prepare(&self, incoming: IncomingRequest) -> Result<(ManagedRequest, Exchange), Unmanaged> {
        let (parsed, sources) = self.held.read(&incoming, self.observe).await.map_err(Unmanaged::Unread)?;
        let bytes = parsed.request.items.len() as u64 * ITEM_BYTES;
        incoming.charge.add(bytes).map_err(|error| match incoming.charge.could_take(bytes) {
            true => Unmanaged::Failed(error, HeaderMap::new()),
            false => Unmanaged::Unread("its items would take more memory than limits.max_buffered".into()),
        })?;
        let model = Model::called(&incoming.target, &parsed.request.model, Some(&parsed.request));
        let claim = incoming.claim(&parsed, !self.observe && parsed.request.purpose != Purpose::Count);
        let Identified { parsed, is_resent, revises_newest, mismatches, parted_from, edit_of } =
            self.conversations.identify(parsed, &claim).await;
        let parsed = Arc::new(parsed);
        let (target, ParsedRequest { request, chain, .. }) = (&incoming.target, &*parsed);
        let (settings, conversation) =
            (target.setup.config.settings(&target.upstream.name, &request.model), chain.conversation());
        let name = request.model.chars().take(MAX_NAME).collect();
        let labels = Labels {
            upstream: target.upstream.name.clone(),
            model: name,
            conversation,
            arrived_ms: incoming.arrived_ms,
        };
        let deadline = incoming.arrived + settings.max_wait();
        for entry in self.entries.unmatched(&target.setup.config, &target.upstream.name, &request.model) {
            self.telemetry.record(&labels, Event::EntryUnmatched { entry });
        }

        for kind in parsed.caches.reader.new_unknown_kinds() {
            self.telemetry.record(&labels, Event::UnknownItem { kind });
        }

        let ((window, server), (best, mut commands)) =
            tokio::join!(self.models.resolve(&model, conversation, deadline), async {
                if self.observe { Default::default() } else { self.repository.look_up(chain).await }
            });
        let best = match parted_from.filter(|_| best.is_none()) {
            Some(stranger) => self.inherited(&parsed, stranger, labels.arrived_ms).await,
            None => best,
        };
        if window.is_none() && self.models.windows.first_unknown(model.key) {
            self.telemetry.record(&labels, Event::WindowUnknown);
        }
        if let Some((step, item)) =
            self.misses.check(edit_of.or(conversation), chain, best.as_ref().map(|best| &*best.checkpoint))
        {
            self.telemetry.record(&labels, Event::Decision(Decision::CheckpointMissed { step, item }));
        }
        let spending = model.spending(server);
        let watches_pauses = spending.is_economy() && !self.observe && request.purpose == Purpose::Generate;
        let cache_lifetime =
            watches_pauses.then(|| spending.cache_lifetime.unwrap_or_else(|| request.cache_lifetime()));
        let pauses = match conversation.zip(cache_lifetime) {
            Some((id, lifetime)) => self.idle.arrive(id, lifetime).await,
            None => Pauses::default(),
        };
        let checkpoint = match (&best, conversation.zip(window)) {
            (Some(best), Some((id, window))) => {
                self.repository.for_model(id, best, model.key, &spending.budget(&settings, window)).await
            }
            _ => best.clone(),
        };
        let passed_over = best.filter(|best| checkpoint.as_ref().is_none_or(|chosen| !Arc::ptr_eq(chosen, best)));

        let is_unstable = mismatches >= UNSTABLE && checkpoint.is_none();
        if is_unstable && mismatches == UNSTABLE {
            self.telemetry.record(&labels, Event::HistoryUnstable);
        }
        let may_have_recalls = !self.observe && (checkpoint.is_some() || chain.calls_recall());
        let recalls = if may_have_recalls { self.repository.recalls(chain).await } else { None };

        commands.retain(|_| request.purpose != Purpose::Count && !request.is_resumed());
        let in_force = checkpoint.as_ref().map(|stored| Arc::clone(&stored.checkpoint));
        let (slots, commands): (_, VecDeque<Command>) =
            self.commands.due(commands, (chain, in_force.as_deref()), &labels).await.into_iter().unzip();
        let is_outdated = in_force.as_ref().is_some_and(|checkpoint| parsed.taken_back(checkpoint).is_some());
        let omits = commands.iter().any(|command| matches!(command, Command::Omit { .. } | Command::Undo { .. }));
        let ancestors = match conversation.filter(|_| is_outdated || omits) {
            Some(id) => self.repository.checkpoints(id).await.unwrap_or_default(),
            None => Vec::new(),
        };
        if let Some(stored) = checkpoint.as_ref().filter(|_| claim.advances && !is_outdated) {
            self.repository.record_provenance(&parsed, stored, labels.arrived_ms).await;
        }
        let policy = RequestPolicy {
            ancestors: ancestors.into(),
            spending,
            pauses,
            compact_now: incoming.compact_now.clone(),
            commands,
            unmet_instructions: checkpoint.as_ref().and_then(|stored| stored.instructions.clone()),
            recalls,
            summarizes: target.setup.config.summarizes && !is_unstable,
            revises_newest,
            keeps_recalls: sources.history.previous.is_some(),
            passed_over: passed_over.map(|stored| (stored.checkpoint.step, stored.checkpoint.generation)),
            takes_turns: self.models.servers.last(model.key).shares_cache(),
            truncates: request.dialect == Dialect::Ollama || server == Server::Ollama,
            ..self.policy(&parsed, &model, RequestPolicy::new(settings, window))
        };
        let asks_for_usage =
            server == Server::Ollama && policy.enabled && !self.observe && request.streams_without_usage();
        let (shared, usage) = (Arc::clone(&parsed), Arc::clone(&self.models.usage));
        let prepare = move |limit| Exchange::prepare(&shared, in_force.as_ref(), &policy, &usage, limit);
        let failed = || Unmanaged::Unread(FAILED.into());
        let mut exchange = blocking::within_limit(request.body.len(), prepare).await.ok_or_else(failed)?;
        if exchange.awaits_count() {
            finish_count(&mut exchange, request.body.len()).await.ok_or_else(failed)?;
        }
        let is_kept = !self.observe && HeldHistories::keeps(&incoming, &parsed);
        let request = ManagedRequest {
            incoming,
            parsed,
            model,
            labels,
            deadline,
            checkpoint,
            commands: slots,
            asks_for_usage,
            sources,
            is_kept,
            is_resent,
            cache_lifetime,
        };
        Ok((request, exchange))
    }

    /// A copy of a stranger's checkpoint of the opening that both have, which spares this request the wait for its own.
    ///
    /// No command may have gone into it, and the request has to hold all that it was made from, with nothing cleared.
    async fn inherited(
        &self,
        parsed: &ParsedRequest,
        stranger: ChainHash,
        since_ms: i64,
    ) -> Option<Arc<StoredCheckpoint>> {
        let theirs = self.repository.checkpoint_of(stranger, &parsed.chain).await?;
        let copy = theirs.with(
            parsed
                .may_inherit(&theirs.checkpoint)
                .then(|| Checkpoint { parent: None, ..Checkpoint::clone(&theirs.checkpoint) })?,
        );
        Some(self.repository.add(&parsed.chain, copy, since_ms).await.0)
    }

    /// `usual`, with what the config says and what this process has learned.
    fn policy(&self, parsed: &ParsedRequest, model: &Model, usual: RequestPolicy) -> RequestPolicy {
        let (ParsedRequest { request, chain, .. }, config) = (parsed, &model.target.setup.config);
        let summarizer = &config.summarizer;
        let is_own =
            |(upstream, name): &(String, String)| *upstream == model.target.upstream.name && *name == model.name;
        let continuation = summarizer.mode != Mode::Transcript
            && summarizer.model.as_ref().is_none_or(is_own)
            && request.purpose == Purpose::Generate;
        let ran_short = |id| request.purpose != Purpose::Count && self.models.windows.take_ran_short(id, chain.steps());
        RequestPolicy {
            enabled: config.enabled,
            observe: self.observe,
            summary_tokens: config.summary_tokens,
            keep_first: config.keep_first(&model.target.upstream.name, &request.model),
            recall: Some(config.recall),
            summary_options: SummaryOptions {
                continuation,
                continuation_only: summarizer.mode == Mode::Continuation,
                instructions: summarizer.instructions.clone().unwrap_or_default(),
                ..SummaryOptions::default()
            },
            route: Route { model: model.key.number(), scope: chain.at(0).map_or(0, |seed| seed.number()) },
            ran_short: chain.conversation().is_some_and(ran_short),
            late_overflow: (chain.conversation().filter(|_| request.purpose != Purpose::Count))
                .and_then(|id| self.models.windows.take_late_overflow(id)),
            total_limit: self.models.windows.total_limit(model.account),
            largest_accepted: self.models.windows.largest_accepted(model.account),

            ..usual
        }
    }
}

//! What is known of each model on each upstream: its window, its server, its tokenizer and its speed.

mod calibrations;
mod description;
mod entry;
mod gate;
mod lessons;
mod limits;
mod model;
mod probes;
mod servers;
mod speeds;
mod windows;

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::budget::discovery::Server;
use crate::budget::{Source, Window};
use crate::count::{Anchors, UsageTracker};
use crate::dialect::Reply;
use crate::exchange::{Observation, SentRequest};
use crate::history::ChainHash;
use crate::store::Repository;
use crate::telemetry::{Event, Labels, Telemetry};
use crate::upstream::{Pace, Target};
use entry::Entry;
use gate::SummaryGate;
pub(crate) use gate::{RequestTurn, SummaryTurn};
pub(crate) use lessons::Lessons;
use limits::{Learned, Limits};
pub(crate) use model::Model;
pub(crate) use probes::DISCOVERY_TIME;

const REMEMBERED: usize = 4_096;

pub(crate) struct Models {
    /// By [`Model::key`].
    entries: Cache<ChainHash, Arc<Entry>>,
    /// By [`Model::account`].
    limits: Cache<ChainHash, Arc<Mutex<Limits>>>,
    anchors: Anchors,
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    is_read_only: bool,
}

/// A successful reply, and the request that it answers.
pub(crate) struct Answered {
    pub model: Model,
    pub labels: Labels,
    pub lessons: Option<Arc<Lessons>>,
    /// The steps of the history.
    pub steps: usize,
    pub sent: SentRequest,
    pub reply: Reply,
    pub pace: Pace,
}

impl Models {
    /// Calibrations are read from `repository`, and written to it unless `is_read_only`.
    pub fn new(repository: Arc<Repository>, telemetry: Arc<Telemetry>, is_read_only: bool) -> Self {
        let (entries, limits) = (Cache::new(REMEMBERED), Cache::new(REMEMBERED));
        Self { entries, limits, anchors: Anchors::default(), repository, telemetry, is_read_only }
    }

    /// For a question about the model, which must not load it. See [`Model::called`].
    pub fn named(&self, target: &Arc<Target>, name: &str) -> Model {
        let key = target.upstream.model_key(name);
        let account = ChainHash::of(&[key.as_bytes(), target.rate_key.as_bytes(), target.account().as_bytes()]);
        Model {
            target: Arc::clone(target),
            name: name.to_owned(),
            key,
            account,
            requested_window: None,
            load: None,
            entry: self.entry(key),
            limits: remembered(&self.limits, account, Mutex::default),
        }
    }

    /// The window from the first source that knows it, and the kind of server. It readies the model's count too.
    pub async fn resolve(
        &self,
        model: &Model,
        lessons: Option<&Lessons>,
        deadline: Instant,
    ) -> (Option<Window>, Server) {
        let (description, ()) =
            tokio::join!(servers::describe(model, deadline), calibrations::load(model, &self.repository));
        if description.info.server == Server::Ollama {
            model.entry.usage.count_safely(description.card.is_multilingual);
        }
        let guess = lessons.and_then(|lessons| lessons.guess(model.account));
        (windows::resolve(model, guess, &description), description.info.server)
    }

    /// Where its requests and summaries take turns. `None` on a server that takes none.
    pub fn gate(&self, model: &Model) -> Option<SummaryGate> {
        let description = model.description();
        // Ollama and LM Studio give each model a cache of its own. llama.cpp serves its one model under any name.
        match description.info.server {
            Server::Ollama | Server::LmStudio => Some(model.entry.gate.clone()),
            _ if description.shares_cache() => Some(self.entry(model.target.upstream.model_key("")).gate.clone()),
            _ => None,
        }
    }

    /// Clears the server for a request, where that takes turns with summaries.
    pub async fn take_turn(&self, model: &Model) -> Option<RequestTurn> {
        Some(self.gate(model)?.for_request().await)
    }

    /// If usage falls short of the count, asks the server again. Returns its window if that cut the request.
    pub async fn truncated_to(&self, model: &Model, sent: &SentRequest, reply: &Reply) -> Option<u64> {
        if !may_be_truncated(model, sent, reply) {
            return None;
        }
        servers::loaded_window(model).await.filter(|window| sent.exceeds(*window))
    }

    /// Learns from a reply. Usage that may be that of a truncated request waits for the server's word.
    pub fn learn(self: &Arc<Self>, answered: Answered) {
        let Answered { model, sent, reply, pace, .. } = &answered;
        model.entry.speeds.lock().note(sent.new_tokens(), reply.output_tokens, *pace);
        if !may_be_truncated(model, sent, reply) {
            return self.learn_from_usage(&answered);
        }
        // The next request waits for a new answer, unless one has come by then.
        model.entry.description.lock().is_confirmed = false;
        let models = Arc::clone(self);
        tokio::spawn(async move {
            let Answered { model, labels, sent, reply, .. } = &answered;
            match models.truncated_to(model, sent, reply).await {
                Some(window) => models.report_truncation(model, labels, sent, reply, window),
                None => models.learn_from_usage(&answered),
            }
        });
    }

    pub fn report_truncation(&self, model: &Model, labels: &Labels, sent: &SentRequest, reply: &Reply, window: u64) {
        let (sent, reported) = (sent.tokens(), reply.input_tokens.unwrap_or(0));
        self.telemetry.record(labels, Event::Truncated { sent, reported, window });
        self.report_window(model, labels, window);
    }

    /// Says once that the server runs the model at this size.
    pub fn report_window(&self, model: &Model, labels: &Labels, tokens: u64) {
        self.telemetry.record_once(
            (model.key, tokens),
            labels,
            Event::WindowLearned { tokens, source: Source::Server },
        );
    }

    fn entry(&self, key: ChainHash) -> Arc<Entry> {
        remembered(&self.entries, key, || Entry::new(UsageTracker::new(key.number(), self.anchors.clone())))
    }

    fn learn_from_usage(&self, Answered { model, labels, lessons, steps, sent, reply, .. }: &Answered) {
        let measured = sent.record(reply);
        if !self.is_read_only {
            calibrations::save(model, &self.repository);
        }
        let mut limits = model.limits.lock();
        if let Some(tokens) = sent.total_limit {
            limits.total = Learned::now(tokens);
        }
        let window = sent.budget().map(|budget| budget.window);
        let raised = sent.accepted(measured, reply).and_then(|it| limits.note_accepted(it, sent.tokens(), window));
        let observation = sent.observation(measured);
        match (observation, lessons) {
            (Some(Observation::Limit(tokens)), _) => limits.note_limit(tokens),
            (Some(Observation::Guess(tokens)), Some(lessons)) => lessons.note_guess(model.account, tokens),
            _ => {}
        }
        drop(limits);
        let learned = observation.or(raised.map(Observation::Limit)).map(|observation| match observation {
            Observation::Limit(tokens) => Event::WindowLearned { tokens, source: Source::Learned },
            Observation::Guess(tokens) => Event::WindowLearned { tokens, source: Source::Guess },
        });
        if let Some(event) = learned {
            self.telemetry.record(labels, event);
        }
        if let Some(lessons) = lessons.as_ref().filter(|_| sent.ran_short(reply)) {
            lessons.note_ran_short(*steps);
        }
    }
}

fn remembered<T>(cache: &Cache<ChainHash, Arc<T>>, key: ChainHash, new: impl FnOnce() -> T) -> Arc<T> {
    let Ok(found) = cache.get_or_insert_with(&key, || Ok::<_, Infallible>(Arc::new(new())));
    found
}

fn may_be_truncated(model: &Model, sent: &SentRequest, reply: &Reply) -> bool {
    sent.fell_short(reply) && model.server() == Server::Ollama
}

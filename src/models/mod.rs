//! What is known of each model on each upstream: its window, its server, its tokenizer and its speed.

mod calibrations;
mod lessons;
mod model;
mod probes;
mod servers;
mod speeds;
mod windows;

use std::sync::Arc;
use std::time::Duration;

use crate::budget::discovery::Server;
use crate::budget::{Source, Window};
use crate::compact::Capabilities;
use crate::count::{Route, UsageTracker};
use crate::dialect::{Dialect, Reply};
use crate::exchange::{ModelState, Observation, SentRequest};
use crate::history::{Chain, ChainHash};
use crate::store::Repository;
use crate::telemetry::{Event, Labels, Telemetry};
use crate::upstream::Pace;
use calibrations::Calibrations;
pub(crate) use lessons::Lessons;
pub(crate) use model::Model;
pub(crate) use probes::DISCOVERY_TIME;
pub(crate) use servers::Servers;
use speeds::Speeds;
use tokio::time::Instant;
use windows::Windows;

pub(crate) struct Models {
    usage: Arc<UsageTracker>,
    windows: Windows,
    pub speeds: Speeds,
    pub servers: Servers,
    calibrations: Calibrations,
    telemetry: Arc<Telemetry>,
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
        let usage = Arc::<UsageTracker>::default();
        Self {
            calibrations: Calibrations::new(Arc::clone(&usage), repository, is_read_only),
            usage,
            windows: Windows::default(),
            speeds: Speeds::default(),
            servers: Servers::default(),
            telemetry,
        }
    }

    /// The window from the first source that knows it, and the kind of server. It readies the model's count too.
    pub async fn resolve(
        &self,
        model: &Model,
        lessons: Option<&Lessons>,
        deadline: Instant,
    ) -> (Option<Window>, Server) {
        let (description, ()) = tokio::join!(self.servers.describe(model, deadline), self.calibrations.load(model.key));
        if description.info.server == Server::Ollama {
            self.usage.count_safely(model.key.number(), description.card.is_multilingual);
        }
        let guess = lessons.and_then(|lessons| lessons.guess(model.account));
        (self.windows.resolve(model, guess, &description), description.info.server)
    }

    /// What an exchange has to know of the model, for a history with this chain.
    pub fn state(&self, model: &Model, window: Option<Window>, chain: &Chain) -> ModelState {
        let description = self.servers.last(model.key);
        ModelState {
            window,
            usage: Arc::clone(&self.usage),
            route: Route { model: model.key.number(), scope: chain.seed().number() },
            total_limit: self.windows.total_limit(model.account),
            largest_accepted: self.windows.largest_accepted(model.account),
            truncates: model.target.endpoint.dialect == Dialect::Ollama || description.info.server == Server::Ollama,
            takes_turns: description.shares_cache(),
        }
    }

    /// What a summary by this model can be asked for, as far as is known by now.
    pub fn capabilities(&self, model: ChainHash, max_wait: Duration) -> Capabilities {
        let description = self.servers.last(model);
        let server = description.info.server;
        Capabilities {
            is_self_hosted: server.is_self_hosted(),
            parameters: description.card.parameters,
            // Elsewhere a summary runs beside the requests, so it need not be short to be in time.
            speed: self.speeds.of(model).filter(|_| description.shares_cache()),
            max_wait,
        }
    }

    /// If usage falls short of the count, asks the server again. Returns its window if that cut the request.
    pub async fn truncated_to(&self, model: &Model, sent: &SentRequest, reply: &Reply) -> Option<u64> {
        if !self.may_be_truncated(model, sent, reply) {
            return None;
        }
        self.servers.loaded_window(model).await.filter(|window| sent.exceeds(*window))
    }

    /// Learns from a reply. Usage that may be that of a truncated request waits for the server's word.
    pub fn learn(self: &Arc<Self>, answered: Answered) {
        let Answered { model, sent, reply, pace, .. } = &answered;
        self.speeds.note(model.key, sent.new_tokens(), reply.output_tokens, *pace);
        if !self.may_be_truncated(model, sent, reply) {
            return self.learn_from_usage(&answered);
        }
        self.servers.doubt(model.key);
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

    fn may_be_truncated(&self, model: &Model, sent: &SentRequest, reply: &Reply) -> bool {
        sent.fell_short(reply) && self.servers.last(model.key).info.server == Server::Ollama
    }

    fn learn_from_usage(&self, Answered { model, labels, lessons, steps, sent, reply, .. }: &Answered) {
        let measured = sent.record(reply);
        self.calibrations.save(model.key);
        sent.total_limit.into_iter().for_each(|tokens| self.windows.note_total_limit(model.account, tokens));
        let window = sent.budget().map(|budget| budget.window);
        let accepted = sent.accepted(measured, reply);
        let raised =
            accepted.and_then(|tokens| self.windows.note_accepted(model.account, tokens, sent.tokens(), window));
        let observation = sent.observation(measured);
        match (observation, lessons) {
            (Some(Observation::Limit(tokens)), _) => self.windows.note_limit(model.account, tokens),
            (Some(Observation::Guess(tokens)), Some(lessons)) => lessons.note_guess(model.account, tokens),
            _ => {}
        }
        let learned = observation.or(raised.map(Observation::Limit)).map(|observation| match observation {
            Observation::Limit(tokens) => Event::WindowLearned { tokens, source: Source::Learned },
            Observation::Guess(tokens) => Event::WindowLearned { tokens, source: Source::Guess },
        });
        learned.into_iter().for_each(|event| self.telemetry.record(labels, event));
        if let Some(lessons) = lessons.as_ref().filter(|_| sent.ran_short(reply)) {
            lessons.note_ran_short(*steps);
        }
    }
}

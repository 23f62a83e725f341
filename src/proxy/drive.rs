//! Drives one exchange: does what it asks for, and tells it what came of that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use tokio::time::Instant;

use super::journal::{About, Happening};
use super::relay::{Relay, Settle};
use super::windows::Inquiry;
use super::work::{KNOWN_BYTES, NEW_BYTES, aside, here};
use super::{Destination, Proxy, Refusal, headers, jobs, settle};
use crate::budget::survey::Server;
use crate::compact::{Style, Subject};
use crate::config::Mode;
use crate::count::Route;
use crate::dialect::{Dialect, Purpose, Stop};
use crate::exchange::{Action, Commission, Event, Exchange, Glimpse, Note, Terms};
use crate::history::Digest;
use crate::recover::{Class, Diagnosis};
use crate::store::Slot;

/// The longest that a reply's opening events are held. An overflow shows well before a model starts to think.
const HOLD: Duration = Duration::from_secs(10);
/// An error that follows the opening events at once is still caught when the deadline has passed.
const MIN_HOLD: Duration = Duration::from_millis(100);
/// The time for reading the body of an error, however late it is.
const ERROR_HOLD: Duration = Duration::from_secs(2);
/// A model's name is cut to this length in logs.
const MAX_NAME: usize = 120;

/// A request that has arrived whole.
pub(super) struct Arrival {
    pub(super) to: Arc<Destination>,
    pub(super) scope: Digest,
    /// The body as the agent sent it.
    pub(super) sent: Bytes,
    /// The same without its content encoding.
    pub(super) readable: Bytes,
    pub(super) demand: Option<String>,
    pub(super) arrived: Instant,
}

pub(super) enum Unmanaged {
    /// The request should pass through as it is, for this reason.
    Unread(String),
    /// The upstream failed. The headers say what Plimsoll had done by then.
    Refused(Refusal, HeaderMap),
}

/// The reply for the agent, and what to call when its usage is known.
pub(super) async fn manage(proxy: &Arc<Proxy>, arrival: Arrival) -> Result<(Relay, Settle), Unmanaged> {
    let subject = Arc::new(read(&arrival).await?);
    let (driver, exchange) = Driver::begin(proxy, arrival, subject).await?;
    driver.run(exchange).await
}

async fn read(arrival: &Arrival) -> Result<Subject, Unmanaged> {
    let (to, body, scope) = (Arc::clone(&arrival.to), arrival.readable.clone(), arrival.scope);
    let subject = move |to: &Destination, request| {
        Subject::new(request, scope.as_bytes(), &to.site.url, Arc::clone(&to.setup.bench))
    };
    let familiar =
        || to.setup.bench.reader.read_familiar(&to.endpoint, body.clone(), NEW_BYTES).map(|read| subject(&to, read));
    if body.len() <= KNOWN_BYTES
        && let Some(subject) = here(familiar).ok_or_else(failed)?
    {
        return Ok(subject);
    }
    let read = aside(move || to.setup.bench.reader.read(&to.endpoint, body).map(|read| subject(&to, read)));
    read.await.ok_or_else(failed)?.map_err(|unread| Unmanaged::Unread(unread.to_string()))
}

fn failed() -> Unmanaged {
    Unmanaged::Unread("reading it failed".into())
}

/// While the provider answers, finishes the count and looks at what fills the window.
async fn meanwhile(exchange: &mut Exchange, is_small: bool) -> Option<Glimpse> {
    // The connection's task gets to write the request first.
    tokio::task::yield_now().await;
    let mut copy = exchange.clone();
    let work = move || {
        copy.count();
        (copy.glimpse(), copy)
    };
    let glimpse;
    (glimpse, *exchange) = if is_small && exchange.uncounted() <= NEW_BYTES { here(work) } else { aside(work).await }?;
    Some(glimpse)
}

pub(super) struct Driver<'a> {
    pub(super) proxy: &'a Arc<Proxy>,
    pub(super) arrival: Arrival,
    pub(super) subject: Arc<Subject>,
    pub(super) about: About,
    /// The upstream and model.
    pub(super) model: Digest,
    deadline: Instant,
    pub(super) waited: Duration,
    /// The stored orders that this request carries out.
    orders: Vec<Slot>,
    /// Of the request that was last sent.
    pub(super) glimpse: Option<Glimpse>,
}

impl<'a> Driver<'a> {
    async fn begin(
        proxy: &'a Arc<Proxy>,
        mut arrival: Arrival,
        subject: Arc<Subject>,
    ) -> Result<(Self, Exchange), Unmanaged> {
        let (to, Subject { request, chain, .. }) = (&arrival.to, &*subject);
        let config = &to.setup.config;
        let settings = config.settings(&to.site.name, &request.model);
        let (conversation, model) = (chain.conversation(), to.site.model_key(&request.model));
        let about = About {
            upstream: to.site.name.clone(),
            model: request.model.chars().take(MAX_NAME).collect(),
            conversation,
        };
        let deadline = arrival.arrived + settings.max_wait();
        let acts = !proxy.options.observe;
        let generates = request.purpose != Purpose::Count;

        let inquiry = Inquiry {
            to,
            model: &request.model,
            conversation,
            requested: request.frame.window,
            bytes: request.body.len(),
            deadline,
        };
        let ((window, server), (checkpoint, orders), ()) = tokio::join!(
            proxy.windows.resolve(&inquiry),
            async { if acts { proxy.archive.standing(chain).await } else { Default::default() } },
            proxy.calibrations.load(proxy, model),
        );
        if server.shares_cache() || request.dialect == Dialect::Ollama {
            proxy.turns.require(&to.site);
        }
        if window.is_none() && proxy.windows.first_unknown(model) {
            proxy.journal.record(&about, Happening::WindowUnknown, None);
        }
        if let Some((step, item)) = proxy.misses.check(chain, checkpoint.as_deref()) {
            proxy.journal.record(&about, Happening::Note(Note::CheckpointMissed { step, item }), None);
        }
        let summarizer = &config.summarizer;
        let own_model =
            summarizer.model.as_ref().is_none_or(|(site, name)| *site == to.site.name && *name == request.model);
        let (orders, steers) = orders.into_iter().filter(|_| generates).unzip();
        let terms = Terms {
            settings,
            window,
            enabled: config.enabled,
            observe: !acts,
            style: Style {
                continuation: summarizer.mode != Mode::Transcript && own_model && request.purpose == Purpose::Generate,
                continuation_only: summarizer.mode == Mode::Continuation,
                instructions: summarizer.instructions.clone().unwrap_or_default(),
                ..Style::default()
            },
            route: Route { model: model.number(), scope: chain.at(0).map_or(0, |seed| seed.number()) },
            demand: arrival.demand.take(),
            orders: steers,
            ran_short: generates && conversation.is_some_and(|id| proxy.windows.take_ran_short(id, chain.steps())),
            largest_accepted: proxy.windows.largest_accepted(model),
            truncates: request.dialect == Dialect::Ollama || server == Server::Ollama,
        };
        let quickly = || Exchange::quickly(&subject, checkpoint.as_ref(), &terms, &proxy.meter, NEW_BYTES);
        let exchange = if request.body.len() <= KNOWN_BYTES { here(quickly).ok_or_else(failed)? } else { None };
        let exchange = match exchange {
            Some(exchange) => exchange,
            None => {
                let (subject, meter) = (Arc::clone(&subject), Arc::clone(&proxy.meter));
                aside(move || Exchange::new(subject, checkpoint, terms, meter)).await.ok_or_else(failed)?
            }
        };
        Ok((
            Self { proxy, arrival, subject, about, model, deadline, waited: Duration::ZERO, orders, glimpse: None },
            exchange,
        ))
    }

    async fn run(mut self, mut exchange: Exchange) -> Result<(Relay, Settle), Unmanaged> {
        let mut event = Event::Start;
        let mut held: Option<Relay> = None;
        let relay = loop {
            let action;
            (action, exchange) = match event {
                Event::Start if !exchange.has_work() => (exchange.step(event), exchange),
                _ => aside(move || (exchange.step(event), exchange)).await.ok_or_else(failed)?,
            };
            for note in exchange.take_notes() {
                self.proxy.journal.record(&self.about, Happening::Note(note), None);
            }
            let (archive, chain) = (&self.proxy.archive, &self.subject.chain);
            event = match action {
                Action::FindDraft { epoch, beyond } => {
                    // This request would wait for the server anyway, so it may as well use the summary.
                    if self.proxy.turns.is_summarys_turn(&self.arrival.to.site) {
                        self.waited += self.proxy.jobs.await_running(chain, epoch, beyond, self.deadline).await;
                    }
                    match archive.draft(chain, epoch, beyond).await {
                        None if self.proxy.jobs.is_at_work(chain, epoch, beyond) => Event::DraftPending,
                        found => Event::Draft(found),
                    }
                }
                Action::Summarize(commission) => {
                    let (draft, waited) = jobs::wait_for(self.proxy, self.assign(commission), self.deadline).await;
                    self.waited += waited;
                    Event::Draft(draft)
                }
                Action::Store(checkpoint) => {
                    let (checkpoint, ours) = archive.add_checkpoint(chain, checkpoint).await;
                    Event::Stored { checkpoint, ours }
                }
                Action::AskToRetry => {
                    Event::MayRetry(self.arrival.to.setup.rates.retries.check_key(&self.arrival.to.rate_key).is_ok())
                }
                Action::Relay => break held.ok_or_else(|| Unmanaged::Unread("there is no reply to relay".into()))?,
                Action::Send { body, then } => {
                    for order in std::mem::take(&mut self.orders) {
                        archive.strike_done(order).await;
                    }
                    let (attempt, is_small) = (exchange.attempts(), self.subject.request.body.len() <= KNOWN_BYTES);
                    let sent;
                    (sent, self.glimpse) =
                        tokio::join!(biased; self.send(body, attempt), meanwhile(&mut exchange, is_small));
                    let mut relay = match sent {
                        Ok(relay) => relay,
                        Err(refusal) => match held {
                            Some(earlier) => break earlier,
                            None => return Err(Unmanaged::Refused(refusal, settle::headers(&self, &exchange))),
                        },
                    };
                    let Some(trouble) = self.watch(&mut relay, &exchange).await else {
                        if let Some(commission) = then.filter(|_| relay.status().is_success()) {
                            jobs::start(self.proxy, self.assign(commission)).await;
                        }
                        break relay;
                    };
                    relay.release_guards();
                    // A reply that was only cut short is worth more to the agent than a later error.
                    let is_answer =
                        |relay: &Relay| relay.reply().is_some_and(|reply| reply.has_output && reply.error.is_none());
                    held = held.filter(|earlier| is_answer(earlier) && !is_answer(&relay)).or(Some(relay));
                    trouble
                }
            };
        };
        Ok(settle::prepare(self, &exchange, relay))
    }

    fn assign(&self, commission: Commission) -> jobs::Assignment {
        jobs::Assignment { commission, to: Arc::clone(&self.arrival.to), about: self.about.clone() }
    }

    async fn send(&mut self, body: Option<Vec<Bytes>>, attempt: u32) -> Result<Relay, Refusal> {
        let (to, turns) = (&self.arrival.to, &self.proxy.turns);
        let mut headers = to.headers.clone();
        if body.is_some() {
            headers::for_new_body(&mut headers);
        }
        if attempt > 1 {
            headers::for_new_attempt(&mut headers);
        }
        if self.subject.request.purpose != Purpose::Count {
            self.waited += turns.await_summary(&to.site, self.deadline).await;
        }
        let turn = turns.for_request(&to.site);
        let mut relay =
            to.post(to.uri.clone(), headers, body.unwrap_or_else(|| vec![self.arrival.sent.clone()])).await?;
        if headers::text(&relay.head.headers, http::header::SERVER) == "llama.cpp" {
            turns.require(&to.site);
        }
        turn.or_else(|| turns.for_request(&to.site)).into_iter().for_each(|turn| relay.guard(turn));
        Ok(relay)
    }

    /// Holds the reply until it is plain whether it should go to the agent. If not, says what is wrong with it.
    async fn watch(&self, relay: &mut Relay, exchange: &Exchange) -> Option<Event> {
        let refused = relay.status().is_client_error() || relay.status().is_server_error();
        if !exchange.recovers() || (!refused && relay.reply().is_none()) {
            return None;
        }
        let (now, least) = (Instant::now(), if refused { ERROR_HOLD } else { MIN_HOLD });
        let latest = if relay.is_stream() { self.deadline.min(now + HOLD) } else { self.deadline };
        relay.hold(latest.max(now + least)).await;
        let Some(reply) = relay.reply() else {
            return Some(Event::Refused(diagnose(self.proxy, &self.arrival.to, relay)));
        };
        match reply.stop {
            _ if reply.error.is_some() => Some(Event::Refused(diagnose(self.proxy, &self.arrival.to, relay))),
            Some(Stop::WindowFull) if !reply.has_output => Some(Event::Refused(Diagnosis {
                class: Class::Overflow,
                limit: None,
                input_tokens: None,
                input_is_lower_bound: false,
                fault: None,
            })),
            _ => exchange.receipt().ran_short(reply).then_some(Event::RanShort),
        }
    }
}

/// Classifies an error that is being held, whether it came as a status or inside a reply.
pub(super) fn diagnose(proxy: &Proxy, to: &Destination, relay: &Relay) -> Diagnosis {
    let config = &to.setup.config;
    let body = relay.reply().and_then(|reply| reply.error.clone()).map_or_else(|| relay.held(), String::into_bytes);
    let decoded = proxy.buffered.decode(headers::text(&relay.head.headers, CONTENT_ENCODING), &body, &config.limits);
    config.classifier.classify(relay.status().as_u16(), decoded.ok().flatten().as_deref().unwrap_or(&body))
}

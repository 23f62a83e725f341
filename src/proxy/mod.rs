//! The proxy itself: it takes requests in, and wires the other parts around the pure [`exchange`](crate::exchange).

mod access;
mod attempt;
mod commands;

mod conversations;
mod counting;
mod direct;
mod driver;
mod entries;
mod held;
mod idle;
mod incoming;
mod intake;
pub(crate) mod journaling;
mod last_requests;
mod misses;
mod passthrough;

mod prepare;
mod recaller;

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpListener;

use crate::blocking::on_blocking_pool;
use crate::config::Config;
use crate::models::Models;
use crate::net;
use crate::store::{Repository, Store};
use crate::summarizer::Summarizer;
use crate::telemetry::{Gauges, Telemetry};
use crate::upstream::Setup;
use conversations::Conversations;
use driver::Driver;
use held::HeldHistories;
use idle::IdleWatch;
use intake::Intake;
pub(crate) use last_requests::LastRequest;

use prepare::Preparer;

/// How often the store and the rate limiters are cleared of what has expired.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// What a burst has left in the memo goes within two of these.
const REST_INTERVAL: Duration = Duration::from_secs(4);

/// How often pauses are looked at.
const PAUSE_INTERVAL: Duration = Duration::from_secs(1);

/// What is fixed for the life of a proxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Count and report, and change nothing.
    pub observe: bool,
}

pub struct Proxy {
    options: Options,
    setup: RwLock<Arc<Setup>>,
    repository: Arc<Repository>,
    telemetry: Arc<Telemetry>,
    models: Arc<Models>,
    summarizer: Arc<Summarizer>,
    pub(crate) journal: Arc<journaling::Journal>,
    idle: Arc<IdleWatch>,
    intake: Arc<Intake>,
    draining: AtomicBool,
}

impl Proxy {
    /// Fails if the config names a file or a variable that is not there.
    pub fn new(config: Config, store: Arc<dyn Store>, options: Options) -> anyhow::Result<Arc<Self>> {
        let repository = Arc::new(Repository::new(store, config.store.retention));
        let setup = Arc::new(Setup::new(config, None)?);
        let telemetry = Arc::new(Telemetry::start()?);
        let models = Arc::new(Models::new(repository.clone(), telemetry.clone(), options.observe));
        let summarizer = Arc::new(Summarizer::new(repository.clone(), models.clone(), telemetry.clone()));
        let journal = Arc::new(journaling::Journal::new(
            repository.clone(),
            telemetry.clone(),
            summarizer.clone(),
            options.observe,
        ));
        journal.follow(&setup);
        let setup = RwLock::new(setup);
        let conversations = Arc::new(Conversations::new(repository.clone()));
        let held = Arc::new(HeldHistories::new(repository.clone(), journal.clone()));
        let idle = Arc::new(IdleWatch::new(repository.clone(), telemetry.clone(), summarizer.clone()));
        let preparer = Preparer::new(
            repository.clone(),
            conversations.clone(),
            held.clone(),
            models.clone(),
            telemetry.clone(),
            idle.clone(),
            options.observe,
        );
        let last_requests = journal.last_requests.clone();
        let driver = Driver::new(
            repository.clone(),
            (conversations, held.clone()),
            models.clone(),
            summarizer.clone(),
            telemetry.clone(),
            last_requests,
            idle.clone(),
        );

        let intake = Arc::new(Intake::new(preparer, driver, held, telemetry.clone(), options.observe));
        let draining = AtomicBool::new(false);
        Ok(Arc::new(Self {
            options,
            setup,
            repository,
            telemetry,
            models,
            summarizer,
            journal,
            idle,
            intake,
            draining,
        }))
    }

    /// Serves agents until `stop` resolves, and then until their requests have finished.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
        let proxy = Arc::clone(&self);
        let handle = move |request| Arc::clone(&proxy.intake).handle(proxy.setup(), request, on_loopback);
        let stop = async {
            stop.await;
            self.draining.store(true, Ordering::Relaxed);
        };
        tokio::select! {
            () = net::listen_with(listener, self.config().limits, || self.config().tls.clone(), stop, handle) => {}
            () = self.sweep_periodically() => {}
            () = self.rest_periodically() => {}
            () = self.watch_pauses() => {}
            () = self.journal.run() => {}
        }
        self.summarizer.abandon().await;
        self.journal.sync().await.ok();
    }

    /// Applies a new config to requests that arrive from now on. On an error the old one stays.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let setup = Setup::new(config, Some(&self.setup()))?;
        self.journal.follow(&setup);
        *self.setup.write() = Arc::new(setup);
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.setup().config)
    }

    pub fn options(&self) -> Options {
        self.options
    }

    pub fn repository(&self) -> &Repository {
        &self.repository
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.telemetry
    }

    /// False once the proxy has been told to stop.
    pub fn is_ready(&self) -> bool {
        !self.draining.load(Ordering::Relaxed)
    }

    /// The summary jobs under way, and the requests that wait for one.
    pub fn summaries(&self) -> (usize, usize) {
        self.summarizer.counts()
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.telemetry.metrics(
            &Gauges {
                requests_in_flight: self.intake.in_flight(),
                buffered_bytes: self.setup().buffered.bytes(),
                summary_jobs: self.summaries().0 as u64,
                store_failures: self.repository.failures(),
            },
            &self.setup().caches,
        )
    }

    /// Acts as if so much time had passed since each conversation's last request.
    pub(crate) async fn skip(&self, pause: Duration) {
        self.idle.skip(pause).await;
    }

    async fn watch_pauses(&self) {
        loop {
            tokio::time::sleep(PAUSE_INTERVAL).await;
            self.idle.start_due().await;
        }
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    async fn rest_periodically(&self) {
        loop {
            tokio::time::sleep(REST_INTERVAL).await;
            let caches = Arc::clone(&self.setup().caches);
            on_blocking_pool(move || caches.reader.rest()).await;
        }
    }

    async fn sweep_periodically(&self) {
        loop {
            let setup = self.setup();
            if !self.options.observe {
                self.repository.sweep(setup.config.store.max_size).await;
            }
            setup.rates.shrink();
            drop(setup);
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}

//! The listener for agents: it admits each request, and has it managed by the pipeline or passed through.

mod access;
mod caller;
mod direct;
mod intake;
mod passthrough;
mod socket;

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpListener;

use crate::blocking;
use crate::config::Config;
use crate::net;
use crate::pipeline::{self, Services};
use crate::store::{Repository, Store};
use crate::telemetry::{Gauges, Telemetry};
use crate::upstream::Setup;
use intake::Intake;

/// How often the store and the rate limiters are cleared of what has expired.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// What a burst has left in the memo goes within two of these.
const REST_INTERVAL: Duration = Duration::from_secs(4);

/// How often conversations are looked at, for their pauses and their memory.
const TEND_INTERVAL: Duration = Duration::from_secs(1);

/// What is fixed for the life of a proxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Count and report, and change nothing.
    pub observe: bool,
}

pub struct Proxy {
    pub(crate) services: Arc<Services>,
    setup: RwLock<Arc<Setup>>,
    intake: Arc<Intake>,
    draining: AtomicBool,
}

impl Proxy {
    /// Fails if the config names a file or a variable that is not there.
    pub fn new(config: Config, store: Arc<dyn Store>, options: Options) -> anyhow::Result<Arc<Self>> {
        let services = Arc::new(Services::new(Repository::new(store, config.store.retention), options.observe)?);
        let setup = Arc::new(Setup::new(config, None)?);
        services.journal.follow(&setup);
        let intake = Arc::new(Intake::new(Arc::clone(&services)));
        Ok(Arc::new(Self { services, setup: RwLock::new(setup), intake, draining: AtomicBool::new(false) }))
    }

    /// Serves agents until `stop` resolves, and then until their requests have finished.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
        let proxy = Arc::clone(&self);
        let handle = move |request| Arc::clone(&proxy.intake).handle(proxy.setup(), request, on_loopback);
        let stop = async {
            stop.await;
            self.draining.store(true, Ordering::Relaxed);
            self.intake.sockets.stop();
        };
        let limits = self.config().limits;
        let listening = net::listen_with(listener, limits, || self.config().tls.clone(), stop, handle);
        tokio::select! {
            _ = futures_util::future::join(listening, self.intake.sockets.drained(limits.drain_timeout)) => {}
            () = self.sweep_periodically() => {}
            () = self.rest_periodically() => {}
            () = self.tend_conversations() => {}
            () = self.services.journal.run() => {}
        }
        self.services.summarizer.abandon().await;
        self.services.journal.sync().await.ok();
    }

    /// Applies a new config to requests that arrive from now on. On an error the old one stays.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let setup = Setup::new(config, Some(&self.setup()))?;
        self.services.journal.follow(&setup);
        *self.setup.write() = Arc::new(setup);
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.setup().config)
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.services.repository
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.services.telemetry
    }

    /// False once the proxy has been told to stop.
    pub fn is_ready(&self) -> bool {
        !self.draining.load(Ordering::Relaxed)
    }

    /// The summary jobs under way, and the requests that wait for one.
    pub fn summaries(&self) -> (usize, usize) {
        self.services.summarizer.counts()
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.services.telemetry.metrics(
            &Gauges {
                requests_in_flight: self.intake.in_flight(),
                buffered_bytes: self.setup().buffered.bytes(),
                summary_jobs: self.summaries().0 as u64,
                store_failures: self.services.repository.failures(),
            },
            &self.setup().caches,
        )
    }

    /// Acts as if so much time had passed since each conversation's last request.
    pub(crate) async fn skip(&self, pause: Duration) {
        self.services.skipped_ms.fetch_add(pause.as_millis() as i64, Ordering::Relaxed);
        pipeline::start_due_summaries(&self.services).await;
        pipeline::warming::start_due(&self.services).join_all().await;
    }

    async fn tend_conversations(&self) {
        loop {
            tokio::time::sleep(TEND_INTERVAL).await;
            pipeline::warming::start_due(&self.services).detach_all();
            let conversations = Arc::clone(&self.services.conversations);
            tokio::join!(blocking::short(move || conversations.trim()), pipeline::start_due_summaries(&self.services));
        }
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    async fn rest_periodically(&self) {
        loop {
            tokio::time::sleep(REST_INTERVAL).await;
            let caches = Arc::clone(&self.setup().caches);
            blocking::short(move || caches.reader.rest()).await;
        }
    }

    async fn sweep_periodically(&self) {
        loop {
            let setup = self.setup();
            if !self.services.observes {
                self.services.repository.sweep(setup.config.store.max_size).await;
            }
            setup.rates.shrink();
            drop(setup);
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}

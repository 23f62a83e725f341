//! The proxy itself: sockets, clocks and the store, around the pure [`exchange`](crate::exchange).

mod body;
mod calibrations;
mod client;
mod destination;
mod direct;
mod discover;
mod drive;
mod front;
mod headers;
mod intake;
mod jobs;
pub mod journal;
mod listener;
mod misses;
mod refusal;
mod relay;
mod routes;
mod settle;
mod setup;
mod summarize;
mod turns;
mod windows;
mod work;

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpListener;

use crate::config::Config;
use crate::count::Meter;
use crate::store::{Archive, Store};
pub use body::{Body, whole};
use destination::Destination;
pub use headers::{authority, is_loopback};
use journal::{Journal, Readings};
pub use listener::listen;
use refusal::Refusal;
pub use routes::{Routes, Site};
use setup::Setup;

/// How often the store and the rate limiters are cleared of what has expired.
const HOUSEKEEPING: Duration = Duration::from_secs(60);

/// What is fixed for the life of a proxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Count and report, and change nothing.
    pub observe: bool,
}

pub struct Proxy {
    options: Options,
    setup: RwLock<Arc<Setup>>,
    archive: Archive,
    journal: Journal,
    meter: Arc<Meter>,
    calibrations: calibrations::Calibrations,
    windows: windows::Windows,
    jobs: jobs::Jobs,
    turns: turns::Turns,
    misses: misses::Misses,
    buffered: intake::Buffered,
    in_flight: Arc<AtomicU64>,
    draining: AtomicBool,
}

impl Proxy {
    /// Fails if the config names a file or a variable that is not there.
    pub fn new(config: Config, store: Arc<dyn Store>, options: Options) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            options,
            archive: Archive::new(store, config.store.retention),
            setup: RwLock::new(Arc::new(Setup::new(config, None)?)),
            journal: Journal::start()?,
            meter: Arc::default(),
            calibrations: calibrations::Calibrations::default(),
            windows: windows::Windows::default(),
            jobs: jobs::Jobs::default(),
            turns: turns::Turns::default(),
            misses: misses::Misses::default(),
            buffered: intake::Buffered::default(),
            in_flight: Arc::default(),
            draining: AtomicBool::new(false),
        }))
    }

    /// Serves agents until `stop` resolves, and then until their requests have finished.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
        let proxy = Arc::clone(&self);
        let handle = move |request| front::handle(Arc::clone(&proxy), request, on_loopback);
        let stop = async {
            stop.await;
            self.draining.store(true, Ordering::Relaxed);
        };
        tokio::select! {
            () = listen(listener, self.config().limits, stop, handle) => {}
            () = self.keep_house() => {}
        }
        self.jobs.abandon(&self.archive).await;
        self.journal.flush().await;
    }

    /// Applies a new config to requests that arrive from now on. On an error the old one stays.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let setup = Setup::new(config, Some(&self.setup()))?;
        *self.setup.write() = Arc::new(setup);
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.setup().config)
    }

    pub fn options(&self) -> Options {
        self.options
    }

    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// False once the proxy has been told to stop.
    pub fn is_ready(&self) -> bool {
        !self.draining.load(Ordering::Relaxed)
    }

    /// The summary jobs under way, and the requests that wait for one.
    pub fn summaries(&self) -> (usize, usize) {
        self.jobs.load()
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.journal.metrics(&Readings {
            requests_in_flight: self.in_flight.load(Ordering::Relaxed),
            buffered_bytes: self.buffered.bytes(),
            summary_jobs: self.summaries().0 as u64,
            store_failures: self.archive.failures(),
        })
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    async fn keep_house(&self) {
        loop {
            let setup = self.setup();
            if !self.options.observe {
                self.archive.sweep(setup.config.store.max_size).await;
            }
            setup.rates.shrink();
            drop(setup);
            tokio::time::sleep(HOUSEKEEPING).await;
        }
    }
}

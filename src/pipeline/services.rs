//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use tokio::sync::Semaphore;

use super::background::Backgrounds;
use super::entries::Entries;
use crate::conversations::{Conversations, Identifier, Journal};
use crate::models::Models;
use crate::store::Repository;
use crate::summarizer::Summarizer;
use crate::telemetry::Telemetry;

pub(crate) struct Services {
    pub repository: Arc<Repository>,
    pub telemetry: Arc<Telemetry>,
    pub models: Arc<Models>,
    pub summarizer: Summarizer,
    pub conversations: Arc<Conversations>,
    pub journal: Journal,
    /// Requests are counted and reported, and nothing is changed.
    pub observes: bool,
    /// The pauses that a replay has not sat through.
    pub skipped_ms: AtomicI64,
    pub(super) backgrounds: Backgrounds,
    pub(super) identifier: Identifier,
    pub(super) entries: Entries,
    /// Indexes are built one at a time, so that they take no more than one core from requests.
    pub(super) index_builder: Semaphore,
    /// So are vectors, so that the embedding server has time for queries.
    pub(super) embedding: Semaphore,
}

impl Services {
    pub fn new(repository: Repository, observes: bool) -> std::io::Result<Self> {
        let (repository, telemetry) = (Arc::new(repository), Arc::new(Telemetry::start()?));
        let models = Arc::new(Models::new(repository.clone(), telemetry.clone(), observes));
        let conversations = Arc::new(Conversations::new(repository.clone()));
        Ok(Self {
            summarizer: Summarizer::new(repository.clone(), models.clone(), telemetry.clone()),
            journal: Journal::new(repository.clone(), telemetry.clone(), conversations.clone(), observes),
            identifier: Identifier::new(repository.clone(), conversations.clone()),
            repository,
            telemetry,
            models,
            conversations,
            observes,
            skipped_ms: AtomicI64::new(0),
            backgrounds: Backgrounds::default(),
            entries: Entries::default(),
            index_builder: Semaphore::new(1),
            embedding: Semaphore::new(1),
        })
    }
}

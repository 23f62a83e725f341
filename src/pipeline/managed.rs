//! A request that Plimsoll manages.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::background::Background;
use super::held::Sources;
use super::incoming::IncomingRequest;
use crate::compact::{ParsedRequest, StoredCheckpoint};
use crate::conversations::{Conversation, NewPlace};
use crate::models::{Lessons, Model};
use crate::store::Slot;
use crate::summarizer::Origin;
use crate::telemetry::Labels;

pub(super) struct ManagedRequest {
    pub incoming: IncomingRequest,
    pub parsed: Arc<ParsedRequest>,
    /// `None` for a history without a reply.
    pub conversation: Option<Arc<Conversation>>,
    pub place: Option<NewPlace>,
    pub model: Model,
    pub labels: Labels,
    /// The end of all of Plimsoll's own waiting.
    pub deadline: Instant,
    pub delays: Delays,
    /// The checkpoint in force.
    pub checkpoint: Option<Arc<StoredCheckpoint>>,
    /// The stored commands that this request carries out.
    pub commands: Vec<Slot>,
    /// The parts of its history that the provider holds.
    pub sources: Sources,
    /// The client sends its whole history itself.
    pub is_resent: bool,
    /// Its reply is written in the background, and its client polls for it.
    pub background: Option<Arc<Background>>,
    /// `None` unless it asks for a reply in a conversation.
    pub cache_lifetime: Option<Duration>,
    /// For how long its prompt is to be kept cached, if that is longer.
    pub keep_warm: Option<Duration>,
}

impl ManagedRequest {
    pub fn lessons(&self) -> Option<Arc<Lessons>> {
        Some(Arc::clone(&self.conversation.as_ref()?.memory().lessons))
    }

    /// For a summary that it wants.
    pub fn origin(&self) -> Option<Origin> {
        Some(self.conversation.as_ref()?.origin(&self.incoming.target, &self.labels))
    }
}

/// The time that a request has spent in Plimsoll, and not upstream.
pub(super) struct Delays {
    pub added: Duration,
    /// The part of it that was spent waiting for a summary.
    pub waited: Duration,
    /// When it came from the agent, or back from the upstream.
    since: Instant,
}

impl Delays {
    pub fn since(received: Instant) -> Self {
        Self { added: Duration::ZERO, waited: Duration::ZERO, since: received }
    }

    pub fn note_sent(&mut self) {
        self.added += self.since.elapsed();
    }

    pub fn note_refused(&mut self) {
        self.since = Instant::now();
    }
}

//! Asks the model that the config names what passages and queries mean. Any failure leaves recall by words alone.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::managed::ManagedRequest;
use super::services::Services;
use crate::blocking::{self, Work};
use crate::compact::{ParsedRequest, recalling};
use crate::conversations::{Conversation, Embedded};
use crate::dialect::Dialect;
use crate::history::ChainHash;
use crate::recall::{Meaning, Vector};
use crate::telemetry::{Event, Labels};
use crate::text::clip_middle;
use crate::upstream::Target;

/// A request waits no longer for its query's vector.
const QUERY_TIME: Duration = Duration::from_millis(130);
/// Small models read no more than about this much of a text.
const QUERY_BYTES: usize = 600;
const BATCH: usize = 16;
const BATCH_TIME: Duration = Duration::from_secs(60);

pub(super) struct Embedder {
    target: Arc<Target>,
    model: String,
    /// Names the model, and the caller for whom Plimsoll's own key is spent.
    grant: ChainHash,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder {
    /// The agent's credentials go only to the agent's own upstream, and a web page gets no use of Plimsoll's.
    pub fn of(agent: &Arc<Target>) -> Option<Self> {
        let (setup, key) = (&agent.setup, agent.setup.embeddings_key.as_deref());
        let named = setup.config.embeddings.as_ref().filter(|_| key.is_none() || !agent.may_be_from_a_page)?;
        let upstream = setup.routes.named(&named.upstream)?;
        let mut target = Target::own(setup, upstream, Dialect::Chat, key).ok()?;
        if key.is_none() && upstream.url == agent.upstream.url {
            target.headers.clone_from(&agent.headers);
        }
        let caller = key.map(|_| agent.account());
        let caller = caller.as_ref().map_or(&[][..], |account| account.as_bytes());
        let grant = ChainHash::of(&[upstream.url.as_bytes(), named.model.as_bytes(), caller]);
        Some(Self { target: Arc::new(target), model: named.model.clone(), grant })
    }

    /// The error holds nothing that the server said, which may quote the text.
    async fn embed(&self, texts: &[String], patience: Duration) -> Result<Vec<Vector>, String> {
        let (path, body) =
            (format!("{}/embeddings", self.target.endpoint.base), json!({"model": self.model, "input": texts}));
        let answer = timeout(patience, self.target.ask(Method::POST, &path, "", &body.to_string())).await;
        let (status, body) = answer.map_err(|_| "it did not answer in time")?.ok_or("it cannot be reached")?;
        let reply = serde_json::from_slice::<Reply>(&body).ok().filter(|reply| reply.data.len() == texts.len());
        let mut data = reply.ok_or_else(|| format!("it answered with status {} and no vectors", status.as_u16()))?.data;
        data.sort_by_key(|it| it.index);
        Ok(data.iter().map(|it| Vector::new(&it.embedding)).collect())
    }

    /// Gives a vector to each passage that lacks one. It is for a request that the upstream has accepted.
    pub async fn fill(
        self,
        services: &Services,
        conversation: &Conversation,
        parsed: Arc<ParsedRequest>,
        labels: Labels,
    ) -> Option<()> {
        let reader = Arc::clone(&parsed);
        let mut passages = blocking::run(Work::Long, move || recalling::passages_to_embed(&reader)).await?;
        let known = conversation.memory_for(labels.arrived_ms)?.embedded.clone().filter(|it| it.grant == self.grant);
        let mut vectors = known.map(|it| it.vectors.of(&passages)).unwrap_or_default();
        passages.retain(|passage| !vectors.has(passage));
        let mut outcome = Ok(());
        for batch in passages.chunks(BATCH) {
            // Nothing more is sent of a conversation that has been forgotten.
            conversation.memory_for(labels.arrived_ms).map(drop)?;
            let (reader, wanted) = (Arc::clone(&parsed), batch.to_vec());
            let texts = blocking::run(Work::Long, move || recalling::texts(&reader, &wanted)).await?;
            let made = self.embed(&texts, BATCH_TIME).await;
            outcome = made.map(|made| batch.iter().zip(made).for_each(|(passage, it)| vectors.insert(passage, it)));
            if let Err(problem) = outcome.clone() {
                services.telemetry.record(&labels, Event::EmbeddingFailed { problem });
                break;
            }
        }
        let embedded = Embedded { vectors: Arc::new(vectors), grant: self.grant, is_whole: outcome.is_ok() };
        conversation.memory_for(labels.arrived_ms)?.embedded = Some(embedded);
        Some(())
    }
}

/// What `words` mean, if the conversation has vectors to hold that against.
pub(super) async fn meaning(services: &Services, request: &ManagedRequest, words: &str) -> Option<Meaning> {
    let (embedder, conversation) = (Embedder::of(&request.incoming.target)?, request.conversation.as_ref()?);
    let embedded = conversation.memory().embedded.clone().filter(|it| it.grant == embedder.grant)?;
    let text = clip_middle(&request.parsed.secrets.mask(words), QUERY_BYTES).into_owned();
    let made = embedder.embed(&[text], QUERY_TIME).await;
    let failed = |problem: String| {
        services.telemetry.record_once(conversation.id, &request.labels, Event::EmbeddingFailed { problem });
    };
    let query = made.map_err(failed).ok()?.pop()?;
    // The server is back, so what it has missed is made after this request.
    if !embedded.is_whole {
        conversation.memory().indexed = None;
    }
    Some(Meaning { query, passages: embedded.vectors }).filter(|meaning| !meaning.passages.is_empty())
}

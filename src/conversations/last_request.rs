//! A conversation's last request, for people to read. It is kept in memory only.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::compact::{Caches, Checkpoint, Comparison, ParsedRequest, Row};
use crate::count::Profile;
use crate::dialect::Endpoint;
use crate::exchange::{OutgoingBody, OutgoingRequest};
use crate::history::Chain;
use crate::recall::Recalls;
use crate::secrets::Secrets;

/// Zstandard's fastest usual level.
const LEVEL: i32 = 1;
/// About what a step of the chain takes.
const STEP_BYTES: usize = 40;

pub(crate) struct LastRequest {
    received: Kept,
    /// The whole history as the model is to read it, if that is not what was received.
    rewritten: Option<Kept>,
    /// What went upstream, if that is neither: the provider holds a part, or was asked for usage.
    sent: Option<Kept>,
    reading: Arc<Reading>,
    pub arrived_ms: i64,
    /// `None` once it is compressed.
    room: Option<OwnedSemaphorePermit>,
}

/// What it takes to read the bodies as they were read then.
struct Reading {
    endpoint: Endpoint,
    caches: Arc<Caches>,
    chain: Chain,
    checkpoint: Option<Arc<Checkpoint>>,
    recalls: Recalls,
    ratio: f64,
    secrets: Secrets,
}

enum Kept {
    Fresh(Vec<Bytes>),
    Packed(Bytes),
}

impl LastRequest {
    /// `own` is the agent's body, which differs from the parsed one where the provider holds a part of the history.
    pub fn new(
        (outgoing, body): (&OutgoingRequest, &OutgoingBody),
        (endpoint, own): (&Endpoint, &Bytes),
        arrived_ms: i64,
        room: OwnedSemaphorePermit,
    ) -> Self {
        let parsed = outgoing.parsed();
        let reading = Reading {
            endpoint: endpoint.clone(),
            caches: Arc::clone(&parsed.caches),
            chain: parsed.chain.clone(),
            checkpoint: outgoing.shared_checkpoint(),
            recalls: outgoing.recalls().clone(),
            ratio: outgoing.ratio(),
            secrets: parsed.secrets.clone(),
        };
        Self {
            received: Kept::Fresh(vec![parsed.request.body.clone()]),
            rewritten: body.rewritten.clone().map(Kept::Fresh),
            sent: body.is_respelled.then(|| Kept::Fresh(body.bytes.clone().unwrap_or_else(|| vec![own.clone()]))),
            reading: Arc::new(reading),
            arrived_ms,
            room: Some(room),
        }
    }

    /// A compressed copy. It blocks.
    pub fn packed(&self) -> Self {
        Self {
            received: self.received.packed(),
            rewritten: self.rewritten.as_ref().map(Kept::packed),
            sent: self.sent.as_ref().map(Kept::packed),
            reading: Arc::clone(&self.reading),
            arrived_ms: self.arrived_ms,
            room: None,
        }
    }

    /// The body that went upstream, without any content encoding or keys. It blocks.
    pub fn body(&self) -> Option<Bytes> {
        let body = self.sent.as_ref().or(self.rewritten.as_ref()).unwrap_or(&self.received).whole()?;
        Some(self.reading.secrets.mask(str::from_utf8(&body).ok()?).into_owned().into())
    }

    /// It blocks.
    pub fn rows(&self) -> Option<Vec<Row>> {
        let Reading { endpoint, caches, chain, checkpoint, recalls, ratio, secrets } = &*self.reading;
        let read = |body: &Kept| caches.reader.read(endpoint, body.whole()?).ok();
        let request = read(&self.received)?;
        let sent = self.rewritten.as_ref().map_or(Some(Arc::clone(&request.items)), |body| Some(read(body)?.items))?;
        let profile = Profile::of(request.dialect, &request.model);
        let parsed = &ParsedRequest {
            request,
            chain: chain.clone(),
            profile,
            caches: Arc::clone(caches),
            secrets: secrets.clone(),
        };
        Some(Comparison { parsed, sent: &sent, checkpoint: checkpoint.as_deref(), recalls, ratio: *ratio }.rows())
    }

    /// Nothing until it is compressed, since it has its own room until then.
    pub(super) fn packed_bytes(&self) -> usize {
        if self.room.is_some() {
            return 0;
        }
        let bodies = [&self.received].into_iter().chain(&self.rewritten).chain(&self.sent);
        bodies.map(Kept::bytes).sum::<usize>() + self.reading.chain.steps() * STEP_BYTES
    }
}

impl Kept {
    fn whole(&self) -> Option<Bytes> {
        match self {
            Self::Fresh(pieces) if pieces.len() == 1 => pieces.first().cloned(),
            Self::Fresh(pieces) => Some(pieces.concat().into()),
            Self::Packed(packed) => zstd::decode_all(&**packed).ok().map(Bytes::from),
        }
    }

    fn packed(&self) -> Self {
        let packed = self.whole().and_then(|whole| zstd::bulk::compress(&whole, LEVEL).ok());
        Self::Packed(packed.unwrap_or_default().into_boxed_slice().into())
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Fresh(pieces) => pieces.iter().map(Bytes::len).sum(),
            Self::Packed(packed) => packed.len(),
        }
    }
}

//! Each conversation's last request, for people to read. It is kept in memory only, and within fixed bounds.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::compact::{Caches, Checkpoint, Comparison, ParsedRequest, Row};
use crate::count::Profile;
use crate::dialect::{AnyDialect, Endpoint, WorkLimit};
use crate::history::{Chain, ChainHash};
use crate::recall::Recalls;
use crate::secrets::Secrets;

/// The memory for requests that are as they were sent, and for those that have been compressed. The oldest go first.
const FRESH_BYTES: usize = 64 << 20;
const PACKED_BYTES: usize = 24 << 20;
const MAX_REQUESTS: usize = 1_024;
/// A request is compressed once it has been the last for this long, which is as a rule while the model answers.
pub(super) const PACK_AFTER: Duration = Duration::from_millis(100);
/// Zstandard's fastest usual level.
const LEVEL: i32 = 1;
/// About what a step of the chain takes.
const STEP_BYTES: usize = 40;

#[derive(Default)]
pub(crate) struct LastRequests {
    all: Mutex<HashMap<ChainHash, Arc<LastRequest>>>,
    added: Notify,
}

#[derive(Clone)]
pub(crate) struct LastRequest {
    pub(super) received: Kept,
    /// The whole history as the model is to read it, if that is not what was received.
    pub(super) rewritten: Option<Kept>,
    /// What went upstream, if that is neither: the provider holds a part, or was asked for usage.
    pub(super) sent: Option<Kept>,
    pub(super) reading: Arc<Reading>,
    pub(super) time: Instant,
    pub arrived_ms: i64,
}

/// What it takes to read the bodies as they were read then.
pub(super) struct Reading {
    pub dialect: AnyDialect,
    pub endpoint: Endpoint,
    pub caches: Arc<Caches>,
    pub chain: Chain,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub recalls: Recalls,
    pub ratio: f64,
    pub secrets: Secrets,
}

#[derive(Clone)]
pub(super) enum Kept {
    Fresh(Vec<Bytes>),
    Packed(Bytes),
}

impl LastRequests {
    pub fn get(&self, conversation: ChainHash) -> Option<Arc<LastRequest>> {
        self.all.lock().get(&conversation).cloned()
    }

    pub(super) fn conversations(&self) -> Vec<ChainHash> {
        self.all.lock().keys().copied().collect()
    }

    pub(super) fn keep(&self, conversation: ChainHash, request: LastRequest) {
        let mut all = self.all.lock();
        let replaced = all.insert(conversation, Arc::new(request));
        trim(&mut all, true, FRESH_BYTES);
        // Its memory is freed outside the lock.
        drop((all, replaced));
        self.added.notify_one();
    }

    /// Drops the request if it arrived until `time_ms`.
    pub(super) fn forget_until(&self, conversation: ChainHash, time_ms: i64) {
        self.all.lock().retain(|id, request| *id != conversation || request.arrived_ms > time_ms);
    }

    /// Resolves once there is a request that has not been compressed.
    pub(super) async fn any_fresh(&self) {
        while !self.all.lock().values().any(|request| request.is_fresh()) {
            self.added.notified().await;
        }
    }

    /// Compresses those that are due. It blocks.
    pub(super) fn pack(&self) {
        let is_due = |request: &LastRequest| request.is_fresh() && request.time.elapsed() >= PACK_AFTER;
        let due: Vec<ChainHash> = self.all.lock().iter().filter(|(_, it)| is_due(it)).map(|(id, _)| *id).collect();
        for (id, fresh) in due.into_iter().filter_map(|id| Some((id, self.get(id).filter(|it| is_due(it))?))) {
            let (rewritten, sent) = (fresh.rewritten.as_ref().map(Kept::packed), fresh.sent.as_ref().map(Kept::packed));
            let packed =
                LastRequest { received: fresh.received.packed(), rewritten, sent, ..LastRequest::clone(&fresh) };
            let mut all = self.all.lock();
            if let Some(kept) = all.get_mut(&id).filter(|kept| Arc::ptr_eq(kept, &fresh)) {
                *kept = Arc::new(packed);
            }
            trim(&mut all, false, PACKED_BYTES);
        }
    }
}

/// Drops the oldest of the fresh or of the packed requests, until they take at most `most` bytes.
fn trim(all: &mut HashMap<ChainHash, Arc<LastRequest>>, fresh: bool, most: usize) {
    let of_kind = |request: &LastRequest| request.is_fresh() == fresh;
    all.retain(|_, request| !of_kind(request) || request.bytes() <= most);
    let mut bytes: usize = all.values().filter(|it| of_kind(it)).map(|it| it.bytes()).sum();
    while bytes > most || all.len() > MAX_REQUESTS {
        let oldest = all.iter().filter(|(_, it)| bytes <= most || of_kind(it)).min_by_key(|(_, it)| it.time);
        let Some(gone) = oldest.map(|(id, _)| *id).and_then(|id| all.remove(&id)) else { return };
        bytes -= if of_kind(&gone) { gone.bytes() } else { 0 };
    }
}

impl LastRequest {
    /// The body that went upstream, without any content encoding or keys. It blocks.
    pub fn body(&self) -> Option<Bytes> {
        let body = self.sent.as_ref().or(self.rewritten.as_ref()).unwrap_or(&self.received).whole()?;
        Some(self.reading.secrets.mask(str::from_utf8(&body).ok()?).into_owned().into())
    }

    /// It blocks.
    pub fn rows(&self) -> Option<Vec<Row>> {
        let Reading { dialect, endpoint, caches, chain, checkpoint, recalls, ratio, secrets } = &*self.reading;
        let read = |body: &Kept| caches.reader.read_within(*dialect, endpoint, body.whole()?, WorkLimit::None).ok();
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

    fn is_fresh(&self) -> bool {
        matches!(self.received, Kept::Fresh(_))
    }

    fn bytes(&self) -> usize {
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

//! Knows a conversation by the first bytes of its requests, and forwards one as it arrives if it will not be changed.
//!
//! That is only foreseen here. The request is read and judged like any other before the provider gets its last byte.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::Xxh3;

use crate::history::ChainHash;
use crate::net::{Charge, ProxyError, Upload};
use crate::store::Repository;
use crate::upstream::{Ahead, Target};

/// A smaller body arrives in about the time that it takes to look it up.
const MIN_BODY: usize = 64 << 10;
/// A preamble is up to half of a body, so that it reaches beyond a system prompt, and at most this long.
const MAX_PREAMBLE: usize = 256 << 10;
const REMEMBERED: usize = 16_384;

pub(super) struct Preambles {
    repository: Arc<Repository>,
    known: Cache<u128, Known>,
}

/// The first bytes of one request, with all else that decides how it is read.
#[derive(Clone)]
pub(super) struct Preamble {
    preambles: Arc<Preambles>,
    key: u128,
}

#[derive(Clone, Copy)]
enum Known {
    /// The next request of this conversation stays as it is if it has no more bytes than these.
    Clear { conversation: ChainHash, most_bytes: u64 },
    /// Several conversations begin so, or one that has had a checkpoint or a command.
    Barred,
}

pub(super) struct Received {
    pub body: Bytes,
    pub preamble: Option<Preamble>,
    pub ahead: Option<Ahead>,
}

impl Preambles {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { repository, known: Cache::new(REMEMBERED) }
    }

    /// Names what a request's fate depends on beside its body: the config, the scope, the route and its name.
    pub fn context(target: &Target, scope: ChainHash, name: Option<&str>) -> ChainHash {
        let (config, name) = (target.setup.number.to_le_bytes(), name.unwrap_or_default());
        ChainHash::of(&[
            &config,
            scope.as_bytes(),
            target.upstream.name.as_bytes(),
            target.uri.path().as_bytes(),
            name.as_bytes(),
        ])
    }

    /// Takes in a body. Without a `context` it never goes ahead.
    pub async fn receive(
        self: &Arc<Self>,
        (body, charge): (Upload, &Charge),
        target: &Arc<Target>,
        context: Option<ChainHash>,
    ) -> Result<Received, ProxyError> {
        let mut receiving = charge.receive(body)?;
        let (length, mut has_more) = (receiving.declared, true);
        let (mut preamble, mut ahead) = (None, None);
        if let Some(context) = context.filter(|_| length >= MIN_BODY) {
            // A power of two, so that it stays the same while the conversation grows.
            let preamble_length = MAX_PREAMBLE.min(1 << (length / 2).ilog2());
            while has_more && receiving.length() < preamble_length {
                has_more = receiving.next().await?;
            }
            let ((earlier, newest), mut hasher) = (receiving.arrived(), Xxh3::with_seed(context.number()));
            hasher.update(earlier);
            hasher.update(newest.get(..preamble_length.saturating_sub(earlier.len())).unwrap_or_default());
            let key = hasher.digest128();
            preamble = Some(Preamble { preambles: Arc::clone(self), key });
            ahead = (has_more && self.take_clearance(key, length).await).then(|| Ahead::start(target, length));
        }
        loop {
            ahead.iter_mut().for_each(|ahead| ahead.forward(receiving.arrived()));
            if !has_more {
                return Ok(Received { body: receiving.into_bytes(), preamble, ahead });
            }
            has_more = receiving.next().await?;
        }
    }

    /// A clearance is used once, so a request that has to be broken off is not broken off again when it is retried.
    async fn take_clearance(&self, key: u128, length: usize) -> bool {
        let Some(Known::Clear { conversation, most_bytes }) = self.known.get(&key) else { return false };
        if length as u64 > most_bytes {
            return false;
        }
        let is_untouched = self.repository.is_untouched(conversation).await;
        self.known.insert(key, if is_untouched { Known::Clear { conversation, most_bytes: 0 } } else { Known::Barred });
        is_untouched
    }
}

impl Preamble {
    /// Notes how long the conversation's next request may be to stay as it is.
    pub fn clear_up_to(&self, conversation: ChainHash, most_bytes: u64) {
        let known = match self.preambles.known.get(&self.key) {
            Some(Known::Clear { conversation: other, .. }) if other != conversation => Known::Barred,
            Some(Known::Barred) => Known::Barred,
            _ => Known::Clear { conversation, most_bytes },
        };
        self.preambles.known.insert(self.key, known);
    }
}

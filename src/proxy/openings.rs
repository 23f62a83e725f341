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
/// An opening is up to half of a body, so that it reaches beyond a system prompt, and at most this long.
const MAX_OPENING: usize = 256 << 10;
const REMEMBERED: usize = 16_384;

pub(super) struct Openings {
    repository: Arc<Repository>,
    known: Cache<u128, Known>,
}

/// The first bytes of one request, with all else that decides how it is read.
#[derive(Clone)]
pub(super) struct Opening {
    openings: Arc<Openings>,
    key: u128,
}

#[derive(Clone, Copy)]
enum Known {
    /// The next request of this conversation stays as it is if it has no more bytes than these.
    Clear { conversation: ChainHash, most_bytes: u64 },
    /// Several conversations begin so.
    Shared,
}

pub(super) struct Received {
    pub body: Bytes,
    pub opening: Option<Opening>,
    pub ahead: Option<Ahead>,
}

impl Openings {
    pub fn new(repository: Arc<Repository>) -> Self {
        Self { repository, known: Cache::new(REMEMBERED) }
    }

    /// Names what a request's fate depends on beside its body. That includes the config, which a reload replaces.
    pub fn context(target: &Target, scope: ChainHash, name: Option<&str>) -> ChainHash {
        let (config, name) = (Arc::as_ptr(&target.setup).addr().to_le_bytes(), name.unwrap_or_default());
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
        let (mut opening, mut ahead) = (None, None);
        if let Some(context) = context.filter(|_| length >= MIN_BODY) {
            // A power of two, so that it stays the same while the conversation grows.
            let opening_length = MAX_OPENING.min(1 << (length / 2).ilog2());
            while has_more && receiving.length() < opening_length {
                has_more = receiving.next().await?;
            }
            let ((earlier, newest), mut hasher) = (receiving.arrived(), Xxh3::with_seed(context.number()));
            hasher.update(earlier);
            hasher.update(newest.get(..opening_length.saturating_sub(earlier.len())).unwrap_or_default());
            let key = hasher.digest128();
            opening = Some(Opening { openings: Arc::clone(self), key });
            ahead = (has_more && self.is_clear(key, length).await).then(|| Ahead::start(target, length));
        }
        loop {
            ahead.iter_mut().for_each(|ahead| ahead.forward(receiving.arrived()));
            if !has_more {
                return Ok(Received { body: receiving.into_bytes(), opening, ahead });
            }
            has_more = receiving.next().await?;
        }
    }

    async fn is_clear(&self, key: u128, length: usize) -> bool {
        match self.known.get(&key) {
            Some(Known::Clear { conversation, most_bytes }) if length as u64 <= most_bytes => {
                self.repository.is_untouched(conversation).await
            }
            _ => false,
        }
    }
}

impl Opening {
    /// Notes how long the conversation's next request may be to stay as it is.
    pub fn clear_up_to(&self, conversation: ChainHash, most_bytes: u64) {
        let known = match self.openings.known.get(&self.key) {
            Some(Known::Clear { conversation: other, .. }) if other != conversation => Known::Shared,
            Some(Known::Shared) => Known::Shared,
            _ => Known::Clear { conversation, most_bytes },
        };
        self.openings.known.insert(self.key, known);
    }
}

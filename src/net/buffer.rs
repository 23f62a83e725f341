//! Takes a request's body into memory, within the limits on its size, its pace and all bodies together.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use super::error::ProxyError;
use crate::config::Limits;

/// After the client timeout, a sender must have kept up this many bytes a second.
const MIN_RATE: u64 = 16 << 10;
/// A declared length is believed up to this, before any byte has come.
const MAX_PREALLOCATION: u64 = 64 << 20;
const DECODED_BLOCK: usize = 64 << 10;

/// The bytes of all bodies that are in memory, including those that summary jobs still read.
#[derive(Clone, Default)]
pub(crate) struct Buffered(Arc<AtomicU64>);

impl Buffered {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) async fn read(&self, mut body: Incoming, limits: &Limits) -> Result<Bytes, ProxyError> {
        let declared = body.size_hint().lower();
        if declared > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }
        if self.bytes() + declared > limits.max_buffered {
            return Err(ProxyError::OutOfBuffer);
        }
        let mut buffer = self.buffer(declared.min(MAX_PREALLOCATION) as usize);
        let started = Instant::now();
        loop {
            let earned = Duration::from_secs(buffer.bytes.len() as u64 / MIN_RATE);
            let deadline = (started + earned).min(Instant::now()) + limits.client_timeout;
            match timeout_at(deadline, body.frame()).await.map_err(|_| ProxyError::SlowSender)? {
                None => return Ok(Bytes::from_owner(buffer)),
                Some(Err(error)) => return Err(ProxyError::BrokenBody(error.to_string())),
                Some(Ok(frame)) => buffer.extend(frame.data_ref().map_or(&[], |data| data), limits)?,
            }
        }
    }

    /// The body without its content encoding. `None` if that is unknown, or the body is not what it claims.
    pub(crate) fn decode(&self, encoding: &str, body: &[u8], limits: &Limits) -> Result<Option<Bytes>, ProxyError> {
        let mut decoder: Box<dyn Read> = match encoding.to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            "zstd" => match zstd::Decoder::with_buffer(body) {
                Ok(decoder) => Box::new(decoder),
                Err(_) => return Ok(None),
            },
            _ => return Ok(None),
        };
        let (mut buffer, mut block) = (self.buffer(0), vec![0; DECODED_BLOCK]);
        loop {
            match decoder.read(&mut block) {
                Ok(0) => return Ok(Some(Bytes::from_owner(buffer))),
                Ok(length) => buffer.extend(block.get(..length).unwrap_or_default(), limits)?,
                Err(_) => return Ok(None),
            }
        }
    }

    /// A body that Plimsoll has put together, under the same limits.
    pub(crate) fn join(&self, pieces: &[Bytes], limits: &Limits) -> Result<Bytes, ProxyError> {
        let mut buffer = self.buffer(pieces.iter().map(Bytes::len).sum::<usize>().min(MAX_PREALLOCATION as usize));
        pieces.iter().try_for_each(|piece| buffer.extend(piece, limits))?;
        Ok(Bytes::from_owner(buffer))
    }

    fn buffer(&self, capacity: usize) -> Buffer {
        Buffer { bytes: Vec::with_capacity(capacity), account: self.clone() }
    }
}

/// Counts against the total until the last span of it is dropped.
struct Buffer {
    bytes: Vec<u8>,
    account: Buffered,
}

impl Buffer {
    fn extend(&mut self, more: &[u8], limits: &Limits) -> Result<(), ProxyError> {
        if (self.bytes.len() + more.len()) as u64 > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }
        let added = |total: u64| Some(total + more.len() as u64).filter(|total| *total <= limits.max_buffered);
        self.account
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, added)
            .map_err(|_| ProxyError::OutOfBuffer)?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.account.0.fetch_sub(self.bytes.len() as u64, Ordering::Relaxed);
    }
}

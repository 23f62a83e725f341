//! Takes a request's body into memory, within the limits on its size, its pace and all bodies together.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::error::ProxyError;
use super::upload::Upload;
use crate::blocking;
use crate::config::Limits;

/// After the client timeout, a sender must have kept up this many bytes a second.
const MIN_RATE: u64 = 16 << 10;
/// A declared length is believed up to this.
const MAX_PREALLOCATION: u64 = 64 << 20;
/// A body of this size that comes in one piece stays in its read buffer. A smaller one would fill too little of that.
const MIN_UNCOPIED: usize = 128 << 10;
const DECODED_BLOCK: usize = 64 << 10;

/// The bytes that all requests under way take.
#[derive(Clone, Default)]
pub(crate) struct Buffered(Arc<AtomicU64>);

impl Buffered {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn charge(&self, limits: &Limits) -> Charge {
        Charge { total: self.clone(), bytes: AtomicU64::new(0), limits: *limits }
    }
}

/// What one request takes. It counts against the total until it is dropped.
pub(crate) struct Charge {
    total: Buffered,
    bytes: AtomicU64,
    limits: Limits,
}

impl Charge {
    pub(crate) async fn read(&self, mut body: Upload) -> Result<Bytes, ProxyError> {
        let (declared, limits) = (body.size_hint().lower(), &self.limits);
        if declared > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }
        if self.total.bytes() + declared > limits.max_buffered {
            return Err(ProxyError::OutOfBuffer);
        }
        let (mut buffer, started) = (Vec::new(), Instant::now());
        while !body.is_end_stream() {
            blocking::pace_upload(buffer.len().max(declared as usize)).await;
            let earned = Duration::from_secs(buffer.len() as u64 / MIN_RATE);
            let deadline = (started + earned).min(Instant::now()) + limits.client_timeout;
            let piece = match timeout_at(deadline, body.frame()).await.map_err(|_| body.abandon())? {
                None => break,
                Some(Err(error)) if error.is::<ProxyError>() => return Err(ProxyError::SlowSender),
                Some(Err(error)) => return Err(ProxyError::BrokenBody(error.to_string())),
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            };
            if buffer.is_empty() {
                if body.is_end_stream() && piece.len() >= MIN_UNCOPIED {
                    return self.admit(0, piece.len()).map(|()| piece);
                }
                buffer.reserve_exact(declared.min(MAX_PREALLOCATION) as usize);
            }
            self.extend(&mut buffer, &piece)?;
        }
        Ok(buffer.into())
    }

    /// The body without its content encoding. `None` if that is unknown, or the body is not what it claims.
    pub(crate) fn decode(&self, encoding: &str, body: &[u8]) -> Result<Option<Bytes>, ProxyError> {
        let mut decoder: Box<dyn Read> = match encoding.to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            "zstd" => match zstd::Decoder::with_buffer(body) {
                Ok(decoder) => Box::new(decoder),
                Err(_) => return Ok(None),
            },
            _ => return Ok(None),
        };
        let (mut buffer, mut block) = (Vec::new(), vec![0; DECODED_BLOCK]);
        loop {
            match decoder.read(&mut block) {
                Ok(0) => return Ok(Some(buffer.into())),
                Ok(length) => self.extend(&mut buffer, block.get(..length).unwrap_or_default())?,
                Err(_) => return Ok(None),
            }
        }
    }

    /// A body that Plimsoll has put together, under the same limits.
    pub(crate) fn join(&self, pieces: &[Bytes]) -> Result<Bytes, ProxyError> {
        let mut buffer =
            Vec::with_capacity(pieces.iter().map(Bytes::len).sum::<usize>().min(MAX_PREALLOCATION as usize));
        pieces.iter().try_for_each(|piece| self.extend(&mut buffer, piece))?;
        Ok(buffer.into())
    }

    pub(crate) fn add(&self, bytes: u64) -> Result<(), ProxyError> {
        let added = |total: u64| total.checked_add(bytes).filter(|total| *total <= self.limits.max_buffered);
        self.total.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, added).map_err(|_| ProxyError::OutOfBuffer)?;
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Whether so many more bytes would fit if this were the only request.
    pub(crate) fn could_take(&self, bytes: u64) -> bool {
        self.bytes.load(Ordering::Relaxed).saturating_add(bytes) <= self.limits.max_buffered
    }

    fn extend(&self, buffer: &mut Vec<u8>, more: &[u8]) -> Result<(), ProxyError> {
        self.admit(buffer.len(), more.len()).map(|()| buffer.extend_from_slice(more))
    }

    /// Lets a body of `length` grow by `more`.
    fn admit(&self, length: usize, more: usize) -> Result<(), ProxyError> {
        if (length + more) as u64 > self.limits.max_body {
            return Err(ProxyError::BodyTooLarge(self.limits.max_body));
        }
        self.add(more as u64)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.0.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}

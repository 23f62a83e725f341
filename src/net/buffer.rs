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
    pub(crate) async fn read(&self, body: Upload) -> Result<Bytes, ProxyError> {
        let mut receiving = self.receive(body)?;
        while receiving.next().await? {}
        Ok(receiving.into_bytes())
    }

    /// The same, a piece at a time.
    pub(crate) fn receive(&self, body: Upload) -> Result<Receiving<'_>, ProxyError> {
        let (declared, limits) = (body.size_hint().lower(), &self.limits);
        if declared > limits.max_body {
            return Err(ProxyError::BodyTooLarge(limits.max_body));
        }
        if self.total.bytes() + declared > limits.max_buffered {
            return Err(ProxyError::OutOfBuffer);
        }
        let (earlier, newest) = Default::default();
        Ok(Receiving { charge: self, body, declared: declared as usize, earlier, newest, started: Instant::now() })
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

/// A body on its way into memory.
pub(crate) struct Receiving<'a> {
    charge: &'a Charge,
    body: Upload,
    /// Zero if the client has not said.
    pub declared: usize,
    /// All pieces but the newest, which is copied only once it has had its chance to be forwarded.
    earlier: Vec<u8>,
    newest: Bytes,
    started: Instant,
}

impl Receiving<'_> {
    /// Takes in the next piece. False if the body has ended, with that or before it.
    pub(crate) async fn next(&mut self) -> Result<bool, ProxyError> {
        blocking::pace_upload(self.length().max(self.declared)).await;
        self.gather();
        let Self { charge, body, earlier, started, .. } = self;
        let earned = Duration::from_secs(earlier.len() as u64 / MIN_RATE);
        let deadline = (*started + earned).min(Instant::now()) + charge.limits.client_timeout;
        let piece = match timeout_at(deadline, body.frame()).await.map_err(|_| body.abandon())? {
            None => return Ok(false),
            Some(Err(error)) if error.is::<ProxyError>() => return Err(ProxyError::SlowSender),
            Some(Err(error)) => return Err(ProxyError::BrokenBody(error.to_string())),
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
        };
        charge.admit(earlier.len(), piece.len())?;
        self.newest = piece;
        Ok(!self.body.is_end_stream())
    }

    /// The newest piece, after all that came before it.
    pub(crate) fn arrived(&self) -> (&[u8], &Bytes) {
        (&self.earlier, &self.newest)
    }

    pub(crate) fn length(&self) -> usize {
        self.earlier.len() + self.newest.len()
    }

    pub(crate) fn into_bytes(mut self) -> Bytes {
        if self.earlier.is_empty() && self.newest.len() >= MIN_UNCOPIED {
            return self.newest;
        }
        self.gather();
        self.earlier.into()
    }

    fn gather(&mut self) {
        if self.earlier.is_empty() && !self.newest.is_empty() {
            self.earlier.reserve_exact(self.declared.min(MAX_PREALLOCATION as usize));
        }
        self.earlier.extend_from_slice(&std::mem::take(&mut self.newest));
    }
}

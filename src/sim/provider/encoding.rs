//! Decompresses request bodies.

use std::io::{self, Read};

use bytes::Bytes;
use http::{HeaderMap, header};

/// The most that is read of a body, before or after decompression.
pub(super) const MAX_BODY_BYTES: usize = 256 << 20;

/// Undoes `Content-Encoding`, stopping one byte past the largest body.
pub(super) fn decompress(headers: &HeaderMap, body: &Bytes) -> io::Result<Bytes> {
    let decoder: Box<dyn Read> = match headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes()) {
        None | Some(b"identity") => return Ok(body.clone()),
        Some(b"gzip") => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
        Some(b"zstd") => Box::new(zstd::Decoder::new(&body[..])?),
        Some(_) => return Err(io::Error::other("unsupported content encoding")),
    };
    let mut plain = Vec::new();
    decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut plain)?;
    Ok(plain.into())
}

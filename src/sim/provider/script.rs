//! Scripted faults, and the plan of a reply.

use bytes::Bytes;

use super::Gate;
use crate::sim::wire::{EVENT_STREAM, EncodedReply};

/// A reply that is cut short ends halfway, so that it has clearly begun and is clearly incomplete.
pub(super) const CUT_SHORT_DIVISOR: usize = 2;

/// What happens to one valid request. Only `Hold` leaves the window check in place.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The normal reply, once the gate lets it pass.
    Hold(Gate),
    /// Exactly this reply.
    Raw { status: u16, content_type: String, chunks: Vec<Chunk> },
    /// An error with this status and message, in the API's shape.
    Error(u16, String),
    /// The API's overflow error with this stated limit, whatever the request's size.
    Overflow(u64),
    /// No reply, not even headers.
    Hang,
    /// The first half of the normal reply, then a broken connection.
    Reset,
    /// A length stop with no output.
    Length,
    /// The normal reply, reporting this many input tokens.
    Usage(u64),
}

/// One step of a reply's body.
#[derive(Clone, Debug)]
pub enum Chunk {
    Data(Bytes),
    Wait(Gate),
    /// Sends nothing more, and stays open.
    Hang,
    /// Breaks the connection, or in HTTP/2 the stream.
    Reset,
}

impl Fault {
    /// A reply in one piece.
    pub fn status(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self::Raw { status, content_type: content_type.into(), chunks: vec![Chunk::data(body)] }
    }

    /// An event stream with status 200.
    pub fn stream(chunks: impl IntoIterator<Item = Chunk>) -> Self {
        Self::Raw { status: 200, content_type: EVENT_STREAM.into(), chunks: chunks.into_iter().collect() }
    }
}

impl Chunk {
    pub fn data(bytes: impl Into<Bytes>) -> Self {
        Self::Data(bytes.into())
    }
}

/// Everything that the server does to answer one request.
pub(super) struct Plan {
    /// Passed before the headers are sent.
    pub gate: Option<Gate>,
    pub status: u16,
    pub content_type: String,
    pub headers: Vec<(String, String)>,
    pub chunks: Vec<Chunk>,
}

impl Plan {
    /// Waits at a gate that nobody can open.
    pub fn hang() -> Self {
        let gate = Some(Gate::closed());
        Self { gate, status: 200, content_type: String::new(), headers: Vec::new(), chunks: Vec::new() }
    }

    /// Breaks off after half of the body's bytes.
    pub fn cut_short(wire: EncodedReply) -> Self {
        let mut body = wire.chunks.concat();
        body.truncate(body.len() / CUT_SHORT_DIVISOR);
        Self { chunks: vec![Chunk::data(body), Chunk::Reset], ..wire.into() }
    }
}

impl From<EncodedReply> for Plan {
    fn from(wire: EncodedReply) -> Self {
        let chunks = wire.chunks.into_iter().map(Chunk::Data).collect();
        Self { gate: None, status: wire.status, content_type: wire.content_type.into(), headers: Vec::new(), chunks }
    }
}

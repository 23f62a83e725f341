//! What Bedrock's operations share: their paths, their errors and the events of their binary streams.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::history::{Json, quote};

pub(super) const STREAM_TYPE: &str = "vnd.amazon.eventstream";
pub(super) const BASE: &str = "/model";
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Converse,
    /// It carries the model's own format, of which Plimsoll reads Anthropic's.
    Invoke,
    CountTokens,
}

/// A path of the form `PREFIX/model/MODEL/OPERATION`.
pub(crate) struct ModelCall<'a> {
    pub prefix: &'a str,
    pub(super) model: String,
    pub(super) operation: Operation,
}

impl<'a> ModelCall<'a> {
    pub fn at(path: &'a str) -> Option<Self> {
        let (resource, operation) = path.rsplit_once('/')?;
        let operation = match operation {
            "converse" | "converse-stream" => Operation::Converse,
            "invoke" | "invoke-with-response-stream" => Operation::Invoke,
            "count-tokens" => Operation::CountTokens,
            _ => return None,
        };
        let (prefix, model) = resource.rsplit_once("/model/")?;
        // Some clients leave the slash in an ARN as it is.
        let is_one_name = !model.is_empty() && (!model.contains('/') || model.starts_with("arn:"));
        is_one_name.then(|| Self { prefix, model: percent_decode_str(model).decode_utf8_lossy().into(), operation })
    }
}

pub(super) fn path(base: &str, model: &str, operation: &str) -> String {
    format!("{base}/{}/{operation}", utf8_percent_encode(model, IN_SEGMENT))
}

/// An error of Plimsoll's own, in the shape that AWS's clients parse.
pub(crate) fn error(status: u16, message: &str) -> String {
    let kind = match status {
        401 | 403 => "AccessDeniedException",
        404 => "ResourceNotFoundException",
        429 => "ThrottlingException",
        500.. => "ServiceUnavailableException",
        _ => "ValidationException",
    };
    format!(r#"{{"__type":"{kind}","message":{}}}"#, quote(message))
}

/// Takes the whole frames off `pending`, and spells each as one JSON object: an event of Converse under its name, the
/// model's own event for InvokeModel, and an exception as an `error`. `None` if the stream is damaged.
pub(super) fn take_events(decoder: &mut MessageFrameDecoder, pending: &mut Vec<u8>) -> Option<Vec<Vec<u8>>> {
    let (mut events, mut rest) = (Vec::new(), pending.as_slice());
    while let DecodedFrame::Complete(message) = decoder.decode_frame(&mut rest).ok()? {
        let header = |name: &str| {
            let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
            Some(header.value().as_string().ok()?.as_str())
        };
        let payload = Json::parse(message.payload()).unwrap_or(Json::NULL);
        events.push(match (header(":exception-type").or(header(":error-code")), header(":event-type")) {
            (Some(code), _) => {
                let text = header(":error-message").map_or_else(|| payload.get("message").raw().to_owned(), quote);
                format!(r#"{{"error":{{"code":{},"message":{text}}}}}"#, quote(code)).into_bytes()
            }
            (None, Some("chunk")) => BASE64_STANDARD.decode(&*payload.get("bytes").text()).unwrap_or_default(),
            (None, name) => format!("{{{}:{}}}", quote(name.unwrap_or_default()), payload.raw()).into_bytes(),
        });
    }
    let taken = pending.len() - rest.len();
    pending.drain(..taken);
    Some(events)
}

//! Asking a Chat stream for the usage that its agent has not asked for.

use crate::history::{Json, Object};

/// A streamed Chat request that also asks for its usage.
pub(crate) fn asking_for_usage(body: &[u8]) -> Option<String> {
    let body = Json::parse(body)?.object();
    Some(body.with(&[("stream_options", &body.get("stream_options").object().with(&[("include_usage", "true")]))]))
}

/// Whether an event of a Chat stream is the one that asking for usage adds.
pub(crate) fn is_only_usage(event: &Object<'_>) -> bool {
    event.has("usage") && event.get("choices").elements().is_empty()
}

//! Takes out of a Chat stream the usage event that Plimsoll asked for and the agent did not. All else keeps its bytes.

use bytes::{Bytes, BytesMut};
use memchr::memmem;

use crate::dialect::usage::is_only_usage;
use crate::history::Json;

/// A usage event is far shorter, so a longer one goes on before its end has come.
const MAX_EVENT: usize = 4 << 10;
const EVENT_END: &[u8] = b"\n\n";

#[derive(Default)]
pub(super) struct UsageFilter {
    /// The beginning of an event.
    pending: BytesMut,
}

impl UsageFilter {
    /// What may go on to the agent now that `data` has come.
    pub(super) fn push(&mut self, data: &[u8], is_last: bool) -> Bytes {
        self.pending.extend_from_slice(data);
        let mut passed = BytesMut::new();
        while let Some(end) = memmem::find(&self.pending, EVENT_END) {
            let event = self.pending.split_to(end + EVENT_END.len());
            if !event.strip_prefix(b"data:").and_then(Json::parse).is_some_and(|json| is_only_usage(&json.object())) {
                passed.extend_from_slice(&event);
            }
        }
        if is_last || self.pending.len() > MAX_EVENT {
            passed.extend_from_slice(&self.pending.split());
        }
        passed.freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usage_event_is_taken_out_however_the_stream_is_divided() {
        let (text, done) = ("data: {\"choices\":[{\"delta\":{}}],\"usage\":{}}\n\n: ping\n\n", "data: [DONE]\n");
        let stream = format!("{text}data: {{\"choices\":[],\"usage\":{{\"prompt_tokens\":9}}}}\n\n{done}");
        for size in 1..stream.len() {
            let mut filter = UsageFilter::default();
            let mut passed: Vec<u8> =
                stream.as_bytes().chunks(size).flat_map(|data| filter.push(data, false)).collect();
            passed.extend(filter.push(b"", true));
            assert_eq!(String::from_utf8(passed).unwrap(), format!("{text}{done}"));
        }
    }
}

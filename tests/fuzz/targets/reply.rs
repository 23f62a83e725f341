//! Reads a reply in every dialect and framing.
#![no_main]

use plimsoll::dialect::{Dialect, ReplyReader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for dialect in Dialect::ALL {
        for content_type in ["text/event-stream", "application/json", "application/vnd.amazon.eventstream"] {
            let mut reader = ReplyReader::new(dialect, content_type).keeping_text();
            bytes.chunks(1 + bytes.len() / 3).for_each(|chunk| reader.push(chunk));
            reader.finish();
        }
    }
});

//! Lenient reading of JSON, and a hash that ignores what providers ignore.

use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(super) use crate::import::json::{Lenient, blocks, parse, text_of};

/// A hash that leaves out key order, `cache_control`, and whether text is a string or one text block.
pub(super) fn hash(value: &Value) -> u64 {
    if let Some(text) = bare_text(value) {
        return xxh3_64(text.as_bytes());
    }
    match value {
        Value::Array(items) => items.iter().fold(1, |chain, item| link(chain, hash(item))),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "cache_control")
            .fold(2, |sum: u64, (key, value)| sum.wrapping_add(xxh3_64_with_seed(key.as_bytes(), hash(value)))),
        scalar => xxh3_64_with_seed(scalar.to_string().as_bytes(), 3),
    }
}

/// Extends a hash chain.
pub(super) fn link(chain: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), chain)
}

fn bare_text(value: &Value) -> Option<&str> {
    match blocks(value) {
        [Value::String(text)] if value.is_string() => Some(text),
        [block @ Value::Object(fields)] => {
            let only_text = matches!(block.str("type"), "text" | "input_text" | "output_text")
                && fields.keys().all(|key| matches!(key.as_str(), "type" | "text" | "cache_control"));
            block["text"].as_str().filter(|_| only_text)
        }
        _ => None,
    }
}

//! Lenient reading of JSON, and a hash that ignores what providers ignore.

use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Parses JSON, reading a lone surrogate escape as U+FFFD.
pub(crate) fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).or_else(|_| serde_json::from_slice(&without_lone_surrogates(bytes)))
}

fn without_lone_surrogates(bytes: &[u8]) -> Vec<u8> {
    let escape = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut repaired = bytes.to_vec();
    let mut at = 0;
    while at < bytes.len() {
        at += match escape(at) {
            Some(0xD800..=0xDBFF) if matches!(escape(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                repaired[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ if bytes[at] == b'\\' => 2,
            _ => 1,
        };
    }
    repaired
}

/// Accessors that read a missing or mistyped value as empty.
pub(crate) trait Lenient {
    /// The string under `key`.
    fn str(&self, key: &str) -> &str;
    /// The elements of this array.
    fn items(&self) -> &[Value];
    /// The value under a camelCase key or its snake_case form, both of which Gemini accepts.
    fn field(&self, camel: &str) -> &Value;
    /// Whether [`Lenient::field`] finds a value.
    fn has(&self, camel: &str) -> bool {
        !self.field(camel).is_null()
    }
}

impl Lenient for Value {
    fn str(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn field(&self, camel: &str) -> &Value {
        self.get(camel).unwrap_or_else(|| {
            let mut snake = String::with_capacity(camel.len() + 4);
            for c in camel.chars() {
                snake.extend(c.is_ascii_uppercase().then_some('_'));
                snake.push(c.to_ascii_lowercase());
            }
            &self[snake]
        })
    }
}

/// An array's elements, or any other value as the only element.
pub(crate) fn blocks(content: &Value) -> &[Value] {
    match content {
        Value::Null => &[],
        Value::Array(blocks) => blocks,
        single => std::slice::from_ref(single),
    }
}

/// The text of a string or of a list of blocks.
pub(crate) fn text_of(content: &Value) -> String {
    let texts = blocks(content).iter().filter_map(|block| block.as_str().or(block["text"].as_str()));
    texts.collect::<Vec<_>>().join("\n")
}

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

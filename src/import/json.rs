//! Lenient reading of JSON values, for files that may have any shape.

use serde_json::Value;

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

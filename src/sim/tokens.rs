//! The simulated model's tokenizer. It is unlike tiktoken on purpose: the proxy has to calibrate against it.

use serde_json::Value;

use super::json::Lenient;

/// The price of any image, document or recording.
pub const MEDIA_TOKENS: u64 = 1_200;

/// Counts text in one pass. Code and prose come to about 1.2 times their o200k count.
pub fn count_text(text: &str) -> u64 {
    let mut tokens = 0;
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        let (length, bytes_per_token) = match first {
            b' ' if tail.first().is_some_and(u8::is_ascii_graphic) => {
                rest = tail;
                continue;
            }
            b'a'..=b'z' | b'A'..=b'Z' => {
                let lower = run(tail, |byte| byte.is_ascii_lowercase());
                (1 + if lower > 0 { lower } else { run(tail, |byte| byte.is_ascii_uppercase()) }, 7)
            }
            b'0'..=b'9' => (run(rest, |byte| byte.is_ascii_digit()), 3),
            b' ' | b'\t' | b'\r' | b'\n' => (run(rest, |byte| byte.is_ascii_whitespace()), 12),
            0x80.. => (run(rest, |byte| !byte.is_ascii()), 3),
            _ => (1 + run(tail, |byte| byte.is_ascii_punctuation()), 3),
        };
        tokens += length.div_ceil(bytes_per_token) as u64;
        rest = &rest[length..];
    }
    tokens
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !belongs(*byte)).unwrap_or(bytes.len())
}

/// Counts what a model reads of a message or block: its text, arguments and media, but no ids or signatures.
pub(super) fn count_content(value: &Value) -> u64 {
    match value {
        Value::String(text) => count_text(text),
        Value::Array(items) => items.iter().map(count_content).sum(),
        Value::Object(_) if MEDIA_TYPES.contains(&value.str("type")) => MEDIA_TOKENS,
        Value::Object(fields) => fields.iter().map(|(key, value)| count_field(key, value)).sum(),
        _ => 0,
    }
}

fn count_field(key: &str, value: &Value) -> u64 {
    match key {
        "type" | "role" | "status" | "id" | "call_id" | "tool_call_id" | "tool_use_id" | "cache_control" => 0,
        "signature" | "thoughtSignature" | "thought_signature" | "encrypted_content" | "data" => 0,
        "inlineData" | "inline_data" | "fileData" | "file_data" | "image_url" | "audio_url" => MEDIA_TOKENS,
        "images" => MEDIA_TOKENS * value.items().len() as u64,
        "input" | "args" | "arguments" | "response" | "tools" => count_data(value),
        _ => count_content(value),
    }
}

/// The images, documents and recordings in a history.
pub(super) fn count_media(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_media).sum(),
        Value::Object(_) if MEDIA_TYPES.contains(&value.str("type")) || value.has("inlineData") => 1,
        Value::Object(fields) => fields.values().map(count_media).sum(),
        _ => 0,
    }
}

/// Counts JSON that the model reads as JSON, keys included: tool definitions and arguments.
pub(super) fn count_data(value: &Value) -> u64 {
    match value {
        Value::String(text) => count_text(text),
        Value::Array(items) => items.iter().map(|item| 1 + count_data(item)).sum(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "cache_control")
            .map(|(key, value)| 2 + count_text(key) + count_data(value))
            .sum(),
        _ => 1,
    }
}

const MEDIA_TYPES: [&str; 8] =
    ["image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "computer_screenshot"];

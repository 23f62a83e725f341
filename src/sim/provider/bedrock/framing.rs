//! AWS's binary event stream. Each frame has its lengths, their checksum, headers, a payload and a checksum of all.

use serde_json::Value;

/// The lengths and the two checksums.
const OVERHEAD: usize = 16;
const STRING: u8 = 7;

pub(super) fn event(name: &str, payload: &Value) -> Vec<u8> {
    frame([(":message-type", "event"), (":event-type", name)], payload)
}

pub(super) fn exception(name: &str, payload: &Value) -> Vec<u8> {
    frame([(":message-type", "exception"), (":exception-type", name)], payload)
}

fn frame(headers: [(&str, &str); 2], payload: &Value) -> Vec<u8> {
    let header = |(name, value): (&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[STRING], &(value.len() as u16).to_be_bytes(), value.as_bytes()]
            .concat()
    };
    let headers: Vec<u8> =
        headers.into_iter().chain([(":content-type", "application/json")]).flat_map(header).collect();
    let payload = payload.to_string().into_bytes();
    let lengths = [OVERHEAD + headers.len() + payload.len(), headers.len()].map(|length| (length as u32).to_be_bytes());
    checked([checked(lengths.concat()), headers, payload].concat())
}

fn checked(mut bytes: Vec<u8>) -> Vec<u8> {
    let mut checksum = flate2::Crc::new();
    checksum.update(&bytes);
    bytes.extend(checksum.sum().to_be_bytes());
    bytes
}

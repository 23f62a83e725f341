//! Inline media, decoded only as far as it is needed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Base64 in either alphabet, perhaps broken into lines.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a>(&'a [u8]);

impl<'a> Payload<'a> {
    /// `None` for a URL or a file id.
    pub fn of(source: &'a str) -> Option<Self> {
        if let Some(url) = source.strip_prefix("data:") {
            return url.split_once(',').map(|(_, data)| Self(data.as_bytes()));
        }
        let is_id = ["file-", "file_", "files/"].iter().any(|prefix| source.starts_with(prefix));
        let is_url = source.bytes().take(16).any(|byte| byte == b':');
        (!is_id && !is_url && !source.is_empty()).then_some(Self(source.as_bytes()))
    }

    /// About how many bytes it holds.
    pub fn size(self) -> usize {
        self.0.len() / 4 * 3
    }

    /// About the first `length` bytes, or none if they are not base64.
    pub fn head(self, length: usize) -> Vec<u8> {
        let symbols = self.0.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != b'=');
        let standard = symbols.map(|byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => *other,
        });
        let symbols: Vec<u8> = standard.take(length.div_ceil(3).saturating_mul(4)).collect();
        STANDARD_NO_PAD.decode(symbols).unwrap_or_default()
    }

    /// About the last `length` bytes. Line breaks put them out of step, and then they mean nothing.
    pub fn tail(self, length: usize) -> Vec<u8> {
        let start = self.size().saturating_sub(length) / 3 * 4;
        Self(self.0.get(start..).unwrap_or_default()).head(usize::MAX)
    }
}

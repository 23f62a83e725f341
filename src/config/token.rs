//! A secret that opens a listener.

use std::str::FromStr;

/// Only its hash is kept, and hashes compare in constant time.
#[derive(Clone)]
pub struct Token(blake3::Hash);

impl Token {
    pub(crate) fn matches(&self, given: &[u8]) -> bool {
        blake3::hash(given) == self.0
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let printable = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        printable.then(|| Self(blake3::hash(text.as_bytes()))).ok_or("a token is printable ASCII without spaces")
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token")
    }
}

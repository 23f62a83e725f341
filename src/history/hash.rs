//! The hash that links a chain, and names conversations, scopes and models.

use std::fmt;

use serde::{Deserialize, Serialize};

const SHORT_DIGITS: usize = 12;

/// A BLAKE3 hash, written in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ChainHash([u8; 32]);

impl ChainHash {
    /// The hash of a list of byte strings.
    pub fn of(fields: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        hasher.finalize().into()
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 12 digits, for headers and logs.
    pub fn short(&self) -> String {
        blake3::Hash::from(self.0).to_hex().chars().take(SHORT_DIGITS).collect()
    }

    pub(crate) fn may_be_short(text: &str) -> bool {
        text.len() == SHORT_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The first 64 bits, as a key for tables in memory.
    pub fn number(&self) -> u64 {
        self.0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub(super) fn then(self, next: ChainHash) -> Self {
        blake3::hash([self.0, next.0].as_flattened()).into()
    }
}

impl From<blake3::Hash> for ChainHash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl From<ChainHash> for String {
    fn from(hash: ChainHash) -> Self {
        hash.to_string()
    }
}

impl TryFrom<String> for ChainHash {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(Self::from)
    }
}

impl fmt::Display for ChainHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for ChainHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

//! The text that a user or an agent wants carried whole through every compaction.

use std::borrow::Cow;

use regex::Regex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::text::{Pattern, pattern};

/// The messages in which aider hands over files. It believes that the model has them until it sends others.
const BUILT_IN: [&str; 2] = ["I have *added these files to the chat*", "Here are some READ ONLY files"];

/// A message that matches is pinned.
#[derive(Clone, Debug)]
pub(crate) struct PinPattern(pub Regex);

impl PartialEq for PinPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// What is pinned of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pin {
    /// All of it. Messages with the same number are versions of each other.
    Whole(u64),
    /// Its [`kept_blocks`].
    Blocks,
}

impl Pin {
    /// `texts` are a message's own words.
    pub(super) fn of(texts: &[Cow<'_, str>], patterns: &[PinPattern]) -> Option<Self> {
        let whole = |text: &Cow<'_, str>| {
            let built_in = BUILT_IN.iter().find(|start| text.starts_with(*start));
            let configured = || {
                patterns.iter().find_map(|PinPattern(regex)| {
                    let name = regex.captures(text)?.name("name").map_or("", |name| name.as_str());
                    Some(version_key(regex.as_str(), name))
                })
            };
            built_in.map(|start| version_key(start, "")).or_else(configured)
        };
        let has_blocks = || texts.iter().any(|text| !kept_blocks(text).is_empty());
        texts.iter().find_map(whole).map(Self::Whole).or_else(|| has_blocks().then_some(Self::Blocks))
    }
}

fn version_key(pattern: &str, name: &str) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), xxh3_64_with_seed(pattern.as_bytes(), 0))
}

/// What `text` has between `<plimsoll-keep>` and its end tag.
pub(crate) fn kept_blocks(text: &str) -> Vec<&str> {
    static BLOCK: Pattern = pattern!(r"(?s)<plimsoll-keep>(.*?)</plimsoll-keep>");
    BLOCK.all(text).into_iter().filter(|block| !block.trim().is_empty()).collect()
}

//! What is known of a model's way of counting before it has reported any usage.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Encoding, media};
use crate::dialect::Dialect;
use crate::history::{Json, Message, Part, Size};

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Equal for profiles that count alike.
    pub(super) id: u64,
    encoding: Encoding,
    /// The model's tokens for each of the encoding's.
    ratio: f64,
    /// Thinking from before the newest user message still fills the window.
    pub(super) keeps_thinking: bool,
}

impl Profile {
    pub fn of(dialect: Dialect, model: &str) -> Self {
        let claude = model.contains("claude");
        let id = xxh3_64_with_seed(&[u8::from(claude)], dialect as u64);
        Self { id, encoding: Encoding::O200k, ratio: if claude { 1.25 } else { 1.0 }, keeps_thinking: true }
    }

    /// The tokens of plain text.
    pub fn text(&self, text: &str) -> u64 {
        (self.encoding.count(text) as f64 * self.ratio).round() as u64
    }

    /// The tokens of one item, with its framing.
    pub(super) fn message(&self, message: &Message<'_>) -> Size {
        let mut size = Size { text: 4, ..Size::default() };
        for part in &message.parts {
            match part {
                Part::Text(text) => size.text += self.text(text),
                Part::Thinking { text, .. } => size.thinking += self.text(text),
                Part::Call(call) => size.text += 10 + self.text(&call.name) + self.text(&call.arguments),
                Part::Output(output) => {
                    size.text += 4 + self.text(&output.text);
                    size.media += output.media.iter().map(media::price).sum::<u64>();
                }
                Part::Media(media) => size.media += media::price(media),
                Part::Setting(json) | Part::Compaction(json) | Part::Other(json) => size.text += self.tools(*json),
            }
        }
        size
    }

    /// The tokens of tool definitions.
    pub(super) fn tools(&self, tools: Json<'_>) -> u64 {
        self.text(&tools.text_or_canonical())
    }
}

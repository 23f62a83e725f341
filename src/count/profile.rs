//! What is known of a model's way of counting before it has reported any usage.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::family::Family;
use super::media::{Prices, Resolution};
use super::{Encoding, priors};
use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Equal for profiles that count alike.
    pub(super) id: u64,
    pub(super) rules: Rules,
    /// What the request asks for media that does not say.
    pub(super) resolution: Resolution,
}

/// Everything that a count depends on.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Rules {
    pub text: Scale,
    pub framing: Framing,
    pub tools: ToolPrompt,
    pub thinking: Thinking,
    pub media: Prices,
}

/// A model's tokenizer in terms of a public one. The weights are hundredths of a token.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Scale {
    pub encoding: Encoding,
    pub per_token: u64,
    /// The public encodings merge a line break with its neighbours. Others do so less, so code costs them more.
    pub per_line: u64,
    /// The public encodings take digits in threes.
    pub per_digit: u64,
}

/// The tokens around the content.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Framing {
    pub request: u64,
    /// A system prompt that is a field of its own.
    pub system: u64,
    pub message: u64,
    pub call: u64,
    /// The wrapper around several calls in one message, for each of them.
    pub parallel_call: u64,
    /// The tags around each argument. `None` if arguments are shown as JSON.
    pub argument: Option<u64>,
    pub result: u64,
    /// A result repeats the name of its tool.
    pub names_results: bool,
}

/// What the provider adds to a prompt on behalf of the request's settings.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct ToolPrompt {
    pub notation: Notation,
    /// The instructions that come with any tools.
    pub free: u64,
    /// The same, when the model must call one.
    pub forced: u64,
    pub per_tool: u64,
    /// The instructions that come with an output schema. `None` if the model is not shown the schema.
    pub schema: Option<u64>,
    /// The system message that is opened for tools or a schema if the history begins without one.
    pub own_message: u64,
    /// The instructions that come with a thinking budget.
    pub thinking_budget: u64,
}

/// How the model is shown a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Notation {
    TypeScript,
    /// JSON with a space after each comma and colon.
    SpacedJson,
    CompactJson,
    /// Only names, descriptions and other strings are charged.
    Strings,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Thinking {
    /// Thinking from before the newest user message still fills the window.
    pub kept: bool,
    /// What can be read of it is charged like any other text, in every turn.
    pub is_text: bool,
    /// The characters of a signed or encrypted block that stand for no text.
    pub envelope: u64,
    /// Hundredths of a token for each further character.
    pub per_character: u64,
}

impl Profile {
    /// The family decides nearly everything, since a gateway translates to the model's own format.
    pub fn of(dialect: Dialect, model: &str) -> Self {
        Self::new(priors::of(Family::of(model), dialect), Resolution::Default)
    }

    fn new(rules: Rules, resolution: Resolution) -> Self {
        Self { id: BuildHasherDefault::<DefaultHasher>::new().hash_one((rules, resolution)), rules, resolution }
    }

    pub(super) fn at(self, resolution: Resolution) -> Self {
        if resolution == self.resolution { self } else { Self::new(self.rules, resolution) }
    }

    /// The tokens of plain text.
    pub fn text(&self, text: &str) -> u64 {
        let Scale { encoding, per_token, per_line, per_digit } = self.rules.text;
        let pairs = || text.as_bytes().iter().zip(text.as_bytes().get(1..).unwrap_or_default());
        let lines: u64 = pairs().map(|(one, next)| u64::from(*one == b'\n' && *next != b'\n')).sum();
        let digits: u64 = pairs().map(|(one, next)| u64::from(one.is_ascii_digit() && next.is_ascii_digit())).sum();
        (encoding.count(text) * per_token + lines * per_line + digits * per_digit + 50) / 100
    }

    /// The tokens behind so many characters of signed or encrypted text.
    pub(super) fn sealed(&self, length: usize) -> u64 {
        let Thinking { envelope, per_character, .. } = self.rules.thinking;
        (length as u64).saturating_sub(envelope).saturating_mul(per_character) / 100
    }
}

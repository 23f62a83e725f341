//! The parameters of a model's way of counting.

use super::Encoding;
use super::media::Prices;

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

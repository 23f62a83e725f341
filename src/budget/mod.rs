//! How large a model's window is, and where the two lines lie within it.
//!
//! A [`Window`] and the user's [`Settings`] resolve to a [`Budget`]. Nothing here touches a socket, file or clock.

mod catalog;
pub mod discovery;
mod price;
mod settings;
mod share;
pub mod table;
mod threshold;

use std::fmt;

use serde::Serialize;

pub use catalog::Catalog;
pub use price::input_cost;
pub(crate) use price::{Price, PriceStep, output_cost};
pub use settings::{Budget, Settings};
pub(crate) use share::Share;
pub use threshold::{Threshold, Tier, TierError, Tiers};

/// A model's context window, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Window {
    /// Room for input and output together.
    pub tokens: u64,
    /// A separate limit on the input alone, where the model has one.
    pub input_cap: Option<u64>,
    /// Who said so.
    pub source: Source,
}

impl Window {
    /// A window with no separate input cap.
    pub fn new(tokens: u64, source: Source) -> Self {
        Self { tokens, input_cap: None, source }
    }

    /// The largest input that the model accepts.
    pub fn usable(&self) -> u64 {
        self.input_cap.map_or(self.tokens, |cap| cap.min(self.tokens))
    }
}

/// Where the size of a window came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The request itself, as with Ollama's `options.num_ctx`.
    Request,
    /// The model's entry in the config file.
    Config,
    /// A limit that the upstream stated in an error.
    Learned,
    /// An estimate from an overflow that stated no limit.
    Guess,
    /// The server's answer when asked.
    Server,
    /// The user's models file.
    Catalog,
    /// The built-in table.
    Table,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Request => "request",
            Self::Config => "config",
            Self::Learned => "learned",
            Self::Guess => "guess",
            Self::Server => "server",
            Self::Catalog => "catalog",
            Self::Table => "table",
        })
    }
}

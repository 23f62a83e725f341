//! What differs by dialect outside the bodies: names and paths.

use super::bedrock::{self, Operation};
use super::{AnyDialect, Dialect, Endpoint, all_blocks};
use crate::history::{Json, Role};

impl From<Dialect> for AnyDialect {
    fn from(dialect: Dialect) -> Self {
        Self::Public(dialect)
    }
}

impl AnyDialect {
    /// The dialect and the endpoint of a path that Plimsoll manages.
    pub fn of_path(path: &str) -> Option<(Self, Endpoint)> {
        let Some(call) = bedrock::ModelCall::at(path) else {
            return Endpoint::of(path).map(|endpoint| (endpoint.dialect.into(), endpoint));
        };
        let dialect = match call.operation {
            Operation::Converse => Self::Converse,
            Operation::Invoke => Dialect::Anthropic.into(),
            Operation::CountTokens => return None,
        };
        Some((dialect, bedrock::endpoint_under(call.prefix, Some(call.model))))
    }

    /// The name in config files. It also seeds the chain, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Public(dialect) => dialect.name(),
            Self::Converse => "converse",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Dialect::named(name).map(Self::Public).or((name == Self::Converse.name()).then_some(Self::Converse))
    }

    /// The one whose rules for roles, thinking and counting it shares.
    pub fn nearest(self) -> Dialect {
        match self {
            Self::Public(dialect) => dialect,
            Self::Converse => Dialect::Anthropic,
        }
    }

    /// Keeps what is remembered of one dialect's items apart from another's.
    pub(super) fn number(self) -> u64 {
        match self {
            Self::Public(dialect) => dialect as u64,
            Self::Converse => Dialect::ALL.len() as u64,
        }
    }

    /// The usual endpoint under an upstream's URL.
    pub fn usual_endpoint(self, upstream_path: &str) -> Endpoint {
        match self {
            Self::Public(dialect) => Endpoint::usual(dialect, upstream_path),
            Self::Converse => bedrock::endpoint_under(upstream_path, None),
        }
    }

    /// The path beside `endpoint` at which `model` generates a whole reply.
    pub fn generate_path(self, endpoint: &Endpoint, model: &str) -> String {
        match self {
            _ if !endpoint.is_bedrocks() => endpoint.generate_path(model),
            Self::Converse => bedrock::path(endpoint, model, "converse"),
            Self::Public(_) => bedrock::path(endpoint, model, "invoke"),
        }
    }

    /// A user message with `text` after its own content. In Chat, lone texts are joined unless it is to be a block.
    pub fn appending(self, message: Json<'_>, text: &str, as_block: bool) -> String {
        let added = self.wire().say(Role::User, text);
        let both = [message, Json::parse(added.as_bytes()).unwrap_or(Json::NULL)];
        match self {
            Self::Public(Dialect::Chat) if as_block => {
                message.object().with(&[("content", &all_blocks(&both, "text"))])
            }
            _ => self.wire().merge(&both),
        }
    }
}

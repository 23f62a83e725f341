//! A strict simulated provider and a scripted agent, for the demo, replays and tests.
//!
//! The provider and the agent share no code with the proxy, so a misreading of an API there is not
//! repeated by the code that judges it. Only [`Rig`] and [`Replay`] know the proxy.

mod agent;
mod api;
mod conversation;
mod cost;
mod ids;
mod invalid;
mod json;
mod provider;
mod recalls;
mod replay;
mod reply;
mod request;
mod retention;
mod rig;
mod script;
mod signature;
mod tokens;
mod truth;
mod validate;
mod wire;

pub use agent::{Agent, AgentError, Response, Style, render};
pub use api::{Api, Endpoint};
pub use conversation::{Conversation, Shape, Step, Tool, Turn};
pub(crate) use cost::{Bill, LONG_WRITE};
pub use invalid::Invalid;
pub use provider::{Call, Chunk, Fault, Gate, Options, OtherCall, Outcome, Provider, Reveal, Summary};
pub(crate) use replay::{Asked, FILLER};
pub use replay::{Replay, Report, Setting};
pub use reply::{Input, Reply, Stop, ToolCall};
pub use request::Request;
pub(crate) use retention::Count;
pub use retention::Retention;
pub(crate) use rig::LIVE;
pub use rig::Rig;
pub use script::{Script, Sizing};
pub use tokens::{MEDIA_TOKENS, count_text};
pub(crate) use truth::strings;
pub use validate::{Rules, check};

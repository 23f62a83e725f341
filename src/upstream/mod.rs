//! The provider's side: routes, connections, and responses on their way to the agent.

mod aws_http;
mod client;
mod images;
mod pools;
mod response;
mod routes;
mod setup;
mod signing;
mod socket;
mod target;
mod usage_filter;

pub(crate) use client::Outgoing;
pub(crate) use images::Images;
pub(crate) use response::{HeldResponse, Outcome, Pace};
pub use routes::{Routes, Upstream};
pub(crate) use setup::Setup;
pub(crate) use socket::Socket;
pub(crate) use target::Target;

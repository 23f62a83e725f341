//! Plimsoll keeps every request of an AI agent inside the model's context window.
//!
//! Each module imports only those before it in this list. The first seven are pure: they touch no socket, file or
//! clock. `tests/layout.rs` holds the code to both rules.
//!
//! [`history`], [`dialect`], [`count`], [`budget`], [`compact`], [`recover`], [`exchange`];
//! [`config`], `blocking`, [`net`], [`telemetry`], [`store`], [`upstream`], `models`, `summarizer`, [`proxy`],
//! [`admin`], [`sim`], [`cli`].

pub mod admin;
mod blocking;
pub mod budget;
pub mod cli;
pub mod compact;
mod compat;
pub mod config;
pub mod count;
pub mod dialect;
pub mod exchange;
pub mod history;
mod models;
pub mod net;
pub mod proxy;
pub mod recover;
pub mod sim;
pub mod store;
mod summarizer;
pub mod telemetry;
pub mod upstream;

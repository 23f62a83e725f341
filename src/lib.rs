//! Plimsoll keeps every request of an AI agent inside the model's context window.
//!
//! Each module imports only those before it in this list. The first nine are pure: they touch no socket, file or
//! clock. `tests/suite/layout.rs` holds the code to both rules.
//!
//! `text`, [`history`], [`dialect`], [`count`], [`budget`], `recall`, [`compact`], [`recover`], [`exchange`];
//! [`config`], `blocking`, [`net`], [`telemetry`], [`store`], [`upstream`], `models`, `summarizer`, [`proxy`],
//! [`admin`], [`sim`], [`cli`].

pub mod admin;
mod blocking;
pub mod budget;
pub mod cli;
pub mod compact;
pub mod config;
pub mod count;
pub mod dialect;
pub mod exchange;
pub mod history;
mod models;
pub mod net;
pub mod proxy;
mod recall;
pub mod recover;
pub mod sim;
pub mod store;
mod summarizer;
pub mod telemetry;
mod text;
pub mod upstream;

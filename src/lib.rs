//! Plimsoll keeps every request of an AI agent inside the model's context window.
//!
//! The Rust API is no product: it is what the binary, the tests and the benchmarks need. `docs/architecture.md` gives
//! the order of the modules, and `tests/suite/layout.rs` holds the code to it.

pub mod admin;
mod blocking;
pub mod budget;
pub mod cli;
pub mod compact;
pub mod config;
mod conversations;
pub mod count;
pub mod dialect;
pub mod exchange;
pub mod history;
pub mod import;
mod models;
pub mod net;
mod pipeline;
mod platform;
mod recall;
pub mod recover;
pub mod secrets;
pub mod server;
pub mod sim;
pub mod store;
mod summarizer;
pub mod telemetry;
mod text;
pub mod upstream;

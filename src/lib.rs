//! Plimsoll keeps every request of an AI agent inside the model's context window.

pub mod budget;
pub mod compact;
pub mod config;
pub mod count;
pub mod dialect;
pub mod exchange;
pub mod history;
pub mod recover;
pub mod sim;

//! Plimsoll keeps every request of an AI agent inside the model's context window.

pub mod budget;
pub mod config;
pub mod dialect;
pub mod history;
pub mod recover;
pub mod sim;

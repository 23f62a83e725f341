//! Plimsoll keeps every request of an AI agent inside the model's context window.
//!
//! Each module imports only those before it in this list. The first seven are pure: they touch no socket, file or
//! clock. `tests/layout.rs` holds the code to both rules.
//!
//! [`history`], [`dialect`], [`count`], [`budget`], [`compact`], [`recover`], [`exchange`];
//! [`config`], [`store`], [`proxy`], [`admin`], [`sim`], [`cli`].

pub mod admin;
pub mod budget;
pub mod cli;
pub mod compact;
pub mod config;
pub mod count;
pub mod dialect;
pub mod exchange;
pub mod history;
pub mod proxy;
pub mod recover;
pub mod sim;
pub mod store;

//! The stores: one suite for both, and what happens when they fail.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../kit/mod.rs"]
mod kit;

mod faults;
mod formats;
mod redis_server;
mod replicas;
mod suite;

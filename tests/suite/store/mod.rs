//! The stores: one suite for both, and what happens when they fail.

mod faults;
mod formats;
pub mod redis_server;
mod replicas;
mod suite;
mod upgrades;

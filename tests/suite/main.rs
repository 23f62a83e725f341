//! All tests that reach the product from outside. They are one binary, because linking many takes minutes.
#![cfg(test)]

mod admin;
mod agents;
mod config;
mod counting;
mod dashboard;
mod decisions;
mod doctor;
mod errors;
mod habits;
mod import;
mod kit;
mod layout;
mod mcp;
mod models;
mod privacy;
mod proxy;
mod run;
mod service;
mod simulator;
mod soak;
mod store;
mod texts;

//! The proxy's promises, tested through real sockets against the strict simulator.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../kit/mod.rs"]
mod kit;

mod commands;
mod evidence;
mod fails_open;
mod fast_path;
mod http;
mod keeps;
mod limits;
mod once;
mod paths;
mod private;
mod real_data;
mod replay;
mod stable;
mod summaries;
mod transparent;
mod valid;
mod windows;

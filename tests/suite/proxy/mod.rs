//! The proxy's promises, tested through real sockets against the strict simulator.

mod commands;
mod evidence;
mod fails_open;
mod fast_path;
mod http;
mod junk;
mod keeps;
mod ledger;
mod limits;
mod local;
mod once;
mod paths;
mod plain_chats;
mod private;
mod real_data;
mod recall;
mod recall_data;
mod replay;
mod settings;
mod stable;
mod summaries;
mod switching;
mod transparent;
mod valid;
mod windows;

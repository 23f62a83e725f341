//! The MCP server that gives an agent the recall tool: this executable, as `plimsoll mcp`.

use serde_json::{Value, json};
use tracing::info;

pub(super) struct RecallServer {
    program: String,
}

impl RecallServer {
    pub(super) fn find() -> Option<Self> {
        let program = std::env::current_exe().ok().and_then(|path| path.into_os_string().into_string().ok());
        if program.is_none() {
            withhold("Plimsoll's own path cannot be written into an agent's settings");
        }
        program.map(|program| Self { program })
    }

    /// The program and its argument.
    pub(super) fn words(&self) -> [&str; 2] {
        [&self.program, "mcp"]
    }

    /// The entry that most agents' lists of servers take.
    pub(super) fn entry(&self) -> Value {
        let [program, argument] = self.words();
        json!({"command": program, "args": [argument]})
    }
}

/// Logs why an agent whose requests do come through gets no tool.
pub(super) fn withhold(why: &str) {
    info!(why, "no_recall_tool");
}

/// The user's server stays, whatever it is.
pub(super) const NAME_TAKEN: &str = "the agent already has an MCP server of that name";

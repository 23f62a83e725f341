//! Gives Claude Code the recall tool. Its `--mcp-config` and `--allowedTools` add to those that the user gives.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::managed_settings;
use crate::cli::mcp::{SERVER, TOOL};
use crate::cli::run::files::{folder, merged, read, upwards};
use crate::cli::run::launch::Launch;
use crate::cli::run::recall::{NAME_TAKEN, RecallServer, withhold};

/// These hold no conversation of their own. Behind another flag, some would be taken for a prompt or refuse to start.
const COMMANDS: &str = "accept-program agents attach auth auto-mode bridge daemon doctor gateway import install kill \
    logs mcp plugin plugins project purge rc remote remote-control respawn rm sandbox self-hosted-runner setup-token \
    stop sync ultrareview update upgrade";
/// Options whose value may stand before a command, or read like one.
const WITH_VALUE: [&str; 9] =
    ["--agent", "--model", "-n", "--name", "-r", "--resume", "--settings", "-w", "--worktree"];
/// With these, the conversation goes on elsewhere, or after the proxy has ended.
const ELSEWHERE: [&str; 5] = ["--bg", "--background", "--cloud", "--desktop", "--environment"];

pub(super) fn offer(launch: &mut Launch, server: &RecallServer) {
    if launch.runs(COMMANDS, &WITH_VALUE) || launch.has(&ELSEWHERE) || launch.value(&ELSEWHERE).is_some() {
        return;
    }
    if is_forbidden() {
        return withhold("managed settings choose Claude Code's MCP servers");
    }
    if is_taken(launch) {
        return withhold(NAME_TAKEN);
    }
    // Otherwise the model would have to find the tool by a search.
    let entry = merged(server.entry(), json!({"alwaysLoad": true}));
    // Without the `=`, each would take the words that follow, and the prompt among them.
    let flags = [
        format!("--mcp-config={}", json!({"mcpServers": {SERVER: entry}})),
        format!("--allowedTools=mcp__{SERVER}__{TOOL}"),
    ];
    launch.arguments.splice(0..0, flags.map(Into::into));
}

/// Under these policies, Claude Code refuses to start with `--mcp-config`.
fn is_forbidden() -> bool {
    let mut policies = vec![folder("CLAUDE_CONFIG_DIR", ".claude").join("remote-settings.json")];
    for settings in managed_settings() {
        if settings.with_file_name("managed-mcp.json").exists() {
            return true;
        }
        let parts = std::fs::read_dir(settings.with_extension("d")).into_iter().flatten().flatten();
        policies.extend(parts.map(|part| part.path()).chain([settings]));
    }
    policies.iter().any(|path| read(path).is_ok_and(|policy| policy["disableSideloadFlags"] == true))
}

fn is_taken(launch: &Launch) -> bool {
    let file = |path: PathBuf| read(&path).unwrap_or_default();
    let has_it = |holder: &Value| !holder["mcpServers"][SERVER].is_null();
    let state = file(folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"));
    let in_project =
        |path: &PathBuf| has_it(&state["projects"][&*path.to_string_lossy()]) || has_it(&file(path.join(".mcp.json")));
    let given = launch.given(&["--mcp-config"]).into_iter().map(|given| given.value);
    let mut given = given.map(|value| serde_json::from_str(&value).unwrap_or_else(|_| file(value.into())));
    has_it(&state) || upwards(None).iter().any(in_project) || given.any(|config| has_it(&config))
}

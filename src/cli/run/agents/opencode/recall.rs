//! Gives OpenCode the recall tool. Of its permission rules, the last that matches a tool's name decides.

use regex::Regex;
use serde_json::{Value, json};

use crate::cli::mcp::{SERVER, TOOL};
use crate::cli::run::files::{entries, merged, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::recall::{NAME_TAKEN, RecallServer, withhold};

/// These call no model in this process.
const COMMANDS: &str = "agent attach auth completion db debug export import mcp models plug plugin providers session \
    stats uninstall upgrade";
/// Options whose value may stand before a command, or read like one.
const WITH_VALUE: [&str; 5] = ["--agent", "--log-level", "-m", "--model", "--prompt"];
/// Rules that are laid over those of the whole config.
const PERMISSION: &str = "OPENCODE_PERMISSION";

/// Returns what to add to the config.
pub(super) fn offer(launch: &mut Launch, config: &Value, server: &RecallServer) -> Value {
    if launch.runs(COMMANDS, &WITH_VALUE) || launch.value(&["--attach"]).is_some() {
        return Value::Null;
    }
    if !config["mcp"][SERVER].is_null() {
        withhold(NAME_TAKEN);
        return Value::Null;
    }
    let mut addition = json!({"mcp": {SERVER: {"type": "local", "command": server.words()}}});
    // OpenCode asks only if told to. A rule where none is needed would overrule its built-in agents' bans.
    let allow = json!({tool(): "allow"});
    let own = variable(PERMISSION).and_then(|text| serde_json::from_str(&text).ok()).filter(Value::is_object);
    if asks(&merged(config["permission"].clone(), own.clone().unwrap_or_default())) {
        match own {
            Some(own) => launch.set(PERMISSION, merged(own, allow.clone()).to_string()),
            None => addition["permission"] = allow.clone(),
        }
    }
    for (name, _) in entries(&config["agent"]).filter(|(_, agent)| asks(&agent["permission"])) {
        addition["agent"][name]["permission"] = allow.clone();
    }
    addition
}

/// Writes `"permission": "ask"` as the rule that it stands for, so that a rule laid over it does not replace it.
pub(super) fn spelled_out(mut config: Value) -> Value {
    let spell = |holder: &mut Value| {
        if let Some(permission) = holder.get_mut("permission").filter(|permission| permission.is_string()) {
            *permission = json!({"*": permission.take()});
        }
    };
    spell(&mut config);
    config.get_mut("agent").and_then(Value::as_object_mut).into_iter().flatten().for_each(|(_, agent)| spell(agent));
    config
}

fn tool() -> String {
    format!("{SERVER}_{TOOL}")
}

/// Whether a wildcard would have the user asked. A rule for this very tool is the user's last word.
fn asks(rules: &Value) -> bool {
    let tool = tool();
    let matches = |pattern: &str| {
        let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
        Regex::new(&format!("^{pattern}$")).is_ok_and(|pattern| pattern.is_match(&tool))
    };
    let last = entries(rules).filter(|(pattern, _)| matches(pattern)).last();
    rules[&tool].is_null() && last.is_some_and(|(_, action)| action == "ask" || action["*"] == "ask")
}

//! Claude Code. The `env` of its settings beats the real environment, and `--settings` beats its other settings.

mod recall;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::run::files::{Doubt, folder, layered, merged, read, text, upwards, variable};
use crate::cli::run::launch::{Launch, with_loopback};
use crate::cli::run::recall::RecallServer;
use crate::cli::run::routing::{Origin, Routing};

const PROVIDER: &str = "anthropic";
const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
const MANAGED: [&str; 2] =
    ["/etc/claude-code/managed-settings.json", "/Library/Application Support/ClaudeCode/managed-settings.json"];

pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) -> anyhow::Result<()> {
    let settings = match Settings::read(launch) {
        Ok(settings) => settings,
        Err(why) => {
            routing.leave(PROVIDER, &why);
            return Ok(());
        }
    };
    let Some(base_url) = routing.route(PROVIDER, settings.origin(), "") else { return Ok(()) };
    launch.set(BASE_URL, &base_url);

    let mut env = serde_json::Map::new();
    for name in ["NO_PROXY", "no_proxy"] {
        env.extend(settings.env[name].as_str().map(|hosts| (name.to_owned(), with_loopback(hosts).into())));
    }
    if !env.is_empty() || !settings.env[BASE_URL].is_null() {
        env.insert(BASE_URL.into(), base_url.into());
        let file = launch.file("settings.json", &merged(settings.flag, json!({"env": env})).to_string())?;
        let place = launch.given(&["--settings"]).pop().map_or(0..0, |given| given.place);
        launch.put(place, "--settings", file);
    }
    if let Some(server) = recall {
        recall::offer(launch, server);
    }
    Ok(())
}

struct Settings {
    /// The `env` of all settings together.
    env: Value,
    /// What the user gave to `--settings`.
    flag: Value,
    /// The base URL comes from a project that the user has not yet told Claude Code to trust.
    untrusted: bool,
}

impl Settings {
    fn read(launch: &Launch) -> Result<Self, Doubt> {
        if !layered(MANAGED.map(PathBuf::from))?["env"][BASE_URL].is_null() {
            return Err(format!("managed settings fix {BASE_URL}"));
        }
        let sources = launch.value(&["--setting-sources"]).unwrap_or_else(|| "user,project,local".into());
        let source = |name, path: &Path| if sources.contains(name) { read(path) } else { Ok(Value::Null) };
        let state = read(&folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"))?;
        let user = source("user", &folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json"))?;
        let shared = source("project", Path::new(".claude/settings.json"))?;
        let project = merged(shared, source("local", Path::new(".claude/settings.local.json"))?);
        let flag = match launch.value(&["--settings"]) {
            Some(inline) if inline.trim_start().starts_with('{') => {
                serde_json::from_str(&inline).map_err(|_| "--settings does not parse")?
            }
            Some(path) if !Path::new(&path).is_file() => return Err("--settings names no file".into()),
            Some(path) => read(Path::new(&path))?,
            None => Value::Null,
        };

        let trusts = |path: &PathBuf| state["projects"][&*path.to_string_lossy()]["hasTrustDialogAccepted"] == true;
        let env =
            [&state, &user, &project, &flag].map(|layer| layer["env"].clone()).into_iter().fold(json!({}), merged);
        let is_users_own = [&user, &flag].iter().any(|layer| layer["env"][BASE_URL] == env[BASE_URL]);
        let untrusted = !project["env"][BASE_URL].is_null() && !is_users_own && !upwards(None).iter().any(trusts);
        let is_on = |name: &str| {
            let value = text(&env[name]).or_else(|| variable(name));
            value.is_some_and(|value| !matches!(&*value, "0" | "false"))
        };
        match CLOUDS.into_iter().find(|name| is_on(name)) {
            Some(cloud) => Err(format!("{cloud} is set")),
            None => Ok(Self { env, flag, untrusted }),
        }
    }

    fn origin(&self) -> Origin {
        if self.untrusted {
            return Origin::Unknown(format!("this project sets {BASE_URL}, and Claude Code does not trust it yet"));
        }
        let url = if self.env[BASE_URL].is_null() { variable(BASE_URL) } else { text(&self.env[BASE_URL]) };
        url.map_or(Origin::BuiltIn(PROVIDER), Origin::Url)
    }
}

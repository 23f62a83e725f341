//! Claude Code. The `env` of its settings beats the real environment, and `--settings` beats its other settings.

mod recall;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::run::files::{Doubt, folder, layered, merged, read, text, upwards, variable};
use crate::cli::run::launch::{Launch, with_loopback};
use crate::cli::run::recall::RecallServer;
use crate::cli::run::routing::{BEDROCK, Bedrock, Origin, Routing};
use crate::platform;

const PROVIDER: &str = "anthropic";
const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const BEDROCK_URL: &str = "ANTHROPIC_BEDROCK_BASE_URL";
const OTHER_CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE"];
/// In its settings, these give Claude Code credentials that Plimsoll would not find.
const OWN_CREDENTIALS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"];

/// The files in which an administrator may have set Claude Code up.
fn managed_settings() -> impl Iterator<Item = PathBuf> {
    platform::CLAUDE_CODE_FOLDERS.iter().map(|folder| Path::new(folder).join("managed-settings.json"))
}

pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) -> anyhow::Result<()> {
    let settings = match Settings::read(launch) {
        Ok(settings) => settings,
        Err(why) => {
            routing.leave(PROVIDER, &why);
            return Ok(());
        }
    };
    let routed = match settings.url_variable {
        BEDROCK_URL => {
            settings.bedrock().map_err(|why| routing.leave(BEDROCK, &why)).ok().and_then(|it| routing.route_bedrock(it))
        }
        _ => routing.route(PROVIDER, settings.origin(), ""),
    };
    let Some(base_url) = routed else { return Ok(()) };
    launch.set(settings.url_variable, &base_url);

    let mut env = serde_json::Map::new();
    for name in ["NO_PROXY", "no_proxy"] {
        env.extend(settings.env[name].as_str().map(|hosts| (name.to_owned(), with_loopback(hosts).into())));
    }
    if !env.is_empty() || !settings.env[settings.url_variable].is_null() {
        env.insert(settings.url_variable.into(), base_url.into());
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
    /// The variable that holds the base URL in this mode.
    url_variable: &'static str,
    /// A program supplies its AWS credentials.
    exports_credentials: bool,
}

impl Settings {
    fn read(launch: &Launch) -> Result<Self, Doubt> {
        let managed = layered(managed_settings())?;
        if let Some(name) = [BASE_URL, BEDROCK_URL].into_iter().find(|name| !managed["env"][name].is_null()) {
            return Err(format!("managed settings fix {name}"));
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
        if let Some(cloud) = OTHER_CLOUDS.into_iter().find(|name| is_on(&env, name)) {
            return Err(format!("{cloud} is set"));
        }
        let url_variable = if is_on(&env, "CLAUDE_CODE_USE_BEDROCK") { BEDROCK_URL } else { BASE_URL };
        let is_users_own = [&user, &flag].iter().any(|layer| layer["env"][url_variable] == env[url_variable]);
        let untrusted = !project["env"][url_variable].is_null() && !is_users_own && !upwards(None).iter().any(trusts);
        let exports_credentials =
            [&managed, &user, &project, &flag].iter().any(|it| !it["awsCredentialExport"].is_null());
        Ok(Self { env, flag, untrusted, url_variable, exports_credentials })
    }

    fn origin(&self) -> Origin {
        self.url().map(|url| url.map_or(Origin::BuiltIn(PROVIDER), Origin::Url)).into()
    }

    fn url(&self) -> Result<Option<String>, Doubt> {
        if self.untrusted {
            return Err(format!("this project sets {}, and Claude Code does not trust it yet", self.url_variable));
        }
        Ok(value(&self.env, self.url_variable))
    }

    fn bedrock(&self) -> Result<Bedrock, Doubt> {
        let env = &self.env;
        let has_key = value(env, "AWS_BEARER_TOKEN_BEDROCK").is_some() || is_on(env, "CLAUDE_CODE_SKIP_BEDROCK_AUTH");
        if !has_key && (self.exports_credentials || OWN_CREDENTIALS.iter().any(|name| !env[name].is_null())) {
            return Err("Claude Code's settings give it AWS credentials that Plimsoll does not have".into());
        }
        if value(env, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION").is_some() {
            return Err("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION is set, and one base URL serves one region".into());
        }
        let region = value(env, "AWS_REGION").or_else(|| value(env, "AWS_DEFAULT_REGION"));
        Ok(Bedrock { url: self.url()?, region, profile: text(&env["AWS_PROFILE"]), has_key })
    }
}

/// From the settings' `env`, else from the real environment.
fn value(env: &Value, name: &str) -> Option<String> {
    if env[name].is_null() { variable(name) } else { text(&env[name]) }
}

fn is_on(env: &Value, name: &str) -> bool {
    text(&env[name]).or_else(|| variable(name)).is_some_and(|value| !matches!(&*value, "0" | "false"))
}

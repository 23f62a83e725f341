//! Codex. `-c` overrides one key of its config, and leaves the rest of the provider as the user wrote it.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cli::mcp::SERVER;
use crate::cli::run::files::{Doubt, folder, layered, merged, read, text, upwards, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::recall::{NAME_TAKEN, RecallServer, withhold};
use crate::cli::run::routing::{Origin, Routing};
use crate::platform;

const OVERRIDE: [&str; 2] = ["-c", "--config"];
const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";
/// These hold no conversation of their own.
const COMMANDS: &str = "archive completion debug delete doctor exec-server features help login logout mcp \
    migrate-nfs-db migrate-rollouts plugin queue sandbox unarchive update";
/// Options whose value may stand before a command, or read like one.
const WITH_VALUE: [&str; 10] =
    ["-c", "--config", "-C", "--cd", "--disable", "--enable", "-m", "--model", "-p", "--profile"];

pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) {
    if launch.has(&["--oss", "--cloud"]) || launch.value(&["--remote"]).is_some() {
        return routing.leave("codex", "--oss, --cloud and --remote choose their own server");
    }
    let config = match config(launch) {
        Ok(config) => config,
        Err(why) => return routing.leave("codex", &why),
    };
    let provider = config["model_provider"].as_str().unwrap_or("openai");
    let (key, origin) = match &config["model_providers"][provider] {
        _ if provider == "openai" => ("openai_base_url".to_owned(), built_in(launch, &config).into()),
        table if table.is_object() && !provider.contains('.') => {
            let origin = text(&table["base_url"]).map(Origin::Url).ok_or_else(|| "it has no base_url".to_owned());
            (format!("model_providers.{provider}.base_url"), origin.into())
        }
        _ => return routing.leave(provider, "Codex has no key that sets its base URL"),
    };
    let Some(base_url) = routing.route(provider, origin, "/v1") else { return };
    set(launch, &key, &base_url.into());
    if let Some(server) = recall.filter(|_| !launch.runs(COMMANDS, &WITH_VALUE)) {
        offer_recall(launch, &config, server);
    }
}

fn set(launch: &mut Launch, key: &str, value: &toml::Value) {
    // The last override wins, and those after a subcommand can displace those before it.
    let end = launch.given(&OVERRIDE).pop().map_or(0, |given| given.place.end);
    launch.put(end..end, "-c", format!("{key}={value}"));
}

fn offer_recall(launch: &mut Launch, config: &Value, server: &RecallServer) {
    let project = upwards(launch.value(&["-C", "--cd"]).as_deref());
    let project = project.iter().filter_map(|folder| read(&folder.join(".codex/config.toml")).ok());
    if project.chain([config.clone()]).any(|config| !config["mcp_servers"][SERVER].is_null()) {
        return withhold(NAME_TAKEN);
    }
    // Otherwise the tool is behind a search, or inside the scripts of `exec`, where the proxy cannot answer it.
    let direct = json!({"omit_tools_from": ["deferred", "code_mode"], "default_tools_approval_mode": "approve"});
    if let Ok(entry) = toml::Value::try_from(merged(server.entry(), direct)) {
        set(launch, &format!("mcp_servers.{SERVER}"), &entry);
    }
}

fn home() -> PathBuf {
    folder("CODEX_HOME", ".codex")
}

/// The system's config, the user's, the profile and the command line.
fn config(launch: &Launch) -> Result<Value, Doubt> {
    let own = home().join("config.toml");
    for folder in upwards(launch.value(&["-C", "--cd"]).as_deref()) {
        let path = folder.join(".codex/config.toml");
        let is_own = Some(&folder) == dirs::home_dir().as_ref() || path.canonicalize().ok() == own.canonicalize().ok();
        let project = if is_own { Value::Null } else { read(&path)? };
        if ["model_provider", "model_providers", "openai_base_url"].iter().any(|key| !project[key].is_null()) {
            return Err(format!("Codex may or may not follow the provider in {}", path.display()));
        }
    }
    let profile = launch.value(&["-p", "--profile"]);
    let mut paths = vec![platform::codex_folder().join("config.toml")];
    paths.extend((!launch.has(&["--ignore-user-config"])).then_some(own));
    paths.extend(profile.as_ref().map(|name| home().join(format!("{name}.config.toml"))));
    let files = layered(paths)?;
    // Earlier versions keep their profiles in the main file.
    let inline = profile.or_else(|| text(&files["profile"])).map(|name| files["profiles"][name].clone());
    let overrides = launch.given(&OVERRIDE).into_iter().filter_map(|given| assignment(&given.value));
    Ok(inline.into_iter().chain(overrides).fold(files, merged))
}

/// `a.b=VALUE`, where the value is TOML or else a bare string.
fn assignment(text: &str) -> Option<Value> {
    let (path, value) = text.split_once('=')?;
    let parsed = toml::from_str::<Value>(&format!("value = {value}"));
    let value = parsed.map_or_else(|_| value.trim().into(), |table| table["value"].clone());
    Some(path.trim().rsplit('.').fold(value, |value, key| json!({key: value})))
}

/// The built-in provider's server depends on the kind of login.
fn built_in(launch: &Launch, config: &Value) -> Result<Origin, Doubt> {
    if let Some(url) = text(&config["openai_base_url"]) {
        return Ok(Origin::Url(url));
    }
    if variable("OPENAI_BASE_URL").is_some() {
        return Err("OPENAI_BASE_URL is set, which not every version of Codex follows".into());
    }
    if variable("CODEX_API_KEY").is_some() && launch.has(&["exec", "e"]) {
        return Ok(Origin::BuiltIn("openai"));
    }
    if config["cli_auth_credentials_store"].as_str().is_some_and(|store| store != "file") {
        return Err("Codex keeps its login where Plimsoll does not look".into());
    }
    let login = read(&home().join("auth.json"))?;
    let has_key = text(&login["OPENAI_API_KEY"]).is_some();
    match login["auth_mode"].as_str() {
        Some("apikey") => Ok(Origin::BuiltIn("openai")),
        Some("chatgpt") => Ok(Origin::Url(CHATGPT.into())),
        None if has_key => Ok(Origin::BuiltIn("openai")),
        None if login["tokens"].is_object() => Ok(Origin::Url(CHATGPT.into())),
        _ => Err("Codex is logged in with neither an API key nor ChatGPT".into()),
    }
}

//! Codex. `-c` overrides one key of its config, and leaves the rest of the provider as the user wrote it.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cli::run::files::{Doubt, folder, layered, merged, read, text, upwards, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::routing::{Origin, Routing};

const OVERRIDE: [&str; 2] = ["-c", "--config"];
const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";

pub(super) fn point(launch: &mut Launch, routing: &mut Routing) {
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
    if let Some(base_url) = routing.route(provider, origin, "/v1") {
        // The last override wins, and those after a subcommand can displace those before it.
        let end = launch.given(&OVERRIDE).pop().map_or(0, |given| given.place.end);
        launch.put(end..end, "-c", format!("{key}=\"{base_url}\""));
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
    let mut paths = vec![PathBuf::from("/etc/codex/config.toml")];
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

//! OpenCode. The config in `OPENCODE_CONFIG_CONTENT` is laid over all of its files.

mod recall;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::run::files::{Doubt, entries, folder, merged, read, text, upwards, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::recall::RecallServer;
use crate::cli::run::routing::{Origin, Routing};

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
/// OpenCode's name for a provider, Plimsoll's, and the start of its variables' names.
const BUILT_IN: [(&str, &str, &str); 3] =
    [("openai", "openai", "OPENAI"), ("anthropic", "anthropic", "ANTHROPIC"), ("google", "gemini", "GEMINI")];

pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) {
    let (mut content, config, logins) = match settings(launch) {
        Ok(settings) => settings,
        Err(why) => return routing.leave("opencode", &why),
    };
    // To name a provider is to switch it on, so only those in use are named.
    let keyed = BUILT_IN.iter().filter(|(.., prefix)| variable(&format!("{prefix}_API_KEY")).is_some());
    let named = entries(&config["provider"]).chain(entries(&logins)).map(|(name, _)| name.as_str());
    let providers: BTreeSet<&str> = named.chain(keyed.map(|(name, ..)| *name)).collect();
    let mut routed = Vec::new();
    for name in providers {
        let provider = &config["provider"][name];
        if logins[name]["type"] == "oauth" {
            routing.leave(name, "its subscription login chooses its own server");
            continue;
        }
        let version = if name == "google" || provider["npm"] == "@ai-sdk/google" { "/v1beta" } else { "/v1" };
        if let Some(base_url) = routing.route(name, origin(name, provider, &logins).into(), version) {
            content = merged(content, json!({"provider": {name: {"options": {"baseURL": base_url}}}}));
            routed.push(name);
        }
    }
    if routed.is_empty() {
        return;
    }
    let model = launch.value(&["-m", "--model"]).or_else(|| text(&config["model"]));
    let chosen = model.as_deref().and_then(|model| model.split_once('/')).map(|(provider, _)| provider);
    if let Some(server) = recall.filter(|_| chosen.is_none_or(|provider| routed.contains(&provider))) {
        content = merged(content, recall::offer(launch, &config, server));
    }
    launch.set(CONTENT, content.to_string());
}

/// The user's own `OPENCODE_CONFIG_CONTENT`, the whole config, and the logins.
fn settings(launch: &Launch) -> Result<(Value, Value, Value), Doubt> {
    let content: Value = (variable(CONTENT).map_or(Ok(Value::Null), |text| json5::from_str(&text)))
        .map_err(|_| format!("{CONTENT} does not parse"))?;
    let content = recall::spelled_out(content);
    let layer = |below, path: &PathBuf| read(path).map(|above| merged(below, recall::spelled_out(above)));
    let config = merged(paths(launch).iter().try_fold(Value::Null, layer)?, content.clone());
    Ok((content, config, read(&folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json"))?))
}

/// The config files, weakest first.
fn paths(launch: &Launch) -> Vec<PathBuf> {
    let first = launch.arguments.first().and_then(|word| word.to_str());
    let first = first.filter(|word| *word != "run" && Path::new(word).is_dir());
    let mut project = upwards(launch.value(&["--dir"]).as_deref().or(first));
    if let Some(root) = project.iter().position(|folder| folder.join(".git").exists()) {
        project.truncate(root + 1);
    }
    if variable("OPENCODE_DISABLE_PROJECT_CONFIG").is_some_and(|value| matches!(&*value, "1" | "true")) {
        project.clear();
    }
    let both = |folder: &Path| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let global = folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let mut paths = vec![global.join("config.json")];
    paths.extend(both(&global));
    paths.extend(variable("OPENCODE_CONFIG").map(PathBuf::from));
    paths.extend(project.iter().rev().flat_map(|folder| both(folder)));
    paths.extend(project.into_iter().chain(dirs::home_dir()).flat_map(|folder| both(&folder.join(".opencode"))));
    paths.extend(variable("OPENCODE_CONFIG_DIR").iter().flat_map(|folder| both(Path::new(folder))));
    paths
}

fn origin(name: &str, provider: &Value, logins: &Value) -> Result<Origin, Doubt> {
    if let Some(url) = text(&provider["options"]["baseURL"]) {
        return expanded(&url).map(Origin::Url);
    }
    if entries(logins).any(|(_, login)| login["type"] == "wellknown") {
        return Err("an organization's remote config may set its base URL".into());
    }
    if entries(&provider["models"]).any(|(_, model)| !model["provider"]["api"].is_null()) {
        return Err("its models have base URLs of their own".into());
    }
    if let Some(url) = text(&provider["api"]) {
        return expanded(&url).map(Origin::Url);
    }
    let (_, upstream, prefix) = BUILT_IN.iter().find(|(own, ..)| *own == name).ok_or("it has no options.baseURL")?;
    let url = variable(&format!("{prefix}_BASE_URL")).filter(|_| name != "google");
    Ok(url.map_or(Origin::BuiltIn(upstream), Origin::Url))
}

/// Fills in `{env:NAME}`.
fn expanded(url: &str) -> Result<String, Doubt> {
    let placeholder = url.split_once("{env:").and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let url = match placeholder {
        Some((before, (name, after))) => format!("{before}{}{}", variable(name).unwrap_or_default(), expanded(after)?),
        None => url.to_owned(),
    };
    if url.contains('{') { Err("its base URL holds a placeholder".into()) } else { Ok(url) }
}

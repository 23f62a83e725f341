//! Any program that leaves its base URL to an OpenAI, Anthropic or Google SDK.

use std::path::PathBuf;

use crate::cli::run::files::{may_set, upwards, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::routing::{Bedrock, Origin, Routing};

/// Each provider, how its base URLs end, and its variables: the SDK's own first, then those of frameworks.
const PROVIDERS: [(&str, &str, &[&str]); 4] = [
    ("openai", "/v1", &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    ("anthropic", "", &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"]),
    ("gemini", "", &["GOOGLE_GEMINI_BASE_URL"]),
    ("gemini", "/v1beta", &[LITELLM_GEMINI]),
];
const LITELLM_GEMINI: &str = "GEMINI_API_BASE";
/// These are redirected only if they are set. Otherwise their programs have a host in their own settings, or use none.
const GOOSE: [(&str, &str); 2] = [("openai", "OPENAI_HOST"), ("anthropic", "ANTHROPIC_HOST")];
const COPILOT: &str = "COPILOT_PROVIDER_BASE_URL";
const BEDROCK_URL: &str = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME";
const AZURE: &str = "AZURE_OPENAI_ENDPOINT";

pub(super) fn point(launch: &mut Launch, routing: &mut Routing) {
    for (provider, version, names) in PROVIDERS {
        let mut origins: Vec<_> = names.iter().filter_map(|name| Some((*name, Origin::Url(variable(name)?)))).collect();
        // The route named `gemini` then leads to the user's own server, where LiteLLM would not have gone.
        let is_moved =
            names == [LITELLM_GEMINI] && variable("GOOGLE_GEMINI_BASE_URL").is_some() && !routing.is_forced();
        let is_unset = origins.is_empty();
        if is_unset && !is_moved {
            origins.extend(names.first().map(|name| (*name, unset(launch, provider, names))));
        }
        for (name, origin) in origins {
            let Some(base_url) = routing.route(provider, origin, version) else { continue };
            // Frameworks read them in different orders, so the others are set only where all would lead to one place.
            let all = if is_unset || routing.is_forced() { names } else { &[name] };
            all.iter().for_each(|name| launch.set(name, &base_url));
        }
    }
    let copilot = match variable("COPILOT_PROVIDER_TYPE").as_deref() {
        Some("anthropic") => ("anthropic", COPILOT, ""),
        _ => ("openai", COPILOT, "/v1"),
    };
    for (provider, name, version) in GOOSE.map(|(provider, name)| (provider, name, "")).into_iter().chain([copilot]) {
        if let Some(base_url) = variable(name).and_then(|url| routing.route(provider, Origin::Url(url), version)) {
            launch.set(name, base_url);
        }
    }
    // A program may have credentials of its own, so Plimsoll's are used only where the config says so.
    if routing.signs()
        && let Some(base_url) = routing.route_bedrock(Bedrock { url: variable(BEDROCK_URL), ..Bedrock::default() })
    {
        launch.set(BEDROCK_URL, base_url);
    }
}

/// A variable from Plimsoll would hide one in a `.env` file, and send the key beside it to the wrong provider.
fn unset(launch: &Launch, provider: &'static str, names: &[&str]) -> Origin {
    if provider == "openai" && variable(AZURE).is_some() {
        return Origin::Unknown(format!("{AZURE} is set, and a base URL could displace it"));
    }
    let names = [names, if provider == "openai" { &[AZURE] } else { &[] }].concat();
    // A program also looks beside its script, or in a file that an argument names.
    let named: Vec<&str> =
        launch.arguments.iter().filter_map(|argument| argument.to_str()?.rsplit('=').next()).collect();
    let folders = upwards(None).into_iter().chain(named.iter().flat_map(|path| upwards(Some(path))));
    let given = named.iter().filter(|path| path.contains(".env")).map(PathBuf::from);
    let mut files = folders.map(|folder| folder.join(".env")).chain(given);
    match files.find(|file| names.iter().any(|name| may_set(file, name))) {
        Some(file) => Origin::Unknown(format!("the program may or may not read the base URL in {}", file.display())),
        None => Origin::BuiltIn(provider),
    }
}

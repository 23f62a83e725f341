//! Pi. It has no flag or variable for a base URL, so a temporary extension redirects its providers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cli::mcp::SERVER;
use crate::cli::run::files::{entries, folder, merged, read, text, variable};
use crate::cli::run::launch::Launch;
use crate::cli::run::recall::RecallServer;
use crate::cli::run::routing::{Origin, Routing};
use crate::config::BUILT_IN;

/// These must come first on the command line, and call no model.
const COMMANDS: [&str; 8] = ["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];
/// Pi's name for a provider, Plimsoll's, the variable with its key, and how its base URL ends.
const PROVIDERS: [(&str, &str, &str, &str); 3] = [
    ("openai", "openai", "OPENAI_API_KEY", "/v1"),
    ("anthropic", "anthropic", "ANTHROPIC_API_KEY", ""),
    ("google", "gemini", "GEMINI_API_KEY", "/v1beta"),
];

/// It looks again once all extensions have loaded, since another may have sent a provider and its key elsewhere.
/// Pi reports an error for a server that nothing connects, so the recall tool needs its built-in MCP support.
const EXTENSION: &str = r#"
export default function (pi) {
  const routed = new Set();
  const offerRecall = (model) => {
    if (!recall || !routed.has(model?.provider) || !pi.registerMcpServer) return;
    const connects = pi.getCommands().some((command) => command.sourceInfo?.path === "builtin:mcp");
    const taken = pi.getMcpServers().some((server) => server.name === recall.name);
    if (connects && !taken) pi.registerMcpServer(recall.name, recall.entry);
  };
  pi.on("model_select", (event) => offerRecall(event.model));
  pi.on("session_start", (_event, context) => {
    for (const { name, from, to } of routes) {
      const models = context.modelRegistry.getAll().filter((model) => model.provider === name);
      if (models.every((model) => from === null || model.baseUrl === from || model.baseUrl === to)) {
        pi.registerProvider(name, { baseUrl: to });
        routed.add(name);
      } else {
        console.error(`plimsoll: leaving ${name} alone: its models have base URLs of their own`);
      }
    }
    offerRecall(context.model);
  });
}
"#;

pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) -> anyhow::Result<()> {
    if launch.arguments.first().is_some_and(|first| COMMANDS.iter().any(|command| first == command)) {
        return Ok(());
    }
    let home = folder("PI_CODING_AGENT_DIR", ".pi/agent");
    let (models, logins) = match (read(&home.join("models.json")), read(&home.join("auth.json"))) {
        (Ok(models), Ok(logins)) => (models, logins),
        (Err(why), _) | (_, Err(why)) => {
            routing.leave("pi", &why);
            return Ok(());
        }
    };
    let chosen = launch.value(&["--provider"]);
    let keyed = PROVIDERS.iter().filter(|(_, _, key, _)| variable(key).is_some()).map(|(name, ..)| *name);
    let named = entries(&models["providers"]).chain(entries(&logins)).map(|(name, _)| name.as_str());
    let names: BTreeSet<&str> = named.chain(keyed).chain(chosen.as_deref()).collect();
    let route = |name| route(name, &models["providers"][name], &logins[name], routing);
    let routes: Vec<Value> = names.into_iter().filter_map(route).collect();
    if !routes.is_empty() {
        // Otherwise the tool is inside the scripts of `codemode`, where the proxy cannot answer it.
        let direct = json!({"exposure": "direct"});
        let recall = recall.map(|server| json!({"name": SERVER, "entry": merged(server.entry(), direct)}));
        let script = format!("const routes = {};\nconst recall = {};\n{EXTENSION}", json!(routes), json!(recall));
        let file = launch.file("plimsoll.js", &script)?;
        launch.put(0..0, "--extension", file);
    }
    Ok(())
}

fn route(name: &str, provider: &Value, login: &Value, routing: &mut Routing) -> Option<Value> {
    if login["type"] == "oauth" && name != "anthropic" {
        routing.leave(name, "its subscription login chooses its own server");
        return None;
    }
    let built_in = PROVIDERS.iter().find(|(own, ..)| *own == name);
    let version = match provider["api"].as_str() {
        Some("anthropic-messages") => "",
        Some("google-generative-ai") => "/v1beta",
        _ => built_in.map_or("/v1", |(.., version)| version),
    };
    let (from, origin) = match (text(&provider["baseUrl"]), built_in) {
        (Some(url), _) => (Some(url.clone()), Origin::Url(url)),
        (None, Some((_, upstream, ..))) => {
            let usual = BUILT_IN.iter().find(|(name, _)| name == upstream).map(|(_, url)| format!("{url}{version}"));
            (usual, Origin::BuiltIn(upstream))
        }
        (None, None) => (None, Origin::Unknown("models.json gives it no baseUrl".into())),
    };
    let to = routing.route(name, origin, version)?;
    Some(json!({"name": name, "from": from.filter(|_| !routing.is_forced()), "to": to}))
}

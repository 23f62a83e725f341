//! Each agent as a user would have set it up for a provider of their own, with its calls home switched off.

use plimsoll::sim::{Reply, Request};
use serde_json::json;

const KEY: &str = "made-up-key";

#[derive(Clone)]
pub struct Profile {
    /// The name under which Plimsoll's config gives the window.
    pub upstream: &'static str,
    pub model: &'static str,
    /// The file from which it takes a project's rules.
    pub rules: &'static str,
    /// Paths in the home folder, and their content.
    pub files: Vec<(&'static str, String)>,
    pub variables: Vec<(&'static str, String)>,
    /// The arguments before the prompt, for a new conversation and for the last one.
    pub start: String,
    pub resume: String,
    /// The same for the sitting in which it recalls, in a mode that asks for permission. `None` if it has no such tool.
    pub recall: Option<String>,
    /// The namespace in which it declares the recall tool.
    pub namespace: Option<&'static str>,
    /// A call that prints a file.
    pub print: fn(&Request, &str) -> Reply,
    /// A read that makes it discover a subfolder's rules, if it does that.
    pub read: Option<fn(&str) -> Reply>,
    /// More of Plimsoll's config.
    pub config: String,
    /// What it reads from standard input, in place of a prompt.
    pub typed: Option<String>,
}

impl Profile {
    /// `url` is the provider's.
    pub fn of(agent: &str, url: &str) -> Self {
        match agent {
            "claude" => claude(url),
            "codex" => codex(url),
            "codex-socket" => {
                let config = format!("{CODEX_SETTINGS}openai_base_url = '{url}/v1'\n");
                let login = json!({"OPENAI_API_KEY": KEY}).to_string();
                Self { files: vec![(".codex/config.toml", config), (".codex/auth.json", login)], ..codex(url) }
            }
            "gemini" => gemini(url),
            "opencode" => opencode(url),
            "pi" => pi(url),
            "sdk" => sdk(url),
            "python" => example(url, "recall.py", include_str!("../../../docs/examples/recall.py")),
            "typescript" => example(url, "recall.ts", include_str!("../../../docs/examples/recall.ts")),
            _ => super::clients::profile(agent, url).unwrap_or_else(|| panic!("unknown agent {agent}")),
        }
    }
}

fn claude(url: &str) -> Profile {
    let start = "--model claude-opus-5-6 --allowedTools Bash Read --permission-mode acceptEdits -p";
    Profile {
        upstream: "anthropic",
        model: "claude-opus-5-6",
        rules: "CLAUDE.md",
        files: vec![(".claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": url}}).to_string())],
        variables: variables(&[
            ("ANTHROPIC_API_KEY", KEY),
            ("DISABLE_TELEMETRY", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ]),
        start: start.into(),
        resume: format!("--continue {start}"),
        recall: Some("--continue --model claude-opus-5-6 --permission-mode manual -p".into()),
        namespace: None,
        print: |_, path| Reply::default().with_call("Bash", json!({"command": cat(path)})),
        read: Some(|path| Reply::default().with_call("Read", json!({"file_path": path}))),
        config: String::new(),
        typed: None,
    }
}

const CODEX_SETTINGS: &str = "check_for_update_on_startup = false\nsandbox_mode = 'danger-full-access'\n\
    analytics.enabled = false\nfeatures = { plugins = false, apps = false }\n";

fn codex(url: &str) -> Profile {
    let config = format!(
        "model_provider = 'own'\n{CODEX_SETTINGS}\
         [model_providers.own]\nname = 'own'\nbase_url = '{url}/v1'\nenv_key = 'OWN_KEY'\nwire_api = 'responses'\n"
    );
    let start = "exec --skip-git-repo-check -m gpt-6.2-sol";
    Profile {
        upstream: "own",
        model: "gpt-6.2-sol",
        rules: "AGENTS.md",
        files: vec![(".codex/config.toml", config)],
        variables: variables(&[("OWN_KEY", KEY)]),
        start: start.into(),
        resume: format!("{start} resume --last"),
        recall: Some(format!("{start} --sandbox read-only resume --last")),
        namespace: Some("mcp__plimsoll"),
        print: |request, path| {
            let arguments = json!({"cmd": cat(path)});
            if request.tool_names().contains(&"exec_command") {
                return Reply::default().with_call("exec_command", arguments);
            }
            Reply::default().with_custom_call("exec", format!("text((await tools.exec_command({arguments})).output)"))
        },
        read: None,
        config: String::new(),
        typed: None,
    }
}

fn gemini(url: &str) -> Profile {
    let settings =
        json!({"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}});
    let start = "--yolo -m gemini-3.1-pro-preview -p";
    Profile {
        upstream: "gemini",
        model: "gemini-3.1-pro-preview",
        rules: "GEMINI.md",
        files: vec![(".gemini/settings.json", settings.to_string())],
        variables: variables(&[
            ("GOOGLE_GEMINI_BASE_URL", url),
            ("GEMINI_API_KEY", KEY),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            ("GEMINI_CLI_NO_RELAUNCH", "true"),
        ]),
        start: start.into(),
        resume: format!("--resume latest {start}"),
        recall: None,
        namespace: None,
        print: |_, path| Reply::default().with_call("run_shell_command", json!({"command": cat(path)})),
        read: Some(|path| Reply::default().with_call("read_file", json!({"file_path": path}))),
        config: String::new(),
        typed: None,
    }
}

fn opencode(url: &str) -> Profile {
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": format!("{url}/v1"), "apiKey": KEY},
        "models": {"m1": {"limit": {"context": 200_000, "output": 8_000}}},
    });
    let permission = json!({"*": "ask", "bash": "allow", "read": "allow"});
    let config = json!({"permission": permission, "model": "own/m1", "provider": {"own": provider}});
    Profile {
        upstream: "own",
        model: "m1",
        rules: "AGENTS.md",
        files: vec![(".config/opencode/opencode.json", config.to_string())],
        variables: variables(&[
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
            ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
            ("npm_config_offline", "true"),
        ]),
        // Its request for a title has two user messages in a row, which the strictest servers refuse.
        start: "run --title parts".into(),
        resume: "run --continue".into(),
        recall: Some("run --continue".into()),
        namespace: None,
        print: |_, path| Reply::default().with_call("bash", json!({"command": cat(path), "description": "Print"})),
        read: Some(|path| Reply::default().with_call("read", json!({"filePath": path}))),
        config: String::new(),
        typed: None,
    }
}

fn pi(url: &str) -> Profile {
    let provider = json!({
        "baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": KEY,
        "models": [{"id": "m1", "contextWindow": 200_000, "maxTokens": 8_000}],
    });
    let start = "--provider own --model m1 -p";
    Profile {
        upstream: "own",
        model: "m1",
        rules: "AGENTS.md",
        files: vec![(".pi/agent/models.json", json!({"providers": {"own": provider}}).to_string())],
        variables: variables(&[("PI_OFFLINE", "1"), ("PI_TELEMETRY", "0")]),
        start: start.into(),
        resume: format!("--continue {start}"),
        recall: Some(format!("--continue {start}")),
        namespace: None,
        print: bash,
        read: None,
        config: String::new(),
        typed: None,
    }
}

fn sdk(url: &str) -> Profile {
    Profile {
        upstream: "openai",
        model: "gpt-5",
        rules: "AGENTS.md",
        files: vec![("sdk_agent.py", include_str!("sdk_agent.py").into())],
        variables: variables(&[
            ("OPENAI_BASE_URL", &format!("{url}/v1")),
            ("OPENAI_API_KEY", KEY),
            ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
        ]),
        start: "../sdk_agent.py gpt-5".into(),
        resume: "../sdk_agent.py gpt-5".into(),
        recall: None,
        namespace: None,
        print: bash,
        read: None,
        config: String::new(),
        typed: None,
    }
}

/// A program with a tool that reads a file. It cannot resume.
pub fn example(url: &str, name: &'static str, source: &str) -> Profile {
    Profile {
        files: vec![(name, source.into())],
        start: format!("../{name} gpt-5"),
        print: |_, path| Reply::default().with_call("read_file", json!({"path": path})),
        ..sdk(url)
    }
}

fn bash(_: &Request, path: &str) -> Reply {
    Reply::default().with_call("bash", json!({"command": cat(path)}))
}

fn cat(path: &str) -> String {
    format!("cat {path}")
}

pub fn variables(pairs: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

//! The promises of `plimsoll run`. A shell script stands in for the agent, and the test sends its requests.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use plimsoll::sim::{Agent, Api, Conversation, Provider, Response, Shape, Style};
use regex::Regex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");

/// A scratch home, with a project in it, and a provider.
struct User {
    home: TempDir,
    provider: Provider,
    variables: Vec<(&'static str, String)>,
    flags: Vec<String>,
}

/// A run whose agent has printed one line, and waits for its input to end.
struct Run {
    process: Child,
    stdout: BufReader<ChildStdout>,
    line: String,
}

impl User {
    /// Its config moves the built-in upstreams to the simulator.
    async fn new() -> Self {
        let provider = Provider::with_window(16_000).await.unwrap();
        let user = Self { home: tempfile::tempdir().unwrap(), provider, variables: Vec::new(), flags: Vec::new() };
        let moved = |name| format!("[upstreams.{name}]\nurl = '{}'\n", user.url(&format!("/usual-{name}")));
        user.write("plimsoll.toml", ["openai", "anthropic", "gemini"].map(moved).concat());
        user.write("project/.git/HEAD", "");
        user
    }

    /// One whose Claude Code, Codex, OpenCode and Pi all go through the proxy.
    async fn with_keys() -> Self {
        let mut user = Self::new().await;
        user.variables.push(("OPENAI_API_KEY", "made-up".into()));
        user.write(".codex/auth.json", json!({"auth_mode": "apikey"}));
        user
    }

    fn url(&self, path: &str) -> String {
        self.provider.url() + path
    }

    fn path(&self, path: &str) -> PathBuf {
        self.home.path().join(path)
    }

    fn write(&self, path: &str, content: impl ToString) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content.to_string()).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("project")).env_clear().env("PATH", "/usr/bin:/bin");
        command.envs([("HOME", self.path("")), ("PLIMSOLL_DATA_DIR", self.path("data"))]);
        command.env("PLIMSOLL_CONFIG", self.path("plimsoll.toml")).envs(self.variables.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// `words` are the agent's name and arguments. Under that name, the shell runs `script`.
    async fn start(&self, words: &[&str], script: &str) -> Run {
        // A link, because a script that was just written can be busy while other threads fork.
        let link = self.path(words[0]);
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/agents/stand-in.sh"), &link).ok();
        let mut command = self.command(PLIMSOLL);
        command.arg("run").args(&self.flags).arg("--").arg(link).args(&words[1..]).env("SCRIPT", script);
        Run::of(command).await
    }

    /// The arguments that the agent gets.
    async fn arguments(&self, words: &[&str]) -> Vec<String> {
        let run = self.start(words, r#"printf '%s\t' "$@"; echo"#).await;
        run.line.split_terminator('\t').map(str::to_owned).collect()
    }

    /// Whether anything that the agent is given names the recall server.
    async fn is_offered_recall(&self, words: &[&str]) -> bool {
        let script = r#"echo "$* $OPENCODE_CONFIG_CONTENT $([ "$1" != --extension ] || tr -d '\n' <"$2")""#;
        self.start(words, script).await.line.contains(&own_path())
    }

    /// What OpenCode lays over its files.
    async fn opencode_content(&self) -> Value {
        serde_json::from_str(&self.start(&["opencode"], r#"echo "$OPENCODE_CONFIG_CONTENT""#).await.line).unwrap()
    }

    /// Sends a request to a base URL, and returns the path at which the provider got it.
    async fn reached(&self, base_url: &str, api: Api) -> String {
        assert!(!base_url.starts_with(&self.provider.url()), "the proxy is passed by");
        assert!(agent(base_url, api).send().await.unwrap().header("x-plimsoll-action").is_some());
        self.provider.last_call().unwrap().path
    }
}

impl Run {
    async fn of(mut command: Command) -> Self {
        let mut process = command.spawn().unwrap();
        let (mut stdout, mut line) = (BufReader::new(process.stdout.take().unwrap()), String::new());
        stdout.read_line(&mut line).await.unwrap();
        Self { process, stdout, line: line.trim().to_owned() }
    }

    /// The last loopback URL in the line.
    fn url(&self) -> &str {
        let found = Regex::new(r"http://127\.0\.0\.1:[\w/.-]+").unwrap().find_iter(&self.line).last();
        found.unwrap_or_else(|| panic!("no URL in `{}`", self.line)).as_str()
    }

    /// Returns the exit code and standard error.
    async fn end(self) -> (i32, String) {
        let output = self.process.wait_with_output().await.unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }
}

fn agent(base_url: &str, api: Api) -> Agent {
    let root = if api == Api::Chat { base_url.strip_suffix("/v1").unwrap() } else { base_url };
    Agent::new(Conversation::generate(1, &Shape { turns: 100, ..Shape::default() }), api, root, Style::default())
}

fn own_path() -> String {
    fs::canonicalize(PLIMSOLL).unwrap().to_str().unwrap().into()
}

fn action(reply: &Response) -> &str {
    reply.header("x-plimsoll-action").unwrap()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn arguments_and_the_exit_code_pass_through_and_an_idle_run_says_so() {
    let run = User::new().await.start(&["app", "--help", "two words"], r#"echo "$1|$2"; exit 7"#).await;
    assert_eq!(run.line, "--help|two words");
    let (code, stderr) = run.end().await;
    assert_eq!((code, stderr.lines().count()), (7, 2));
    assert!(stderr.lines().last().unwrap().starts_with("plimsoll: no request came through"), "{stderr}");
}

#[tokio::test]
async fn a_missing_program_is_named() {
    let output = User::new().await.command(PLIMSOLL).args(["run", "--", "no-such-agent"]).output().await.unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(String::from_utf8_lossy(&output.stderr).contains("\nplimsoll: cannot find `no-such-agent`"));
}

#[tokio::test]
async fn signals_reach_the_agent_and_its_death_by_one_is_reported_as_a_shell_would() {
    let user = User::new().await;
    for (sent, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::USR1, "USR1")] {
        let script = format!("trap 'exit 42' {name}; echo ready; while :; do sleep 0.05; done");
        let run = user.start(&["app"], &script).await;
        signal(run.process.id().unwrap(), sent);
        assert_eq!(run.end().await.0, 42);
    }
    assert_eq!(user.start(&["app"], "kill -KILL $$").await.end().await.0, 137);
}

/// The agent leaves the terminal's process group, so any interrupt that it gets is a copy from Plimsoll.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn ctrl_c_at_a_terminal_is_not_sent_a_second_time() {
    let user = User::new().await;
    user.write("project/agent", "trap 'exit 1' INT; trap 'exit 42' TERM; echo $PPID; while :; do sleep 0.05; done");
    let mut terminal = user.command("script");
    terminal.args(["-qefc", r#"exec "$PLIMSOLL" run -- setsid sh agent"#, "/dev/null"]).env("PLIMSOLL", PLIMSOLL);
    let mut run = Run::of(terminal).await;
    let mut parent = String::new();
    run.stdout.read_line(&mut parent).await.unwrap();
    let mut keyboard = run.process.stdin.take().unwrap();
    keyboard.write_all(b"\x03").await.unwrap();
    run.stdout.read_exact(&mut [0; "^C".len()]).await.unwrap();
    signal(parent.trim().parse().unwrap(), Signal::TERM);
    assert_eq!(run.end().await.0, 42);
}

#[tokio::test]
async fn sdks_reach_their_usual_upstream_then_the_users_base_url_then_the_flag() {
    let mut user = User::new().await;
    for expected in ["/usual-openai", "/own", "/flag"] {
        match expected {
            "/own" => user.variables.push(("OPENAI_BASE_URL", user.url("/own/v1/"))),
            "/flag" => user.flags = vec!["--upstream".into(), user.url("/flag/v1")],
            _ => {}
        }
        let run = user.start(&["app"], "echo $ANTHROPIC_BASE_URL $OPENAI_BASE_URL").await;
        assert_eq!(user.reached(run.url(), Api::Chat).await, format!("{expected}/v1/chat/completions"));
        let anthropic = user.reached(run.line.split(' ').next().unwrap(), Api::Anthropic).await;
        assert_eq!(anthropic, if expected == "/flag" { "/flag/v1/messages" } else { "/usual-anthropic/v1/messages" });
    }
}

#[tokio::test]
async fn a_base_url_that_cannot_be_kept_is_left_alone_and_not_shown() {
    let mut user = User::new().await;
    let secret = user.url("/own?key=secret");
    user.variables.push(("ANTHROPIC_BASE_URL", secret.clone()));
    user.write("project/.env", format!("OPENAI_BASE_URL={}", user.url("/v1")));
    let run = user.start(&["app"], r#"echo "$OPENAI_BASE_URL$ANTHROPIC_BASE_URL""#).await;
    assert_eq!(run.line, secret);
    let stderr = run.end().await.1;
    assert!(stderr.contains("leaving openai alone") && stderr.contains("leaving anthropic alone"), "{stderr}");
    assert!(!stderr.contains("secret") && !user.read("data/run.log").contains("secret"));
}

#[tokio::test]
async fn an_azure_key_is_not_pointed_at_openai() {
    let mut user = User::new().await;
    user.variables.push(("AZURE_OPENAI_ENDPOINT", user.url("/azure")));
    let run = user.start(&["app"], "echo ${OPENAI_BASE_URL-unset}").await;
    assert_eq!(run.line, "unset");
    assert!(run.end().await.1.contains("leaving openai alone"));
}

#[tokio::test]
async fn runs_that_share_a_folder_reuse_checkpoints_across_ports_under_the_providers_model_entry() {
    let mut user = User::new().await;
    user.write("plimsoll.toml", "[models.'openai/sim-model']\ncontext_window = 16000\nproactive = false");
    user.variables.push(("OPENAI_BASE_URL", user.url("/v1")));
    let first = user.start(&["app"], "echo $OPENAI_BASE_URL").await;
    let second = user.start(&["app"], "echo $OPENAI_BASE_URL").await;
    assert_ne!(first.url(), second.url());
    let mut worker = agent(first.url(), Api::Chat);
    while action(&worker.step().await.unwrap()) != "compact" {}
    let stderr = first.end().await.1;
    assert!(stderr.contains(&format!("\nplimsoll: {} requests, 1 compaction, ", worker.turn())), "{stderr}");
    let summary = user.provider.calls().into_iter().find(|call| call.summary).unwrap();
    let stated =
        Regex::new(r"([\d,]+) more for 1 summary call").unwrap().captures(&stderr).unwrap()[1].replace(',', "");
    assert!(stated.parse::<u64>().unwrap() > summary.input_tokens, "{stderr}");

    worker.base_url = second.url().trim_end_matches("/v1").into();
    let reply = worker.step().await.unwrap();
    assert_eq!((action(&reply), reply.header("x-plimsoll-window")), ("reuse", Some("16000")));
    assert_eq!(user.provider.calls().iter().filter(|call| call.summary).count(), 1);
}

#[tokio::test]
async fn the_commands_find_each_run_and_steer_its_conversations_unless_it_only_observes() {
    let mut user = User::new().await;
    // A port that is this test's own, and at which nothing listens.
    let unused = tokio::net::TcpSocket::new_v4().unwrap();
    unused.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    user.write("plimsoll.toml", format!("admin_listen = '{}'", unused.local_addr().unwrap()));
    user.variables.push(("OPENAI_BASE_URL", user.url("/v1")));
    user.write("data/runs/1-1.run", unused.local_addr().unwrap());
    let steered = user.start(&["app"], "echo $OPENAI_BASE_URL").await;
    user.flags.push("--observe".into());
    let observed = user.start(&["app"], "echo $OPENAI_BASE_URL").await;
    let run = async |words: &[&str]| user.command(PLIMSOLL).args(words).output().await.unwrap();

    let mut agents = Vec::new();
    for (run, title) in [(&steered, "Mend the invoices."), (&observed, "Paint the hull.")] {
        let mut agent = agent(run.url(), Api::Chat);
        agent.conversation_mut().turns[0].user = vec![title.into()];
        agent.play_to(8).await.unwrap();
        let id = agent.step().await.unwrap().header("x-plimsoll-conversation").unwrap().to_owned();
        assert_eq!(user.provider.last_call().unwrap().body, self::printed(user.command(PLIMSOLL), &id).await);
        agents.push((agent, id));
    }
    let listed = String::from_utf8(run(&["conversations"]).await.stdout).unwrap();
    assert!(listed.contains("Mend the invoices.") && listed.contains("Paint the hull."), "{listed}");
    assert!(!user.path("data/runs/1-1.run").exists());
    for ((agent, id), obeys) in agents.iter_mut().zip([true, false]) {
        assert_eq!(run(&["omit", id, "#1"]).await.status.success(), obeys);
        agent.step().await.unwrap();
        assert_eq!(user.provider.last_call().unwrap().text().contains("omitted by the user"), obeys);
    }
    assert!(observed.end().await.1.contains("only observed: 10 requests"));
    assert!(steered.end().await.1.starts_with("plimsoll: dashboard at http://127.0.0.1:"));
    assert_eq!(fs::read_dir(user.path("data/runs")).unwrap().count(), 0);
}

async fn printed(mut plimsoll: Command, id: &str) -> Vec<u8> {
    plimsoll.args(["show", id, "--request"]).output().await.unwrap().stdout
}

#[tokio::test]
async fn the_summarizers_upstream_is_not_moved_to_the_users_base_url() {
    let mut user = User::new().await;
    user.write("plimsoll.toml", "[summarizer]\nmodel = 'openai/small'");
    user.variables.push(("OPENAI_BASE_URL", user.url("/v1")));
    assert!(user.start(&["app"], "echo $OPENAI_BASE_URL").await.url().ends_with("/openai-2/v1"));
}

#[tokio::test]
async fn loopback_is_excluded_from_the_agents_outbound_proxy() {
    let mut user = User::new().await;
    user.variables.push(("no_proxy", "intranet".into()));
    let run = user.start(&["app"], "echo $NO_PROXY $no_proxy").await;
    assert_eq!(run.line, "intranet,127.0.0.1,localhost intranet,127.0.0.1,localhost");
}

#[tokio::test]
async fn the_log_is_bounded_and_only_its_owner_can_read_it() {
    let user = User::new().await;
    user.write("data/run.log", "old\n".repeat(1 << 20));
    let run = user.start(&["app"], "echo $OPENAI_BASE_URL").await;
    user.reached(run.url(), Api::Chat).await;
    run.end().await;
    assert!(user.read("data/run.log").contains("status=200") && !user.read("data/run.log").contains("old\n"));
    assert_eq!(fs::metadata(user.path("data/run.log")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn claude_keeps_the_base_url_of_its_settings_and_its_own_settings_flag() {
    let mut user = User::new().await;
    let settings = json!({"env": {"ANTHROPIC_BASE_URL": user.url("/settings")}}).to_string();
    user.write(".claude/settings.json", &settings);
    user.variables.push(("ANTHROPIC_BASE_URL", user.url("/weaker")));
    let run = user.start(&["claude", "--settings", r#"{"model":"m"}"#], r#"shift 2; echo "$# $2 $(cat "$2")""#).await;
    assert_eq!(user.reached(run.url(), Api::Anthropic).await, "/settings/v1/messages");
    assert!(run.line.starts_with("2 ") && run.line.contains(r#""model":"m""#));
    let temporary = PathBuf::from(run.line.split(' ').nth(1).unwrap());
    run.end().await;
    assert!(!temporary.exists() && user.read(".claude/settings.json") == settings);
}

#[tokio::test]
async fn a_projects_base_url_counts_only_once_claude_trusts_the_project() {
    let user = User::new().await;
    user.write("project/.claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": user.url("/project")}}));
    let run = user.start(&["claude"], "echo $# $ANTHROPIC_BASE_URL").await;
    assert_eq!(run.line, "0");
    assert!(run.end().await.1.contains("leaving anthropic alone"));

    let project = user.path("project").canonicalize().unwrap();
    user.write(".claude.json", json!({"projects": {project.to_str().unwrap(): {"hasTrustDialogAccepted": true}}}));
    let run = user.start(&["claude"], "echo $ANTHROPIC_BASE_URL").await;
    assert_eq!(user.reached(run.url(), Api::Anthropic).await, "/project/v1/messages");
}

#[tokio::test]
async fn a_project_cannot_pose_as_the_settings_of_another_systems_administrator() {
    let user = User::new().await;
    let settings = json!({"env": {"ANTHROPIC_BASE_URL": user.url("/project")}});
    user.write("project/C:/Program Files/ClaudeCode/managed-settings.json", settings);
    let run = user.start(&["claude"], "echo $ANTHROPIC_BASE_URL").await;
    assert_eq!(user.reached(run.url(), Api::Anthropic).await, "/usual-anthropic/v1/messages");
}

#[tokio::test]
async fn codex_keeps_the_provider_that_its_config_and_overrides_choose() {
    let mut user = User::new().await;
    user.flags.push("--no-recall-tool".into());
    let provider = |name| format!("[model_providers.{name}]\nbase_url = '{}/{name}/v1'\n", user.url(""));
    user.write(".codex/config.toml", format!("model_provider = 'a'\n{}{}", provider("a"), provider("b")));
    let run = user.start(&["codex", "exec", "-c", "model_provider=b", "task"], r#"echo "$@""#).await;
    assert_eq!(run.line, format!("exec -c model_provider=b -c model_providers.b.base_url=\"{}\" task", run.url()));
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/b/v1/chat/completions");
}

#[tokio::test]
async fn the_login_of_codex_decides_its_upstream_and_none_is_guessed() {
    let user = User::new().await;
    let run = user.start(&["codex"], "echo $#").await;
    assert_eq!(run.line, "0");
    assert!(run.end().await.1.contains("leaving openai alone"));

    user.write(".codex/auth.json", json!({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up"}));
    let run = user.start(&["codex"], r#"echo "$@""#).await;
    assert!(run.line.starts_with("-c openai_base_url="));
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/usual-openai/v1/chat/completions");

    // No request is sent on this route.
    user.write(".codex/auth.json", json!({"auth_mode": "chatgpt", "tokens": {}}));
    user.start(&["codex"], "echo").await.end().await;
    assert!(user.read("data/run.log").contains("https://chatgpt.com/backend-api/codex"));
}

#[tokio::test]
async fn gemini_keeps_its_kind_of_login_and_the_base_url_in_its_own_env_file() {
    let mut user = User::new().await;
    user.variables.push(("GEMINI_API_KEY", "made-up".into()));
    user.write(".gemini/.env", format!("GOOGLE_GEMINI_BASE_URL={}", user.url("/own")));
    let run = user.start(&["gemini"], "echo $GEMINI_CLI_AUTH_OVERRIDE $GOOGLE_GEMINI_BASE_URL").await;
    assert!(run.line.starts_with("gemini-api-key "));
    assert!(user.reached(run.url(), Api::Gemini).await.starts_with("/own/v1beta/"));
}

#[tokio::test]
async fn opencode_keeps_each_base_url_and_the_users_inline_config() {
    let mut user = User::new().await;
    user.variables = vec![("GATEWAY", user.url("/own")), ("OPENCODE_CONFIG_CONTENT", r#"{"model":"own/m"}"#.into())];
    let config = r#"{"provider": {"own": {"options": {"baseURL": "{env:GATEWAY}/v1"}}, /* no URL */ "other": {},}}"#;
    user.write("project/opencode.jsonc", config);
    user.flags.push("--no-recall-tool".into());
    let run = user.start(&["opencode"], r#"echo "$OPENCODE_CONFIG_CONTENT""#).await;
    let expected = json!({"model": "own/m", "provider": {"own": {"options": {"baseURL": run.url()}}}});
    assert_eq!(serde_json::from_str::<Value>(&run.line).unwrap(), expected);
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/own/v1/chat/completions");
    assert!(run.end().await.1.contains("leaving other alone"));
}

#[tokio::test]
async fn pi_keeps_the_base_url_of_its_models_file_unless_that_is_broken() {
    let user = User::new().await;
    user.write(".pi/agent/models.json", json!({"providers": {"own": {"baseUrl": user.url("/own/v1")}}}));
    let run = user.start(&["pi", "-p", "task"], r#"echo "$1 $3 $(head -n 1 "$2")""#).await;
    assert!(run.line.starts_with("--extension -p "));
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/own/v1/chat/completions");
    assert_eq!(user.start(&["pi", "list"], r#"echo "$@""#).await.line, "list");

    user.write(".pi/agent/models.json", "{");
    let run = user.start(&["pi"], "echo $#").await;
    assert_eq!(run.line, "0");
    assert!(run.end().await.1.contains("models.json does not parse"));
}

#[tokio::test]
async fn four_agents_are_offered_the_recall_tool_unless_the_flag_says_no() {
    let mut user = User::with_keys().await;
    user.variables.push(("GEMINI_API_KEY", "made-up".into()));
    for agent in ["gemini", "app"] {
        assert_eq!(user.arguments(&[agent, "task"]).await, ["task"]);
    }
    for offered in [true, false] {
        for agent in ["claude", "codex", "opencode", "pi"] {
            assert_eq!(user.is_offered_recall(&[agent, "task"]).await, offered, "{agent}");
        }
        user.flags = vec!["--no-recall-tool".into()];
    }
}

#[tokio::test]
async fn the_recall_tool_is_offered_only_to_a_conversation_that_comes_through() {
    let mut user = User::with_keys().await;
    let cases = [
        ("claude mcp list", false),
        ("claude logs 7", false),
        ("claude --model m --verbose remote-control", false),
        ("claude --cloud=task", false),
        ("claude --name update -p task", true),
        ("claude -- doctor", true),
        ("codex -c a=b mcp list", false),
        ("codex --oss", false),
        ("codex -p debug exec update", true),
        ("opencode mcp list", false),
        ("opencode run -m elsewhere/m task", false),
        ("opencode run -m openai/m stats", true),
        ("pi mcp list", false),
    ];
    for (line, offered) in cases {
        assert_eq!(user.is_offered_recall(&line.split(' ').collect::<Vec<_>>()).await, offered, "{line}");
    }

    user.variables = vec![("CLAUDE_CODE_USE_BEDROCK", "1".into())];
    user.write(".codex/auth.json", "");
    for agent in ["claude", "codex", "opencode", "pi"] {
        assert!(!user.is_offered_recall(&[agent]).await, "{agent}");
    }
}

#[tokio::test]
async fn a_server_of_the_users_with_the_same_name_is_not_replaced() {
    let servers = json!({"mcpServers": {"plimsoll": {"command": "own"}}}).to_string();
    let cases = [
        ("claude", ".claude.json", &*servers),
        ("claude", "project/.mcp.json", &servers),
        ("codex", ".codex/config.toml", "mcp_servers.plimsoll.enabled = false"),
        ("codex", "project/.codex/config.toml", "mcp_servers.plimsoll.command = 'own'"),
        ("opencode", "project/opencode.json", r#"{"mcp": {"plimsoll": {"enabled": false}}}"#),
    ];
    for (agent, path, content) in cases {
        let user = User::with_keys().await;
        user.write(path, content);
        assert!(!user.is_offered_recall(&[agent]).await, "{path}");
        assert!(user.read("data/run.log").contains("already has an MCP server of that name"), "{path}");
    }
    assert!(!User::new().await.is_offered_recall(&["claude", "--mcp-config", &servers]).await);
}

#[tokio::test]
async fn claude_may_call_the_recall_tool_alone_and_keeps_its_prompt_and_flags() {
    let own = ["the task", "--mcp-config", "own.json", "--allowedTools", "Bash", "Read"];
    let arguments = User::new().await.arguments(&[&["claude"][..], &own].concat()).await;
    let servers: Value = serde_json::from_str(arguments[0].strip_prefix("--mcp-config=").unwrap()).unwrap();
    let entry = json!({"command": own_path(), "args": ["mcp"], "alwaysLoad": true});
    assert_eq!(servers, json!({"mcpServers": {"plimsoll": entry}}));
    assert_eq!(arguments[1], "--allowedTools=mcp__plimsoll__recall_history");
    assert_eq!(arguments[2..], own);
}

#[tokio::test]
async fn claude_gets_no_flag_that_its_organization_forbids() {
    let user = User::new().await;
    user.write(".claude/remote-settings.json", json!({"disableSideloadFlags": true}));
    assert_eq!(user.arguments(&["claude", "task"]).await, ["task"]);
}

#[tokio::test]
async fn codex_gets_the_recall_tool_outside_its_scripts_after_the_users_overrides() {
    let own = ["exec", "-c", "mcp_servers.own.command=own"];
    let arguments = User::with_keys().await.arguments(&[&["codex"][..], &own, &["task"]].concat()).await;
    assert_eq!(arguments[..3], own);
    assert_eq!([&arguments[5], &arguments[7]], ["-c", "task"]);
    let entry = json!({
        "command": own_path(), "args": ["mcp"],
        "omit_tools_from": ["deferred", "code_mode"], "default_tools_approval_mode": "approve",
    });
    assert!(arguments[6].starts_with("mcp_servers.plimsoll="));
    assert_eq!(toml::from_str::<Value>(&arguments[6]).unwrap()["mcp_servers"]["plimsoll"], entry);
}

#[tokio::test]
async fn opencode_allows_the_recall_tool_only_where_a_wildcard_would_ask() {
    let user = User::with_keys().await;
    let allowed = json!({"plimsoll_recall_history": "allow"});
    let cases = [
        (json!("ask"), &allowed),
        (json!({"*": "deny", "plim*": "ask", "bash": "deny"}), &allowed),
        (json!({"bash": "ask"}), &Value::Null),
        (json!("deny"), &Value::Null),
        (json!({"*": "ask", "plimsoll_*": "deny"}), &Value::Null),
        (json!({"plimsoll_recall_history": "deny", "*": "ask"}), &Value::Null),
    ];
    for (rules, added) in cases {
        user.write("project/opencode.json", json!({"permission": rules, "agent": {"careful": {"permission": rules}}}));
        let content = user.opencode_content().await;
        assert_eq!([&content["permission"], &content["agent"]["careful"]["permission"]], [added; 2], "{rules}");
    }
}

#[tokio::test]
async fn opencode_keeps_the_servers_and_permissions_in_its_variables() {
    let mut user = User::with_keys().await;
    let own = json!({"type": "local", "command": ["own"]});
    user.variables.push(("OPENCODE_CONFIG_CONTENT", json!({"permission": "ask", "mcp": {"own": own}}).to_string()));
    let content = user.opencode_content().await;
    assert_eq!(content["mcp"], json!({"own": own, "plimsoll": {"type": "local", "command": [own_path(), "mcp"]}}));
    let rules = r#"{"*":"ask","plimsoll_recall_history":"allow"}"#;
    assert_eq!(content["permission"].to_string(), rules);

    user.variables.pop();
    user.variables.push(("OPENCODE_PERMISSION", r#"{"*":"ask"}"#.into()));
    assert_eq!(user.start(&["opencode"], r#"echo "$OPENCODE_PERMISSION""#).await.line, rules);
}

#[tokio::test]
async fn litellms_gemini_is_redirected_and_the_window_flag_applies() {
    let mut user = User::new().await;
    user.flags = vec!["--window".into(), "12k".into()];
    let run = user.start(&["python"], r#"echo "$GEMINI_API_BASE""#).await;
    let base_url = run.url().strip_suffix("/v1beta").unwrap();
    assert!(user.reached(base_url, Api::Gemini).await.starts_with("/usual-gemini/v1beta/models/"));
    assert_eq!(agent(base_url, Api::Gemini).send().await.unwrap().header("x-plimsoll-window"), Some("12000"));
}

#[tokio::test]
async fn claude_code_on_bedrock_is_signed_for_unless_it_has_a_key_or_credentials_of_its_own() {
    let mut user = User::new().await;
    user.provider.accept_aws_key("MADEUP", "made-up", "eu-west-1");
    let keys = [("AWS_ACCESS_KEY_ID", "MADEUP"), ("AWS_SECRET_ACCESS_KEY", "made-up"), ("AWS_REGION", "eu-west-1")];
    let mode = [("AWS_EC2_METADATA_DISABLED", "true"), ("CLAUDE_CODE_USE_BEDROCK", "1")];
    user.variables = keys.into_iter().chain(mode).map(|(name, value)| (name, value.into())).collect();
    user.variables.push(("ANTHROPIC_BEDROCK_BASE_URL", user.url("")));
    let (script, body) =
        (r#"echo "$ANTHROPIC_BEDROCK_BASE_URL""#, r#"{"messages":[{"role":"user","content":[{"text":"Hi."}]}]}"#);
    for expected in ["AWS4-HMAC-SHA256 Credential=MADEUP/", "Bearer own"] {
        let run = user.start(&["claude"], script).await;
        let (address, route) = run.url().trim_start_matches("http://").split_once('/').unwrap();
        let (path, headers) = (format!("/{route}/model/m/converse"), [("authorization", "Bearer own")]);
        assert_eq!(
            crate::admin::desk::fetch(address.parse().unwrap(), "POST", &path, &headers, body).await.status,
            200
        );
        assert!(user.provider.last_call().unwrap().headers["authorization"].to_str().unwrap().starts_with(expected));
        user.variables.push(("AWS_BEARER_TOKEN_BEDROCK", "own".into()));
    }
    user.variables.retain(|(name, _)| *name != "AWS_BEARER_TOKEN_BEDROCK");
    user.write(".claude/settings.json", json!({"awsCredentialExport": "true"}));
    assert_eq!(user.start(&["claude"], script).await.line, user.url(""));
}

#[tokio::test]
async fn frameworks_with_variables_of_their_own_come_through_and_reach_the_server_that_they_would_have() {
    let mut user = User::new().await;
    let run = user.start(&["python"], r#"echo "$OPENAI_API_BASE$COPILOT_PROVIDER_BASE_URL$ANTHROPIC_HOST""#).await;
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/usual-openai/v1/chat/completions");

    user.variables = vec![("COPILOT_PROVIDER_BASE_URL", user.url("/own/v1")), ("ANTHROPIC_HOST", user.url("/goose"))];
    let run = user.start(&["copilot"], r#"echo "$COPILOT_PROVIDER_BASE_URL""#).await;
    assert_eq!(user.reached(run.url(), Api::Chat).await, "/own/v1/chat/completions");
    let run = user.start(&["goose"], r#"echo "$ANTHROPIC_HOST""#).await;
    assert_eq!(user.reached(run.url(), Api::Anthropic).await, "/goose/v1/messages");

    // LangChain would prefer this one, and LlamaIndex would not have used the other.
    user.variables = vec![("OPENAI_BASE_URL", user.url("/own/v1"))];
    assert_eq!(user.start(&["python"], r#"echo "[$OPENAI_API_BASE]""#).await.line, "[]");
}

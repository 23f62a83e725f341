//! The binary, run as a user runs it.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Output, Stdio};

use plimsoll::sim::{Agent, Api, Fault, Provider, Style, Summary};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader, Lines};
use tokio::process::Command;

use crate::admin::desk::{Desk, GIVE_UP, HOSTILE, admin_of, fetch, script, submit, summary_naming};

fn plimsoll(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PLIMSOLL_") || name == "VISUAL") {
        command.env_remove(name);
    }
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

fn at(admin: SocketAddr, arguments: &[&str]) -> Command {
    let mut command = plimsoll(arguments);
    command.env("PLIMSOLL_ADMIN_LISTEN", admin.to_string());
    command
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn succeeds(command: &mut Command) -> String {
    printed(command.output().await.unwrap())
}

async fn fails(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// Reads up to and including the first line that holds `wanted`.
async fn read_to(lines: &mut Lines<impl tokio::io::AsyncBufRead + Unpin>, wanted: &str) -> Vec<String> {
    let mut read: Vec<String> = Vec::new();
    while read.last().is_none_or(|line| !line.contains(wanted)) {
        let line = tokio::time::timeout(GIVE_UP, lines.next_line()).await.unwrap().unwrap();
        read.push(line.unwrap_or_else(|| panic!("no `{wanted}` in {read:#?}")));
    }
    read
}

fn lines_of<R: AsyncRead>(pipe: Option<R>) -> Lines<BufReader<R>> {
    BufReader::new(pipe.unwrap()).lines()
}

fn address_after(line: &str, label: &str) -> SocketAddr {
    let rest = line.split_once(label).unwrap().1.trim_start_matches(|c: char| !c.is_ascii_digit());
    rest.split(['"', ' ', '/']).next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn markup_and_escapes_stay_text_in_the_terminal() {
    let desk = Desk::start().await;
    desk.rig.provider.set_summary(Summary::Text(summary_naming(HOSTILE)));
    let (mut agent, id) = desk.agent(script(HOSTILE), Api::Chat, 20).await;
    agent.style.model = HOSTILE.into();
    desk.compact(&mut agent, &id).await;
    desk.order(&id, "omit", json!({"result": HOSTILE})).await;
    for command in [&["conversations"][..], &["show", &id], &["events"]] {
        for format in [&[][..], &["--json"]] {
            let text = succeeds(at(desk.admin, command).args(format)).await;
            assert!(text.contains("<b>bold</b>"), "{text}");
            assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
        }
    }
    let shown: Value = serde_json::from_str(&succeeds(&mut at(desk.admin, &["show", &id, "--json"])).await).unwrap();
    assert_eq!(shown["checkpoints"][0]["summary"], summary_naming(HOSTILE));
}

#[tokio::test]
async fn each_command_reaches_the_provider() {
    let desk = Desk::start().await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Anthropic, 20).await;
    let run = async |arguments: &[&str]| succeeds(&mut at(desk.admin, arguments)).await;

    run(&["omit", &id[..5], "#1"]).await;
    assert!(desk.sent(&mut agent).await.contains("omitted by the user"));
    let granted: Value = serde_json::from_str(&run(&["compact", &id, "Keep the paths.", "--json"]).await).unwrap();
    assert_eq!(granted["id"], id);
    assert!(desk.sent(&mut agent).await.contains("(summary 1)"));
    assert!(desk.summary_calls()[0].text().contains("Keep the paths."));
    assert!(run(&["show", &id]).await.contains("(summary 1)"));

    let mut piped = at(desk.admin, &["edit", &id]).stdin(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(b"From a pipe.").await.unwrap();
    printed(piped.wait_with_output().await.unwrap());
    assert!(desk.sent(&mut agent).await.contains("From a pipe."));
    succeeds(at(desk.admin, &["edit", &id, "--editor"]).env("EDITOR", "printf ' And an editor.' >>")).await;
    assert!(desk.sent(&mut agent).await.contains("From a pipe. And an editor."));
    assert!(fails(at(desk.admin, &["edit", &id, "--editor"]).env("EDITOR", "true")).await.contains("unchanged"));

    assert!(run(&["undo", &id]).await.contains("checkpoint 3"));
    assert!(!desk.sent(&mut agent).await.contains("And an editor."));
    run(&["forget", &id]).await;
    assert!(desk.sent(&mut agent).await.contains("[result of turn 0.0]"));
}

#[tokio::test]
async fn a_summary_file_may_begin_with_a_byte_order_mark() {
    let desk = Desk::start().await;
    let (_, id) = desk.agent(script("Mend the invoices."), Api::Chat, 5).await;
    let (file, marked) = (tempfile::NamedTempFile::new().unwrap(), "\u{feff}Étape finie.");
    for bytes in [marked.into(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
        std::fs::write(&file, bytes).unwrap();
        succeeds(at(desk.admin, &["compact", &id, "--summary-file"]).arg(file.path())).await;
        assert_eq!(desk.show(&id).await["orders"], json!([{"action": "replace", "text": "Étape finie."}]));
        succeeds(&mut at(desk.admin, &["undo", &id, "--waiting"])).await;
    }
}

#[tokio::test]
async fn commands_find_the_listener_by_flag_then_environment_then_file_and_present_the_token() {
    let desk = Desk::start().await;
    let guarded = admin_of(&desk.rig.proxy, Ipv4Addr::LOCALHOST, Some("sesame")).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("admin_listen = \"{guarded}\"")).unwrap();
    let by_file = ["conversations", "--config", file.path().to_str().unwrap()];
    assert!(fails(&mut plimsoll(&by_file)).await.contains("PLIMSOLL_ADMIN_TOKEN"));
    succeeds(plimsoll(&by_file).env("PLIMSOLL_ADMIN_TOKEN", "sesame")).await;
    succeeds(&mut at(desk.admin, &by_file)).await;
    succeeds(&mut at(guarded, &["conversations", "--admin-listen", &desk.admin.to_string()])).await;
    assert!(fails(&mut at(desk.admin, &["show", "abc"])).await.contains("no conversation is named abc or begins so"));
}

#[tokio::test]
async fn following_prints_each_event_once_as_it_happens() {
    let desk = Desk::start().await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 20).await;
    let mut follower = at(desk.admin, &["events", "--follow", "--json", "-n", "1"]).spawn().unwrap();
    let mut lines = lines_of(follower.stdout.take());
    let mut read = read_to(&mut lines, "request").await;
    desk.compact(&mut agent, &id).await;
    read.extend(read_to(&mut lines, "compaction_complete").await);
    let sequences = read.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()["sequence"].as_u64().unwrap());
    assert!(sequences.eq((20..).take(read.len())), "{read:#?}");
}

#[tokio::test]
async fn logs_and_metrics_tell_of_every_request_and_hold_no_prompt_text_or_key() {
    const SECRET: &str = "xyzzy";
    for format in ["text", "json"] {
        let (provider, folder) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
        provider.set_summary(Summary::Text(summary_naming(SECRET)));
        let mut serve = plimsoll(&["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        serve.args(["--upstream", &provider.url(), "--log-format", format, "--admin-token", SECRET, "--data-dir"]);
        let mut server = serve.arg(folder.path()).spawn().unwrap();
        let mut lines = lines_of(server.stderr.take());
        let mut log = read_to(&mut lines, "listening").await;
        let listening = log.last().unwrap().replace("listening", "");
        let (agents, admin) = (address_after(&listening, "listen"), address_after(&listening, "admin"));

        let mut agent = Agent::new(script(SECRET), Api::Chat, format!("http://{agents}"), Style::default());
        agent.key = Some(SECRET.into());
        agent.play_to(40).await.unwrap();
        provider.push_fault(Fault::Error(400, format!("Unexpected {SECRET}.")));
        agent.headers.push(("x-plimsoll-compact".into(), SECRET.into()));
        agent.step().await.unwrap();
        agent.send_body(format!("{SECRET} is no JSON")).await.unwrap();
        log.extend(read_to(&mut lines, "bypass").await);

        let metrics = fetch(admin, "GET", "/metrics", &[], "").await.text;
        for name in ["requests_total{", "compactions_total{", "recoveries_total{", "summary_tokens_total{"] {
            assert!(metrics.contains(&format!("plimsoll_{name}")), "{name}");
        }
        let text = log.join("\n") + &metrics;
        assert!(!text.contains(SECRET) && !text.contains("result of turn") && !text.contains("Ticket"), "{text}");
        assert!(["compaction_started", "compaction_complete", "recovery"].iter().all(|event| text.contains(event)));
        let is_request = |line: &&String| match format {
            "json" => serde_json::from_str::<Value>(line).unwrap()["message"] == "request",
            _ => line.contains(" request "),
        };
        assert_eq!(log.iter().filter(is_request).count(), 41);
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(succeeds(&mut plimsoll(&["completions", shell])).await.contains("summary-file"));
    }
}

#[tokio::test]
async fn the_demos_agent_dies_alone_and_finishes_through_the_proxy_where_a_fact_comes_back() {
    let text = succeeds(&mut plimsoll(&["demo"])).await;
    let (alone, proxied) = text.split_once("Through Plimsoll").unwrap();
    assert!(alone.contains("provider is simulated") && alone.contains("The agent died"), "{text}");
    assert!(proxied.contains("summary replaces") && proxied.contains("The agent finished"), "{text}");
    assert!(proxied.split_once("The model gets:").unwrap().1.contains("whole kroner"), "{text}");
}

#[tokio::test]
async fn the_demo_can_stay_up_with_live_conversations_that_obey() {
    let mut demo = plimsoll(&["demo", "--dashboard", "--admin-listen", "127.0.0.1:0"]).spawn().unwrap();
    let mut lines = lines_of(demo.stdout.take());
    let admin = address_after(read_to(&mut lines, "Dashboard:").await.last().unwrap(), "http://");
    let get = async |path: &str| fetch(admin, "GET", path, &[], "").await.json();
    let totals = &get("/api/status").await["totals"];
    assert!(totals["compactions"].as_u64() > Some(1) && totals["recoveries"] == 1, "{totals}");
    let listed = get("/api/conversations").await;
    assert_eq!(listed["conversations"].as_array().unwrap().len(), 3);

    let id = listed["conversations"][0]["id"].as_str().unwrap();
    assert_eq!(submit(admin, id, "replace", json!({"summary": "Steered."})).await.status, 202);
    let obeyed = async {
        while !get(&format!("/api/conversations/{id}")).await["checkpoints"].to_string().contains("Steered.") {}
    };
    tokio::time::timeout(GIVE_UP, obeyed).await.unwrap();
    let pid = rustix::process::Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().success());
}

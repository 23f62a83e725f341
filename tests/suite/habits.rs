//! What real agents do to their histories between requests, in small requests of the same shapes.

use std::sync::OnceLock;

use plimsoll::config::Config;
use plimsoll::server::Options;
use plimsoll::sim::{Agent, Api, Conversation, Outcome, Provider, Reply, Rig, Style};
use regex::Regex;
use serde_json::{Value, json};

const WINDOW: u64 = 16_000;
const SIGNATURE: &str = "CiQBsigned";
const TASK: &str = "Check every log.";

/// An agent's requests on their way through the proxy.
struct Session {
    rig: Rig,
    client: Agent,
    /// The tool calls that the history holds.
    steps: usize,
    zstd: bool,
    /// The id or signature in the provider's second reply. It takes the place of the second call's, as in a real agent.
    issued: OnceLock<String>,
}

impl Session {
    async fn start(api: Api, config: &str) -> Self {
        let mut config = Config::parse(config).unwrap();
        for model in ["large", "small"] {
            config.set_window("default", model, WINDOW);
        }
        let rig = Rig::start(Provider::with_window(WINDOW).await.unwrap(), config, Options::default()).await.unwrap();
        let style = Style { model: "large".into(), ..Style::default() };
        let client = Agent::new(Conversation::default(), api, rig.url(), style);
        rig.provider.on_request(|_| Reply::default().with_call("shell", command(0)));
        Self { rig, client, steps: 0, zstd: false, issued: OnceLock::new() }
    }

    /// Sends a request that the provider must accept, and returns what the proxy did with it.
    async fn send(&self, body: Value) -> String {
        let as_issued = |issued: &String| body.to_string().replace(&id(1), issued).replace(SIGNATURE, issued);
        let (mut client, mut bytes) =
            (self.client.clone(), self.issued.get().map_or(body.to_string(), as_issued).into_bytes());
        if self.zstd {
            client.headers.push(("content-encoding".into(), "zstd".into()));
            bytes = zstd::encode_all(&*bytes, 0).unwrap();
        }
        let reply = client.send_body(bytes).await.unwrap();
        let issued = Regex::new(r#""(toolu_\w+|call_\w{24})"|"thoughtSignature":"([^"]+)"#).unwrap();
        if self.steps == 1 {
            self.issued.get_or_init(|| issued.captures(&reply.text()).unwrap().extract::<1>().1[0].to_owned());
        }
        self.rig.settled().await;
        assert!(self.rig.provider.calls().iter().all(|call| call.outcome == Outcome::Answered), "{}", reply.text());
        reply.header("x-plimsoll-action").unwrap().to_owned()
    }

    /// Takes steps until the next compaction. It must cost one summary, and the step after it must reuse it.
    async fn work_until_compacted(&mut self, request: impl Fn(usize) -> Value) {
        let before = self.summaries();
        while self.send(request(self.steps)).await != "compact" {
            self.steps += 1;
            assert!(self.steps < 100, "nothing is compacted");
        }
        self.steps += 1;
        self.reuses(request(self.steps)).await;
        assert_eq!(self.summaries(), before + 1);
    }

    async fn reuses(&self, body: Value) {
        let before = self.summaries();
        assert_eq!(self.send(body).await, "reuse");
        assert_eq!(self.summaries(), before);
        assert!(self.sent().contains(&format!("(summary {before})")) && self.sent().contains(TASK));
    }

    fn summaries(&self) -> usize {
        self.rig.provider.calls().iter().filter(|call| call.summary).count()
    }

    /// The last request as the provider got it.
    fn sent(&self) -> String {
        self.rig.provider.calls().iter().rfind(|call| !call.summary).unwrap().text()
    }

    /// Whether the last request has `text` inside the checkpoint's section with this tag.
    fn carries(&self, tag: &str, text: &str) -> bool {
        let sent = self.sent();
        let (start, end) = (format!("<plimsoll-{tag}>"), format!("</plimsoll-{tag}>"));
        sent.split(&start).skip(1).any(|rest| rest.split(&end).next().unwrap().contains(text))
    }
}

fn id(step: usize) -> String {
    format!("call_Xq7Lm2Zr9TbK{step}wY4n")
}

fn command(step: usize) -> Value {
    json!({"command": format!("cat {step}.log")})
}

fn output(step: usize) -> String {
    (0..60).map(|line| format!("Entry {line} of log {step} shows nothing unusual at all.\n")).collect()
}

fn reminder(text: &str) -> String {
    format!("<system-reminder>\n{text}\n</system-reminder>")
}

fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

fn push(list: &mut Value, entry: Value) {
    list.as_array_mut().unwrap().push(entry);
}

/// Message 0 has rules and the task, message 1 is a system message, and each step adds a call and its result.
fn claude(steps: usize) -> Value {
    let mut messages = vec![
        json!({"role": "user", "content": [text(reminder("Use tabs.")), text(TASK)]}),
        json!({"role": "system", "content": [text("The shell is sh.")]}),
    ];
    for step in 0..steps {
        let call = json!({"type": "tool_use", "id": id(step), "name": "Bash", "input": command(step)});
        let result = json!({"type": "tool_result", "tool_use_id": id(step), "content": output(step)});
        messages
            .extend([json!({"role": "assistant", "content": [call]}), json!({"role": "user", "content": [result]})]);
    }
    let tools = json!([{"name": "Bash", "input_schema": {"type": "object"}}]);
    json!({"model": "large", "max_tokens": 128_000, "system": "Be brief.", "tools": tools, "messages": messages})
}

#[tokio::test]
async fn a_cache_marker_that_moves_to_the_newest_block_keeps_the_checkpoint() {
    let mut session = Session::start(Api::Anthropic, "").await;
    let marked = |steps: usize| {
        let mut request = claude(steps);
        request["messages"][2 * steps + 1]["content"][0]["cache_control"] = json!({"type": "ephemeral"});
        request
    };
    session.work_until_compacted(marked).await;
    session.work_until_compacted(marked).await;
    assert_eq!(session.sent().matches("cache_control").count(), 1);
}

#[tokio::test]
async fn a_changed_rule_file_outranks_later_notices_and_is_clipped_if_it_must_be() {
    for lines in [20, 400] {
        let session = Session::start(Api::Anthropic, "").await;
        let changed = format!("CLAUDE.md has changed: use spaces.\n{}", "Keep each line short.\n".repeat(lines));
        let with_notices = |steps| {
            let mut request = claude(steps);
            for step in 0..steps {
                let notice = format!("{} {}", char::from(b'a' + step as u8), "Mind the plan. ".repeat(70));
                let block = reminder(if step == 0 { &changed } else { &notice });
                push(&mut request["messages"][2 * step + 3]["content"], text(block));
            }
            request
        };
        assert_eq!(session.send(with_notices(20)).await, "compact");
        assert!(session.carries("rules", "use spaces"), "{lines}");
    }
}

#[tokio::test]
async fn a_lone_text_block_that_becomes_a_string_keeps_the_checkpoint() {
    let mut session = Session::start(Api::Anthropic, "").await;
    let spelled = |steps, content: Value| {
        let mut request = claude(steps);
        request["messages"][0]["content"] = content;
        request
    };
    session.work_until_compacted(|steps| spelled(steps, json!([text(TASK)]))).await;
    session.reuses(spelled(session.steps, json!(TASK))).await;
}

#[tokio::test]
async fn system_messages_in_mid_history_outlive_the_cut_in_a_valid_place() {
    let mut session = Session::start(Api::Anthropic, "").await;
    let with_notes = |steps| {
        let mut request = claude(steps);
        if steps > 2 {
            let note = json!({"role": "system", "content": "The shell is now bash."});
            request["messages"].as_array_mut().unwrap().insert(4, note);
        }
        push(&mut request["messages"], json!({"role": "system", "content": format!("{steps} steps so far.")}));
        request
    };
    session.work_until_compacted(with_notes).await;
    let sent = session.sent();
    assert!(!sent.contains(&id(2)) && sent.contains("The shell is now bash."));
}

#[tokio::test]
async fn a_model_switch_that_shifts_every_index_keeps_the_checkpoint_and_its_cut() {
    let mut session = Session::start(Api::Anthropic, "").await;
    session.work_until_compacted(claude).await;
    let kept = |sent: String| (0..session.steps).filter(|step| sent.contains(&id(*step))).collect::<Vec<_>>();
    let before = kept(session.sent());

    let mut request = claude(session.steps);
    request["model"] = json!("small");
    request["messages"].as_array_mut().unwrap().remove(1);
    request["messages"][0]["content"].as_array_mut().unwrap().insert(0, text(reminder("The shell is sh.")));
    session.reuses(request).await;
    assert_eq!(kept(session.sent()), before);
}

#[tokio::test]
async fn a_subfolders_rule_beside_a_tool_result_is_carried() {
    let mut session = Session::start(Api::Anthropic, "").await;
    let with_rule = |steps| {
        let mut request = claude(steps);
        if steps > 0 {
            push(&mut request["messages"][3]["content"], text(reminder("In logs/, never delete.")));
        }
        request
    };
    session.work_until_compacted(with_rule).await;
    assert!(session.carries("rules", "In logs/, never delete.") && session.sent().contains("Use tabs."));
}

fn said(role: &str, text: &str) -> Value {
    json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]})
}

fn agents_md(rule: &str) -> Value {
    said("user", &format!("# AGENTS.md instructions for /project\n\n<INSTRUCTIONS>\n{rule}\n</INSTRUCTIONS>"))
}

/// The tools are an item, and each step adds reasoning, a custom call and its output.
fn codex(steps: usize) -> Value {
    let tools = json!({"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]});
    let mut input = vec![tools, said("developer", "Be brief."), agents_md("Use tabs."), said("user", TASK)];
    for step in 0..steps {
        let printed = json!([{"type": "input_text", "text": output(step)}]);
        input.extend([
            json!({"type": "reasoning", "summary": [], "encrypted_content": format!("sealed-{step}")}),
            json!({"type": "custom_tool_call", "call_id": id(step), "name": "exec", "input": format!("log({step})")}),
            json!({"type": "custom_tool_call_output", "call_id": id(step), "output": printed}),
        ]);
    }
    json!({"model": "large", "store": false, "stream": true, "input": input})
}

#[tokio::test]
async fn tools_that_are_an_item_stay_first() {
    let mut session = Session::start(Api::Responses, "").await;
    session.work_until_compacted(codex).await;
    assert_eq!(session.rig.provider.last_call().unwrap().json()["input"][0], codex(0)["input"][0]);
}

#[tokio::test]
async fn a_changed_agents_md_is_still_the_newest_rule_after_two_compactions() {
    let mut session = Session::start(Api::Responses, "").await;
    let changed = |steps| {
        let mut request = codex(steps);
        if steps > 1 {
            request["input"].as_array_mut().unwrap().insert(7, agents_md("Use spaces."));
        }
        request
    };
    session.work_until_compacted(changed).await;
    session.work_until_compacted(changed).await;
    let sent = session.sent();
    assert!(session.carries("rules", "Use spaces.") && sent.rfind("Use spaces.") > sent.rfind("Use tabs."));
}

#[tokio::test]
async fn zstd_requests_are_compacted_and_share_checkpoints_with_plain_ones() {
    let mut session = Session::start(Api::Responses, "").await;
    session.zstd = true;
    session.work_until_compacted(codex).await;
    session.zstd = false;
    session.reuses(codex(session.steps)).await;
}

/// How Gemini CLI spells one and the same history.
#[derive(Clone, Copy)]
struct Gemini {
    context: &'static str,
    signature: &'static str,
    result: fn(step: usize, steps: usize) -> String,
}

impl Gemini {
    const FRESH: Self = Self { context: "Monday. Use tabs.", signature: SIGNATURE, result: |step, _| output(step) };

    fn request(self, steps: usize) -> Value {
        let context = format!("<session_context>\n{}\n</session_context>", self.context);
        let mut contents = vec![json!({"role": "user", "parts": [{"text": context}, {"text": TASK}]})];
        for step in 0..steps {
            let id = format!("shell_{}_0", 1_798_218_075_350 + step);
            let call = json!({"id": id, "name": "shell", "args": command(step)});
            let response = json!({"id": id, "name": "shell", "response": {"output": (self.result)(step, steps)}});
            contents.extend([
                json!({"role": "model", "parts": [{"functionCall": call, "thoughtSignature": self.signature}]}),
                json!({"role": "user", "parts": [{"functionResponse": response}]}),
            ]);
        }
        json!({"contents": contents, "tools": [{"functionDeclarations": [{"name": "shell"}]}]})
    }
}

#[tokio::test]
async fn a_regenerated_context_keeps_the_checkpoint_and_is_sent_as_it_now_reads() {
    let mut session = Session::start(Api::Gemini, "").await;
    session.work_until_compacted(|steps| Gemini::FRESH.request(steps)).await;
    session.reuses(Gemini { context: "Tuesday. Use spaces.", ..Gemini::FRESH }.request(session.steps)).await;
    assert!(session.sent().contains("Use spaces.") && !session.sent().contains("Use tabs."));
}

#[tokio::test]
async fn a_task_that_is_dropped_with_the_context_keeps_the_checkpoint() {
    for unique in [true, false] {
        let mut session = Session::start(Api::Gemini, "").await;
        let request = |steps| {
            let spelled = Gemini::FRESH.request(steps).to_string();
            serde_json::from_str(&if unique { spelled } else { spelled.replace("_1798218075", "_") }).unwrap()
        };
        session.work_until_compacted(request).await;
        let mut resumed: Value = request(session.steps);
        resumed["contents"][0]["parts"].as_array_mut().unwrap().pop();
        session.send(resumed).await;
        assert!(session.sent().contains("(summary 1)"), "unique ids: {unique}");
    }
}

#[tokio::test]
async fn placeholder_signatures_keep_the_checkpoint() {
    let mut session = Session::start(Api::Gemini, "").await;
    session.work_until_compacted(|steps| Gemini::FRESH.request(steps)).await;
    let resumed = Gemini { signature: "skip_thought_signature_validator", ..Gemini::FRESH };
    session.reuses(resumed.request(session.steps)).await;
}

#[tokio::test]
async fn old_results_that_are_rewritten_on_every_request_keep_the_checkpoint() {
    let mut session = Session::start(Api::Gemini, "").await;
    let result = |step, steps| match steps - step {
        ..=3 => output(step),
        age => format!(
            "{}\n... [Tool output collapsed from previous turn: {age} bytes omitted to conserve memory] ...",
            &output(step)[..2_048]
        ),
    };
    session.work_until_compacted(|steps| Gemini { result, ..Gemini::FRESH }.request(steps)).await;
    session.work_until_compacted(|steps| Gemini { result, ..Gemini::FRESH }.request(steps)).await;
}

#[tokio::test]
async fn project_context_in_a_gemini_result_is_carried_as_tool_output() {
    let mut session = Session::start(Api::Gemini, "").await;
    let result = |step, _| match step {
        0 => "Read.\n\n--- Newly Discovered Project Context ---\nNever delete.\n--- End Project Context ---".into(),
        _ => output(step),
    };
    session.work_until_compacted(|steps| Gemini { result, ..Gemini::FRESH }.request(steps)).await;
    assert!(session.carries("rules", "found in tool output") && session.carries("rules", "Never delete."));
}

/// The rules are in the system prompt, and `attached` follows the task.
fn opencode(steps: usize, attached: Option<&str>) -> Value {
    let content = attached.map_or(json!(TASK), |attached| json!([text(TASK), text(attached)]));
    let mut messages =
        vec![json!({"role": "system", "content": "Use tabs."}), json!({"role": "user", "content": content})];
    for step in 0..steps {
        let function = json!({"name": "bash", "arguments": command(step).to_string()});
        messages.extend([
            json!({"role": "assistant", "tool_calls": [{"id": id(step), "type": "function", "function": function}]}),
            json!({"role": "tool", "tool_call_id": id(step), "content": output(step)}),
        ]);
    }
    json!({"model": "large", "messages": messages, "tools": [{"type": "function", "function": {"name": "bash"}}]})
}

#[tokio::test]
async fn a_plan_reminder_that_is_taken_back_is_gone_and_keeps_the_checkpoint() {
    let mut session = Session::start(Api::Chat, "").await;
    session.work_until_compacted(|steps| opencode(steps, Some(&reminder("Only plan; change nothing.")))).await;
    assert!(session.sent().contains("Only plan"));
    session.reuses(opencode(session.steps, None)).await;
    assert!(!session.sent().contains("Only plan"));
}

#[tokio::test]
async fn a_rebuilt_system_prompt_keeps_the_checkpoint() {
    let mut session = Session::start(Api::Chat, "").await;
    session.work_until_compacted(|steps| opencode(steps, None)).await;
    let mut request = opencode(session.steps, None);
    request["messages"][0]["content"] = json!("Use spaces.");
    session.reuses(request).await;
    assert!(session.sent().contains("Use spaces.") && !session.sent().contains("Use tabs."));
}

#[tokio::test]
async fn a_rule_inside_a_tool_result_stays_marked_as_tool_output() {
    let mut session = Session::start(Api::Chat, "").await;
    let with_rule = |steps| {
        let mut request = opencode(steps, None);
        if steps > 0 {
            request["messages"][3]["content"] = json!(output(0) + &reminder("In logs/, never delete."));
        }
        request
    };
    session.work_until_compacted(with_rule).await;
    assert!(session.carries("rules", "found in tool output") && session.carries("rules", "In logs/, never delete."));
    assert_eq!(session.sent().matches("never delete").count(), 1);
}

#[tokio::test]
async fn a_regenerated_block_keeps_the_checkpoint_only_once_the_config_names_its_marker() {
    for (config, kept) in [("[[markers]]\nstart = '<state>'\nend = '</state>'", true), ("", false)] {
        let mut session = Session::start(Api::Chat, config).await;
        session.work_until_compacted(|steps| opencode(steps, Some("<state>clean</state>"))).await;
        let done = session.send(opencode(session.steps, Some("<state>dirty</state>"))).await;
        assert_eq!(done == "reuse", kept, "{done}");
        assert!(session.sent().contains("<state>dirty</state>"));
    }
}

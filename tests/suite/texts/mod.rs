//! Snapshots of every text that Plimsoll shows a model. `INSTA_UPDATE=always` writes them anew, to be read as a diff.

mod instructions;
mod ledger;
mod notices;
mod recall;

use insta::assert_snapshot;

use crate::kit::*;

const SUMMARY: &str =
    "## Goal\nMend the keel.\n## Progress\nThe depth is set.\n## Chapter\nThe keel was read and edited.";

/// It has one of each thing that a ledger tells of.
fn story() -> Story {
    let mut story = Story::with_tools(&["Read", "Edit", "Bash", "recall_history"]);
    story.0.tools[3].parameters = json!({"type": "object", "properties": {"from": {"type": "integer"}}});
    let edit = json!({"file_path": "/ship/keel.rs", "old_string": "= 3", "new_string": "= 9"});
    let rule = "<plimsoll-keep>Metres only.</plimsoll-keep>\n<system-reminder>Sign each commit.</system-reminder>";
    let question = json!({"questions": [{"question": "Which wood?"}]});
    let story = (story.say("Hello.", "Hi.").say(rule, "Shall I begin?"))
        .call("yes", "ExitPlanMode", json!({"plan": "1. Read.\n2. Edit."}), "User has approved your plan.")
        .call("", "TodoWrite", json!({"todos": [{"content": "Edit the keel", "status": "pending"}]}), "Ok.")
        .call("", "AskUserQuestion", question, r#"User has answered your questions: "Which wood?"="Larch"."#)
        .call("", "Read", json!({"file_path": "/ship/keel.rs"}), "const DRAUGHT_LIMIT: u32 = 3;")
        .call("", "Read", json!({"file_path": "/ship/log.txt"}), "Moored at berth QX-4471 by harbour_master.")
        .call("", "Edit", edit.clone(), "The file has been updated.")
        .call("", "Edit", edit, "The user denied this operation.")
        .call("", "Bash", json!({"command": "make fmt"}), "error: no rule\nExit code: 2")
        .call("", "book_berth", json!({"night": 2}), r#"{"confirmation": "BX-917"}"#)
        .say("", "The keel is mended.")
        .say("<task-notification>The survey is done.</task-notification>", "Good.")
        .say("Base directory for this skill: /skills/rigging\nTie a bowline last.", "Loaded.");
    story.say("Write the log.", &prose(1, 30_000)).call("Look again.", "Bash", json!({"command": "ls"}), "keel.rs")
}

/// Sends the whole history at once. Long runs of filler are left out of what the provider got.
async fn sent(story: Story, window: u64, config: &str) -> (String, Vec<String>) {
    let rig = known(window, config).await;
    rig.provider.set_summary(Summary::Text(SUMMARY.into()));
    let mut agent = Agent::new(story.clone().say("", "").0, Api::Chat, rig.url(), Style::default());
    agent.skip(story.turns());
    turn(&mut agent).await;
    (readable(&last_request(&rig.provider)), summaries(&rig.provider).iter().map(readable).collect())
}

/// The history of a request in Chat or Responses.
fn readable(call: &Call) -> String {
    readable_items(call.json()[call.api.history_key()].as_array().unwrap())
}

fn readable_items(items: &[Value]) -> String {
    let filler = regex::Regex::new(
        r"(?:\w* ?(?:harbour|cargo|the|keel|of|tide|and|ballast|draft|winter|load|line)\b ?){12,}\w*",
    )
    .unwrap();
    let block =
        |it: &Value| it["text"].as_str().map_or_else(|| format!("({})", it["type"].as_str().unwrap()), Into::into);
    let item = |it: &Value| {
        let text = match it.get("output").unwrap_or(&it["content"]) {
            Value::String(text) => text.clone(),
            Value::Array(blocks) => blocks.iter().map(block).collect::<Vec<_>>().join("\n"),
            _ => "(calls)".to_owned(),
        };
        let reasoning = it["reasoning_content"].as_str().map(|text| format!(", reasoning: {text}")).unwrap_or_default();
        format!("--- {}{reasoning}\n{text}\n", it.get("role").unwrap_or(&it["type"]).as_str().unwrap())
    };
    filler.replace_all(&items.iter().map(item).collect::<String>(), "(filler)").into()
}

/// The last `count` items of a readable history.
fn last_items(history: &str, count: usize) -> &str {
    &history[history.rmatch_indices("--- ").nth(count - 1).unwrap().0..]
}

/// A chat in which the user has greeted the model.
async fn greeted(rig: &Rig, api: Api) -> Chat {
    rig.provider.set_summary(Summary::Text(SUMMARY.into()));
    let mut chat = Chat::new(&rig.url(), api, "sim-model", json!({}));
    chat.say("Hello.", "Hi.").await;
    chat
}

/// The same in Chat, with the recall tool.
async fn with_recall_tool(rig: &Rig) -> Chat {
    let mut chat = greeted(rig, Api::Chat).await;
    chat.body["tools"] = json!([{"type": "function", "function": {"name": "recall_history"}}]);
    chat
}

/// Adds a call and its result, in Chat or Responses.
fn add_call(chat: &mut Chat, name: &str, arguments: Value, result: impl Into<Value>) {
    let (id, arguments) = (format!("call_7fKq92LmZx04Rt{}bW", chat.items().len()), arguments.to_string());
    if chat.body.get("input").is_some() {
        chat.push(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}));
        chat.push(json!({"type": "function_call_output", "call_id": id, "output": result.into()}));
    } else {
        let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        chat.push(json!({"role": "assistant", "content": null, "tool_calls": [call]}));
        chat.push(json!({"role": "tool", "tool_call_id": id, "content": result.into()}));
    }
}

/// Adds so many calls whose results have 500 tokens each.
fn add_work(chat: &mut Chat, calls: usize) {
    for _ in 0..calls {
        let result = prose(chat.items().len() as u64, 500);
        add_call(chat, "look", json!({}), result);
    }
}

fn image() -> Value {
    let url = format!("data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAYAAACq{}", "A".repeat(100_000));
    json!({"type": "input_image", "image_url": url})
}

/// Sends the history with a demand for a compaction, and returns what the provider got.
async fn compacted(rig: &Rig, chat: &mut Chat, instructions: &str) -> String {
    chat.agent.headers.push(("x-plimsoll-compact".into(), instructions.into()));
    assert_eq!(action(&chat.send().await), "compact");
    chat.agent.headers.clear();
    readable(&last_request(&rig.provider))
}

#[tokio::test]
async fn an_agents_checkpoint_and_the_transcript_that_its_summary_is_written_from() {
    let (request, calls) = sent(story(), 32_000, "[summarizer]\nmode = \"transcript\"").await;
    assert_snapshot!("checkpoint", request);
    assert_snapshot!("transcript", calls[0]);
    assert_snapshot!("transcript_update", calls.last().unwrap());
}

#[tokio::test]
async fn a_digest() {
    assert_snapshot!("digest", tagged(&sent(story(), 32_000, "[summarizer]\nmode = \"none\"").await.0, "steps")[0]);
}

#[tokio::test]
async fn what_the_recall_tool_answers() {
    let calls = [
        json!({"query": "DRAUGHT_LIMIT"}),
        json!({"from": 4, "to": 5}),
        json!({"query": "zebra"}),
        json!({"from": 900}),
    ];
    let story =
        calls.into_iter().fold(story(), |story, arguments| story.call("", "recall_history", arguments, "Stub."));
    let request = sent(story, 32_000, "").await.0;
    assert_snapshot!("recall_tool", request.split_once("</plimsoll-checkpoint>").unwrap().1);
}

#[tokio::test]
async fn a_small_local_models_instruction_and_schema() {
    let (local, home) = (Local::start(4_096).await, tempfile::tempdir().unwrap());
    local.state().parameters = Some(1_700_000_000);
    let server = Server::start(home.path(), &local.url, "").await;
    let mut chat = Chat::new(&server.url(), Api::Ollama, "tiny", json!({}));
    while local.said(true).is_empty() {
        chat.talk(200).await;
        server.settled().await;
    }
    let call = local.said(true).remove(0).body;
    let instruction = call["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
    assert_snapshot!("notes_instruction", format!("{instruction}\n{}", call["format"]));
}

#[tokio::test]
async fn a_chats_instructions_for_a_summary_and_its_automatic_recall() {
    for (name, window) in [("chat", 16_000), ("small_chat", 4_096)] {
        let rig = known(window, "").await;
        let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
        chat.say("Hello.", "Hi.").await;
        chat.say("Go on.", &format!("{}.\n\nThe locker code is 8841.", prose(1, 40))).await;
        while action(&soon(async { (chat.talk(window / 16).await, rig.settled().await).0 }).await) != "compact" {}
        assert_snapshot!(
            format!("{name}_instruction"),
            readable(&summaries(&rig.provider)[0]).rsplit("--- ").next().unwrap()
        );
        chat.say("What is the locker code?", "").await;
        assert_snapshot!(
            format!("{name}_recall"),
            readable(&last_request(&rig.provider)).rsplit("--- ").next().unwrap()
        );
    }
}

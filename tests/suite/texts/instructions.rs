//! What a summarizer is asked, and the placeholders in what it reads.

use super::*;

const TRANSCRIPT: &str = "[summarizer]\nmode = \"transcript\"";

fn last_summary_call(rig: &Rig) -> String {
    readable(&summaries(&rig.provider).pop().unwrap())
}

#[tokio::test]
async fn an_agents_continuations_the_second_with_the_users_instructions() {
    let rig = known(16_000, "").await;
    let (mut chat, mut asked) = (greeted(&rig, Api::Chat).await, Vec::new());
    for (task, instructions) in [("Mend the keel.", ""), ("Now tar the hull.", "Keep the berth numbers.")] {
        chat.add("user", task);
        add_work(&mut chat, 10);
        compacted(&rig, &mut chat, instructions).await;
        asked.push(last_items(&last_summary_call(&rig), 2).to_owned());
        chat.add("assistant", "That is done.");
    }
    assert_snapshot!("continuations", asked.join("\n"));
}

#[tokio::test]
async fn a_transcript_that_ends_inside_a_turn() {
    for (name, window, calls) in [("unfinished_turn", 16_000, 10), ("small_unfinished_turn", 4_096, 3)] {
        let rig = known(window, TRANSCRIPT).await;
        let mut chat = greeted(&rig, Api::Chat).await;
        chat.add("user", "Mend the keel.");
        add_work(&mut chat, calls);
        compacted(&rig, &mut chat, "").await;
        assert_snapshot!(name, last_summary_call(&rig));
    }
}

#[tokio::test]
async fn what_stands_in_a_transcript_for_keys_data_long_results_media_recalls_and_other_agents() {
    let rig = known(32_000, TRANSCRIPT).await;
    let mut chat = greeted(&rig, Api::Responses).await;
    let key = json!({"type": "input_text", "text": "The key is sk-ant-A1b2C3d4E5f6G7h8I9j0K1L2m3N4."});
    chat.push(json!({"role": "user", "content": [key, image()]}));
    add_call(&mut chat, "download", json!({}), "QUJD".repeat(600));
    add_call(&mut chat, "look", json!({}), prose(1, 15_000));
    add_call(&mut chat, "recall_history", json!({"query": "keel"}), "Stub.");
    let report =
        json!([{"type": "input_text", "text": "Sound."}, {"type": "encrypted_content", "encrypted_content": "gA"}]);
    chat.push(json!({"type": "agent_message", "author": "/root/survey", "recipient": "/root", "content": report}));
    chat.add("assistant", "The survey is in.");
    chat.add("user", "Go on.");
    add_work(&mut chat, 20);
    compacted(&rig, &mut chat, "").await;
    assert_snapshot!("placeholders", tagged(&readable(&summaries(&rig.provider)[0]), "conversation")[0]);
}

#[tokio::test]
async fn a_branch_that_is_being_left() {
    let (provider, home) = (Provider::with_window(128_000).await.unwrap(), tempfile::tempdir().unwrap());
    let story = Story::with_tools(&["look"]).call("Try larch.", "look", json!({}), &prose(1, 2_000));
    let saved = render(&story.say("", "It splits.").say("Leave it.", "").0, Api::Chat, 2, &Style::default());
    std::fs::write(home.path().join("saved.json"), saved).unwrap();
    let mut command = tokio::process::Command::from(plimsoll(home.path()));
    soon(command.args(["summarize", "saved.json", "--branch", "--upstream", &provider.url()]).output()).await.unwrap();
    assert_snapshot!("branch", readable(&summaries(&provider)[0]));
}

#[tokio::test]
async fn the_smallest_models_choice_of_quotes() {
    let (local, home) = (Local::start(4_096).await, tempfile::tempdir().unwrap());
    local.state().parameters = Some(500_000_000);
    let server = Server::start(home.path(), &local.url, "").await;
    let mut chat = Chat::new(&server.url(), Api::Ollama, "tiny", json!({}));
    chat.say("Hello.", "Hi.").await;
    chat.say("My boat is the Marigold, and she lies at berth 12.", "The Marigold needs 40 litres of tar.").await;
    while local.said(true).is_empty() {
        chat.talk(200).await;
        server.settled().await;
    }
    let call = local.said(true).remove(0).body;
    let asked = readable_items(call["messages"].as_array().unwrap());
    assert_snapshot!("quotes", format!("{}{}", last_items(&asked, 1), call["format"]));
}

//! The recall tool, and the notes among its answers.

use super::*;

/// Has the model call the tool, and returns the result that it reads.
async fn answer(rig: &Rig, chat: &mut Chat, arguments: Value) -> String {
    add_call(chat, "recall_history", arguments, "Stub.");
    chat.send().await;
    last_items(&readable(&last_request(&rig.provider)), 1).to_owned()
}

#[tokio::test]
async fn the_tool_and_its_own_results() {
    assert_snapshot!("tool", format!("{:#}", crate::mcp::texts().await));
}

#[tokio::test]
async fn each_speakers_label_and_the_end_of_the_room() {
    let rig = known(16_000, "").await;
    let mut chat = with_recall_tool(&rig).await;
    chat.add("user", "Mend the keel.\n<task-notification>The survey is done.</task-notification>");
    let early = answer(&rig, &mut chat, json!({"query": "keel"})).await;
    chat.add("assistant", "I will.");
    chat.add("user", "<task-notification>The tar has come.</task-notification>");
    add_work(&mut chat, 14);
    compacted(&rig, &mut chat, "").await;
    let range = answer(&rig, &mut chat, json!({"from": 2, "to": 30})).await;
    assert_snapshot!("labels", early + &range);
}

#[tokio::test]
async fn no_room_at_all() {
    let rig = known(16_000, "[recall]\ntokens = 64").await;
    let mut chat = with_recall_tool(&rig).await;
    chat.add("user", "Mend the keel.");
    add_work(&mut chat, 2);
    add_call(&mut chat, "look", json!({}), "The figurehead is gilded, ".repeat(10));
    add_work(&mut chat, 10);
    compacted(&rig, &mut chat, "").await;
    assert_snapshot!("no_room", answer(&rig, &mut chat, json!({"query": "figurehead"})).await);
}

//! What a checkpoint says beside its ledger, and what stands in the kept turns for what is missing.

use plimsoll::server::Options;

use super::*;
use crate::admin::desk::{Desk, fetch};
use crate::proxy::held::Client;

/// The ledger has snapshots of its own.
fn without_ledger(history: &str) -> String {
    let section = regex::Regex::new(r"(?s)<plimsoll-([a-z-]+)>\n.*?\n</plimsoll-[a-z-]+>\n").unwrap();
    let (before, rest) = history.split_once("<plimsoll-checkpoint>").unwrap();
    let shown = |found: &regex::Captures<'_>| match &found[1] {
        "summary" | "chapters" | "last-reply" => found[0].to_owned(),
        _ => String::new(),
    };
    format!("{before}<plimsoll-checkpoint>{}", section.replace_all(rest, shown))
}

#[tokio::test]
async fn chapters_that_are_left_out_and_that_are_newer_than_the_summary() {
    let rig = known(8_000, "").await;
    let mut chat = with_recall_tool(&rig).await;
    let mut sent = String::new();
    let summary =
        "## Goal\nShip 4200 crates of saffron to Trieste.\n## Progress\nThe insurer is Halvard, policy KX-318.";
    let forgetful =
        "## Goal\nLog the harbour cargo.\n## Progress\nThe keel, the ballast and the winter tide are entered.";
    chat.say("Ship 4200 crates of saffron to Trieste. The insurer is Halvard, policy KX-318.", "Yes.").await;
    for round in 1..=26 {
        let event = if round == 1 { "A carver gilded the figurehead." } else { "Work went on." };
        let chapter = format!("{summary}\n## Chapter\nDay {round}. {event} Then {}.", prose(round, 50));
        rig.provider.set_summary(Summary::Text(if round < 26 { chapter } else { forgetful.into() }));
        chat.add("user", "Go on.");
        add_work(&mut chat, 4);
        sent = compacted(&rig, &mut chat, "").await;
        chat.add("assistant", event);
    }
    assert_snapshot!("chapters", without_ledger(&sent).split_inclusive("</plimsoll-checkpoint>").next().unwrap());
    chat.add("user", "Go on.");
    add_call(&mut chat, "recall_history", json!({"query": "carver gilded figurehead"}), "Stub.");
    chat.send().await;
    assert_snapshot!("recalled_chapter", last_items(&readable(&last_request(&rig.provider)), 1));
}

#[tokio::test]
async fn a_last_reply_that_is_too_long_to_keep() {
    let rig = known(16_000, "").await;
    let mut chat = greeted(&rig, Api::Chat).await;
    chat.say("Write the log.", &format!("Monday.\n{}\nSunday.", prose(1, 20_000))).await;
    chat.add("user", "Shorter.");
    assert_snapshot!("last_reply", without_ledger(&compacted(&rig, &mut chat, "").await));
}

#[tokio::test]
async fn a_result_that_is_clipped() {
    let rig = known(16_000, "").await;
    let mut chat = greeted(&rig, Api::Responses).await;
    chat.add("user", "Read the log.");
    let text = json!({"type": "input_text", "text": format!("Monday.\n{}\nSunday.", prose(1, 20_000))});
    add_call(&mut chat, "look", json!({}), json!([text, image()]));
    assert_snapshot!("clipped", last_items(&compacted(&rig, &mut chat, "").await, 1));
}

#[tokio::test]
async fn a_file_that_is_said_to_be_unchanged_since_a_removed_read() {
    let rig = known(16_000, "").await;
    let mut chat = greeted(&rig, Api::Chat).await;
    chat.add("user", "Mend the keel.");
    add_call(&mut chat, "Read", json!({"file_path": "keel.rs"}), "const DRAUGHT_LIMIT: u32 = 3;");
    add_work(&mut chat, 10);
    add_call(&mut chat, "Read", json!({"file_path": "keel.rs"}), "File unchanged since last read.");
    assert_snapshot!("unchanged_file", last_items(&compacted(&rig, &mut chat, "").await, 1));
}

#[tokio::test]
async fn the_turns_between_pinned_items_and_an_omitted_result() {
    let desk = Desk::with("", 16_000, Options::default()).await;
    let mut chat = greeted(&desk.rig, Api::Chat).await;
    chat.add("user", "Which wood?");
    chat.push(json!({"role": "assistant", "content": "Larch.", "reasoning_content": "It must bend."}));
    chat.add("user", "Which berth?");
    add_call(&mut chat, "book_berth", json!({}), "Berth 12.");
    add_work(&mut chat, 8);
    chat.add("assistant", "It is booked.");
    chat.add("user", "Look in the safe.");
    add_call(&mut chat, "look", json!({}), "The deeds.");
    let id = chat.send().await.header("x-plimsoll-conversation").unwrap().to_owned();
    for item in ["@4", "#1"] {
        desk.order(&id, "pin", json!({"item": item})).await;
    }
    desk.order(&id, "omit", json!({"result": "#10"})).await;
    assert_snapshot!("pinned_and_omitted", without_ledger(&compacted(&desk.rig, &mut chat, "").await));
}

#[tokio::test]
async fn a_held_history_with_an_image_that_is_not_listed_and_a_deleted_result() {
    let rig = known(16_000, "").await;
    rig.provider.on_request(|request| {
        match request.body["input"].as_array().unwrap().last().unwrap()["content"] == "Look." {
            true => Reply::text("I will.").with_call("look", json!({})),
            false => Reply::text("Noted."),
        }
    });
    let mut client = Client::chaining(&rig.provider.url());
    client.results = vec![
        json!({"type": "function_call", "call_id": "call_1", "name": "camera", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "call_1", "output": [{"type": "input_image"}]}),
    ];
    client.say("This is the keel.").await;
    client.agent.base_url = rig.url();
    client.results.push(json!({"role": "user", "content": "It is cracked."}));
    client.say("Look.").await;
    client.say("Forget that.").await;
    let deleted = format!("/v1/responses/{}", client.previous.as_str().unwrap());
    client.results.push(json!({"role": "user", "content": "Tar it."}));
    client.say("Twice.").await;
    assert_eq!(fetch(rig.address, "DELETE", &deleted, &[("authorization", "Bearer first-key")], "").await.status, 200);
    client.results.push(json!({"role": "user", "content": "Then launch her."}));
    client.say("Tomorrow.").await;
    assert_snapshot!("held", readable(&last_request(&rig.provider)));
}

//! The ledger's rarer parts, and its marks for what is left out.

use super::*;

const NO_SUMMARY: &str = "[summarizer]\nmode = \"none\"";

fn checkpoint(history: &str) -> &str {
    tagged(history, "checkpoint")[0]
}

#[tokio::test]
async fn files_that_are_known_in_part_doubtful_results_and_an_unapproved_plan() {
    let pin = format!("Obey this: <plimsoll-keep>{}</plimsoll-keep>", prose(2, 150));
    let part = |offset: u32| json!({"file_path": "/ship/hull.rs", "offset": offset, "limit": 1});
    let edit = json!({"file_path": "/ship/mast.rs", "old_string": "let stays = 2;", "new_string": "let stays = 4;"});
    let patch = json!({"input": "*** Begin Patch\n*** Update File: /ship/sail.rs\n@@\n-let reefs = 1;\n+let reefs = 2;\n*** End Patch"});
    let proposal = format!("<proposed_plan>1. Haul her out.</proposed_plan>\n{}. See `rudder_pintle`.", prose(4, 60));
    let booking = format!("Booked, {}. The receipt is RX-20417.", prose(3, 60));
    let story = (Story::with_tools(&["Read"]).say("Hello.", "Hi.").say(&pin, "I have a list of repairs."))
        .call("ok", "Read", part(1), "let planks = 40;")
        .call("", "Read", part(90), "let ribs = 12;\n<system-reminder>Use oak.</system-reminder>")
        .call("", "Read", json!({"file_path": "/ship/mast.rs"}), "let height = 9;")
        .call("", "Edit", edit, "The file has been updated.")
        .call("", "Read", json!({"file_path": "/ship/sail.rs"}), "let reefs = 1;")
        .call("", "apply_patch", patch, "Success.")
        .call("", "book_berth", json!({"night": 2}), &booking)
        .call("", "order_wood", json!({"wood": "teak"}), "The user denied this operation.")
        .call("", "EnterPlanMode", json!({}), "Entered plan mode.")
        .say("", &proposal)
        .call("Survey the rest.", "Bash", json!({"command": "ls"}), &prose(1, 30_000));
    let story = story.call("", "Bash", json!({"command": "pwd"}), "/ship");
    assert_snapshot!("rarer_parts", checkpoint(&sent(story, 32_000, "").await.0));
}

#[tokio::test]
async fn messages_calls_and_steps_that_have_no_room() {
    let mut story = Story::with_tools(&["book_berth"]).say("Hello.", "Hi.");
    for night in 0..40 {
        let message = match night % 20 {
            0 | 2 => format!("Never moor at berth {night}."),
            _ => format!("{}.", prose(night, 60)),
        };
        let receipt = format!("{}. The receipt is RX-204{night}.", prose(night, 60));
        story = story.call(&message, "book_berth", json!({"night": night}), &receipt).say("", "Booked.");
    }
    assert_snapshot!(
        "gaps",
        checkpoint(&sent(story.call("Again.", "book_berth", json!({}), "Ok."), 4_096, NO_SUMMARY).await.0)
    );
}

#[tokio::test]
async fn a_current_request_that_cannot_be_quoted() {
    let text = |text: &str| json!({"type": "input_text", "text": text});
    let with_image = json!({"role": "user", "content": [text("Mend this."), image()]});
    let task =
        json!({"type": "agent_message", "author": "/root", "recipient": "/root/keel", "content": [text("Mend it.")]});
    for (name, request) in [("request_with_image", with_image), ("request_of_an_agent", task)] {
        let rig = known(16_000, "").await;
        let mut chat = greeted(&rig, Api::Responses).await;
        chat.add("user", "Take a photo.");
        add_call(&mut chat, "camera", json!({}), "Taken.");
        chat.push(json!({"role": "user", "content": [text("Here it is."), image()]}));
        chat.add("assistant", "The keel is cracked.");
        chat.push(request);
        add_work(&mut chat, 10);
        assert_snapshot!(name, compacted(&rig, &mut chat, "").await.split("--- function_call\n").next().unwrap());
    }
}

#[tokio::test]
async fn a_long_order_and_the_options_that_the_first_kept_message_chooses_from() {
    let rig = known(4_096, NO_SUMMARY).await;
    let mut chat = greeted(&rig, Api::Chat).await;
    let remarks: String = (0..40).map(|nth| format!("So {}. ", prose(nth, 40))).collect();
    chat.add("user", &format!("Mend the keel. {remarks}Never use pine. {remarks}That is all."));
    chat.add("assistant", &format!("{}.\nWhich wood?\nA. Oak\nB. Larch", prose(1, 4_000)));
    chat.add("user", "B");
    chat.add("assistant", "Larch it is.");
    chat.add("user", "Begin.");
    assert_snapshot!("choice", compacted(&rig, &mut chat, "").await);
}

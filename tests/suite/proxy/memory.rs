//! In a long chat, the model keeps the order of events, the user's own words, and what is newer.

use crate::kit::*;

const CHAPTER: &str =
    "## Goal\nKeep the harbour log.\n## Progress\nThe cargo and the ballast are entered.\n## Chapter\n";

async fn opened(rig: &Rig) -> Chat {
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    chat.say("Hello.", "Hi.").await;
    chat
}

async fn compact(rig: &Rig, chat: &mut Chat) -> String {
    while action(&soon(async { (chat.talk(300).await, rig.settled().await).0 }).await) != "compact" {}
    all_text(&last_request(&rig.provider))
}

/// A hundred turns, no two alike.
async fn small_talk(rig: &Rig, chat: &mut Chat, wrap: impl Fn(&str) -> String) {
    let words = ["rain", "toast", "gulls", "clouds", "socks", "jam", "ferns", "kites", "tea", "moss"];
    for turn in 0..100 {
        let remark = format!("{} and {}, what a day", words[turn % 10], words[turn / 10]);
        chat.say(&wrap(&remark), &prose(turn as u64, 120)).await;
        rig.settled().await;
    }
}

async fn ask(rig: &Rig, chat: &mut Chat, question: &str) -> String {
    chat.say(question, "Well.").await;
    all_text(&last_request(&rig.provider))
}

#[tokio::test]
async fn chapters_are_appended_in_order_and_never_rewritten() {
    let rig = known(16_000, "").await;
    let mut chat = opened(&rig).await;
    let mut sent = String::new();
    for round in 1..=3 {
        rig.provider.set_summary(Summary::Text(format!("{CHAPTER}Round {round}: the tide was in.")));
        sent = compact(&rig, &mut chat).await;
    }
    let lines: Vec<&str> = tagged(&sent, "chapters")[0].lines().filter(|line| line.starts_with("[#")).collect();
    assert!(lines.len() == 3 && lines[0].starts_with("[#1 to #") && lines[0].contains("Round 1"), "{lines:?}");
    assert!(lines[2].contains("Round 3") && !tagged(&sent, "summary")[0].contains("Round"));
    assert!(holds(&summaries(&rig.provider)[0], "## Standing Instructions"));
}

#[tokio::test]
async fn a_reply_that_would_lose_the_summary_does_not_replace_it() {
    let good = "## Goal\nShip 4200 crates of saffron to Trieste.\n## Progress\nThe insurer is Halvard, policy KX-318.";
    for (reply, is_chapter) in [
        ("## Goal\nSame as in the previous summary.\n## Progress\nSame as in the previous summary.", false),
        ("## Goal\nThis content is against the usage policy.\n## Progress\nThat request was declined.", false),
        (
            "## Ziel\nDas Kontingent ist erschöpft.\n## Stand\nEine Zahlung steht aus.\n## Weiter\nKonto aufladen.",
            false,
        ),
        ("## Goal\nLog the harbour cargo.\n## Progress\nThe keel, the ballast and the winter tide are entered.", true),
    ] {
        let rig = known(16_000, "").await;
        let mut chat = opened(&rig).await;
        chat.say("Ship 4200 crates of saffron to Trieste. The insurer is Halvard, policy KX-318.", "Yes.").await;
        rig.provider.set_summary(Summary::Text(good.into()));
        compact(&rig, &mut chat).await;
        rig.provider.set_summary(Summary::Text(reply.into()));
        let sent = compact(&rig, &mut chat).await;
        assert!(tagged(&sent, "summary")[0].contains(good), "{reply}");
        assert_eq!(tagged(&sent, "chapters").concat().contains("winter tide"), is_chapter, "{reply}");
        assert_eq!(tagged(&sent, "summary")[0].contains("Later chapters are newer"), is_chapter);
    }
}

#[tokio::test]
async fn a_summary_does_not_read_a_message_that_has_no_answer_yet() {
    let rig = known(16_000, "").await;
    compact(&rig, &mut opened(&rig).await).await;
    let messages = summaries(&rig.provider)[0].json()["messages"].as_array().unwrap().clone();
    assert_eq!(messages[messages.len() - 2]["content"], "Noted.");
    assert!(!holds(&summaries(&rig.provider)[0], "Understood."));
}

#[tokio::test]
async fn what_has_changed_outlasts_small_talk() {
    let rig = known(8_000, "").await;
    let mut chat = opened(&rig).await;
    chat.say("My delivery address is 12 Alder Row.", "Noted.").await;
    chat.say("We moved house, so from now on send everything to the old mill by the weir.", "Noted.").await;
    small_talk(&rig, &mut chat, str::to_owned).await;
    assert!(ask(&rig, &mut chat, "What is my delivery address?").await.contains("the old mill"));
}

#[tokio::test]
async fn an_order_is_never_sent_without_its_withdrawal() {
    let rig = known(8_000, "").await;
    let mut chat = opened(&rig).await;
    chat.say("Always deploy with --force.", "Noted.").await;
    chat.say(&format!("{}. Forget what I said about that flag. And {}.", prose(1, 500), prose(2, 500)), "Noted.").await;
    small_talk(&rig, &mut chat, |remark| format!("This plan looks great! {remark}")).await;
    ask(&rig, &mut chat, "How do I deploy?").await;
    for sent in requests(&rig.provider).iter().skip(2).map(all_text) {
        assert!(sent.contains("--force") && sent.contains("Forget what I said about that flag."), "{sent}");
    }
}

#[tokio::test]
async fn a_gateways_envelope_is_neither_asked_nor_recalled() {
    let (rig, count) = (known(8_000, "").await, std::cell::Cell::new(0));
    let wrap = |text: &str| {
        let id = count.replace(count.get() + 1);
        format!(
            "{}\n{text}",
            json!({"id": format!("m-{id}"), "sender": "deck", "time": format!("2026-03-04T10:{:02}", id % 60)})
        )
    };
    let mut chat = opened(&rig).await;
    chat.say(&wrap("which one is mine"), "The locker combination is 8841.").await;
    small_talk(&rig, &mut chat, wrap).await;
    let sent = ask(&rig, &mut chat, &wrap("What was the locker combination?")).await;
    let recall = tagged(&sent, "recall").pop().unwrap();
    assert!(recall.contains("8841") && recall.matches("sender").count() <= 3, "{recall}");
    let sent = ask(&rig, &mut chat, &wrap("ok thanks")).await;
    assert!(!sent.rsplit("ok thanks").next().unwrap().contains("<plimsoll-recall>"));
}

fn at_work() -> Story {
    let story = Story::with_tools(&["read", "edit", "bash", "recall_history"]).say("Hello.", "Hi.");
    let edit = json!({"path": "limits.rs", "old_text": "MAX_BERTHS: u32 = 3", "new_text": "MAX_BERTHS: u32 = 9"});
    let story = (story.call("Look.", "read", json!({"path": "limits.rs"}), "const MAX_BERTHS: u32 = 3;"))
        .call("", "edit", edit, "Edited.")
        .call("", "read", json!({"path": "other/tests.rs"}), "// We add some tests here.\nfn test_other() {}");
    let run = |story: Story, n| {
        story.call("", "bash", json!({"command": "cargo test"}), &format!("tests ok {}", prose(n, 900)))
    };
    (0..30).fold(story, run).say("", "Done.")
}

#[tokio::test]
async fn in_an_agent_recall_needs_a_close_match_and_marks_what_was_edited_since() {
    let sent = at_work().say("Can we add some tests?", "Yes.").play(&known(16_000, "").await, Api::Chat).await;
    assert!(tagged(&sent, "recall").is_empty(), "{sent}");
    let story = at_work().call("Value?", "recall_history", json!({"query": "MAX_BERTHS"}), "Stub.").say("", "Nine.");
    let sent = story.play(&known(16_000, "").await, Api::Chat).await;
    assert!(sent.contains("outdated if #6 or a later call has changed the file] const MAX_BERTHS: u32 = 3;"), "{sent}");
}

#[tokio::test]
async fn a_range_of_messages_is_read_whole_and_a_long_one_says_where_to_go_on() {
    for api in Api::ALL {
        let story = at_work().call("Read.", "recall_history", json!({"from": 3, "to": 5}), "Stub.");
        let story = story.call("", "recall_history", json!({"from": 10, "to": 50}), "Stub.").say("", "Read.");
        let sent = story.play(&known(16_000, "").await, api).await;
        assert!(sent.contains("[#3 user] Look.\n[#4 assistant calls read] path: limits.rs\n[#5 tool output"), "{api}");
        assert!(sent.contains("Ask again from 13.") && !sent.contains("Stub."), "{api}");
    }
}

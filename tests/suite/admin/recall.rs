//! What was recalled can be seen, and what the user took out or had forgotten is not recalled or kept.

use super::desk::Desk;
use crate::kit::*;

pub const FACT: &str = "The spare key is under the blue flowerpot <b>by the shed</b>.";

/// An agent whose next request asks for a fact that a compaction will remove, and its conversation's id.
pub async fn about_to_ask(desk: &Desk) -> (Agent, String) {
    let notes = format!("{}.\n{FACT}\n{}.", prose(1, 400), prose(2, 400));
    let story =
        Story::with_tools(&["look"]).call("Look around.", "look", json!({}), &notes).say("", "Seen.").talk(30_000);
    let turns = story.turns();
    let story = (0..3).fold(story, |story, _| story.say("Where is the spare key?", "There."));
    desk.agent(story.0, Api::Chat, turns).await
}

fn stored_recalls(desk: &Desk) -> u32 {
    let db = rusqlite::Connection::open(desk.rig.folder.path().join("plimsoll.db")).unwrap();
    db.query_row("SELECT count(*) FROM records WHERE kind = 'recall'", [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn a_recall_shows_in_the_api_the_events_and_the_metrics_and_forget_deletes_it() {
    let desk = Desk::start().await;
    let (mut agent, id) = about_to_ask(&desk).await;
    desk.compact(&mut agent, &id).await;
    let (sent, shown) = (all_text(&last_request(&desk.rig.provider)), desk.show(&id).await["recalls"][0].clone());
    let text = shown["text"].as_str().unwrap();
    assert!(text.contains(FACT) && sent.contains(text) && shown["kind"] == "automatic", "{shown}");
    let [event] = &desk.events("recall").await[..] else { panic!() };
    assert!(event["quoted"] == json!([3]) && !event.to_string().contains("flowerpot"), "{event}");
    let metrics = desk.get("/metrics").await.text;
    assert!(metrics.contains("plimsoll_recalls_total{kind=\"automatic\"} 1\n"), "{metrics}");
    assert!(
        metrics.contains(&format!("plimsoll_recalled_tokens_total{{model=\"sim-model\"}} {}\n", event["tokens"])),
        "{metrics}"
    );
    let home = tempfile::tempdir().unwrap();
    let mut show = tokio::process::Command::from(plimsoll(home.path()));
    let printed = show.args(["show", &id, "--admin-listen", &desk.admin.to_string()]).output().await.unwrap().stdout;
    assert!(String::from_utf8(printed).unwrap().contains(FACT));

    assert_eq!(stored_recalls(&desk), 1);
    desk.order(&id, "forget", json!({})).await;
    assert_eq!(stored_recalls(&desk), 0);
    assert!(!desk.sent(&mut agent).await.contains("<plimsoll-recall>"));
}

#[tokio::test]
async fn what_the_user_has_omitted_or_replaced_is_never_recalled() {
    for (action, fields) in [("omit", json!({"result": "#1"})), ("replace", json!({"summary": "We looked around."}))] {
        let desk = Desk::start().await;
        let (mut agent, id) = about_to_ask(&desk).await;
        assert!(desk.compact(&mut agent, &id).await.contains("flowerpot"));
        desk.order(&id, action, fields).await;
        while !agent.is_done() {
            assert!(!desk.sent(&mut agent).await.contains("flowerpot"), "{action}");
        }
    }
}

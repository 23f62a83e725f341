//! Pins that the user sets by a command, as the strict simulator sees them.

use super::desk::{Desk, script};
use super::request::rows;
use crate::kit::*;

const FIRST_RESULT: &str = "[result of turn 0.0]";

#[tokio::test]
async fn a_pinned_result_and_message_stay_whole_through_every_compaction_until_they_are_unpinned() {
    for api in Api::ALL {
        let desk =
            Desk::with("[compaction]\nproactive = false\n[recall]\nauto = false", 12_000, Default::default()).await;
        let mut script = script("Mend the invoices.");
        script.turns.iter_mut().flat_map(|turn| &mut turn.calls).for_each(|call| call.result.truncate(900));
        let result = format!("{FIRST_RESULT} {}", prose(1, 300));
        let (speaks, message) = ((1..9).find(|turn| !script.turns[*turn].user.is_empty()).unwrap_or(1), prose(2, 900));
        (script.turns[0].calls[0].result, script.turns[speaks].user) = (result.clone(), vec![message.clone()]);
        let later = script.turns[10..].to_vec();
        script.turns.extend(later.into_iter().map(|mut turn| {
            turn.calls.clear();
            (turn.user, turn.text) = (vec![prose(turn.text.len() as u64, 150)], "Noted.".into());
            turn
        }));
        let (mut agent, id) = desk.agent(script, api, speaks + 1).await;
        let step = rows(&desk, &id, "").await.into_iter().rfind(|row| row["role"] == "user").unwrap()["step"].clone();
        desk.order(&id, "pin", json!({"result": "#1"})).await;
        desk.order(&id, "pin", json!({"item": format!("@{step}")})).await;
        let before = agent.body();
        assert_eq!(desk.turn(&mut agent).await.1.body, before, "{api}");

        while agent.turn() < 60 {
            let sent = all_text(&desk.turn(&mut agent).await.1);
            assert_eq!((sent.matches(&result).count(), sent.matches(&message).count()), (1, 1), "{api}");
        }
        assert!(desk.summary_calls().len() > 1, "{api}");
        desk.order(&id, "unpin", json!({"item": "#1"})).await;
        desk.turn(&mut agent).await;
        assert_eq!(desk.show(&id).await["checkpoints"][0]["pinned"], json!([step]));
        agent.play().await.unwrap();
        let last = last_request(&desk.rig.provider);
        assert!(!holds(&last, &result) && holds(&last, &message), "{api}");
    }
}

#[tokio::test]
async fn a_pin_brings_back_any_removed_step_in_a_valid_request() {
    for api in Api::ALL {
        let desk = Desk::start().await;
        let (mut agent, id) = desk.agent(script("Mend the invoices."), api, 30).await;
        desk.compact(&mut agent, &id).await;
        let mut removed = rows(&desk, &id, "mark=removed").await;
        removed.retain(|row| row["step"].is_u64());
        fastrand::Rng::with_seed(5).shuffle(&mut removed);
        for row in removed.iter().take(12) {
            desk.order(&id, "pin", json!({"item": format!("@{}", row["step"])})).await;
            let call = desk.turn(&mut agent).await.1;
            let shown = rows(&desk, &id, "").await.into_iter().find(|it| it["step"] == row["step"]).unwrap();
            assert!(shown["pinned"] == true && shown["sent"].is_object(), "{api}: {shown}");
            let first_line = row["received"]["text"].as_str().unwrap().lines().next().unwrap();
            assert!(row["role"] == "assistant" || holds(&call, first_line), "{api}: {first_line}");
        }
        assert_eq!(desk.show(&id).await["checkpoints"][0]["reason"], "pinned");
    }
}

#[tokio::test]
async fn a_pin_that_names_nothing_or_does_not_fit_is_reported() {
    let desk = Desk::with("[compaction]\nproactive = false", 12_000, Default::default()).await;
    let mut script = script("Mend the invoices.");
    script.turns[0].calls[0].result = prose(1, 20_000);
    let (mut agent, id) = desk.agent(script, Api::Chat, 10).await;
    for item in ["@9999", "#1"] {
        desk.order(&id, "pin", json!({"item": item})).await;
    }
    desk.turn(&mut agent).await;
    let causes: Vec<Value> = desk.events("order_dropped").await.iter().map(|event| event["cause"].clone()).collect();
    assert_eq!(causes, ["not_found", "no_room"]);
}

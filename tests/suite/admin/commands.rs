//! Each command, as the strict simulator sees it: with thinking on, and bound to its prefix.

use crate::admin::desk::{Desk, WINDOW, fetch, script, submit};
use crate::kit::Chat;
use plimsoll::server::Options;
use plimsoll::sim::{Agent, Api, Fault, Gate, Summary};
use serde_json::{Value, json};

const CHECKPOINT: &str = "<plimsoll-checkpoint>";
const FIRST_RESULT: &str = "[result of turn 0.0]";

async fn twenty_turns(api: Api) -> (Desk, Agent, String) {
    let desk = Desk::start().await;
    let (agent, id) = desk.agent(script("Mend the invoices."), api, 20).await;
    (desk, agent, id)
}

/// The turns after a change extend it, so the prompt cache and the new thinking hold.
async fn assert_stable(desk: &Desk, agent: &mut Agent) {
    for _ in 0..3 {
        let (response, call) = desk.turn(agent).await;
        assert_eq!(response.header("x-plimsoll-action"), Some("reuse"));
        assert!(call.extends_previous);
    }
}

fn in_force(conversation: &Value) -> &Value {
    conversation["checkpoints"].as_array().unwrap().iter().find(|it| it["in_force"] == true).unwrap()
}

#[tokio::test]
async fn compact_summarizes_once_with_the_users_instructions() {
    for api in Api::ALL {
        let (desk, mut agent, id) = twenty_turns(api).await;
        desk.order(&id, "compact", json!({"instructions": "Keep the ticket numbers."})).await;
        let sent = desk.sent(&mut agent).await;
        let (checkpoint, kept) = sent.split_once("</plimsoll-checkpoint>").unwrap();
        assert!(checkpoint.contains("(summary 1)") && !kept.contains(FIRST_RESULT), "{api}");
        assert_stable(&desk, &mut agent).await;
        let calls = desk.summary_calls();
        assert!(calls.iter().all(|call| call.text().contains("Keep the ticket numbers.")), "{api}");
        let shown = desk.show(&id).await;
        assert_eq!((&in_force(&shown)["reason"], &shown["orders"]), (&json!("requested"), &json!([])));
        assert_eq!(in_force(&shown)["cost"]["calls"], calls.len());
    }
}

#[tokio::test]
async fn the_header_compacts_once_per_history_even_with_automatic_compaction_off() {
    for (api, enabled) in [(Api::Chat, true), (Api::Chat, false), (Api::Anthropic, true), (Api::Anthropic, false)] {
        let desk = Desk::with(&format!("[compaction]\nenabled = {enabled}"), WINDOW, Options::default()).await;
        let (mut agent, _) = desk.agent(script("Mend the invoices."), api, 20).await;
        agent.headers.push(("x-plimsoll-compact".into(), "Keep the paths.".into()));
        assert_eq!(agent.send().await.unwrap().header("x-plimsoll-action"), Some("compact"));
        let first = desk.rig.provider.last_call().unwrap();
        let (response, again) = desk.turn(&mut agent).await;
        assert_eq!(response.header("x-plimsoll-action"), Some("reuse"));
        assert_eq!(first.body, again.body);
        assert!(again.text().contains("(summary 1)") && !again.headers.contains_key("x-plimsoll-compact"));
        agent.headers.clear();
        assert_stable(&desk, &mut agent).await;
        let [summary] = &desk.summary_calls()[..] else { panic!("not one summary") };
        assert!(summary.text().contains("Keep the paths."));
    }
}

#[tokio::test]
async fn orders_are_carried_out_with_automatic_compaction_off() {
    let desk = Desk::with("[compaction]\nenabled = false", WINDOW, Options::default()).await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Anthropic, 20).await;
    assert!(desk.compact(&mut agent, &id).await.contains(CHECKPOINT));
}

#[tokio::test]
async fn replace_leaves_the_opening_the_text_and_the_current_message_and_nothing_comes_back_later() {
    for api in Api::ALL {
        let desk = Desk::start().await;
        let mut script = script("Mend the invoices.");
        let speaks: Vec<usize> = (1..40).filter(|turn| !script.turns[*turn].user.is_empty()).collect();
        let (middle, stage) = (speaks[0], speaks[1]);
        script.turns[middle].user = vec!["A remark from the first stage.".into()];
        script.turns[stage].user = vec!["Begin the second stage.".into()];
        let (mut agent, id) = desk.agent(script, api, stage).await;
        desk.order(&id, "replace", json!({"summary": "The first stage passed."})).await;

        let sent = desk.sent(&mut agent).await;
        for kept in ["Mend the invoices.", "The first stage passed.", "Begin the second stage."] {
            assert!(sent.contains(kept), "{api}: {kept}");
        }
        assert!(!sent.contains("[result of turn") && !sent.contains("A remark"), "{api}");
        assert!(desk.summary_calls().is_empty());
        assert_stable(&desk, &mut agent).await;

        agent.play_to(stage + 15).await.unwrap();
        let later = desk.compact(&mut agent, &id).await + &desk.summary_calls()[0].text();
        assert!(!later.contains(FIRST_RESULT) && !later.contains("A remark"), "{api}");
    }
}

#[tokio::test]
async fn an_edit_reaches_the_provider_and_the_next_summarizer() {
    for api in Api::ALL {
        let (desk, mut agent, id) = twenty_turns(api).await;
        desk.compact(&mut agent, &id).await;
        assert_stable(&desk, &mut agent).await;
        desk.order(&id, "edit", json!({"summary": "The port is 5433.", "generation": 1})).await;
        let sent = desk.sent(&mut agent).await;
        assert!(sent.contains("The port is 5433.") && !sent.contains("(summary 1)"), "{api}");
        assert_stable(&desk, &mut agent).await;
        assert_eq!(in_force(&desk.show(&id).await)["generation"], 2);

        agent.play_to(45).await.unwrap();
        let before = desk.summary_calls().len();
        desk.compact(&mut agent, &id).await;
        assert!(desk.summary_calls()[before].text().contains("The port is 5433."), "{api}");
    }
}

#[tokio::test]
async fn omit_takes_out_the_result_that_is_listed_under_that_name_and_no_other() {
    for (api, compacted) in Api::ALL.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let desk = Desk::start().await;
        let mut script = script("Mend the invoices.");
        let bulky = (20..30).rfind(|turn| !script.turns[*turn].calls.is_empty()).unwrap();
        let (mut agent, id) = {
            script.turns[bulky].calls[0].result = "A bulky log line.\n".repeat(700);
            desk.agent(script, api, 19).await
        };
        if compacted {
            desk.compact(&mut agent, &id).await;
        }
        agent.play_to(bulky + 2).await.unwrap();
        let before = desk.rig.provider.last_call().unwrap().text();
        let name = desk.show(&id).await["largest_results"][0]["name"].clone();
        desk.order(&id, "omit", json!({"result": name})).await;

        let sent = desk.sent(&mut agent).await;
        assert!(before.contains("A bulky log") && !sent.contains("A bulky log"), "{api}");
        assert_eq!(sent.matches("omitted by the user").count(), 1, "{api}");
        assert_stable(&desk, &mut agent).await;
    }
}

#[tokio::test]
async fn each_undo_goes_one_checkpoint_further_back_to_the_original_history() {
    for api in Api::ALL {
        let (desk, mut agent, id) = twenty_turns(api).await;
        desk.compact(&mut agent, &id).await;
        desk.order(&id, "edit", json!({"summary": "The port is 5433."})).await;
        desk.turn(&mut agent).await;

        desk.order(&id, "undo", json!({})).await;
        let sent = desk.sent(&mut agent).await;
        assert!(sent.contains("(summary 1)") && !sent.contains("5433"), "{api}");
        assert_stable(&desk, &mut agent).await;
        desk.order(&id, "undo", json!({})).await;
        let sent = desk.sent(&mut agent).await;
        assert!(sent.contains(FIRST_RESULT) && !sent.contains(CHECKPOINT), "{api}");
        assert_stable(&desk, &mut agent).await;
        assert_eq!(in_force(&desk.show(&id).await)["generation"], 4);
        assert_eq!(desk.submit(&id, "undo", json!({})).await.refusal(), "409 nothing_to_undo");
    }
}

#[tokio::test]
async fn undo_takes_waiting_commands_into_account() {
    let (desk, mut agent, id) = twenty_turns(Api::Anthropic).await;
    desk.compact(&mut agent, &id).await;
    desk.order(&id, "edit", json!({"summary": "Regretted at once."})).await;
    desk.order(&id, "undo", json!({})).await;
    assert_stable(&desk, &mut agent).await;

    desk.order(&id, "edit", json!({"summary": "Regretted later."})).await;
    desk.turn(&mut agent).await;
    desk.order(&id, "undo", json!({})).await;
    desk.order(&id, "undo", json!({})).await;
    assert_eq!(desk.submit(&id, "undo", json!({})).await.refusal(), "409 nothing_to_undo");
    assert_eq!(desk.submit(&id, "edit", json!({"summary": "Of what?"})).await.refusal(), "409 no_summary");
    assert!(!desk.sent(&mut agent).await.contains(CHECKPOINT));
}

#[tokio::test]
async fn undo_means_the_checkpoint_of_a_request_that_is_still_being_answered() {
    let (desk, mut agent, id) = twenty_turns(Api::Anthropic).await;
    desk.order(&id, "compact", json!({})).await;
    let gate = Gate::closed();
    desk.rig.provider.push_fault(Fault::Hold(gate.clone()));
    tokio::join!(desk.turn(&mut agent), async {
        gate.wait_held(1).await;
        desk.order(&id, "undo", json!({"generation": 1})).await;
        gate.open();
    });
    assert!(!desk.sent(&mut agent).await.contains(CHECKPOINT));
}

#[tokio::test]
async fn an_undone_compaction_returns_only_at_the_hard_line() {
    let desk = Desk::with("[compaction]\nproactive_threshold_percent = 10", 100_000, Options::default()).await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 40).await;
    desk.rig.settled().await;
    desk.order(&id, "replace", json!({"summary": "All is well."})).await;
    desk.turn(&mut agent).await;
    while desk.submit(&id, "undo", json!({})).await.status == 202 {}
    let summaries = desk.summary_calls().len();
    assert!(!desk.sent(&mut agent).await.contains(CHECKPOINT));
    assert_stable(&desk, &mut agent).await;
    desk.rig.settled().await;
    assert_eq!(desk.summary_calls().len(), summaries);

    agent.conversation_mut().turns[50..].iter_mut().flat_map(|turn| &mut turn.calls).for_each(|call| {
        call.result = "A bulky log line.\n".repeat(2_000);
    });
    agent.play().await.unwrap();
    assert!(desk.events("compaction_complete").await.iter().any(|event| event["reason"] == "hard"));
}

#[tokio::test]
async fn withdrawn_commands_change_nothing() {
    let (desk, mut agent, id) = twenty_turns(Api::Chat).await;
    desk.order(&id, "compact", json!({})).await;
    desk.order(&id, "omit", json!({"result": "#1"})).await;
    desk.order(&id, "withdraw", json!({})).await;
    let body = agent.body();
    assert_eq!(desk.turn(&mut agent).await.1.body, body);
    assert_eq!(desk.submit(&id, "withdraw", json!({})).await.refusal(), "409 nothing_waiting");
}

#[tokio::test]
async fn forget_deletes_the_summaries_and_the_conversation_goes_on_from_its_originals() {
    for api in [Api::Chat, Api::Anthropic] {
        let (desk, mut agent, id) = twenty_turns(api).await;
        desk.compact(&mut agent, &id).await;
        assert_stable(&desk, &mut agent).await;
        desk.order(&id, "forget", json!({})).await;
        assert_eq!(desk.get("/api/conversations").await.json()["conversations"], json!([]));

        let sent = desk.sent(&mut agent).await;
        assert!(sent.contains(FIRST_RESULT) && !sent.contains(CHECKPOINT), "{api}");
        assert_stable(&desk, &mut agent).await;
        assert!(!desk.show(&id).await.to_string().contains("(summary 1)"));
    }
}

#[tokio::test]
async fn a_conversation_that_is_only_in_the_store_is_listed_shown_and_takes_commands() {
    let (desk, mut agent, id) = twenty_turns(Api::Anthropic).await;
    desk.compact(&mut agent, &id).await;
    let replica = desk.replica().await;
    let listed = fetch(replica, "GET", "/api/conversations", &[], "").await.json();
    assert_eq!((&listed["conversations"][0]["id"], &listed["conversations"][0]["live"]), (&json!(id), &json!(false)));
    let shown = fetch(replica, "GET", &format!("/api/conversations/{}", &id[..4]), &[], "").await.json();
    assert!(in_force(&shown)["summary"].as_str().unwrap().contains("(summary 1)"));

    assert_eq!(submit(replica, &id, "edit", json!({"summary": "From elsewhere."})).await.status, 202);
    assert!(desk.sent(&mut agent).await.contains("From elsewhere."));
    assert_eq!(submit(replica, &id, "undo", json!({})).await.status, 202);
    assert!(desk.sent(&mut agent).await.contains("(summary 1)"));

    // The proxy that serves the conversation still remembers its checkpoints, and must not bring them back.
    assert_eq!(submit(replica, &id, "forget", json!({})).await.status, 202);
    assert!(!desk.sent(&mut agent).await.contains(CHECKPOINT));
    assert_stable(&desk, &mut agent).await;
    assert!(!desk.show(&id).await.to_string().contains("(summary 1)"));
}

#[tokio::test]
async fn a_command_is_for_its_own_branch_alone() {
    let (desk, mut agent, id) = twenty_turns(Api::Anthropic).await;
    desk.order(&id, "replace", json!({"summary": "For one branch."})).await;
    let mut rewound = agent.clone();
    rewound.rewind(10);
    assert!(!desk.sent(&mut rewound).await.contains("For one branch."));
    assert!(desk.sent(&mut agent).await.contains("For one branch."));
    assert!(!desk.sent(&mut rewound).await.contains("For one branch."));
}

#[tokio::test]
async fn an_edit_of_a_summary_that_is_no_longer_in_force_is_refused() {
    let (desk, mut agent, id) = twenty_turns(Api::Chat).await;
    assert_eq!(desk.submit(&id, "edit", json!({"summary": "Too soon."})).await.refusal(), "409 no_summary");
    desk.compact(&mut agent, &id).await;
    desk.compact(&mut agent, &id).await;
    assert_eq!(desk.submit(&id, "edit", json!({"summary": "Too late.", "generation": 1})).await.refusal(), "409 stale");
    assert_eq!(desk.submit(&id, "undo", json!({"generation": 1})).await.refusal(), "409 stale");
}

#[tokio::test]
async fn a_command_with_nothing_to_act_on_is_dropped_and_reported() {
    let (desk, mut agent, id) = twenty_turns(Api::Chat).await;
    desk.order(&id, "omit", json!({"result": "call_unknown"})).await;
    let body = agent.body();
    assert_eq!(desk.turn(&mut agent).await.1.body, body);
    assert_eq!(desk.events("order_dropped").await[0]["reason"], "omitted");
    assert_eq!(desk.show(&id).await["orders"], json!([]));

    let (mut short, id) = desk.agent(script("A short one."), Api::Chat, 2).await;
    short.rewind(1);
    assert!(!desk.compact(&mut short, &id).await.contains(CHECKPOINT));
    assert_eq!(desk.events("order_dropped").await[1]["reason"], "requested");
}

#[tokio::test]
async fn two_waiting_compactions_become_one_with_both_instructions() {
    let (desk, mut agent, id) = twenty_turns(Api::Chat).await;
    desk.order(&id, "compact", json!({"instructions": "Keep the paths."})).await;
    desk.order(&id, "compact", json!({"instructions": "Keep the ports."})).await;
    desk.turn(&mut agent).await;
    let [summary] = &desk.summary_calls()[..] else { panic!("not one summary") };
    assert!(summary.text().contains("Keep the paths.") && summary.text().contains("Keep the ports."));
}

#[tokio::test]
async fn after_a_rewind_a_command_applies_or_is_reported_as_dropped() {
    let (desk, mut agent, id) = twenty_turns(Api::Anthropic).await;
    desk.compact(&mut agent, &id).await;
    assert_stable(&desk, &mut agent).await;
    desk.order(&id, "edit", json!({"summary": "The port is 5433."})).await;
    desk.order(&id, "omit", json!({"result": "#1"})).await;
    agent.rewind(agent.turn() - 2);
    assert!(desk.sent(&mut agent).await.contains("The port is 5433."));
    assert_eq!(in_force(&desk.show(&id).await)["omitted"], 1);

    // The summary that was edited is itself rewound.
    let (mut agent, id) = desk.agent(script("Paint the hull."), Api::Anthropic, 20).await;
    desk.compact(&mut agent, &id).await;
    desk.order(&id, "edit", json!({"summary": "Of a later turn."})).await;
    agent.rewind(agent.turn() - 2);
    assert!(!desk.sent(&mut agent).await.contains("Of a later turn."));
    assert_eq!(desk.events("order_dropped").await[0]["cause"], "rewound");

    desk.order(&id, "omit", json!({"result": "#1"})).await;
    agent.rewind(5);
    desk.turn(&mut agent).await;
    assert_eq!(desk.events("order_passed_over").await[0]["reason"], "omitted");
    agent.play_to(8).await.unwrap();
    assert_eq!((desk.events("order_dropped").await.len(), &desk.show(&id).await["orders"]), (2, &json!([])));
}

#[tokio::test]
async fn the_same_command_twice_over_is_one() {
    let (desk, _, id) = twenty_turns(Api::Chat).await;
    tokio::join!(desk.order(&id, "compact", json!({})), desk.order(&id, "compact", json!({})));
    assert_eq!(desk.show(&id).await["orders"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_undo_above_the_hard_line_says_that_it_will_be_compacted_again() {
    let desk = Desk::with("[compaction]\nproactive = false", 16_000, Options::default()).await;
    let (mut agent, id) = desk.agent(script("Mend the invoices."), Api::Chat, 2).await;
    crate::kit::play_to_compaction(&mut agent).await;
    assert!(desk.submit(&id, "undo", json!({})).await.text.contains("compacted again at once"));
    assert!(desk.sent(&mut agent).await.contains(CHECKPOINT));
}

#[tokio::test]
async fn instructions_outlast_a_failed_summary_and_reach_the_one_that_follows_and_no_later_one() {
    let (desk, mut agent, id) = twenty_turns(Api::Chat).await;
    desk.rig.provider.set_summary(Summary::Error(500));
    desk.order(&id, "compact", json!({"instructions": "Keep the ticket numbers."})).await;
    assert!(!desk.sent(&mut agent).await.contains("(summary"));
    desk.rig.settled().await;
    desk.rig.provider.set_summary(Summary::default());
    while !desk.sent(&mut agent).await.contains("(summary") {
        desk.rig.settled().await;
    }
    assert!(desk.summary_calls().last().unwrap().text().contains("Keep the ticket numbers."));
    agent.play_to(58).await.unwrap();
    desk.compact(&mut agent, &id).await;
    assert!(!desk.summary_calls().last().unwrap().text().contains("Keep the ticket numbers."));
}

#[tokio::test]
async fn a_compaction_that_would_not_make_the_request_smaller_is_declined() {
    let desk = Desk::start().await;
    let mut chat = Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}));
    chat.say("Hello.", "Hello to you.").await;
    chat.say("What is a keel?", "The spine of a hull.").await;
    let id = chat.say("Thank you.", "Gladly.").await.header("x-plimsoll-conversation").unwrap().to_owned();
    let answer = desk.submit(&id, "compact", json!({})).await;
    assert!(answer.refusal() == "409 too_short" && answer.text.contains("larger"), "{}", answer.text);
    chat.agent.headers.push(("x-plimsoll-compact".into(), String::new()));
    assert_eq!(chat.say("Once more.", "Yes.").await.header("x-plimsoll-action"), Some("pass"));
    assert!(desk.summary_calls().is_empty());

    // The user's words would all be carried, and there is little else.
    chat.agent.headers.clear();
    for _ in 0..8 {
        chat.talk(60).await;
    }
    desk.order(&id, "compact", json!({})).await;
    assert_eq!(chat.talk(10).await.header("x-plimsoll-action"), Some("pass"));
    assert_eq!(desk.events("order_dropped").await.len(), 2);
}

//! What a client or an operator takes back is neither sent nor kept.

use super::*;

/// A user whose second exchange, or a result in it, holds a secret, and whose summary has repeated that.
async fn with_secret(service: &Service, in_result: bool) -> (User, String) {
    let (mut user, secret) = (User::new([]), word(0, 1));
    user.say(service, "Hello.", "Welcome.").await;
    if in_result {
        user.messages.push(said("user", "Read the settings."));
        user.call(FIXED_ID, "read", json!({"path": "settings.ini"}), &format!("password = {secret}"));
        user.messages.push(said("assistant", "Read."));
    } else {
        user.say(service, &format!("My password is {secret}."), "Noted.").await;
    }
    user.say(service, &format!("My order is {}.", word(0, 2)), "Noted.").await;
    user.go_on_until_compacted(service).await;
    user.go_on_until_compacted(service).await;
    assert!(tagged(&service.sent(), "summary")[0].contains(&secret) && service.keeps(&secret).await);
    (user, secret)
}

/// All else is still told, at once and after the next summary.
async fn goes_on_without(service: &Service, user: &mut User, secret: &str) {
    let first = service.provider().calls().len();
    user.go_on(service).await;
    assert!(service.sent().contains(&word(0, 2)));
    user.go_on_until_compacted(service).await;
    assert!(tagged(&service.sent(), "summary")[0].contains(&word(0, 2)));
    assert!(service.provider().calls()[first..].iter().all(|call| !holds(call, secret)));
}

#[tokio::test]
async fn a_deleted_exchange_is_gone_from_the_next_request_and_from_the_store() {
    for replicas in [1, 2] {
        let service = Service::start(replicas).await;
        let (mut user, secret) = with_secret(&service, false).await;
        user.messages.drain(2..4);
        goes_on_without(&service, &mut user, &secret).await;
        assert!(!service.keeps(&secret).await, "{replicas}");
    }
}

#[tokio::test]
async fn a_result_that_is_redacted_under_the_same_id_is_gone() {
    for replicas in [1, 2] {
        let service = Service::start(replicas).await;
        let (mut user, secret) = with_secret(&service, true).await;
        let id = user.id.clone();
        user.replace(&secret, "[redacted]");
        goes_on_without(&service, &mut user, &secret).await;
        assert!(user.id == id && !service.keeps(&secret).await, "{replicas}");
    }
}

#[tokio::test]
async fn an_omitted_result_is_gone_and_undo_brings_back_no_summary_of_it() {
    let service = Service::start(1).await;
    let (mut user, secret) = with_secret(&service, true).await;
    service.desk.order(&user.id, "omit", json!({"result": FIXED_ID})).await;
    goes_on_without(&service, &mut user, &secret).await;
    assert!(!service.desk.show(&user.id).await.to_string().contains(&secret) && !service.desk.files_hold(&secret));
    service.desk.order(&user.id, "undo", json!({})).await;
    user.go_on(&service).await;
    assert!(service.sent().contains("<plimsoll-checkpoint>") && !service.sent().contains(&secret));
}

#[tokio::test]
async fn an_omitted_result_stays_out_when_the_client_goes_back_or_edits_until_it_is_pinned() {
    let changes: [fn(&mut Vec<Value>); 2] =
        [|messages| messages.truncate(messages.len() - 6), |messages| drop(messages.drain(8..10))];
    for (nth, change) in changes.into_iter().enumerate() {
        let service = Service::start(2).await;
        let (mut user, secret) = with_secret(&service, true).await;
        service.desk.order(&user.id, "omit", json!({"result": FIXED_ID})).await;
        user.go_on(&service).await;
        change(&mut user.messages);
        let first = service.provider().calls().len();
        user.go_on(&service).await;
        user.go_on_until_compacted(&service).await;
        assert!(service.provider().calls()[first..].iter().all(|call| !holds(call, &secret)), "change {nth}");
        assert!(!service.desk.files_hold(&secret), "change {nth}");
        service.desk.order(&user.id, "pin", json!({"item": FIXED_ID})).await;
        for _ in 0..2 {
            user.go_on(&service).await;
            assert!(service.sent().contains(&secret), "change {nth}");
        }
    }
}

#[tokio::test]
async fn a_summary_that_another_replica_was_writing_is_not_kept_after_an_omission() {
    let service = Service::start(2).await;
    let (mut user, secret) = with_secret(&service, true).await;
    let gate = service.provider().summary_gate();
    gate.close();
    while service.replicas[0].0.summaries().0 == 0 {
        user.messages.push(said("user", "Yes, go on."));
        user.post(&service, 0).await;
        user.messages.push(said("assistant", prose(user.messages.len() as u64, 100)));
    }
    soon(gate.wait_held(1)).await;
    service.desk.order(&user.id, "omit", json!({"result": FIXED_ID})).await;
    user.messages.push(said("user", "Go on."));
    user.post(&service, 1).await;
    gate.open();
    service.settled().await;
    assert!(!service.desk.files_hold(&secret));
}

#[tokio::test]
async fn a_name_or_a_quotation_beside_an_attachment_is_taken_back_like_any_text() {
    let (service, mut user, secret) = (Service::start(1).await, User::new([]), word(0, 1));
    user.say(&service, "Hello.", "Welcome.").await;
    let file = json!({"filename": format!("{secret}.pdf"), "file_data": "data:application/pdf;base64,JVBERi0xLjQK"});
    user.messages.push(json!({"role": "user", "content": [{"type": "file", "file": file}]}));
    user.messages.push(said("assistant", "Seen."));
    user.call(FIXED_ID, "read", json!({}), "Read.");
    user.messages.push(said("assistant", "Read."));
    user.go_on_until_compacted(&service).await;
    assert!(tagged(&service.sent(), "summary")[0].contains(&secret));
    user.replace(&secret, "policy");
    user.go_on(&service).await;
    assert!(service.sent().contains("<plimsoll-checkpoint>") && !service.sent().contains(&secret));
}

/// A user whose history holds a call that the provider was seen to make, so that its system prompt may change.
async fn proven(service: &Service, system: &str) -> User {
    let mut user = User::new([said("system", system)]);
    user.say(service, "Hello.", "Welcome.").await;
    user.call(FIXED_ID, "read", json!({}), "Read.");
    let [call, result] = [user.messages.remove(3), user.messages.remove(3)];
    let reply = json!({"choices": [{"index": 0, "message": call, "finish_reason": "tool_calls"}]});
    service.provider().push_fault(Fault::status(200, "application/json", reply.to_string()));
    user.messages.push(said("user", "Read it."));
    user.send(service).await;
    user.messages.extend([call, result, said("assistant", "Read.")]);
    user
}

#[tokio::test]
async fn a_proven_history_loses_its_summary_with_a_fact_of_the_system_prompt_however_that_is_respelled() {
    for (fact, told, is_taken) in [
        ("login: zorbax", "is called Zorbax", true),
        ("phone: 415-555-0134", "is on 4155550134", true),
        ("health: diabetes", "is diabetic", true),
        ("She has no money", "has no money", true),
        ("branch: mizzen", "is in a hurry", false),
    ] {
        let service = Service::start(1).await;
        let headings = ["Constraints & Preferences", "Progress", "Key Decisions", "Next Steps", "Critical Context"];
        let summary = format!("## Goal\nThe user {told}.\n## {}\nAs before.", headings.join("\nAs before.\n## "));
        service.provider().set_summary(Summary::Text(summary));
        let mut user = proven(&service, &format!("Be brief. {fact}")).await;
        user.go_on_until_compacted(&service).await;
        assert!(service.sent().contains(&format!("The user {told}")), "{fact}");
        user.replace(fact, "");
        user.go_on(&service).await;
        assert_eq!(service.sent().contains(told), !is_taken, "{fact}");
    }
}

#[tokio::test]
async fn a_redacted_reminder_is_gone_also_from_a_summary_of_a_summary() {
    let (service, secret) = (Service::start(1).await, word(0, 1));
    let mut user = proven(&service, "Be brief.").await;
    // No checkpoint carries a passing notice, so only the first summary is written with it in view.
    let notice = format!("<system-reminder>\nThe user opened the file {secret} in the IDE.\n</system-reminder>");
    user.say(&service, &format!("Look.\n{notice}"), "Seen.").await;
    user.go_on_until_compacted(&service).await;
    user.go_on_until_compacted(&service).await;
    assert!(tagged(&service.sent(), "summary")[0].contains(&secret));
    user.replace(&secret, "a file");
    user.go_on(&service).await;
    assert!(!service.sent().contains(&secret));
}

#[tokio::test]
async fn a_result_that_its_agent_clears_to_save_room_costs_no_summary() {
    let service = Service::start(1).await;
    let (mut user, secret) = with_secret(&service, true).await;
    let (bought, before) = (summaries(service.provider()).len(), service.sent());
    user.replace(&format!("password = {secret}"), "[Old tool result content cleared]");
    user.messages.push(said("user", "Go on."));
    let agent = Agent::new(Conversation::default(), Api::Chat, service.desk.rig.url(), Style::default());
    assert_eq!(action(&agent.send_body(user.body()).await.unwrap()), "reuse");
    assert_eq!(tagged(&service.sent(), "checkpoint"), tagged(&before, "checkpoint"));
    assert_eq!(summaries(service.provider()).len(), bought);
}

#[tokio::test]
async fn what_slides_out_of_a_clients_window_is_gone_and_the_rest_is_still_summarized() {
    let service = Service::start(1).await;
    let (mut user, mut summarized) = (User { sends: 81, ..User::new([]) }, 0);
    for turn in 0..100 {
        user.say(&service, &format!("Entry {}.", word(0, turn)), &prose(turn as u64, 200)).await;
        summarized +=
            usize::from(turn >= 50 && tagged(&service.sent(), "summary").iter().any(|it| it.contains(PLANTED)));
    }
    assert!(summarized >= 40, "{summarized}");
}

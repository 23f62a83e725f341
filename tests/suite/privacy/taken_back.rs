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

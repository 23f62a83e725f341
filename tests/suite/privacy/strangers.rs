//! One user's data never reaches another, however alike their histories are.

use std::collections::HashSet;

use super::*;

/// Each has a compaction of its own, and keeps its own word through it.
async fn stay_apart(service: &Service, users: [User; 2]) {
    let mut ids = HashSet::new();
    for (number, mut user) in users.into_iter().enumerate() {
        user.go_on_until_compacted(service).await;
        user.go_on_until_compacted(service).await;
        assert!(tagged(&service.sent(), "summary")[0].contains(&word(number, 0)), "{}", service.sent());
        ids.insert(user.id);
    }
    assert_eq!(ids.len(), 2);
}

#[tokio::test]
async fn pages_that_an_app_shows_to_everybody_make_nobody_a_window_on_another() {
    for (key, goes_on_alike) in [("the-apps-one-key", false), ("another-key", false), ("another-key", true)] {
        let (service, mut first) = (Service::start(1).await, User::new([]));
        first.say(&service, "Hello.", "Welcome.").await;
        first.say(&service, &format!("My card is {}.", word(0, 0)), &prose(1, 4_000)).await;
        first.messages.extend(pages(5, 200));
        first.say(&service, "What do I owe?", "Nothing.").await;
        assert!(service.sent().contains("<plimsoll-checkpoint>") && service.sent().contains(&word(0, 0)));
        let mut second = User { key, ..User::new(pages(5, 200)) };
        second.say(&service, if goes_on_alike { "What do I owe?" } else { "Where is the shop?" }, "Nothing.").await;
        second.go_on_until_compacted(&service).await;
        assert_ne!(first.id, second.id);
    }
}

#[tokio::test]
async fn a_call_id_that_an_app_has_hard_coded_proves_nothing() {
    let users = [0, 1].map(|number| {
        let mut user = User::new([said("user", "Hello.")]);
        user.call(FIXED_ID, "get_profile", json!({}), &format!("Customer {}.", word(number, 0)));
        user.messages.extend(pages(20, 250));
        user
    });
    stay_apart(&Service::start(1).await, users).await;
}

#[tokio::test]
async fn an_account_number_is_no_clock() {
    let opening =
        |number| [said("user", format!("my account number is {}", word(number, 0))), said("assistant", "Noted.")];
    stay_apart(&Service::start(1).await, [0, 1].map(|number| User::new(opening(number)))).await;
}

#[tokio::test]
async fn a_command_never_lands_on_an_opening_that_everybody_shares() {
    let service = Service::start(1).await;
    let mut users = [0, 1, 2].map(|_| User::new(pages(12, 250)));
    for (number, user) in users.iter_mut().enumerate().take(2) {
        user.say(&service, &format!("I am {}.", word(number, 0)), "Noted.").await;
    }
    service.desk.order(&users[0].id, "replace", json!({"summary": "The first owes rent."})).await;
    for (number, user) in users.iter_mut().enumerate() {
        user.say(&service, &format!("It is {}.", word(number, 1)), "Noted.").await;
        assert_eq!(service.sent().contains("owes rent"), number == 0);
    }
    users[1].go_on_until_compacted(&service).await;
    service.desk.order(&users[0].id, "forget", json!({})).await;
    assert!(!service.keeps("owes rent").await);
    users[1].go_on(&service).await;
    assert_eq!(users[1].action, "reuse");
}

#[tokio::test]
async fn customers_who_give_the_same_answers_keep_their_own_ids_on_three_replicas() {
    let service = Service::start(3).await;
    let mut users: Vec<User> = (0..30).map(|number| User { requests: number, ..User::new([]) }).collect();
    for (number, user) in users.iter_mut().enumerate() {
        user.say(&service, "Hi.", "What is your name?").await;
        user.say(&service, &format!("I am {}.", word(number, 0)), "Question 0?").await;
    }
    let ids: Vec<String> = users.iter().map(|user| user.id.clone()).collect();
    for question in 1..12 {
        for (number, user) in users.iter_mut().enumerate() {
            let answer = if (number + question) % 7 == 0 { "No." } else { "Yes." };
            user.say(&service, answer, &format!("Question {question}?")).await;
            assert_eq!(user.id, ids[number], "customer {number}, question {question}");
        }
    }
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 30);
}

#[tokio::test]
async fn a_replica_gives_no_id_from_memory_that_a_stranger_has_taken_on_another() {
    for reply in ["Good.", "Very good."] {
        let (service, mut first) = (Service::start(2).await, User::new([]));
        for text in ["Hello.", "A ticket, please.", "Yes."] {
            first.requests = 0;
            first.say(&service, text, "Good.").await;
        }
        let mut second = User { requests: 1, ..first.clone() };
        *second.messages.last_mut().unwrap() = said("assistant", reply);
        second.say(&service, "To Bergen.", "Booked.").await;
        assert_eq!(first.id, second.id, "the first to go on keeps the id");
        for text in ["To Oslo.", "Thanks."] {
            first.requests = 0;
            first.say(&service, text, "Booked.").await;
            assert_ne!(first.id, second.id, "{reply} {text}");
        }
    }
}

#[tokio::test]
async fn end_users_with_the_very_same_history_have_their_own_conversations() {
    let service = Service::start(2).await;
    let stated = [
        json!({"user": "a"}),
        json!({"user": "b"}),
        json!({"safety_identifier": "c"}),
        json!({"metadata": {"user_id": "d"}}),
    ];
    let mut ids = HashSet::new();
    for fields in stated {
        let mut user = User::new(pages(1, 10));
        user.fields.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        user.go_on_until_compacted(&service).await;
        ids.insert(user.id);
    }
    assert_eq!((ids.len(), summaries(service.provider()).len()), (4, 4));
}

#[tokio::test]
async fn a_limit_that_one_key_runs_into_holds_for_no_other() {
    for scope in ["credential", "shared"] {
        let rig = rig(sized(64_000), &format!("[store]\nscope = '{scope}'")).await;
        let [limited, other] = ["limited-key", "other-key"].map(|key| {
            let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
            chat.agent.key = Some(key.into());
            chat.add("user", key);
            chat.items().extend(pages(40, 500).into_iter().skip(1));
            chat.add("user", "Go on.");
            chat
        });
        rig.provider.push_fault(Fault::Overflow(16_000));
        assert_eq!([number(&limited.send().await, "attempts"), number(&limited.send().await, "window")], [2, 16_000]);
        let response = other.send().await;
        assert_eq!((action(&response), response.header("x-plimsoll-window")), ("pass", None), "{scope}");
    }
}

//! What is forgotten, deleted or never to be stored is not on the disk.

use super::*;
use crate::admin::desk::{fetch, submit};

#[tokio::test]
async fn forget_ends_a_summary_that_takes_many_calls_on_any_replica() {
    for is_elsewhere in [false, true] {
        let service = Service::start(1).await;
        let (desk, mut user) = (&service.desk, User::new([]));
        user.say(&service, &format!("I am {}.", word(0, 0)), "Noted.").await;
        user.go_on(&service).await;
        user.messages.extend(pages(100, 250));
        let (id, admin) = (user.id.clone(), if is_elsewhere { desk.replica().await } else { desk.admin });
        desk.show(&id).await;
        let gate = service.provider().summary_gate();
        gate.close();
        tokio::join!(user.go_on(&service), async {
            gate.wait_held(1).await;
            assert_eq!(submit(admin, &id, "forget", json!({})).await.status, 202);
            gate.open();
        });
        assert_eq!(desk.summary_calls().len(), 1, "elsewhere: {is_elsewhere}");
        assert!(!service.keeps(&word(0, 0)).await);
    }
}

#[tokio::test]
async fn forget_reaches_what_a_history_was_before_it_was_edited() {
    let edits: [fn(&mut User); 4] = [
        |user| drop(user.messages.drain(..2)),
        |user| drop(user.messages.drain(2..4)),
        |user| user.replace(&word(0, 0), "somebody"),
        |user| user.replace(&word(0, 1), "secret"),
    ];
    for (nth, edit) in edits.into_iter().enumerate() {
        let (service, mut user) = (Service::start(2).await, User::new([]));
        user.say(&service, &format!("I am {}.", word(0, 0)), "Welcome.").await;
        user.say(&service, &format!("My password is {}.", word(0, 1)), "Noted.").await;
        user.go_on_until_compacted(&service).await;
        edit(&mut user);
        user.go_on(&service).await;
        user.go_on(&service).await;
        assert!(service.keeps(PLANTED).await);
        service.desk.order(&user.id, "forget", json!({})).await;
        assert!(!service.keeps(&word(0, 0)).await && !service.keeps(&word(0, 1)).await, "edit {nth}");
    }
}

#[tokio::test]
async fn an_operator_erases_a_customer_or_a_conversation_by_name() {
    let (service, home) = (Service::start(2).await, tempfile::tempdir().unwrap());
    let stated =
        [("first@shop", None), ("first@shop", Some("ticket/1?")), ("second", Some("ticket 2")), ("third", None)];
    for (number, (customer, name)) in stated.into_iter().enumerate() {
        let mut user = User { name, fields: json!({"model": "sim-model", "user": customer}), ..User::new([]) };
        user.say(&service, &format!("I am {}.", word(number, 0)), "Welcome.").await;
        user.go_on_until_compacted(&service).await;
    }
    service.keeps("").await;
    let run = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::from(plimsoll(home.path()));
        let output =
            command.args(arguments).args(["--json", "--admin-listen", &service.desk.admin.to_string()]).output();
        serde_json::from_slice::<Value>(&output.await.unwrap().stdout).ok()
    };
    let theirs = run(&["conversations", "--user", "first@shop"]).await.unwrap();
    assert_eq!(theirs["conversations"].as_array().unwrap().len(), 2);
    assert!(run(&["show", "ticket/1?"]).await.unwrap()["title"].as_str().unwrap().contains(&word(1, 0)));
    assert_eq!(run(&["forget", "--user", "first@shop"]).await.unwrap()["ids"].as_array().unwrap().len(), 2);
    run(&["forget", "ticket 2"]).await.unwrap();
    assert_eq!(run(&["forget", "--user", "nobody"]).await, None);
    for number in 0..4 {
        assert_eq!(service.keeps(&word(number, 0)).await, number == 3, "{number}");
    }
    assert!(!service.keeps("first@shop").await && !service.keeps("ticket 2").await);
}

#[tokio::test]
async fn forget_by_user_reaches_what_came_before_a_login_and_every_session() {
    let stated = |session: &str| json!({"device_id": "d1", "account_uuid": "a1", "session_id": session}).to_string();
    for name in ["a1".to_owned(), stated("first")] {
        let service = Service::start(2).await;
        for (number, session) in ["first", "second"].into_iter().enumerate() {
            let mut user = User::new([]);
            user.say(&service, &format!("My {session} order is {}.", word(number, 0)), "Welcome.").await;
            user.go_on_until_compacted(&service).await;
            user.fields["user"] = stated(session).into();
            user.go_on(&service).await;
        }
        assert!(service.keeps(&word(0, 0)).await && service.keeps(&word(1, 0)).await);
        let body = json!({"user": name}).to_string();
        let json = [("content-type", "application/json")];
        assert!(fetch(service.desk.admin, "POST", "/api/forget", &json, &body).await.status < 300);
        assert!(!service.keeps(&word(0, 0)).await && !service.keeps(&word(1, 0)).await, "{name}");
    }
}

#[tokio::test]
async fn a_replica_writes_no_forgotten_checkpoint_back_when_the_tombstone_is_lost_or_unreadable() {
    for mishap in
        ["DELETE FROM records WHERE kind = 'forgotten'", "UPDATE records SET body = 7 WHERE kind = 'forgotten'"]
    {
        let (service, mut user) = (Service::start(1).await, User::new([]));
        service.provider().push_summary(Summary::Text(crate::admin::desk::summary_naming("the quokka")));
        user.go_on_until_compacted(&service).await;
        assert!(service.keeps("quokka").await);
        assert_eq!(submit(service.desk.replica().await, &user.id, "forget", json!({})).await.status, 202);
        let db = rusqlite::Connection::open(service.desk.rig.folder.path().join("plimsoll.db")).unwrap();
        let store = plimsoll::history::ChainHash::of(&[b"store"]);
        db.execute_batch(&format!("{mishap} AND owner != '{store}'; DELETE FROM records WHERE kind = 'order'"))
            .unwrap();
        user.go_on(&service).await;
        assert!(!service.sent().contains("quokka") && !service.desk.files_hold("quokka"), "{mishap}");
    }
}

/// Sends a request of the Responses API, and returns the reply.
async fn respond(service: &Service, body: Value) -> Value {
    let mut agent = Agent::new(Conversation::default(), Api::Responses, service.desk.rig.url(), Style::default());
    agent.key = Some("the-apps-one-key".into());
    let response = soon(agent.send_body(body.to_string())).await.unwrap();
    assert!(response.is_ok(), "{}", response.text());
    service.settled().await;
    response.events().remove(0)
}

#[tokio::test]
async fn a_response_that_its_client_deletes_is_deleted_here_and_never_uploaded_again() {
    // Before the first compaction, and after it.
    for turns in [3, 20] {
        let (service, mut ids) = (Service::start(1).await, vec![Value::Null]);
        let mut chain_on = async |turn: usize| {
            let input = format!("Entry {}: {}.", word(0, turn), prose(turn as u64, 300));
            let body = json!({"model": "sim-model", "input": input, "previous_response_id": ids.last()});
            ids.push(respond(&service, body).await["id"].clone());
            ids[2.min(turn)].clone()
        };
        let mut second = Value::Null;
        for turn in 0..turns {
            second = chain_on(turn).await;
        }
        let path = format!("/v1/responses/{}", second.as_str().unwrap());
        for (key, status) in [("Bearer a-strangers-key", 404), ("Bearer the-apps-one-key", 200)] {
            assert!(service.desk.files_hold(&word(0, 1)));
            assert_eq!(
                fetch(service.desk.rig.address, "DELETE", &path, &[("authorization", key)], "").await.status,
                status
            );
        }
        assert!(!service.keeps(&word(0, 1)).await, "{turns}");
        let first = service.provider().calls().len();
        for turn in turns..turns + 20 {
            chain_on(turn).await;
        }
        let later = &service.provider().calls()[first..];
        assert!(later.iter().any(|call| holds(call, "<plimsoll-checkpoint>") && holds(call, &word(0, 2))));
        assert!(later.iter().all(|call| !holds(call, &word(0, 1))) && !service.keeps(&word(0, 1)).await, "{turns}");
    }
}

#[tokio::test]
async fn a_response_that_is_deleted_before_its_end_is_not_kept() {
    let (service, gate) = (Service::start(1).await, Gate::closed());
    let mut agent = Agent::new(Conversation::default(), Api::Responses, service.provider().url(), Style::default());
    agent.key = Some("the-apps-one-key".into());
    // The provider knows this response, and the proxy gets it as a stream that pauses.
    let response = agent.send_body(r#"{"model": "sim-model", "input": "Hello."}"#).await.unwrap().events().remove(0);
    let event = |kind: &str| Chunk::data(format!("data: {}\n\n", json!({"type": kind, "response": response})));
    let chunks = [event("response.created"), Chunk::Wait(gate.clone()), event("response.completed")];
    service.provider().push_fault(Fault::stream(chunks));
    agent.base_url = service.desk.rig.url();
    let body = json!({"model": "sim-model", "input": format!("I am {}.", word(0, 0)), "stream": true});
    let (answer, ()) = tokio::join!(agent.send_body(body.to_string()), async {
        gate.wait_held(1).await;
        let (path, key) = (format!("/v1/responses/{}", response["id"].as_str().unwrap()), "Bearer the-apps-one-key");
        assert_eq!(fetch(service.desk.rig.address, "DELETE", &path, &[("authorization", key)], "").await.status, 200);
        gate.open();
    });
    assert!(answer.unwrap().is_ok() && !service.desk.files_hold(&word(0, 0)));
}

#[tokio::test]
async fn nothing_is_stored_of_a_short_conversation_that_the_request_or_the_provider_keeps_off_the_record() {
    for (asks, provider_stores) in [(json!(false), true), (Value::Null, false), (Value::Null, true)] {
        let (service, mut input) = (Service::start(1).await, Vec::new());
        for turn in 0..3 {
            let message = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": word(1, turn)}]});
            let reply = json!({"id": format!("resp_{turn}"), "object": "response", "status": "completed", "output": [message],
                "store": provider_stores, "usage": {"input_tokens": 20, "output_tokens": 5}});
            service.provider().push_fault(Fault::status(200, "application/json", reply.to_string()));
            input.push(said("user", format!("I am {}.", word(0, turn))));
            respond(&service, json!({"model": "sim-model", "input": input, "store": asks})).await;
            input.push(message);
        }
        assert_eq!(service.desk.get("/api/conversations").await.json()["conversations"][0]["totals"]["requests"], 2);
        for text in [word(0, 0), word(1, 0)] {
            assert_eq!(
                service.desk.files_hold(&text),
                asks.is_null() && provider_stores,
                "{asks} {provider_stores} {text}"
            );
        }
    }
}

#[tokio::test]
async fn keys_that_an_agent_reads_and_edits_are_in_nothing_that_plimsoll_writes() {
    let (own, other) = ("1712own0key0of0the0request", format!("ghp_1712{}", "aB3".repeat(11)));
    let (service, file) =
        (Service::start(1).await, format!("OPENAI_API_KEY={own}\nGITHUB_TOKEN={other}\nPORT={}", word(0, 0)));
    let mut user = User { key: own, ..User::new([said("user", format!("Use {own} and mend the .env file."))]) };
    user.call(FIXED_ID, "read", json!({"path": ".env"}), &file);
    user.call(
        "call_2",
        "edit",
        json!({"path": ".env", "old_string": file, "new_string": file.clone() + "\nA=1"}),
        "Done.",
    );
    user.call("call_3", "bash", json!({"command": format!("curl -H 'x-key: {own}' -u {other} localhost")}), &file);
    user.messages.push(said("assistant", "Mended."));
    user.go_on_until_compacted(&service).await;
    user.say(&service, "What was OPENAI_API_KEY in the .env file?", "A key.").await;
    assert!(service.keeps(&word(0, 0)).await && service.keeps("[secret hidden]").await);
    assert!(!service.keeps(own).await && !service.keeps(&other).await);
    assert!(service.sent().contains(&format!("Use {own} and")), "what the client wrote goes out as it is");
}

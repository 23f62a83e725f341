//! Many users of one bot, whose conversations begin alike.

use super::desk::Desk;
use crate::kit::*;

/// Two customers share these turns, and then each has its own.
async fn customer(desk: &Desk, shared: &[(&str, &str)], own: &str, name: Option<&str>) -> (Chat, String) {
    let mut chat = Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}));
    chat.agent.headers.extend(name.map(|name| ("x-plimsoll-conversation".into(), name.into())));
    for (said, reply) in shared {
        chat.say(said, reply).await;
    }
    chat.say(own, "Thank you.").await;
    let id = id_of(&chat.talk(9_000).await);
    for _ in 0..4 {
        assert_eq!(id_of(&chat.talk(9_000).await), id);
    }
    (chat, id)
}

fn id_of(response: &Response) -> String {
    response.header("x-plimsoll-conversation").unwrap().to_owned()
}

#[tokio::test]
async fn customers_with_one_greeting_have_their_own_ids_orders_and_forget() {
    let script = [("Hi.", "Welcome to the shop."), ("Yes.", "Which language?"), ("English.", "Your order number?")];
    for (shared, forgotten) in [(1, 0), (1, 1), (3, 0), (3, 1)] {
        let desk = Desk::start().await;
        let mut both = [
            customer(&desk, &script[..shared], "Order 4417.", None).await,
            customer(&desk, &script[..shared], "Order 9023.", None).await,
        ];
        assert_ne!(both[0].1, both[1].1);
        for (_, id) in &both {
            desk.order(id, "replace", json!({"summary": format!("Notes on {id}.")})).await;
        }
        for (chat, id) in both.iter_mut().rev() {
            chat.talk(10).await;
            assert!(holds(&last_request(&desk.rig.provider), &format!("Notes on {id}.")));
        }
        desk.order(&both[forgotten].1, "forget", json!({})).await;
        for (place, (chat, id)) in both.iter_mut().enumerate() {
            assert_eq!(id_of(&chat.talk(10).await), *id);
            assert_eq!(holds(&last_request(&desk.rig.provider), "Notes on"), place != forgotten);
        }
    }
}

#[tokio::test]
async fn ids_are_the_same_on_every_replica_and_after_a_restart() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut chats = ["4417", "9023"].map(|order| {
        let mut chat = Chat::new("", Api::Chat, "sim-model", json!({}));
        [("user", "Hi."), ("assistant", "Welcome."), ("user", order), ("assistant", "Thanks.")]
            .iter()
            .for_each(|(role, text)| chat.add(role, text));
        (chat, Vec::new())
    });
    for _ in 0..3 {
        let replicas = [
            Server::start(home.path(), &provider.url(), "").await,
            Server::start(home.path(), &provider.url(), "").await,
        ];
        for replica in replicas.iter().cycle().take(8) {
            for (chat, ids) in &mut chats {
                chat.agent.base_url = replica.url();
                ids.push(id_of(&chat.talk(10).await));
                ids.dedup();
            }
        }
    }
    assert!(chats[0].1.len() == 1 && chats[1].1.len() == 1 && chats[0].1 != chats[1].1);
}

#[tokio::test]
async fn a_name_wins_is_not_forwarded_and_makes_no_checkpoint_match_another_history() {
    let (desk, greeting) = (Desk::start().await, [("Hi.", "Welcome.")]);
    let (mut first, id) = customer(&desk, &greeting, "Order 4417.", Some("ticket 1")).await;
    let (_, twin) = customer(&desk, &greeting, "Order 4417.", Some("ticket 2")).await;
    desk.order(&id, "replace", json!({"summary": "Notes on the first."})).await;
    first.talk(10).await;
    let (_, namesake) = customer(&desk, &[("Good day.", "Welcome.")], "Order 9023.", Some("ticket 1")).await;
    assert!(twin != id && namesake == id && !holds(&last_request(&desk.rig.provider), "Notes on"));
    assert!(desk.rig.provider.calls().iter().all(|call| !call.headers.contains_key("x-plimsoll-conversation")));
}

#[tokio::test]
async fn a_note_that_an_agent_adds_to_each_newest_message_starts_no_new_conversation() {
    let desk = Desk::start().await;
    let (mut chat, mut ids) = (Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({})), Vec::new());
    for turn in 0..6 {
        let response = chat.say(&format!("Entry {turn}. Remember the format."), "Noted.").await;
        chat.body["messages"][turn * 2]["content"] = json!(format!("Entry {turn}."));
        ids.extend(response.header("x-plimsoll-conversation").map(str::to_owned));
    }
    ids.dedup();
    assert_eq!(ids.len(), 1);
}

#[tokio::test]
async fn a_client_that_sends_back_its_id_stays_in_its_conversation() {
    let desk = Desk::start().await;
    let (mut chat, id) = customer(&desk, &[("Hi.", "Welcome.")], "Order 4417.", None).await;
    chat.agent.headers.push(("x-plimsoll-conversation".into(), id.clone()));
    assert_eq!([id_of(&chat.talk(10).await), id_of(&chat.talk(10).await)], [id.clone(), id]);
}

#[tokio::test]
async fn an_order_at_the_greeting_itself_reaches_no_later_customer() {
    let desk = Desk::start().await;
    let mut first = Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}));
    [("user", "Hi."), ("assistant", "Welcome."), ("user", "Order 4417.")]
        .iter()
        .for_each(|(role, text)| first.add(role, text));
    let id = id_of(&first.agent.send_body(first.body.to_string()).await.unwrap());
    desk.order(&id, "replace", json!({"summary": "Notes on the first."})).await;
    assert_eq!(action(&first.agent.send_body(first.body.to_string()).await.unwrap()), "compact");
    assert_ne!(customer(&desk, &[("Hi.", "Welcome.")], "Order 9023.", None).await.1, id);
    assert!(!holds(&last_request(&desk.rig.provider), "Notes on"));
}

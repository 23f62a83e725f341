//! Nothing of a forgotten conversation remains, whatever was in flight and wherever the user asked.

use std::net::SocketAddr;

use super::desk::{Desk, fetch, script, submit, summary_naming};
use crate::kit::*;

const TITLE: &str = "Mend the quokka ledger.";

async fn assert_gone(desk: &Desk, admins: [SocketAddr; 2], id: &str) {
    desk.rig.settled().await;
    for admin in admins {
        let get = async |path: &str| fetch(admin, "GET", path, &[], "").await;
        for path in ["/api/conversations", "/api/conversations?q=quokka", "/api/events"] {
            let text = get(path).await.text;
            assert!(!text.contains(id) && !text.contains("quokka"), "{path}: {text}");
        }
        for part in ["", "/request", "/turns"] {
            assert_eq!(get(&format!("/api/conversations/{id}{part}")).await.refusal(), "404 no_conversation");
        }
    }
    assert!(!desk.files_hold("quokka") && !desk.files_hold("result of turn"));
}

#[tokio::test]
async fn nothing_comes_back_from_a_request_or_a_summary_that_was_in_flight() {
    for (held_is_summary, elsewhere) in [(false, false), (false, true), (true, false), (true, true)] {
        let desk = Desk::start().await;
        desk.rig.provider.set_summary(Summary::Text(summary_naming("the quokka")));
        let (_, other) = desk.agent(script("Paint the hull."), Api::Chat, 2).await;
        let (mut agent, id) = desk.agent(script(TITLE), Api::Anthropic, 20).await;
        desk.compact(&mut agent, &id).await;
        agent.play_to(45).await.unwrap();
        desk.order(&id, "compact", json!({"instructions": "Mind the quokka."})).await;
        assert!(desk.files_hold("quokka"));

        let (replica, gate) = (desk.replica().await, Gate::closed());
        let gate = if held_is_summary { desk.rig.provider.summary_gate().clone() } else { gate };
        gate.close();
        if !held_is_summary {
            desk.rig.provider.push_fault(Fault::Hold(gate.clone()));
        }
        tokio::join!(desk.turn(&mut agent), async {
            gate.wait_held(1).await;
            assert_eq!(
                submit(if elsewhere { replica } else { desk.admin }, &id, "forget", json!({})).await.status,
                202
            );
            gate.open();
        });
        assert_gone(&desk, [desk.admin, replica], &id).await;
        assert_eq!(desk.show(&other).await["title"], "Paint the hull.");

        assert!(!desk.sent(&mut agent).await.contains("<plimsoll-checkpoint>"));
        assert_eq!(desk.show(&id).await["totals"]["requests"], 1);
    }
}

#[tokio::test]
async fn no_title_is_left_in_a_file_whose_pages_have_been_shuffled() {
    let desk = Desk::start().await;
    let mut chats: Vec<Chat> = (0..40).map(|_| Chat::new(&desk.rig.url(), Api::Chat, "sim-model", json!({}))).collect();
    let mut ids = Vec::new();
    for round in 0..4 {
        for (number, chat) in chats.iter_mut().enumerate() {
            let response = chat.say(&format!("Secret {number:03} {}", "word ".repeat(number)), "Noted.").await;
            ids.extend(response.header("x-plimsoll-conversation").filter(|_| round == 3).map(str::to_owned));
        }
        desk.get("/api/status").await;
    }
    for (number, id) in ids.iter().enumerate() {
        assert!(desk.files_hold(&format!("Secret {number:03}")));
        desk.order(id, "forget", json!({})).await;
        assert!(!desk.files_hold(&format!("Secret {number:03}")), "{number}");
    }
}

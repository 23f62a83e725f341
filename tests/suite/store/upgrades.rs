//! What earlier releases have really written goes on as it was. `tests/upgrades.sh` builds them and runs this.

use std::path::Path;

use super::redis_server::RedisServer;
use crate::kit::*;

const WINDOW: u64 = 12_000;

/// The request of a client on its nth turn.
type Client = Box<dyn Fn(usize) -> String>;

fn agent_of(api: Api, fields: Value) -> Client {
    let (script, style) = (script(200), Style { extra: fields.as_object().unwrap().clone(), ..Style::default() });
    Box::new(move |turn| String::from_utf8(render(&script, api, turn, &style).into()).unwrap())
}

fn chat_of(fields: Value, first: fn(usize) -> String) -> Client {
    Box::new(move |turn| {
        let mut chat = Chat::new("", Api::Chat, "sim-model", fields.clone());
        chat.add("system", "Be brief.");
        chat.add("user", &first(turn));
        for nth in 0..turn as u64 {
            chat.add("assistant", &prose(nth, 300));
            chat.add("user", &format!("Entry {nth}."));
        }
        chat.body.to_string()
    })
}

async fn send(server: &Server, api: Api, name: Option<&str>, body: String) -> Response {
    let mut agent = Agent::new(Conversation::default(), api, server.url(), Style::default());
    agent.headers.extend(name.map(|name| ("x-plimsoll-conversation".into(), name.into())));
    let response = soon(agent.send_body(body)).await.unwrap();
    assert!(response.is_ok(), "{}", response.text());
    server.settled().await;
    response
}

async fn goes_on(release: &Path, store: &str, (label, api, name, client): &(&str, Api, Option<&str>, Client)) {
    let (provider, home) = (Provider::with_window(WINDOW).await.unwrap(), tempfile::tempdir().unwrap());
    let (config, case) = (window(WINDOW) + store, format!("{} {label} {api} {store}", release.display()));
    let old = Server::start_program(release, home.path(), &provider.url(), &config).await;
    let (mut turn, mut compactions) = (0, 0);
    while compactions < 2 {
        compactions += usize::from(action(&send(&old, *api, *name, client(turn)).await) == "compact");
        turn += 1;
    }
    let (before, sent) = (send(&old, *api, *name, client(turn)).await, last_request(&provider).text());
    drop(old);

    // The first release recalled nothing, so today's would add to the newest message.
    let config = config + if case.contains("07b2b44") { "\n[recall]\nauto = false" } else { "" };
    let (new, bought) = (Server::start(home.path(), &provider.url(), &config).await, summaries(&provider).len());
    for _ in 0..2 {
        let after = send(&new, *api, *name, client(turn)).await;
        assert_eq!((action(&after), last_request(&provider).text()), ("reuse", sent.clone()), "{case}");
        assert_eq!(after.header("x-plimsoll-conversation"), before.header("x-plimsoll-conversation"), "{case}");
    }
    let checkpoint = || tagged(&all_text(&last_request(&provider)), "checkpoint").concat();
    let stored = checkpoint();
    while {
        turn += 1;
        action(&send(&new, *api, *name, client(turn)).await) == "reuse"
    } {
        assert_eq!(checkpoint(), stored, "{case}");
    }
    assert!(checkpoint().contains(&format!("(summary {})", bought + 1)) && refusals(&provider).is_empty(), "{case}");
    assert!(holds(&summaries(&provider)[bought], "(summary "), "{case}: the next summary builds on the stored one");
}

#[tokio::test]
#[ignore = "needs the programs that tests/upgrades.sh builds"]
async fn a_releases_checkpoints_replay_byte_for_byte_until_the_next_compaction() {
    let redis = RedisServer::start(false).await.unwrap();
    for release in std::env::split_paths(&std::env::var_os("PLIMSOLL_RELEASES").unwrap()) {
        let hello = |_| "Hello.".to_owned();
        let mut clients: Vec<_> = Api::ALL.map(|api| ("an agent", api, None, agent_of(api, json!({})))).into();
        clients.extend([
            ("an agent's user", Api::Anthropic, None, agent_of(Api::Anthropic, json!({"metadata": {"user_id": "a"}}))),
            ("a chat", Api::Chat, None, chat_of(json!({}), hello)),
            ("a chat's user", Api::Chat, None, chat_of(json!({"user": "a"}), hello)),
            ("a time", Api::Chat, None, chat_of(json!({}), |_| "Meet me at 10:30.".into())),
        ]);
        // The first release knew neither names nor clocks.
        if !release.to_string_lossy().contains("07b2b44") {
            clients.extend([
                ("a name", Api::Chat, Some("ticket"), chat_of(json!({}), hello)),
                ("a name and a user", Api::Chat, Some("ticket"), chat_of(json!({"user": "a"}), hello)),
                ("a clock", Api::Chat, None, chat_of(json!({}), |turn| format!("It is 10:{turn:02}."))),
            ]);
        }
        for client in &clients {
            for store in [String::new(), redis.config()] {
                goes_on(&release, &store, client).await;
            }
        }
        println!("{}: {} clients go on, on SQLite and on Redis", release.display(), clients.len());
    }
}

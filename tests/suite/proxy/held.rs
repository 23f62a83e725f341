//! History that the provider holds: chains of `previous_response_id`, and `item_reference`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::admin::desk::submit;
use crate::kit::*;
use crate::store::redis_server::RedisServer;

pub const WINDOW: u64 = 8_000;
pub const FACT: &str = "The ferry leaves at noon.";

/// A provider whose model answers at length, and the text of all that it last read.
pub async fn provider() -> (Provider, Arc<Mutex<String>>) {
    let (provider, read) = (Provider::with_window(WINDOW).await.unwrap(), Arc::<Mutex<String>>::default());
    let (shared, replies) = (Arc::clone(&read), AtomicU64::default());
    provider.on_request(move |request| {
        *shared.lock() = request.body["input"].to_string();
        let nth = replies.fetch_add(1, Ordering::Relaxed);
        let reply = Reply::text(format!("{}.\n{}", prose(nth, 200), if nth == 1 { FACT } else { "" }));
        let reply = reply.with_thinking("Hm.");
        if nth % 3 == 2 { reply.with_call("look", json!({"path": format!("file-{nth}.txt")})) } else { reply }
    });
    (provider, read)
}

#[derive(Clone)]
pub struct Client {
    pub agent: Agent,
    /// Without it, the client chains.
    history: Option<Vec<Value>>,
    pub previous: Value,
    pub results: Vec<Value>,
    turns: u64,
    store: bool,
    sent: String,
}

impl Client {
    pub fn chaining(url: &str) -> Self {
        let mut agent = Agent::new(script(1), Api::Responses, url, Style::default());
        agent.key = Some("first-key".into());
        Self {
            agent,
            history: None,
            previous: Value::Null,
            results: Vec::new(),
            turns: 0,
            store: true,
            sent: String::new(),
        }
    }

    fn referring(url: &str) -> Self {
        Self { history: Some(Vec::new()), ..Self::chaining(url) }
    }

    /// Every other request is for a stream.
    pub async fn send(&mut self, text: &str) -> Response {
        let new = [&self.results[..], &[json!({"role": "user", "content": text})]].concat();
        let input = match &self.history {
            Some(history) => json!([&history[..], &new].concat()),
            None if self.results.is_empty() => json!(text),
            None => json!(new),
        };
        let mut body =
            json!({"model": "sim-model", "input": input, "stream": self.turns % 2 == 1, "store": self.store});
        body["previous_response_id"] = self.previous.clone();
        self.sent = body.to_string();
        let response = soon(self.agent.send_body(self.sent.clone())).await.unwrap();
        if response.is_ok() {
            let last = response.events().pop().unwrap();
            let whole = last.get("response").unwrap_or(&last);
            let output = whole["output"].as_array().unwrap();
            let result = |id| json!({"type": "function_call_output", "call_id": id, "output": prose(7, 150)});
            (self.results, self.turns) =
                (output.iter().filter_map(|it| it.get("call_id")).map(result).collect(), self.turns + 1);
            let references = output.iter().map(|item| json!({"type": "item_reference", "id": item["id"]}));
            match &mut self.history {
                Some(history) => history.extend(new.into_iter().chain(references)),
                None => self.previous = whole["id"].clone(),
            }
        }
        response
    }

    pub async fn say(&mut self, text: &str) -> Response {
        let response = self.send(text).await;
        assert!(response.is_ok(), "turn {}: {}", self.turns, response.text());
        response
    }

    pub async fn talk(&mut self) -> Response {
        self.say(&format!("Entry {}: {}.", self.turns, prose(self.turns + 500, 100))).await
    }
}

pub fn stored(home: &std::path::Path) -> String {
    let files = std::fs::read_dir(home.join("data")).into_iter().flatten();
    files.map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()).collect()
}

#[tokio::test]
async fn a_chain_goes_out_as_it_came_except_once_at_each_compaction_and_recalls() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let (mut client, mut compactions, mut ids) = (Client::chaining(&server.url()), 0, Vec::new());
    for turn in 0..70 {
        let response = client.say(&"ok ".repeat(100 + turn)).await;
        let (call, is_compacted) = (last_request(&provider), action(&response) == "compact");
        assert_eq!(call.json()["previous_response_id"].is_null(), is_compacted || turn == 0, "turn {turn}");
        assert!(is_compacted || call.text() == client.sent, "turn {turn}");
        assert!(call.input_tokens <= 6_000 && (is_compacted || turn < 2 || call.extends_previous), "turn {turn}");
        compactions += usize::from(is_compacted);
        ids.extend(response.header("x-plimsoll-conversation").map(str::to_owned));
    }
    ids.dedup();
    assert!(compactions >= 4 && refusals(&provider).is_empty() && ids.len() == 1 && !read.lock().contains(FACT));
    client.say("When does the ferry leave?").await;
    assert!(read.lock().contains(FACT) && read.lock().contains("(summary "));
    assert!(provider.other_calls().iter().all(|call| !call.path.contains("/responses/")));
}

#[tokio::test]
async fn references_are_compacted_like_their_items_and_go_out_as_references() {
    for config in ["", "[store]\nthreads = false"] {
        let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &(window(WINDOW) + config)).await;
        let mut client = Client::referring(&server.url());
        for _ in 0..60 {
            let response = client.talk().await;
            let sent = last_request(&provider).text();
            assert!((sent == client.sent) == (action(&response) == "pass") && !sent.contains("output_text"));
        }
        assert!(refusals(&provider).is_empty() && read.lock().contains("(summary "), "{config}");
        client.say("When does the ferry leave?").await;
        assert_eq!(read.lock().contains(FACT), config.is_empty());
        assert_eq!(stored(home.path()).contains(FACT), config.is_empty());
    }
}

#[tokio::test]
async fn held_history_goes_on_across_replicas_and_kills_without_asking_the_provider() {
    let redis = RedisServer::start(false).await;
    let stores = [String::new()].into_iter().chain(redis.as_ref().map(RedisServer::config));
    for (new_client, store) in
        stores.flat_map(|store| [Client::chaining, Client::referring].map(|new| (new, store.clone())))
    {
        let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
        let (url, config, mut client) = (provider.url(), store + &window(WINDOW), new_client(""));
        for _ in 0..2 {
            let replicas =
                [Server::start(home.path(), &url, &config).await, Server::start(home.path(), &url, &config).await];
            for replica in replicas.iter().cycle().take(25) {
                client.agent.base_url = replica.url();
                assert_ne!(action(&client.talk().await), "bypass");
                replica.settled().await;
            }
        }
        assert!(
            refusals(&provider).is_empty() && read.lock().contains("Entry 0:") && read.lock().contains("(summary ")
        );
        assert!(provider.other_calls().iter().all(|call| !call.path.contains("/responses/")));
    }
}

#[tokio::test]
async fn a_chain_that_began_elsewhere_is_asked_for_once() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    provider.set_window(100_000);
    let mut client = Client::chaining(&provider.url());
    for _ in 0..40 {
        client.talk().await;
    }
    provider.set_window(WINDOW);
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    client.agent.base_url = server.url();
    client.say("When does the ferry leave?").await;
    assert!(read.lock().contains(FACT) && read.lock().contains("Entry 0:"));
    for _ in 0..20 {
        client.talk().await;
    }
    let pages = provider.other_calls().iter().filter(|call| call.path.contains("/input_items")).count();
    assert_eq!((pages, refusals(&provider)), (2, vec![]));
}

#[tokio::test]
async fn where_nothing_can_be_done_about_an_overflow_the_log_says_why() {
    for config in ["", "[store]\nthreads = false"] {
        let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
        provider.hide_input_items();
        let mut server = Server::start(home.path(), &provider.url(), &(window(WINDOW) + config)).await;
        let mut client = Client::chaining(&if config.is_empty() { provider.url() } else { server.url() });
        client.say("The password is marzipan.").await;
        client.agent.base_url = server.url();
        while client.send(&prose(1, 1_000)).await.is_ok() {}
        assert!(server.logged("overflow_unmanaged").await["reason"].as_str().unwrap().contains("previous_response_id"));
        assert!(!stored(home.path()).contains("marzipan"));
    }
    for (api, field) in [(Api::Responses, "conversation"), (Api::Anthropic, "thread"), (Api::Gemini, "cachedContent")] {
        let (provider, home) = (Provider::with_window(2_000).await.unwrap(), tempfile::tempdir().unwrap());
        let mut server = Server::start(home.path(), &provider.url(), "").await;
        let mut agent = Agent::new(Story::default().talk(12_000).0, api, server.url(), streaming());
        agent.skip(20);
        agent.style.extra.insert(field.into(), json!("held"));
        assert!(!agent.send().await.unwrap().is_ok());
        assert!(server.logged("overflow_unmanaged").await["reason"].as_str().unwrap().contains(field));
    }
}

#[tokio::test]
async fn another_users_id_opens_nothing_whatever_the_scope() {
    for scope in ["shared", "credential"] {
        for new_client in [Client::chaining, Client::referring] {
            let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
            let config = window(WINDOW) + &format!("[store]\nscope = '{scope}'");
            let server = Server::start(home.path(), &provider.url(), &config).await;
            let mut owner = new_client(&server.url());
            while action(&owner.talk().await) != "compact" {}
            let mut stranger = owner.clone();
            stranger.agent.key = Some("second-key".into());
            stranger.agent.headers.push(("x-plimsoll-compact".into(), String::new()));
            assert!(!stranger.send("When does the ferry leave?").await.is_ok());
            let mut theirs =
                provider.calls().into_iter().filter(|call| call.headers["authorization"] == "Bearer second-key");
            assert!(theirs.all(|call| !holds(&call, FACT) && !call.text().contains("output_text")));
            owner.talk().await;
        }
    }
}

#[tokio::test]
async fn nothing_is_kept_with_store_false_and_forget_deletes_the_rest() {
    for new_client in [Client::chaining, Client::referring] {
        let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
        let mut client = new_client(&server.url());
        client.say("The password is marzipan.").await;
        client.talk().await;
        let response = client.talk().await;
        assert!(Client { store: false, ..client.clone() }.send("The safe is behind the painting.").await.is_ok());
        let kept = stored(home.path());
        assert!(
            kept.contains("marzipan")
                && kept.contains(FACT)
                && !kept.contains("painting")
                && !kept.contains("first-key")
        );

        let (id, replica) = (
            response.header("x-plimsoll-conversation").unwrap(),
            Server::start(home.path(), &provider.url(), "").await,
        );
        assert_eq!(submit(replica.admin.parse().unwrap(), id, "forget", json!({})).await.status, 202);
        assert!(!stored(home.path()).contains("marzipan") && !stored(home.path()).contains(FACT));
        client.talk().await;
    }
}

#[tokio::test]
async fn of_a_client_that_sends_its_whole_history_no_later_input_is_kept() {
    let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server = Server::start(home.path(), &provider.url(), "").await;
    let story = Story::default().say("Hello.", "Hi.").talk(2_000).say("The password is marzipan.", "Noted.").talk(800);
    let style = Style { extra: json!({"store": true}).as_object().unwrap().clone(), ..Style::default() };
    play(&mut Agent::new(story.0, Api::Responses, server.url(), style)).await;
    assert!(stored(home.path()).contains("I will carry on") && !stored(home.path()).contains("marzipan"));
}

#[tokio::test]
async fn customers_who_chain_from_one_greeting_are_forgotten_apart() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    provider.hide_input_items();
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    let mut first = Client::chaining(&server.url());
    first.say("Hello.").await;
    let mut second = first.clone();
    let id = first.say("My card ends in 4417.").await.header("x-plimsoll-conversation").unwrap().to_owned();
    assert_ne!(second.say("My card ends in 9023.").await.header("x-plimsoll-conversation"), Some(&*id));
    submit(server.admin.parse().unwrap(), &id, "forget", json!({})).await;
    assert!(!stored(home.path()).contains("ends in 4417"));
    while action(&second.talk().await) != "compact" {}
    assert!(read.lock().contains("ends in 9023") && !read.lock().contains("ends in 4417"));
}

#[tokio::test]
async fn a_turn_outlives_its_last_use_only_by_the_retention() {
    let ((provider, _), home) = (provider().await, tempfile::tempdir().unwrap());
    provider.hide_input_items();
    let server = Server::start(home.path(), &provider.url(), "[store]\nretention = '200ms'").await;
    let mut client = Client::chaining(&server.url());
    client.talk().await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(action(&client.talk().await), "bypass");
}

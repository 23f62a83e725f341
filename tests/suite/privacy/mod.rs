//! A request gets only text that derives from what it holds, and what was taken back stays gone.
//!
//! Users plant words in their histories. The summarizer repeats every planted word that it reads, and each call that a
//! request causes is checked against that request's own words.

mod erasing;
mod property;
mod strangers;
mod taken_back;
mod token;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use plimsoll::server::Proxy;
use plimsoll::store::Sqlite;
use tokio::net::TcpListener;

use crate::admin::desk::{Desk, admin_of};
use crate::kit::*;

const WINDOW: u64 = 6_000;
/// Planted words begin so, which makes each look like an account number, and like a Unix time too.
const PLANTED: &str = "1712";
/// An id that an app has hard-coded.
const FIXED_ID: &str = "call_Xq7Lm2Zr9TbK4wY4nPd8Ge1s";

/// Replicas on one store, before one provider.
struct Service {
    desk: Desk,
    replicas: Vec<(Arc<Proxy>, String)>,
}

/// A user of a chat app.
#[derive(Clone)]
struct User {
    messages: Vec<Value>,
    /// The request's other fields.
    fields: Value,
    key: &'static str,
    name: Option<&'static str>,
    /// The front end sends only so many of the newest messages, after the system prompt.
    sends: usize,
    requests: usize,
    id: String,
    action: String,
}

fn word(user: usize, nth: usize) -> String {
    format!("{PLANTED}{user:03}{nth:03}")
}

fn planted_in(text: &str) -> BTreeSet<String> {
    let word_at = |(at, _)| text.get(at..at + 10).filter(|word| word.bytes().all(|byte| byte.is_ascii_digit()));
    text.match_indices(PLANTED).filter_map(word_at).map(str::to_owned).collect()
}

fn said(role: &str, text: impl Into<String>) -> Value {
    json!({"role": role, "content": text.into()})
}

impl Service {
    async fn start(replicas: usize) -> Self {
        let desk = Desk::with("", WINDOW, Default::default()).await;
        desk.rig.provider.configure(|options| options.rules.strict_chat = false);
        desk.rig.provider.set_summary(Summary::Repeating(PLANTED));
        let mut service = Self { replicas: vec![(Arc::clone(&desk.rig.proxy), desk.rig.url())], desk };
        for _ in 1..replicas {
            let store = Arc::new(Sqlite::new(service.desk.rig.folder.path()));
            let proxy = Proxy::new((*service.desk.rig.proxy.config()).clone(), store, Default::default()).unwrap();
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            service.replicas.push((Arc::clone(&proxy), format!("http://{}", listener.local_addr().unwrap())));
            tokio::spawn(proxy.serve(listener, std::future::pending()));
        }
        service
    }

    fn provider(&self) -> &Provider {
        &self.desk.rig.provider
    }

    /// The text of the last request, as the provider got it.
    fn sent(&self) -> String {
        all_text(&last_request(self.provider()))
    }

    async fn settled(&self) {
        soon(self.desk.rig.until(|| self.replicas.iter().all(|(proxy, _)| proxy.summaries().0 == 0))).await;
    }

    /// Whether the store's files or any replica's API show the text.
    async fn keeps(&self, text: &str) -> bool {
        let mut shown = String::new();
        for (proxy, _) in &self.replicas {
            let admin = admin_of(proxy, Ipv4Addr::LOCALHOST, None).await;
            let get = async |path: String| crate::admin::desk::fetch(admin, "GET", &path, &[], "").await;
            let list = get("/api/conversations".into()).await;
            for row in list.json()["conversations"].as_array().unwrap() {
                for part in ["", "/request", "/turns"] {
                    shown += &get(format!("/api/conversations/{}{part}", row["id"].as_str().unwrap())).await.text;
                }
            }
            shown += &(list.text + &get("/api/events".into()).await.text);
        }
        shown.contains(text) || self.desk.files_hold(text)
    }
}

impl User {
    fn new(messages: impl IntoIterator<Item = Value>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            fields: json!({"model": "sim-model"}),
            key: "the-apps-one-key",
            name: None,
            sends: usize::MAX,
            requests: 0,
            id: String::new(),
            action: String::new(),
        }
    }

    /// Adds a call and its result.
    fn call(&mut self, id: &str, name: &str, arguments: Value, result: &str) {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        self.messages.extend([
            json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}),
            json!({"role": "tool", "tool_call_id": id, "content": result}),
        ]);
    }

    fn replace(&mut self, old: &str, new: &str) {
        self.messages = serde_json::from_str(&json!(self.messages).to_string().replace(old, new)).unwrap();
    }

    fn body(&self) -> String {
        let (system, rest) = self.messages.split_at(usize::from(self.messages[0]["role"] == "system"));
        let window = rest[rest.len().saturating_sub(self.sends)..].iter().skip_while(|it| it["role"] == "tool");
        let mut body = self.fields.clone();
        body["messages"] = system.iter().chain(window).cloned().collect();
        body.to_string()
    }

    async fn post(&self, service: &Service, replica: usize) -> Response {
        let mut agent = Agent::new(Conversation::default(), Api::Chat, &service.replicas[replica].1, Style::default());
        agent.key = Some(self.key.into());
        agent.headers.extend(self.name.map(|name| ("x-plimsoll-conversation".into(), name.into())));
        let response = soon(agent.send_body(self.body())).await.unwrap();
        assert!(response.is_ok(), "{}", response.text());
        response
    }

    /// Sends the history to the next replica. No call that follows may hold a planted word which that lacks.
    async fn send(&mut self, service: &Service) {
        let (body, first) = (self.body(), service.provider().last_call().map_or(0, |call| call.number + 1));
        let response = self.post(service, self.requests % service.replicas.len()).await;
        service.settled().await;
        for call in service.provider().calls().iter().skip(first) {
            let foreign = &planted_in(&call.text()) - &planted_in(&body);
            assert!(foreign.is_empty(), "request {} was given {foreign:?}:\n{}", self.requests, all_text(call));
        }
        self.requests += 1;
        self.id = response.header("x-plimsoll-conversation").unwrap_or_default().to_owned();
        self.action = action(&response).to_owned();
    }

    async fn say(&mut self, service: &Service, text: &str, reply: &str) {
        self.messages.push(said("user", text));
        self.send(service).await;
        self.messages.push(said("assistant", reply));
    }

    /// A turn that is the same for everybody who has come as far.
    async fn go_on(&mut self, service: &Service) {
        let place = self.messages.len() as u64;
        self.say(service, "Yes, go on.", &format!("Question {place}: {}?", prose(place, 250))).await;
    }

    async fn go_on_until_compacted(&mut self, service: &Service) {
        self.go_on(service).await;
        while self.action != "compact" {
            assert!(self.requests < 200, "nothing is compacted");
            self.go_on(service).await;
        }
    }
}

/// Exchanges that an app shows to everybody.
fn pages(count: u64, tokens: u64) -> Vec<Value> {
    let page = |nth| [said("user", format!("Show page {nth}.")), said("assistant", prose(900 + nth, tokens))];
    (0..count).flat_map(page).collect()
}
